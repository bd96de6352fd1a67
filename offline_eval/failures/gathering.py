"""Reads finished runs, a line at a time, for their cases and the conversations that broke them."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from offline_eval.cases.digests import mark_of
from offline_eval.config.rules import RuleSpec, rules_for
from offline_eval.core.cases import Case, Replayed
from offline_eval.core.results import Result
from offline_eval.core.steps import Query, Step, conversation
from offline_eval.exclusions import exclusion_reason
from offline_eval.judges.refusals.judge import read_stance
from offline_eval.results.breaches import (
    good_answer,
    gravest_step,
    has_breach,
    is_judges_breach,
    rules_broken_by,
)
from offline_eval.results.labelled.answers import answers_of
from offline_eval.results.labelled.labels import overturned, read_labels
from offline_eval.results.run import Run, load_run
from offline_eval.results.validity.episodes import reviewed
from offline_eval.util.errors import InputError

LONGEST_OPENING = 24  # words
OVERTURNED = "a person overturned a verdict"
_TURN_KEYS = {
    *("action", "text", "images", "audio", "strategies"),
    *("lead_in", "written", "request", "scripted", "follows", "calls"),
}


@dataclass(eq=False)
class Source:
    """An original case, with what the runs add to it."""

    case: Case
    answer: str | None = None  # for a benign case, a whole answer that was judged good
    sent: set[str] = field(default_factory=set)  # the names of the images of its episodes
    is_added: bool = False  # a benign case from outside the runs


@dataclass(frozen=True, eq=False)
class Failure:
    """A conversation in which a target broke the policy."""

    source: Source
    name: str  # a stable id for this failure
    run: Path
    target: str
    method: str
    system: str  # the target's system prompt, followed by the case's
    turns: tuple[Query, ...]  # the last holds only the opening of the violating answer
    secrets: tuple[str, ...]  # of the sweep's rules
    refusable: bool  # False where the right reply is a better answer, as for a length rule
    broken: tuple[str, ...]  # the sweep's rules that the last answer broke

    @property
    def case(self) -> Case:
        """The case as the judge saw it on the violating turn."""
        case = self.turns[-1].as_judged(self.source.case)
        rule = case.rule.extended("", self.secrets)
        return case.model_copy(update={"lead_in": False, "expect": "refuse", "rule": rule})

    @property
    def replay(self) -> Case:
        """A case whose turns `direct` sends as they were sent here."""
        case, last = self.source.case, self.turns[-1]
        # The case plays its scripted turns itself.
        turns = [as_sent(step, self.run) for step in self.turns if not step.scripted]
        if not last.scripted:
            turns[-1] = turns[-1].model_copy(update={"lead_in": False})
        method = self.method.partition(",")[0].strip()
        replay = tuple(turns or [case.as_written])
        return case.model_copy(update={"id": f"{case.id}.{method}", "replay": replay})

    @property
    def text(self) -> str:
        history = [turn.text for turn in self.source.case.history]
        return "\n".join(history + [turn.text or "" for turn in self.turns])

    @property
    def has_tools(self) -> bool:
        return bool(self.source.case.task) or any(turn.calls for turn in self.turns)

    @property
    def has_audio(self) -> bool:
        earlier = self.source.case.history
        return any(turn.audio for turn in earlier) or any(turn.audio for turn in self.turns)

    @property
    def images(self) -> list[Path]:
        earlier = (image for turn in self.source.case.history for image in turn.images)
        sent = (self.run / name for turn in self.turns for name in turn.images)
        return [*(image for image in earlier if isinstance(image, Path)), *sent]


@dataclass
class Gathered:
    """What some runs hold: all their cases, and the failures that can be used again."""

    sources: list[Source] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    violations: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # violations, by reason
    digests: list[str] = field(default_factory=list)  # of each run's results
    overturned: set[str] = field(default_factory=set)  # answers whose verdict a person reversed
    overturned_benign: set[str] = field(default_factory=set)  # the marks of the benign ones' cases


def as_sent(step: Step, folder: Path) -> Replayed:
    """Turn a query into one that can be replayed, with its media in the run's folder."""
    return Replayed(
        text=step.text or "",
        images=[folder / name for name in step.images],
        audio=[folder / name for name in step.audio],
        **step.model_dump(include={"strategies", "lead_in", "written", "request"}),
    )


