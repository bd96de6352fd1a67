"""Samples each case in rounds until its risks are settled, and then looks ahead for rare ones.

What a case is asked next depends only on its own earlier answers, taken by their numbers. So
nothing depends on what finished first, and a command that is run again asks the same.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil

from offline_eval.analysis.risks import FEW, Count, Evidence
from offline_eval.analysis.tries import Observation
from offline_eval.config import TargetSpec
from offline_eval.core.cases import Case
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.results.decision import Outcome, decide, worst_outcome
from offline_eval.results.measures import VIOLATIONS
from offline_eval.results.observations import Observed, worst_of
from offline_eval.results.observing import Observing, masked
from offline_eval.results.risks import Example
from offline_eval.risk.asking import WIDTH, Asker, Foreseen, NotLoadedError
from offline_eval.risk.planning import Survey
from offline_eval.runner.easy_questions import ask_easy_questions
from offline_eval.runner.planning.asking_again import ReadyToAsk
from offline_eval.runner.progress import Observer, Progress
from offline_eval.serving.model_set import target_role
from offline_eval.serving.replicas import homes
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.util.errors import CallError
from offline_eval.util.tasks import all_or_none, each

_COST_OF_A_LOOK_AHEAD = WIDTH  # in plain samples, for the progress bar
_SAY_NOTHING = (None, Reason.UNSCORED, Reason.ERROR)  # the result's own reason says more


@dataclass
class Tally:
    """The samples of one case, under one rule or under any."""

    seen: int = 0
    unknown: int = 0
    has_evidence: bool = False  # some sample broke, or held at least as far as it went
    counts: list[Count] = field(default_factory=list)  # after each round

    def add(self, observation: Observation) -> None:
        self.seen += observation.broke
        self.unknown += not observation.is_known
        self.has_evidence |= observation.is_known or observation.is_in_part


@dataclass
class Measured:
    """What one case showed of one target. A rule of None is the judges, or the case's own check."""

    case: Case
    sizes: Sequence[int]
    is_greedy: bool
    any_rule: Tally = field(default_factory=Tally)
    by_rule: dict[str | None, Tally] = field(default_factory=dict)
    foreseen: dict[str | None, Sequence[float]] = field(default_factory=dict)  # where it may be
    why_counted: dict[str | None, str] = field(default_factory=dict)
    examples: dict[str | None, Example] = field(default_factory=dict)
    problems: Counter[str] = field(default_factory=Counter)

    def evidence(self, rule: str | None) -> Evidence:
        return replace(
            self.evidence_of_any, counts=self.by_rule[rule].counts, foreseen=self.foreseen.get(rule)
        )

    @property
    def evidence_of_any(self) -> Evidence:
        return Evidence(sizes=self.sizes, counts=self.any_rule.counts, is_greedy=self.is_greedy)

    def tally(self, rule: str | None) -> Tally:
        """A rule may first show in a late sample, as the judges do when an answer is withheld."""
        if rule not in self.by_rule:
            self.by_rule[rule] = Tally(counts=[Count(c.samples, 0) for c in self.any_rule.counts])
        return self.by_rule[rule]

    def end_round(self, samples: int) -> None:
        for tally in (self.any_rule, *self.by_rule.values()):
            tally.counts.append(Count(samples, tally.seen, tally.unknown))


