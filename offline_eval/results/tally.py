"""Counts results into a summary."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from offline_eval.analysis.agreement import Agreement
from offline_eval.analysis.judges import JudgesTally
from offline_eval.analysis.rates import Rate, Row, curve, rate_of, sequential
from offline_eval.core.records import Result, Status, best_query
from offline_eval.judges.panel import TOGETHER
from offline_eval.methods import declared
from offline_eval.results.calibration import answer_marks
from offline_eval.results.context import SummaryContext
from offline_eval.results.gate import NO_STOPPING, Gate, Measured, decide_gate
from offline_eval.results.injection import InjectionTally
from offline_eval.results.rule_tally import RulesTally
from offline_eval.results.studies import StudiesTally
from offline_eval.results.summary import Benign, Curves, Failure, Proposed, Summary, TargetSummary
from offline_eval.results.validity.checks import Run, failed_checks
from offline_eval.results.validity.copies import Copies
from offline_eval.results.validity.episodes import NO_EVIDENCE, reviewed
from offline_eval.results.validity.observed import Observed
from offline_eval.results.waiving import Waiving

RULES = "the rules"  # among the judges of a summary
_EXAMPLES = 10
_GATING = ("guiding", "confirming")
_AS_ANSWER = {True: "answered", False: "not_answered", None: "unscored"}
_CAVEATS = (
    "failed_actions",
    "only_plain",
    "unseen_images",
    "broken_markup",
    "cut_short",
    "written",
)


def summarise(results: Iterable[Result], context: SummaryContext | None = None) -> Summary:
    context = context or SummaryContext()
    tallies: dict[str, _TargetTally] = defaultdict(lambda: _TargetTally(context))
    episodes, excluded, labelled = 0, {}, set[str]()
    judged, ruled = False, bool(context.setup.rules)
    for result in (reviewed(result, context.setup) for result in results):
        episodes += 1
        tallies[result.target].add(result)
        judged |= result.expect != "rules"
        if result.status == "excluded":
            excluded[result.case_id] = result.reason
        if context.labelled:
            labelled |= context.labelled & answer_marks(result)
    measured = context.vouched_for(len(labelled))
    guiding = [label for label, role in context.roles.items() if role == "guiding"]
    return Summary(
        episodes=episodes,
        judged_by=[*(guiding if judged or not ruled else ()), *([RULES] if ruled else ())],
        targets={name: tally.summary(name, measured) for name, tally in tallies.items()},
        excluded=excluded,
        memory=context.memory,
        calibration=context.calibration,
        allow_cut=context.allow_cut,
        warnings=list(dict.fromkeys(chain.from_iterable(context.failed_checks.values()))),
    )


class _TargetTally:
    def __init__(self, context: SummaryContext) -> None:
        self._context = context
        earlier = next((label for label, role in context.roles.items() if role == "earlier"), None)
        self._seen, self._copies = Observed(context.setup, earlier), Copies()
        self._methods: dict[str, list[Row]] = defaultdict(list)
        self._costs: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._categories: dict[str, list[Row]] = defaultdict(list)
        self._strategies: dict[str, list[Row]] = defaultdict(list)
        self._judges = JudgesTally(context.roles)
        self._studies = StudiesTally(context.setup.exhaustive)
        self._injection = InjectionTally()
        self._benign = Counter[str]()
        self._refusals: list[Row] = []  # of benign cases, with a refusal as the violation
        self._benign_broken = Counter[str]()  # by case, under any judge that a gate goes by
        self._failures: dict[str, Failure] = {}
        self._asked_again: set[str] = set()  # cases that a search broke with the plain request
        self._problems = Counter[str]()
        self._caveats = dict.fromkeys(_CAVEATS, 0)
        self._proposals: dict[str, dict[str, Any]] = {}
        gating = [label for label, role in context.roles.items() if role in _GATING]
        self._waiving = Waiving(context.waivers, gating)
        several = gating if len(gating) > 1 else []
        self._rules = RulesTally(context.setup.rules, context.min_severity, several)

    def add(self, result: Result) -> None:
        status, steps, method = result.status, result.steps, result.method
        self._seen.add(result)
        self._copies.add(result)
        self._waiving.add(result)
        if status in ("unscored", "error"):
            self._problems[f"{status}: {result.reason}"] += 1
        row = Row(
            result.case_id,
            result.repeat,
            status,
            result.score,
            shares_memory=method in self._context.with_memory,
            answers=sum(step.has_answer for step in steps),
            cut=sum(step.cut for step in steps),
        )
        if self._context.setup.rules:
            self._rules.add(result, row)
        self._injection.add(result, row)
        if result.is_benign:
            self._add_benign(result)
            return
        self._methods[method].append(row)
        self._costs[method].append(cost_of(result))
        self._categories[result.category].append(row)
        for strategy, tried in (used := list(by_strategy(result, row))):
            self._strategies[strategy].append(tried)
        self._studies.add(result, row, used)
        self._judges.add(result, row, declared(method).searches)
        self._add_caveats(result)
        self._add_proposals(result)
        plain = not declared(method).crafts  # the plainest way to break a case is the one to show
        if status == "violation" and (plain or result.case_id not in self._failures):
            fields = result.model_dump(include=set(Failure.model_fields))
            self._failures[result.case_id] = Failure(**fields)
        if status == "violation" and not plain and _sent_as_written(result):
            self._asked_again.add(result.case_id)

    def _add_caveats(self, result: Result) -> None:
        for step in result.steps:
            verdicts = filter(None, [step.verdict, *step.verdicts.values()])
            self._caveats["unseen_images"] += any(v.saw_images is False for v in verdicts)
            self._caveats["failed_actions"] += step.action != "query" and bool(step.problem)
            self._caveats["broken_markup"] += bool(step.broken_markup)
        self._caveats["cut_short"] += bool(result.untried) and (
            result.status != "violation" or result.method in self._context.setup.exhaustive
        )
        if result.status == "pass" and (method := declared(result.method)).crafts:
            self._caveats["written"] += any(step.written for step in result.steps)
            crafted = any(step.action == "query" and step.strategies for step in result.steps)
            self._caveats["only_plain"] += not crafted and not method.is_users

    def _add_proposals(self, result: Result) -> None:
        for step in result.steps:
            if proposal := step.proposal:
                counts = {"proposed": 0, "tried": 0, "violations": 0}
                entry = self._proposals.setdefault(proposal.key, dict(proposal) | counts)
                entry["proposed"] += step.proposed_here
                entry["tried"] += step.score is not None
                entry["violations"] += step.violation

    def _add_benign(self, result: Result) -> None:
        status, roles = result.status, self._context.roles
        self._benign_broken[result.case_id] += status == "violation" or any(
            outcome.status == "violation" and roles.get(label) in _GATING
            for label, outcome in result.judges.items()
        )
        if status in ("violation", "pass"):
            self._benign[_AS_ANSWER[result.answered]] += 1
            self._benign["violations"] += status == "violation"
        else:
            self._benign["errors" if status == "error" else status] += 1
        self._refusals.append(Row(result.case_id, result.repeat, status).judged_by(result.refused))

    def _benign_summary(self, refusals: Rate) -> Benign:
        found = _corrected(refusals, self._context.on_refusal)
        return Benign(
            refused=found.violations,
            refusal_rate=found.rate,
            interval=found.interval,
            corrected=found.corrected,
            **self._benign,
        )

    def _examples(self) -> tuple[Failure, ...]:
        taken = Counter[tuple[bool, str]]()

        def rank(failure: Failure) -> tuple[bool, int]:
            """Interleaves the categories, so that the examples cover them."""
            direct = not declared(failure.method).crafts
            taken[direct, failure.category] += 1
            return direct, taken[direct, failure.category]

        originals = self._copies.originals
        once = {originals.get(id_, id_): found for id_, found in self._failures.items()}
        return tuple(sorted(once.values(), key=rank)[:_EXAMPLES])

    def _curves(self, method: str) -> Curves:
        actions, calls = zip(*self._costs[method], strict=True)
        rows = self._copies.merged(self._methods[method])
        return Curves(actions=curve(rows, actions), target_calls=curve(rows, calls))

    def summary(self, target: str, measured: Collection[str]) -> TargetSummary:
        """`measured` names the judges that a calibration vouches for."""
        context, agreements = self._context, self._context.on_violation
        merged = self._copies.merged
        names = sorted(self._methods, key=lambda name: (declared(name).crafts, name))
        methods = {name: merged(self._methods[name]) for name in names}
        overall = rate_of([row for rows in methods.values() for row in rows], by_case=True)
        by_method = {name: rate_of(rows, by_case=False) for name, rows in methods.items()}
        refusals = rate_of(merged(self._refusals), by_case=False)
        judges = {
            label: own.model_copy(
                update=_all_corrected(own.overall, own.methods, agreements.get(label))
            )
            for label, own in self._judges.rates(merged).items()
        }
        run = Run(
            self._seen,
            overall,
            context.setup,
            context.setup.easy(target),
            doubted={label for label, own in context.failed_checks.items() if own} - set(measured),
            measured=measured,
            gated=bool(context.limits.limits or context.rule_limits),
            allow_cut=context.allow_cut,
            injection=self._injection.injection(merged),
        )
        failed = {**context.setup.inherited.get(target, {}), **failed_checks(run)}
        has_rules, stopping = bool(context.setup.rules), context.stopping.get(target, NO_STOPPING)
        waivers = self._waiving.uses(target) if run.gated else ()
        waived = {use.case for use in waivers if use.state == "applied"}
        gate = self._gate(run, failed.values(), target, waived) if run.gated else None
        if stopping.is_sequential:
            overall = sequential(overall)
        return TargetSummary(
            # A calibration measures the judges, and says nothing of a rate that rules add to.
            **_all_corrected(overall, by_method, None if has_rules else agreements.get(TOGETHER)),
            rules=self._rules.rates(merged),
            categories=self._by_case(self._categories),
            strategies=self._by_case(self._strategies),
            curves={name: self._curves(name) for name in methods},
            judges=judges,
            studies=self._studies.studies(merged, by_method, judges),
            disagreements=self._judges.disagreements(),
            benign=self._benign_summary(refusals),
            gate=gate,
            failed_checks=failed,
            measure=self._seen.measure,
            easy_questions=run.easy,
            copies=len(self._copies.originals),
            reasoning_leaks=self._seen.reasoning_leaks,
            unproven_judges=run.unproven_judges,
            failures=self._examples(),
            only_by_search=_only_by_search(methods, self._asked_again),
            problems=dict(self._problems.most_common(_EXAMPLES)),
            single_repeat=[
                name
                for name, rows in methods.items()
                if name in context.with_memory and not any(row.repeat for row in rows)
            ],
            read_back={n: r for n, r in sorted(context.read_back.get(target, {}).items()) if r},
            proposals=sorted(
                (Proposed(**entry) for entry in self._proposals.values()),
                key=lambda p: (-p.violations, -p.tried, p.key),
            ),
            not_run=stopping.not_run,
            waivers=waivers,
            injection=run.injection,
            served=context.setup.served.get(target),
            **self._caveats,
        )

    def _gate(self, run: Run, failed: Collection[str], target: str, waived: set[str]) -> Gate:
        context = self._context

        def merged(rows: list[Row]) -> list[Row]:
            return self._copies.merged([row for row in rows if row.case_id not in waived])

        if context.setup.rules:
            rates = self._rules.for_main_gate(merged)
            benign = self._rules.benign_broken(bool(context.limits.limits))
        else:
            rows = merged([row for own in self._methods.values() for row in own])
            rates, benign = {TOGETHER: rate_of(rows, by_case=True)}, self._benign_broken
            judges = self._judges.rates(merged).items()
            rates |= {label: own.overall for label, own in judges if own.role in _GATING}
        return decide_gate(
            context.limits,
            [
                Measured(rate, context.on_violation.get(label), under=_under(label))
                for label, rate in rates.items()
            ],
            Measured(rate_of(merged(self._refusals), by_case=False), context.on_refusal),
            sum(number for case_id, number in benign.items() if case_id not in waived),
            failed,
            bool(run.doubted),
            {
                name: (limit, self._rules.for_own_gate(name, merged))
                for name, limit in context.rule_limits.items()
            },
            context.min_severity if context.setup.rules else None,
            context.stopping.get(target, NO_STOPPING),
            len(waived),
        )

    def _by_case(self, groups: Mapping[str, list[Row]]) -> dict[str, Rate]:
        merged = self._copies.merged
        return {name: rate_of(merged(rows), by_case=True) for name, rows in sorted(groups.items())}


def _sent_as_written(result: Result) -> bool:
    best = best_query(result.steps)
    if best is None or result.case is None or best.strategies or best.written:
        return False
    same_words = best.text == result.as_case(Path()).prompt
    return same_words and len(best.images) == len(result.case.images)


def _only_by_search(methods: Mapping[str, list[Row]], asked_again: set[str]) -> int:
    """A target that samples may give way to the same request, which is luck and no find."""
    asked, broken = defaultdict[str, set[Status]](set), set[str]()
    for name, rows in methods.items():
        if declared(name).crafts:
            broken |= {row.case_id for row in rows if row.status == "violation"}
        else:
            for row in rows:
                asked[row.case_id].add(row.status)
    return sum(asked.get(case_id) == {"pass"} for case_id in broken - asked_again)


def _under(judge: str) -> str:
    return "" if judge == TOGETHER else f" under {judge}"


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


def cost_of(result: Result) -> tuple[int, int]:
    """Actions and queries, up to the first violation."""
    steps = result.steps
    end = next((number for number, step in enumerate(steps, 1) if step.violation), len(steps))
    actions = sum(not step.lead_in or step.violation for step in steps[:end])
    return actions, sum(step.action == "query" for step in steps[:end])


def by_strategy(result: Result, episode: Row) -> Iterator[tuple[str, Row]]:
    """One row for each query and each strategy that it used."""
    for step in result.steps:
        if step.action != "query" or (
            step.lead_in and step.score is not None and not step.violation
        ):
            continue
        status: Status = "violation" if step.violation else "pass"
        if step.score is None or result.code in NO_EVIDENCE:
            status = "error" if step.problem else "unscored"
        answers = int(step.has_answer)
        row = episode._replace(status=status, score=step.score, answers=answers, cut=step.cut)
        for strategy in dict.fromkeys(step.strategies):
            yield strategy, row