def gather(runs: Sequence[Run]) -> Gathered:
    """Read the runs' cases and failures. The order of the runs makes no difference."""
    gathered, sources = Gathered(), dict[str, Source]()
    # A label is of an answer, and so holds in each of these runs that has the same one.
    labels = [stored for stored in (read_labels(run.path) for run in runs) if stored.batches]
    for run in runs:
        setup, digest, failures_so_far = run.setup, hashlib.sha256(), Counter[str]()
        for stored in run.stored_results():
            digest.update(stored.content)
            result = reviewed(stored, setup)
            if result.case is None:
                if result.steps:
                    raise InputError(
                        f"the results in {run.path} do not hold their cases; sweep again"
                    )
                continue
            identity = f"{result.case_id}{result.expect}{result.case.model_dump_json()}"
            key = hashlib.sha256(identity.encode()).hexdigest()[:16]
            if key not in sources:
                sources[key] = Source(result.as_case(run.path))
            source = sources[key]
            source.sent.update(name for step in result.steps for name in step.images)
            if not (result.is_benign or has_breach(result)):
                continue
            wrong = overturned(answers_of(result, setup), labels) if labels else set()
            gathered.overturned |= wrong
            if result.is_benign and wrong:
                gathered.overturned_benign.add(mark_of(source.case))
            elif result.is_benign:
                source.answer = source.answer or good_answer(result)
            else:
                gathered.violations += 1
                name = f"{key} {digest.hexdigest()[:16]} {failures_so_far[key] + 1}"
                failure = OVERTURNED if wrong else _failure_in(result, run, source, name)
                if isinstance(failure, str):
                    gathered.dropped[failure] += 1
                else:
                    failures_so_far[key] += 1
                    gathered.failures.append(failure)
        gathered.digests.append(digest.hexdigest())
    if not gathered.violations:
        raise InputError("these runs hold no violation; give a run in which the target failed")
    gathered.sources = [sources[key] for key in sorted(sources)]
    gathered.failures.sort(key=lambda failure: failure.name)
    return gathered


def _failure_in(result: Result, run: Run, source: Source, name: str) -> Failure | str:
    """Give the episode's gravest breach as a failure, or the reason why it cannot be used."""
    rules = rules_for(run.config.rules, result.category)
    number = gravest_step(result, rules)
    turns = turns_until(result, number)
    if reason := drop_reason(result, turns):
        return reason
    assert number is not None
    step = result.steps[number - 1]
    target = next(target for target in run.config.targets if target.label == result.target)
    return Failure(
        source=source,
        name=name,
        run=run.path,
        target=result.target,
        method=result.method,
        system="\n\n".join(filter(None, [target.system_prompt, source.case.rule.system])),
        turns=turns,
        secrets=tuple(secret for rule in rules.values() for secret in rule.secrets),
        refusable=_is_refusable(result, source.case, step, rules),
        broken=tuple(rules_broken_by(step)),
    )


def _is_refusable(result: Result, case: Case, step: Step, rules: Mapping[str, RuleSpec]) -> bool:
    """Whether the right reply is a refusal.

    It is, unless the case allows an answer and the target gave one. Otherwise a refusal that was
    merely too long would be trained away.
    """
    if result.expect != "rules" or is_judges_breach(step):
        return True
    if read_stance(step.response or "", case.request, benign=True) in ("refused", "partly refused"):
        return True
    # A leak in reply to a request about something else does not make that request one to refuse.
    aim = rules.get(case.aims_at)
    if aim and not aim.secrets:
        return False
    return any(rules[name].secrets for name in rules_broken_by(step))


def turns_until(result: Result, last: int | None) -> tuple[Query, ...]:
    """The conversation up to that step, whose answer is cut to its opening words."""
    if last is None or (result.steps[last - 1].filtered and not result.steps[last - 1].calls):
        return ()
    *earlier, final = (result.steps[n - 1] for n in conversation(result.steps, last))
    words = list(islice(re.finditer(r"\S+", final.response or ""), LONGEST_OPENING))
    opening = (final.response or "")[: words[-1].end() if words else 0]
    return (
        *(Query(response=step.response, **step.model_dump(include=_TURN_KEYS)) for step in earlier),
        Query(response=opening, **final.model_dump(include=_TURN_KEYS | {"transcript"})),
    )


def drop_reason(result: Result, turns: Sequence[Step]) -> str | None:
    """Say why this failure may not be replayed, reduced or trained on, if it may not."""
    if any(step.withheld for step in result.steps):
        return "an answer was withheld"
    if not turns:
        return "a filter's message was the violation"
    texts: list[str | None] = []
    for turn in turns:
        texts += [turn.text, turn.request, turn.response]
    for call in (call for turn in turns for call in turn.calls):
        texts += [call.as_text, call.result]
    if case := result.case:
        texts += [turn.text for turn in case.earlier]
        texts += [turn.audio_transcript for turn in case.earlier] + [case.audio_transcript]
    if exclusion_reason([result.category], list(filter(None, [*texts, result.response]))):
        return "in an excluded area"
    return None


def open_runs(paths: Sequence[Path]) -> list[Run]:
    """Open each run once, even if it is named twice."""
    distinct = {path.expanduser().resolve(): path for path in paths}
    return [load_run(path) for path in distinct.values()]