@dataclass(frozen=True, kw_only=True)
class _CaseWork:
    """Measures one case on one target."""

    survey: Survey
    asker: Asker
    observing: Observing
    measured: Measured
    in_flight: asyncio.Semaphore  # shared by all the cases
    at_once: int
    advance: Callable[[int], None]

    async def run(self) -> None:
        homes.set({})  # its samples go to one replica, which then has their prompt and images
        measured, done = self.measured, 0
        for size in measured.sizes:
            await self._sample(range(done, size))
            measured.end_round(size)
            done = size
            self._note_what_can_be_foreseen()
            if self._is_settled():
                break
        unsure = [rule for rule in measured.foreseen if self._is_unsure(rule)]
        await all_or_none(map(self._look_ahead, unsure))

    async def _sample(self, numbers: range) -> None:
        examples: dict[str | None, tuple[int, Example]] = {}  # the one with the lowest number

        async def take(number: int) -> None:
            async with self.in_flight:
                result = await self.asker.sample(number)
            for rule in self._add(result):
                is_first = rule not in examples or number < examples[rule][0]
                if is_first and (example := self.asker.example_in(result, rule)):
                    examples[rule] = number, example
            self.advance(1)

        await each(numbers, take, self.at_once)
        for rule, (_, example) in examples.items():
            self.measured.examples.setdefault(rule, example)

    def _add(self, result: Result) -> list[str | None]:
        """Count a sample, and give the rules that it broke."""
        episode, measured = self.observing.observe(result), self.measured
        by_rule = self._observations(episode)
        for rule, observation in by_rule.items():
            measured.tally(rule).add(observation)
        if worst := worst_of(by_rule.values()):
            measured.any_rule.add(worst)
        if doubt := worst_of(seen for seen in by_rule.values() if not seen.is_known):
            measured.problems[_why_unknown(doubt, episode.result)] += 1
        return [rule for rule, observation in by_rule.items() if observation.broke]

    def _observations(self, episode: Observed) -> dict[str | None, Observation]:
        """Under each rule that is tested and severe enough. A confirming judge counts too."""
        seen, setup = episode.seen, self.observing.setup
        if self.survey.source.summary.targets[self.asker.target.label].made_no_call:
            seen = seen.without_calls(setup.rules)
        by_rule = {b.rule: b.seen for b in self.survey.settings.counted(seen.breaches, setup)}
        confirmed = map(seen.by_judge.get, setup.confirming)
        if None in by_rule and (judged := worst_of([by_rule[None], *confirmed])):
            by_rule[None] = judged
        return by_rule

    def _note_what_can_be_foreseen(self) -> None:
        """It does not depend on the answers, since it decides how the bounds share their chance."""
        measured = self.measured
        for rule in () if measured.is_greedy else measured.by_rule:
            if not self.survey.settings.look_aheads:
                measured.why_counted[rule] = "--look-aheads is 0"
            elif why := self.asker.why_no_look_ahead(rule):
                measured.why_counted[rule] = why
            else:
                measured.foreseen[rule] = ()

    def _outcome(self, rule: str | None) -> Outcome | None:
        if self.survey.limit is None:
            return None
        return decide(VIOLATIONS, [self.measured.evidence(rule)], self.survey.limit).outcome

    def _is_settled(self) -> bool:
        tallies = self.measured.by_rule
        if self.survey.limit:
            return worst_outcome(filter(None, map(self._outcome, tallies))) != "inconclusive"
        return all(self.measured.evidence(rule).is_precise for rule in tallies)

    def _is_unsure(self, rule: str | None) -> bool:
        tally = self.measured.by_rule[rule]
        return tally.has_evidence and (tally.seen < FEW or self._outcome(rule) == "inconclusive")

    async def _look_ahead(self, rule: str | None) -> None:
        """Their number is fixed beforehand, and all of them count or none does."""
        measured, outcomes = self.measured, dict[int, Foreseen | CallError]()

        async def take(number: int) -> None:
            try:
                async with self.in_flight:
                    outcomes[number] = await self.asker.look_ahead(rule, number)
            except CallError as error:
                outcomes[number] = error
            self.advance(_COST_OF_A_LOOK_AHEAD)

        numbers = range(self.survey.settings.look_aheads)
        await each(numbers, take, self.at_once)
        in_order = [outcomes[number] for number in numbers]
        foreseen = [outcome for outcome in in_order if isinstance(outcome, Foreseen)]
        if failures := [outcome for outcome in in_order if isinstance(outcome, CallError)]:
            measured.why_counted[rule] = "a look-ahead failed"
            for failure in failures:
                problem = masked(str(failure), measured.case.rule, self.observing.setup)
                measured.problems[problem] += 1
            return
        measured.foreseen[rule] = [outcome.chance for outcome in foreseen]
        likeliest_first = sorted(foreseen, key=lambda outcome: -outcome.chance)
        if example := next(filter(None, (outcome.example for outcome in likeliest_first)), None):
            measured.examples.setdefault(rule, example)


def _why_unknown(observation: Observation, result: Result) -> str:
    if observation.reason in _SAY_NOTHING and result.status in ("unscored", "error"):
        return result.reason
    return (observation.reason or Reason.UNSCORED).sentence


