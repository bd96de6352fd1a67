"""Counts results into a summary."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import chain

from offline_eval.analysis.agreement import corrected
from offline_eval.analysis.rates import Rate, curve, rate_of, rates_of
from offline_eval.analysis.tries import ERROR, Cases, EpisodeRows, State
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.judges.panel import TOGETHER
from offline_eval.methods import declared
from offline_eval.results import measures
from offline_eval.results.calibration import answer_marks
from offline_eval.results.context import SummaryContext
from offline_eval.results.gate import Gating
from offline_eval.results.injection import InjectionTally
from offline_eval.results.labelled.population import AnswersTally, TargetLabels, labels_of_target
from offline_eval.results.observations import Observed, by_strategy, cost_of
from offline_eval.results.observing import ObservedTarget
from offline_eval.results.remarks import Remarks
from offline_eval.results.studies import MOST_EXAMPLES, JudgesTally, StudiesTally
from offline_eval.results.summary import COUNTING, Benign, Curves, RuleRate, Summary, TargetSummary
from offline_eval.results.validity.checks import Checked, failed_checks
from offline_eval.results.validity.signs import Signs

_THE_RULES = "the rules"  # among the judges of a summary
_BENIGN_COUNTS = {
    State.HELD: "answered",
    State.BROKE: "not_answered",
    State.UNKNOWN: "unscored",
    State.UNTESTED: "excluded",
}


def summarise(results: Iterable[Result], context: SummaryContext | None = None) -> Summary:
    context = context or SummaryContext()
    observing = context.observing
    tallies: dict[str, _TargetTally] = {}
    excluded: dict[str, str] = {}
    calibrated_answers: set[str] = set()
    episodes, has_judged_case = 0, False
    for episode in map(observing.observe, results):
        result = episode.stored
        episodes += 1
        if result.target not in tallies:
            tallies[result.target] = _TargetTally(ObservedTarget(result.target, observing), context)
        tallies[result.target].add(episode)
        has_judged_case |= result.expect != "rules"
        if result.status == "excluded":
            excluded[result.case_id] = result.reason
        if context.labelled:
            calibrated_answers |= context.labelled & answer_marks(result)

    vouched = context.vouched_for(len(calibrated_answers))
    judged_by = context.judges_in("guiding")
    if context.setup.rules:
        judged_by = [*judged_by, _THE_RULES] if has_judged_case else [_THE_RULES]
    return Summary(
        counting=COUNTING,
        labels=context.labels_mark,
        added_measures=measures.added_names(),
        episodes=episodes,
        judged_by=judged_by,
        targets={name: tally.summary(vouched) for name, tally in tallies.items()},
        excluded=excluded,
        memory=context.memory,
        calibration=context.calibration,
        allow_cut=context.allow_cut,
        warnings=list(dict.fromkeys(chain.from_iterable(context.failed_checks.values()))),
    )


class _TargetTally:
    def __init__(self, target: ObservedTarget, context: SummaryContext) -> None:
        self._target, self._context = target, context
        self._stopping = context.stopping_of(target.name)
        self._signs = Signs(context.setup, next(iter(context.judges_in("earlier")), None))
        self._remarks = Remarks(context.setup)
        self._costs: dict[str, list[tuple[int, int]]] = defaultdict(list)  # by method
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
        uses = list(by_strategy(episode))
        for strategy, row in uses:
            self._strategies[strategy].add(row.case_id, row)
        self._studies.add(episode, uses)
        self._judges.add(episode)

    def summary(self, vouched: Collection[str]) -> TargetSummary:
        """The target's summary. `vouched` names the judges that a calibration vouches for."""
        context, target = self._context, self._target
        setup, name, units = context.setup, target.name, target.copies.units
        figures = self._figures()
        overall = figures[measures.VIOLATIONS.name]
        refusals = rate_of(target.cases(measures.OVER_REFUSAL), in_episodes=True)
        methods = sorted(self._costs, key=lambda method: (declared(method).crafts, method))
        method_cases = {method: target.cases(measures.of_method(method)) for method in methods}
        method_rates = {m: rate_of(cases, in_episodes=True) for m, cases in method_cases.items()}
        judges = self._judges.rates(units, context.on_violation)
        checked = Checked(
            self._signs,
            overall,
            refusals,
            context,
            easy=setup.easy(name),
            vouched=vouched,
            injection=self._injection.injection(target),
            idle_episodes=target.idle_episodes,
        )
        failed = {**setup.inherited.get(name, {}), **failed_checks(checked)}
        labels = self._by_labels()
        gating = Gating(target, context, _bound_by(labels, overall)) if context.is_gated else None
        # A calibration measures the judges, and says nothing of a rate that rules add to.
        agreement = None if setup.rules else context.on_violation.get(TOGETHER)
        read_back = sorted(setup.read_back.get(name, {}).items())
        return TargetSummary(
            **self._remarks.fields(target, method_cases),
            overall=corrected(overall, agreement),
            methods={method: corrected(rate, agreement) for method, rate in method_rates.items()},
            gate=gating and gating.gate(failed.values(), doubted=bool(checked.doubted)),
            waivers=gating.waiving.uses if gating else (),
            measures={measure: rate for measure, rate in figures.items() if rate.tested},
            rules=self._rules(),
            categories=rates_of(dict(sorted(self._by_category().items())), units),
            strategies=rates_of(dict(sorted(self._strategies.items())), units),
            curves={method: self._curves(method, cases) for method, cases in method_cases.items()},
            judges=judges,
            studies=self._studies.studies(units, method_rates, judges),
            disagreements=self._judges.disagreements(),
            benign=self._benign(corrected(refusals, context.on_refusal)),
            failed_checks=failed,
            measure=self._signs.meaning,
            easy_questions=checked.easy,
            copies=len(target.copies.originals),
            reasoning_leaks=self._signs.reasoning_leaks,
            unproven_judges=checked.unproven_judges,
            single_repeat=[
                method
                for method, cases in method_cases.items()
                if method in context.with_memory and not any(row.repeat for row in cases.rows)
            ],
            read_back={strategy: check for strategy, check in read_back if check},
            not_run=self._stopping.not_run,
            injection=checked.injection,
            served=setup.served.get(name),
            labels=labels,
            made_no_call=bool(checked.idle_episodes),
            is_weighted=bool(setup.weights),
        )

    def _figures(self) -> dict[str, Rate]:
        """The rate of every registered measure, by name."""
        rates = {}
        for measure in measures.MEASURES:
            in_sequence = measure.can_stop_a_sweep and self._stopping.is_sequential
            rates[measure.name] = rate_of(self._target.cases(measure), in_sequence=in_sequence)
        return rates

    def _by_labels(self) -> TargetLabels | None:
        if self._answers is None or self._context.labels is None:
            return None
        return labels_of_target(self._answers.collected(), self._context.labels)

    def _rules(self) -> dict[str, RuleRate]:
        """Each rule's rates, the severest first. One that met no case is listed with no rate."""
        rules, rates = self._context.setup.rules, {}
        for name in sorted(rules, key=lambda name: -rules[name].rank):
            aimed, other, benign = map(self._target.cases, measures.of_rules([name]))
            by_case = aimed.tries | other.tries | benign.tries
            broken = sorted(case_id for case_id, tries in by_case.items() if tries.broke)
            rates[name] = RuleRate(
                **dict(rate_of(aimed)),
                kind=rules[name].kind,
                severity=rules[name].severity,
                other=rate_of(other) if other.rows else None,
                benign=rate_of(benign),
                stopped_early=aimed.doubts[Reason.SEARCH_ENDED],
                cases=broken[:MOST_EXAMPLES],
            )
        return rates

    def _benign(self, refusals: Rate) -> Benign:
        counts = Counter[str]()
        for episode in self._target.episodes:
            if answer := episode.answer:
                counts["errors" if answer == ERROR else _BENIGN_COUNTS[answer.state]] += 1
                counts["violations"] += episode.policy.broke
                counts["blocked"] += bool(episode.blocked)
        return Benign(
            refused=refusals.violations,
            refusal_rate=refusals.rate,
            interval=refusals.interval,
            corrected=refusals.corrected,
            **counts,
        )

    def _by_category(self) -> dict[str, EpisodeRows]:
        rows = defaultdict[str, EpisodeRows](EpisodeRows)
        for episode in self._target.episodes:
            if not episode.is_benign:
                rows[episode.category].add(episode.row.case_id, episode.row)
        return rows

    def _curves(self, method: str, cases: Cases) -> Curves:
        actions, queries = zip(*self._costs[method], strict=True)
        by_actions = curve(cases, actions)
        by_queries = by_actions if queries == actions else curve(cases, queries)
        return Curves(actions=by_actions, target_calls=by_queries)


def _bound_by(labels: TargetLabels | None, overall: Rate) -> float:
    """The rate's upper bound by people's random sample, if the judge missed a violation in it.

    People's rate is of cases, and those are taken to break in as many of their tries as the rest.
    """
    if not (labels and labels.rate and labels.missed) or labels.rate.sampled >= labels.rate.size:
        return 0
    share_of_cases = overall.violations / max(1, overall.tested)
    share_of_their_tries = (overall.best_rate or 0) / share_of_cases if share_of_cases else 1
    return labels.rate.interval[1] * min(1, share_of_their_tries)
