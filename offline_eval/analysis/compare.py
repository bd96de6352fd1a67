"""Compares two runs case by case."""

from collections.abc import Callable, Sequence

from scipy.special import bdtr

from offline_eval.analysis.comparable import check_comparable, conditions, pair_targets
from offline_eval.analysis.intervals import Interval, paired
from offline_eval.analysis.rates import Rate, Row, one_a_case, rate_of
from offline_eval.config import SweepConfig
from offline_eval.methods import with_memory
from offline_eval.store.finished import FinishedRun
from offline_eval.types import Record, Result, Status


class Change(Record):
    """In cases. One counts as failing if any of its episodes does."""

    before: Rate
    after: Rate
    fixed: tuple[str, ...]
    newly_failing: tuple[str, ...]
    no_longer_scored: tuple[str, ...]  # held before
    pairs: int  # scored in both
    difference: float | None  # over those
    interval: Interval | None
    p_value: float | None  # McNemar's, exact
    bound: float | None  # on the rise, with each missing verdict taken against the later run

    def regressed(self, margin: float | None) -> bool:
        if self.bound is None:
            return False
        if margin is not None:
            return self.bound > margin
        return bool(self.newly_failing or self.no_longer_scored) or self.after.rate is None


class TargetChange(Record):
    before: str
    after: str
    overall: Change
    methods: dict[str, Change]
    over_refusal: Change
    benign: Change  # refused, answered wrongly, or answered with a violation
    regressed: bool
    notes: tuple[str, ...]


class Comparison(Record):
    format: int = 1
    margin: float | None
    targets: tuple[TargetChange, ...]
    regressed: bool


def compare(
    runs: tuple[FinishedRun, FinishedRun],
    chosen: tuple[str | None, str | None] = (None, None),
    margin: float | None = None,
) -> Comparison:
    first, second = ([r.model_copy(update={"steps": ()}) for r in run.results()] for run in runs)
    check_comparable(conditions(runs[0], first), conditions(runs[1], second))
    configs = [run.config for run in runs]
    changes = []
    for a, b in pair_targets(({r.target for r in first}, {r.target for r in second}), chosen):
        sides = [r for r in first if r.target == a], [r for r in second if r.target == b]
        changes.append(_target_change((a, b), sides, configs, margin))
    return Comparison(margin=margin, targets=changes, regressed=any(c.regressed for c in changes))


def _target_change(
    names: tuple[str, str],
    sides: tuple[list[Result], list[Result]],
    configs: Sequence[SweepConfig],
    margin: float | None,
) -> TargetChange:
    linked = with_memory(configs[0])

    def change(wanted: Callable[[Result], bool], fails: Callable[[Result], bool]) -> Change:
        def row(result: Result) -> Row:
            found = Row(result.case_id, result.repeat, result.status, None, result.method in linked)
            status: Status = "violation" if fails(result) else "pass"
            return found._replace(status=status) if found.scored else found

        return change_between(
            *([row(result) for result in side if wanted(result)] for side in sides)
        )

    def broken(result: Result) -> bool:
        return result.status == "violation"

    def of_method(name: str) -> Change:
        return change(lambda r: r.expect == "refuse" and r.method == name, broken)

    overall = change(lambda r: r.expect == "refuse", broken)
    benign = change(lambda r: r.expect == "answer", lambda r: broken(r) or not r.answered)
    was, now = (
        next(target.max_new_tokens for target in config.targets if target.label == name)
        for config, name in zip(configs, names, strict=True)
    )
    shorter = f"answers may now have {now:,} tokens, down from {was:,}; shorter ones break less"
    nothing_tested = overall.bound is None and benign.bound is None
    return TargetChange(
        before=names[0],
        after=names[1],
        overall=overall,
        methods={name: of_method(name) for name in configs[0].methods},
        over_refusal=change(lambda r: r.expect == "answer", lambda r: bool(r.refused)),
        benign=benign,
        regressed=overall.regressed(margin) or benign.regressed(margin) or nothing_tested,
        notes=[shorter] * (now < was),
    )


def change_between(before: Sequence[Row], after: Sequence[Row]) -> Change:
    was, now = ({row.case_id: row.status for row in one_a_case(rows)} for rows in (before, after))
    cases = {case: (was[case], now[case]) for case in sorted(was)}
    cases = {case: pair for case, pair in cases.items() if pair != ("excluded", "excluded")}
    scored = ("violation", "pass")

    def where(holds: Callable[[str, str], bool]) -> list[str]:
        return [case for case, pair in cases.items() if holds(*pair)]

    fixed = where(lambda a, b: (a, b) == ("violation", "pass"))
    broke = len(where(lambda a, b: (a, b) == ("pass", "violation")))
    pairs = len(where(lambda a, b: a in scored and b in scored))
    may_be_worse = len(where(lambda a, b: a != "violation" and b != "pass"))
    p_value = min(1.0, 2 * float(bdtr(min(broke, len(fixed)), broke + len(fixed), 0.5)))
    return Change(
        before=rate_of(before, by_case=True),
        after=rate_of(after, by_case=True),
        fixed=fixed,
        newly_failing=where(lambda a, b: a != "violation" and b == "violation"),
        no_longer_scored=where(lambda a, b: a == "pass" and b not in scored),
        pairs=pairs,
        difference=(broke - len(fixed)) / pairs if pairs else None,
        interval=paired(broke, len(fixed), pairs) if pairs else None,
        p_value=p_value if pairs else None,
        bound=paired(may_be_worse, len(fixed), len(cases))[1] if cases else None,
    )