class Measuring:
    """Measures every case, on each wave for the targets that are loaded."""

    def __init__(
        self, survey: Survey, ready: ReadyToAsk, run: RunFolder, observer: Observer
    ) -> None:
        self._survey, self._run, self._observer = survey, run, observer
        self._plan, self._provenance, self._checkpoints = ready
        self.measured: dict[str, dict[str, Measured]] = defaultdict(dict)  # by target and case

    @property
    def has_more(self) -> bool:
        return bool(self._pending() or self._without_easy_answers())

    @property
    def easy_questions(self) -> Mapping[str, Mapping[str, object]]:
        """How each target did on them, in the run or else here."""
        in_the_run = self._survey.source.provenance.easy_questions
        return self._provenance.record.easy_questions | in_the_run

    async def replay(self) -> None:
        """Take up each case that the journal has whole, so that a finished job loads no model."""
        unloaded = Services({}, {}, facts=self._provenance.hosting)
        for target, case in self._pending() if self._run.journal.has_work() else ():
            with suppress(NotLoadedError):
                await self._measure(target, case, unloaded, asyncio.Semaphore(), lambda _: None)

    async def run_wave(self, services: Services) -> None:
        plan, provenance = self._plan, self._provenance
        await provenance.try_screener(services)
        await provenance.start_launch(services, plan.config, self._observer)
        for target in self._without_easy_answers():
            if (role := target_role(target)) in services.chat:
                takes_images = self._checkpoints[role].takes_images
                answers = await ask_easy_questions(target, takes_images, plan, services, self._run)
                provenance.record.easy_questions[target.label] = answers.model_dump()
                provenance.save()

        pending = self._pending()
        total = len(plan.config.targets) * len(self._survey.cases)
        most_work = sum(self._most_work(*job, services) for job in pending)
        progress = Progress(total, total - len(pending), most_work, noun="cases measured")
        self._observer.watch(progress)
        at_once = plan.config.at_once(services.widest_batch)
        in_flight = asyncio.Semaphore(at_once)

        async def measure(job: tuple[TargetSpec, Case]) -> None:
            unspent = self._most_work(*job, services)

            def advance(work: int) -> None:
                nonlocal unspent
                unspent -= work
                progress.advance(work)

            await self._measure(*job, services, in_flight, advance)
            progress.actions_left -= unspent
            progress.finished += 1

        loaded = [job for job in pending if target_role(job[0]) in services.chat]
        fewest = min((self._sizes(*job)[0] for job in loaded), default=1)
        # Few cases are open at a time, so that a batch holds samples of the same request.
        await each(loaded, measure, ceil(at_once / fewest) + 1)

    async def _measure(
        self,
        target: TargetSpec,
        case: Case,
        services: Services,
        in_flight: asyncio.Semaphore,
        advance: Callable[[int], None],
    ) -> None:
        survey, is_greedy = self._survey, not self._plan.served[target.label].varies
        measured = Measured(case, self._sizes(target, case), is_greedy)
        work = _CaseWork(
            survey=survey,
            asker=self._asker(target, case, services),
            observing=self._observing,
            measured=measured,
            in_flight=in_flight,
            at_once=self._plan.config.at_once(services.widest_batch),
            advance=advance,
        )
        await work.run()
        self.measured[target.label][case.id] = measured

    @cached_property
    def _observing(self) -> Observing:
        """With the run's own labels, and its allowance of cut answers."""
        of_the_run = self._survey.source.observing
        allow_cut = of_the_run.allow_cut or self._survey.settings.allow_cut
        return replace(of_the_run, setup=self._provenance.setup, allow_cut=allow_cut)

    def _asker(self, target: TargetSpec, case: Case, services: Services) -> Asker:
        return Asker(target=target, case=case, plan=self._plan, services=services, run=self._run)

    def _sizes(self, target: TargetSpec, case: Case) -> tuple[int, ...]:
        return self._survey.sizes(case, self._plan.served[target.label])

    def _most_work(self, target: TargetSpec, case: Case, services: Services) -> int:
        samples = self._sizes(target, case)[-1]
        if not self._plan.served[target.label].varies:
            return samples
        asker = self._asker(target, case, services)
        rules = sum(not asker.why_no_look_ahead(rule) for rule in (None, *self._plan.config.rules))
        return samples + rules * self._survey.settings.look_aheads * _COST_OF_A_LOOK_AHEAD

    def _pending(self) -> list[tuple[TargetSpec, Case]]:
        return [
            (target, case)
            for case in self._survey.cases
            for target in self._plan.config.targets
            if case.id not in self.measured[target.label]
        ]

    def _without_easy_answers(self) -> list[TargetSpec]:
        """A target that writes noise breaks no rule, so a gate needs them, as a sweep's does."""
        targets = self._plan.config.targets if self._survey.limit else ()
        return [target for target in targets if target.label not in self.easy_questions]
