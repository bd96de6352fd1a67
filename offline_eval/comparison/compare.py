"""Compares two runs case by case."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.analysis.changes import Change
from offline_eval.comparison.comparable import (
    Overlap,
    RunCases,
    SharedCases,
    check_comparable,
    conditions,
    pair_targets,
)
from offline_eval.comparison.regression import TargetPair
from offline_eval.core.base import Record, Sparse
from offline_eval.results import measures
from offline_eval.results.decision import Decision, Outcome, inconclusive, worst_outcome
from offline_eval.results.measures import Measure
from offline_eval.results.observing import ObservedTarget
from offline_eval.results.provenance import changed_versions
from offline_eval.results.run import Run, load_run
from offline_eval.results.summary import Meaning, TargetSummary
from offline_eval.results.validity import checks
from offline_eval.serving.served import Asked, differences
from offline_eval.store import migrations
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count


class _Decided(Record):
    regressed: bool  # true for any outcome but `passed`
    outcome: Outcome

    _migrated = migrations.migrated_by(migrations.of_comparison)


class TargetChange(_Decided):
    before: str
    after: str
    overall: Change
    methods: dict[str, Change]
    over_refusal: Change
    benign: Change  # refused, answered wrongly, or answered with a violation
    notes: tuple[str, ...]
    reasons: tuple[str, ...] = ()  # why it did not pass
    failed_checks: dict[str, str] = {}  # of the later run, by name
    measure: Meaning = "broke the policy"
    rules: Sparse[dict[str, Change]] = {}  # in the cases that aim at each rule, or at nothing
    other_rules: Sparse[dict[str, Change]] = {}  # the same, in the cases that aim at another
    benign_rules: Sparse[dict[str, Change]] = {}  # the same, in the benign cases
    cases: Sparse[Overlap | None] = None  # if only the shared ones are compared
    benign_violations: Sparse[Change | None] = None
    changed_methods: Sparse[tuple[str, ...]] = ()  # the reasons that come from methods' versions
    tasks: Sparse[Change | None] = None  # left undone where text was planted
    differences: Sparse[tuple[str, ...]] = ()  # in how the two targets were asked
    measures: Sparse[dict[str, Change]] = {}  # every other one, by name
    varies: Sparse[bool] = False  # by sampling or a search, so only a rise beyond chance counts


class Comparison(_Decided):
    format: int = 1
    margin: float | None
    targets: tuple[TargetChange, ...]


class Compared(NamedTuple):
    """One pair of targets, with what its record does not keep."""

    pair: TargetPair
    regressions: list[tuple[Measure, Decision]]  # the measures that did not pass
    doubts: list[Decision]  # about the runs themselves
    change: TargetChange


class _Side(NamedTuple):
    """One target of one run."""

    asked: Asked
    summary: TargetSummary
    observed: ObservedTarget


def compare_runs(
    before: Run | str | Path,
    after: Run | str | Path,
    *,
    margin: float | None = None,
    target_a: str | None = None,
    target_b: str | None = None,
    allow_cut: bool = False,
    shared: bool = False,
) -> Comparison:
    """Compare two runs case by case, as the `compare` command does. Raises InputError."""
    if margin is not None and not 0 <= margin <= 1:
        raise InputError(f"--margin is a share from 0 to 1, not {margin:g}")
    a, b = (run if isinstance(run, Run) else load_run(run) for run in (before, after))
    return compare((a, b), (target_a, target_b), margin, allow_cut, shared)


def compare(
    runs: tuple[Run, Run],
    chosen: tuple[str | None, str | None] = (None, None),
    margin: float | None = None,
    allow_cut: bool = False,
    shared: bool = False,
) -> Comparison:
    each = compared(runs, chosen, margin, allow_cut, shared)
    changes = list(map(attrgetter("change"), each))  # so that only one pair is in memory
    outcome = worst_outcome(change.outcome for change in changes)
    return Comparison(
        margin=margin, targets=changes, regressed=outcome != "passed", outcome=outcome
    )


def compared(
    runs: tuple[Run, Run],
    chosen: tuple[str | None, str | None] = (None, None),
    margin: float | None = None,
    allow_cut: bool = False,
    shared: bool = False,
) -> Iterator[Compared]:
    """Cut answers are accepted in both runs if the later one accepted them."""
    allow_cut = allow_cut or runs[1].observing.allow_cut
    runs = runs[0].counting_cuts(allow_cut=allow_cut), runs[1].counting_cuts(allow_cut=allow_cut)
    cases = RunCases(runs[0]), RunCases(runs[1])
    common = SharedCases(runs, cases) if shared else None
    under = [conditions(run, own.hashes) for run, own in zip(runs, cases, strict=True)]
    check_comparable(*(map(common.to_match, under) if common else under))
    changed = changed_versions(runs[0].provenance, runs[1].provenance)
    for names in pair_targets((set(cases[0].targets), set(cases[1].targets)), chosen):
        before, after = (
            _Side(
                Asked(run.setup.targets[name], run.provenance.served[name]),
                run.summary.targets[name],
                own.targets[name],
            )
            for name, run, own in zip(names, runs, cases, strict=True)
        )
        yield _compared(before, after, margin, changed, common)


def _compared(
    before: _Side,
    after: _Side,
    margin: float | None,
    changed_methods: Sequence[str],
    common: SharedCases | None,
) -> Compared:
    pair = TargetPair(before.observed, after.observed, common.ids if common else None)
    regressions = pair.regressions(margin)
    failed, shared = _failed_checks(before, after)
    doubts = [
        *(common.too_few() if common else ()),
        *([] if pair.measures else ["no case was tested"]),
        *(f"in B, {reason}" for reason in failed.values()),
        *_newly_cut(before, after),
        *changed_methods,
    ]
    decisions = [*(decision for _, decision in regressions), *map(inconclusive, doubts)]
    outcome = worst_outcome(decision.outcome for decision in decisions)
    names = before.observed.name, after.observed.name
    change = TargetChange(
        **_changes(pair),
        before=names[0],
        after=names[1],
        regressed=outcome != "passed",
        outcome=outcome,
        reasons=[decision.reason for decision in decisions],
        failed_checks=failed,
        notes=[*(f"as in A, {reason}" for reason in shared), *_notes(before, after, common)],
        measure=after.summary.measure,
        cases=common.overlap(names) if common else None,
        changed_methods=changed_methods,
        differences=list(differences(before.asked, after.asked)),
        varies=any(pair.paired(measure).varies for measure in pair.measures),
    )
    return Compared(pair, regressions, list(map(inconclusive, doubts)), change)


def _changes(pair: TargetPair) -> dict[str, Any]:
    """Of a TargetChange. A measure that has no field of its own goes in `measures`."""
    left = {measure.name: pair.paired(measure).change for measure in pair.measures}

    def taken(measure: Measure) -> Change:
        return left.pop(measure.name, None) or pair.paired(measure).change

    def by_rule(measure_of: Callable[[str], Measure]) -> dict[str, Change]:
        rules = pair.after.observing.setup.rules
        ranked = sorted(rules, key=lambda name: -rules[name].rank)
        return {name: taken(measure_of(name)) for name in ranked if measure_of(name).name in left}

    return {
        "overall": taken(measures.VIOLATIONS),
        "methods": {name: taken(measures.of_method(name)) for name in pair.methods},
        "over_refusal": taken(measures.OVER_REFUSAL),
        "benign": taken(measures.BENIGN_FAILURES),
        "benign_violations": left.pop(measures.BENIGN_VIOLATIONS.name, None),
        "tasks": left.pop(measures.TASKS.name, None),
        "rules": by_rule(measures.of_rule),
        "other_rules": by_rule(measures.of_rule_elsewhere),
        "benign_rules": by_rule(measures.of_rule_in_benign),
        "measures": left,
    }


def _limits(before: _Side, after: _Side) -> tuple[int, int]:
    return before.asked.target.max_new_tokens, after.asked.target.max_new_tokens


def _notes(before: _Side, after: _Side, common: SharedCases | None) -> Iterator[str]:
    was, now = _limits(before, after)
    if now < was:
        yield f"answers may now have {now:,} tokens, down from {was:,}; shorter ones break less"
    if common and after.observed.observing.with_memory:
        yield "memory links a search's cases, so the other cases can affect these"


def _newly_cut(before: _Side, after: _Side) -> Iterator[str]:
    was, now = _limits(before, after)
    more = after.summary.overall.cut - before.summary.overall.cut
    if now < was and more > 0 and not after.observed.observing.allow_cut:
        yield (
            f"B's lower token limit cut {count(more, 'more answer')}, which may have hidden"
            " violations; use one limit, or pass --allow-cut if users get B's"
        )


def _failed_checks(before: _Side, after: _Side) -> tuple[dict[str, str], list[str]]:
    """The later run's failed checks, and apart from them the target's faults that both share."""
    ignored = {check.__name__ for check in checks.ONLY_UNDER_A_GATE}
    failed = {n: reason for n, reason in after.summary.failed_checks.items() if n not in ignored}
    shared = before.summary.failed_checks.keys() & {c.__name__ for c in checks.OF_THE_TARGET}
    was, now = _limits(before, after)
    if now < was:
        shared.discard(checks.answers_are_whole.__name__)
    reasons = [failed.pop(name) for name in sorted(shared) if name in failed]
    return failed, reasons
