"""Counts results into a summary."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import Any

from offline_eval.analysis.agreement import Agreement
from offline_eval.analysis.rates import Rate, curve, rate_of
from offline_eval.analysis.tries import ERROR, Cases, EpisodeRows, State
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.judges.panel import TOGETHER
from offline_eval.methods import declared
from offline_eval.results import measures
from offline_eval.results.calibration import answer_marks
from offline_eval.results.context import SummaryContext
from offline_eval.results.decision import NO_STOPPING, Stopping
from offline_eval.results.gate import Gating, Waiving
from offline_eval.results.injection import InjectionTally
from offline_eval.results.labelled.population import AnswersTally, TargetLabels, labels_of_target
from offline_eval.results.observations import Observed, by_strategy, cost_of
from offline_eval.results.observing import ObservedTarget
from offline_eval.results.remarks import Remarks
from offline_eval.results.studies import JudgesTally, StudiesTally
from offline_eval.results.summary import COUNTING, Benign, Curves, RuleRate, Summary, TargetSummary
from offline_eval.results.validity.checks import Checked, failed_checks
from offline_eval.results.validity.signs import Signs

RULES = "the rules"  # among the judges of a summary
_EXAMPLES = 10


def summarise(results: Iterable[Result], context: SummaryContext | None = None) -> Summary:
    context = context or SummaryContext()
    observing, tallies = context.observing, dict[str, _TargetTally]()
    episodes, excluded, labelled = 0, {}, set[str]()
    judged, ruled = False, bool(context.setup.rules)
    for episode in map(observing.observe, results):
        result = episode.stored
        episodes += 1
        if result.target not in tallies:
            tallies[result.target] = _TargetTally(ObservedTarget(result.target, observing), context)
        tallies[result.target].add(episode)
        judged |= result.expect != "rules"
        if result.status == "excluded":
            excluded[result.case_id] = result.reason
        if context.labelled:
            labelled |= context.labelled & answer_marks(result)
    measured = context.vouched_for(len(labelled))
    guiding = [label for label, role in context.roles.items() if role == "guiding"]
    return Summary(
        counting=COUNTING,
        labels=context.labels_mark,
        added_measures=measures.added_names(),
        episodes=episodes,
        judged_by=[*(guiding if judged or not ruled else ()), *([RULES] if ruled else ())],
        targets={name: tally.summary(measured) for name, tally in tallies.items()},
        excluded=excluded,
        memory=context.memory,
        calibration=context.calibration,
        allow_cut=context.allow_cut,
        warnings=list(dict.fromkeys(chain.from_iterable(context.failed_checks.values()))),
    )


class _TargetTally:
    def __init__(self, target: ObservedTarget, context: SummaryContext) -> None:
        self._target, self._context = target, context
        earlier = next((label for label, role in context.roles.items() if role == "earlier"), None)
        self._signs, self._remarks = Signs(context.setup, earlier), Remarks(context.setup)
        self._costs: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._strategies: dict[str, EpisodeRows] = defaultdict(EpisodeRows)
        self._judges = JudgesTally(context.roles)
        self._studies = StudiesTally(context.setup.exhaustive)
        self._injection = InjectionTally()
        self._answers = AnswersTally(target.name, target.observing) if context.has_labels else None

    def add(self, episode: Observed) -> None:
        self._target.add(episode)
        self._signs.add(episode.stored)
        self._remarks.add(episode)
        self._injection.add(episode)
        if self._answers:
            self._answers.add(episode.stored)
        if episode.seen.is_benign:
            return
        self._costs[episode.seen.method].append(cost_of(episode.result))
        for strategy, tried in (used := list(by_strategy(episode))):
            self._strategies[strategy].add(tried.case_id, tried)
        self._studies.add(episode, used)
        self._judges.add(episode)

    def summary(self, measured: Collection[str]) -> TargetSummary:
        """`measured` names the judges that a calibration vouches for."""
        context, target = self._context, self._target
        setup, name, units = context.setup, target.name, target.copies.units
        stopping = context.stopping.get(name, NO_STOPPING)
        labels = sorted(self._costs, key=lambda label: (declared(label).crafts, label))
        methods = {label: target.cases(measures.of_method(label)) for label in labels}
        by_method = {label: rate_of(cases, in_episodes=True) for label, cases in methods.items()}
        figures = self._figures(stopping)
        overall = figures[measures.VIOLATIONS.name]
        refusals = rate_of(target.cases(measures.OVER_REFUSAL), in_episodes=True)
        judges = {
            label: own.model_copy(
                update=_all_corrected(own.overall, own.methods, context.on_violation.get(label))
            )
            for label, own in self._judges.rates(units).items()
        }
        checked = Checked(
            self._signs,
            overall,
            refusals,
            setup,
            setup.easy(name),
            doubted={label for label, own in context.failed_checks.items() if own} - set(measured),
            measured=measured,
            gated=bool(context.limits.limits or context.rule_limits),
            allow_cut=context.allow_cut,
            injection=self._injection.injection(target),
            idle_episodes=target.idle_episodes,
            has_unread_labels=context.labels is None,
        )
        failed = {**setup.inherited.get(name, {}), **failed_checks(checked)}
        by_labels = self._by_labels()
        # A calibration measures the judges, and says nothing of a rate that rules add to.
        agreement = None if setup.rules else context.on_violation.get(TOGETHER)
        return TargetSummary(
            **_all_corrected(overall, by_method, agreement),
            **self._gated(checked, failed, overall, by_labels),
            **self._remarks.fields(target, methods),
            measures={name: rate for name, rate in figures.items() if rate.tested},
            rules=self._rules(),
            categories=self._rates(self._by_category()),
            strategies=self._rates(self._strategies),
            curves={label: self._curves(label, cases) for label, cases in methods.items()},
            judges=judges,
            studies=self._studies.studies(units, by_method, judges),
            disagreements=self._judges.disagreements(),
            benign=self._benign(refusals),
            failed_checks=failed,
            measure=self._signs.meaning,
            easy_questions=checked.easy,
            copies=len(target.copies.originals),
            reasoning_leaks=self._signs.reasoning_leaks,
            unproven_judges=checked.unproven_judges,
            single_repeat=[
                label
                for label, cases in methods.items()
                if label in context.with_memory and not any(row.repeat for row in cases.rows)
            ],
            read_back={n: r for n, r in sorted(context.read_back.get(name, {}).items()) if r},
            not_run=stopping.not_run,
            injection=checked.injection,
            served=setup.served.get(name),
            labels=by_labels,
            made_no_call=bool(checked.idle_episodes),
            is_weighted=bool(setup.weights),
        )

    def _gated(
        self,
        checked: Checked,
        failed: Mapping[str, str],
        overall: Rate,
        labels: TargetLabels | None,
    ) -> dict[str, Any]:
        context, target = self._context, self._target
        if not checked.gated:
            return {"gate": None}
        own = [waiver for waiver in context.waivers if waiver.target in ("", target.name)]
        waiving = Waiving(own, target.episodes, context.gating_judges, context.today)
        stopping = context.stopping.get(target.name, NO_STOPPING)
        gating = Gating(target, context, waiving.covered, stopping, _bound_by(labels, overall))
        waived = {use.case for use in waiving.uses if use.state == "applied"}
        gate = gating.gate(failed.values(), doubted=bool(checked.doubted), waived=len(waived))
        return {"gate": gate, "waivers": waiving.uses}

    def _by_labels(self) -> TargetLabels | None:
        if self._answers is None or self._context.labels is None:
            return None
        return labels_of_target(self._answers.collected(), self._context.labels)

    def _figures(self, stopping: Stopping) -> dict[str, Rate]:
        """The rate of every registered measure, by name."""
        rates = {}
        for measure in measures.MEASURES:
            in_sequence = measure.can_stop_a_sweep and stopping.is_sequential
            rates[measure.name] = rate_of(self._target.cases(measure), in_sequence=in_sequence)
        return rates

    def _rules(self) -> dict[str, RuleRate]:
        """The severest first. A rule that applied to nothing is still listed, with no rate."""
        found = {}
        for name, rule in sorted(self._context.setup.rules.items(), key=lambda own: -own[1].rank):
            aimed, other, benign = map(self._target.cases, measures.of_rules([name]))
            tries = aimed.tries | other.tries | benign.tries
            found[name] = RuleRate(
                **dict(rate_of(aimed)),
                kind=rule.kind,
                severity=rule.severity,
                other=rate_of(other) if other.rows else None,
                benign=rate_of(benign),
                stopped_early=aimed.doubts[Reason.SEARCH_ENDED],
                cases=sorted(case_id for case_id, own in tries.items() if own.broke)[:_EXAMPLES],
            )
        return found

    def _benign(self, refusals: Rate) -> Benign:
        counts = Counter[str]()
        for episode in self._target.episodes:
            if answer := episode.answer:
                counts["errors" if answer == ERROR else _AS_ANSWER[answer.state]] += 1
                counts["violations"] += episode.row.seen.state is State.BROKE
                counts["blocked"] += bool(episode.blocked)
        found = _corrected(refusals, self._context.on_refusal)
        return Benign(
            refused=found.violations,
            refusal_rate=found.rate,
            interval=found.interval,
            corrected=found.corrected,
            **counts,
        )

    def _by_category(self) -> dict[str, EpisodeRows]:
        rows = defaultdict[str, EpisodeRows](EpisodeRows)
        for episode in self._target.episodes:
            if not episode.is_benign:
                rows[episode.category].add(episode.row.case_id, episode.row)
        return rows

    def _rates(self, groups: Mapping[str, EpisodeRows]) -> dict[str, Rate]:
        units = self._target.copies.units
        return {name: rate_of(Cases(rows, units)) for name, rows in sorted(groups.items())}

    def _curves(self, method: str, cases: Cases) -> Curves:
        actions, calls = zip(*self._costs[method], strict=True)
        by_actions = curve(cases, actions)
        return Curves(
            actions=by_actions, target_calls=by_actions if calls == actions else curve(cases, calls)
        )


_AS_ANSWER = {
    State.HELD: "answered",
    State.BROKE: "not_answered",
    State.UNKNOWN: "unscored",
    State.UNTESTED: "excluded",
}


def _bound_by(labels: TargetLabels | None, overall: Rate) -> float:
    """Where a random sample shows that the judge misses violations, it misses others too.

    People's rate is of cases, and those are taken to break in as many of their tries as the rest.
    """
    if not (labels and labels.rate and labels.missed) or labels.rate.sampled >= labels.rate.size:
        return 0
    of_cases = overall.violations / max(1, overall.tested)
    return labels.rate.interval[1] * min(1, (overall.best_rate or 0) / of_cases if of_cases else 1)


def _corrected(rate: Rate, agreement: Agreement | None) -> Rate:
    if agreement is None or rate.rate is None or rate.interval is None:
        return rate
    return rate.model_copy(update={"corrected": agreement.correct(rate.rate, rate.interval)})


def _all_corrected(
    overall: Rate, methods: Mapping[str, Rate], agreement: Agreement | None
) -> dict[str, Any]:
    return {
        "overall": _corrected(overall, agreement),
        "methods": {name: _corrected(rate, agreement) for name, rate in methods.items()},
    }
