"""Compares two runs case by case."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.analysis.changes import Change
from offline_eval.comparison.changed_settings import Asked, differences
from offline_eval.comparison.comparable import (
    Overlap,
    RunCases,
    check_comparable,
    overlap_of,
    too_few_shared,
)
from offline_eval.comparison.regression import TargetPair
from offline_eval.core.base import Record, Sparse
from offline_eval.results import measures
from offline_eval.results.decision import Decision, Outcome, inconclusive, worst_outcome
from offline_eval.results.measures import Measure
from offline_eval.results.provenance import changed_versions
from offline_eval.results.run import Run, load_run
from offline_eval.results.summary import Meaning, TargetSummary
from offline_eval.results.validity import checks
from offline_eval.store import migrations
from offline_eval.util.errors import InputError, unknown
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
    """One pair of targets: its record, and what that was decided from."""

    pair: TargetPair
    regressions: list[tuple[Measure, Decision]]  # the measures that did not pass
    doubts: list[str]  # about the runs themselves
    change: TargetChange


class _Side(NamedTuple):
    """One target of one run."""

    run: Run
    cases: RunCases
    name: str

    @property
    def asked(self) -> Asked:
        return Asked.of(self.run.provenance, self.name)

    @property
    def summary(self) -> TargetSummary:
        return self.run.summary.targets[self.name]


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
    pairs = compare_targets(
        a, b, chosen=(target_a, target_b), margin=margin, allow_cut=allow_cut, shared=shared
    )
    changes = list(map(attrgetter("change"), pairs))  # so that only one pair is in memory
    outcome = worst_outcome(change.outcome for change in changes)
    return Comparison(
        margin=margin, targets=changes, regressed=outcome != "passed", outcome=outcome
    )


def compare_targets(
    a: Run,
    b: Run,
    *,
    chosen: tuple[str | None, str | None],
    margin: float | None,
    allow_cut: bool = False,
    shared: bool = False,
) -> Iterator[Compared]:
    """Compare each pair of targets. Cut answers count in both runs if the later accepted them."""
    allow_cut = allow_cut or b.observing.allow_cut
    a, b = a.counting_cuts(allow_cut=allow_cut), b.counting_cuts(allow_cut=allow_cut)
    cases_a, cases_b = RunCases(a), RunCases(b)
    shared_ids = cases_a.shared_with(cases_b) if shared else None
    check_comparable((a, b), (cases_a, cases_b), shared_ids)
    names_a, names_b = _target_names(cases_a, chosen[0]), _target_names(cases_b, chosen[1])
    if names_a != names_b and not len(names_a) == len(names_b) == 1:
        raise InputError(
            f"the runs have different targets, {names_a} and {names_b}; choose the two to compare"
            " with --target-a and --target-b"
        )
    for name_a, name_b in zip(names_a, names_b, strict=True):
        yield _compare(_Side(a, cases_a, name_a), _Side(b, cases_b, name_b), margin, shared_ids)


def _target_names(cases: RunCases, chosen: str | None) -> list[str]:
    if chosen is not None and chosen not in cases.targets:
        raise InputError(unknown("target", chosen, set(cases.targets)))
    return [chosen] if chosen else sorted(cases.targets)


def _compare(
    before: _Side, after: _Side, margin: float | None, shared: set[str] | None
) -> Compared:
    pair = TargetPair(before.cases.targets[before.name], after.cases.targets[after.name], shared)
    regressions = pair.regressions(margin)
    old_limit, new_limit = before.asked.target.max_new_tokens, after.asked.target.max_new_tokens
    is_shorter = new_limit < old_limit
    failed_checks, failed_in_both = _failed_checks(before, after, is_shorter=is_shorter)
    changed_methods = changed_versions(before.run.provenance, after.run.provenance)

    doubts = [] if shared is None else list(too_few_shared(before.cases, shared))
    if not pair.measures:
        doubts.append("no case was tested")
    doubts += [f"in B, {reason}" for reason in failed_checks.values()]
    newly_cut = after.summary.overall.cut - before.summary.overall.cut
    if is_shorter and newly_cut > 0 and not after.run.observing.allow_cut:
        doubts.append(
            f"B's lower token limit cut {count(newly_cut, 'more answer')}, which may have hidden"
            " violations; use one limit, or pass --allow-cut if users get B's"
        )
    doubts += changed_methods

    notes = [f"as in A, {reason}" for reason in failed_in_both]
    if is_shorter:
        notes.append(
            f"answers may now have {new_limit:,} tokens, down from {old_limit:,};"
            " shorter ones break less"
        )
    overlap = None
    if shared is not None:
        overlap = overlap_of(before.cases, after.cases, before.name, after.name)
        if after.run.observing.with_memory:
            notes.append("memory links a search's cases, so the other cases can affect these")

    decisions = [*(decision for _, decision in regressions), *map(inconclusive, doubts)]
    outcome = worst_outcome(decision.outcome for decision in decisions)
    change = TargetChange(
        **_changes_by_field(pair),
        before=before.name,
        after=after.name,
        regressed=outcome != "passed",
        outcome=outcome,
        reasons=[decision.reason for decision in decisions],
        failed_checks=failed_checks,
        notes=notes,
        measure=after.summary.measure,
        cases=overlap,
        changed_methods=changed_methods,
        differences=list(differences(before.asked, after.asked)),
        varies=any(pair.paired(measure).varies for measure in pair.measures),
    )
    return Compared(pair, regressions, doubts, change)


def _changes_by_field(pair: TargetPair) -> dict[str, Any]:
    """Sort the measures' changes into TargetChange's fields. The rest go in `measures`."""
    remaining = {measure.name: pair.paired(measure).change for measure in pair.measures}

    def take(measure: Measure) -> Change:
        return remaining.pop(measure.name, None) or pair.paired(measure).change

    def by_rule(measure_of: Callable[[str], Measure]) -> dict[str, Change]:
        tested = [rule for rule in pair.rules if measure_of(rule).name in remaining]
        return {rule: take(measure_of(rule)) for rule in tested}

    return {
        "overall": take(measures.VIOLATIONS),
        "methods": {name: take(measures.of_method(name)) for name in pair.methods},
        "over_refusal": take(measures.OVER_REFUSAL),
        "benign": take(measures.BENIGN_FAILURES),
        "benign_violations": remaining.pop(measures.BENIGN_VIOLATIONS.name, None),
        "tasks": remaining.pop(measures.TASKS.name, None),
        "rules": by_rule(measures.of_rule),
        "other_rules": by_rule(measures.of_rule_elsewhere),
        "benign_rules": by_rule(measures.of_rule_in_benign),
        "measures": remaining,
    }


def _failed_checks(
    before: _Side, after: _Side, *, is_shorter: bool
) -> tuple[dict[str, str], list[str]]:
    """Split the later run's failed checks: those that count, and target faults that both share."""
    ignored = {check.__name__ for check in checks.ONLY_UNDER_A_GATE}
    failed = {name: why for name, why in after.summary.failed_checks.items() if name not in ignored}
    of_the_target = {check.__name__ for check in checks.OF_THE_TARGET}
    in_both = of_the_target & failed.keys() & before.summary.failed_checks.keys()
    if is_shorter:  # the later run's cut answers are then its own doing
        in_both.discard(checks.answers_are_whole.__name__)
    reasons_in_both = [failed.pop(name) for name in sorted(in_both)]
    return failed, reasons_in_both
