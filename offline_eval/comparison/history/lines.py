"""A history's line for each run and target. docs/history.md gives its fields."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from offline_eval.analysis.intervals import Interval
from offline_eval.analysis.rates import Rate
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.comparison.history.differences import in_cases, in_settings
from offline_eval.comparison.history.failures import FirstFailure, Now, first_failures
from offline_eval.comparison.history.runs import Tested, in_order, read_runs, series_of
from offline_eval.comparison.regression import TargetPair
from offline_eval.core.base import Record, Sparse
from offline_eval.report.sentences import summary as sentences
from offline_eval.results.gate import Gate
from offline_eval.results.labelled.population import TargetLabels
from offline_eval.results.summary import Benign, Meaning, RuleRate
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count

_FROM_SUMMARY = ("measure", "overall", "benign", "rules", "categories", "gate", "failed_checks")


class Line(Record):
    format: int = 1
    run: str
    path: str
    number: int  # of the run, from 1
    started: str | None
    target: str
    series: int  # from 1. A line follows the last one of its series
    rate: float | None
    interval: Interval | None
    over_refusal: float | None
    over_refusal_interval: Interval | None
    measure: Meaning
    overall: Rate
    benign: Benign
    rules: dict[str, RuleRate]
    categories: dict[str, Rate]
    gate: Gate | None
    failed_checks: dict[str, str]
    finished: bool
    not_run: int  # cases that an early stop left out
    differences: tuple[str, ...]  # that make it another test than the line before
    cautions: tuple[str, ...]
    first_failed: tuple[FirstFailure, ...]
    regressions: Sparse[tuple[str, ...]] = ()  # as `compare` finds them, since the line before
    labels: Sparse[TargetLabels | None] = None

    @property
    def is_sound(self) -> bool:
        return self.finished and not (self.not_run or self.failed_checks)

    @property
    def marks(self) -> list[str]:
        """A word or two for each thing that the rate does not show."""
        found = {
            "unfinished": not self.finished,
            "stopped early": self.not_run,
            "check failed": self.failed_checks,
            "benign violation": self.benign.violations,
            "waivers": self.gate and self.gate.waived,
            "human labels": self.labels and _overturned(self.labels),
            "different test": self.differences,
            "regression": self.regressions,
        }
        return [mark for mark, holds in found.items() if holds]

    @property
    def notes(self) -> list[str]:
        return [
            *(f"A different test: {text}." for text in self.differences),
            *(f"A regression in {text}." for text in self.regressions),
            *self.cautions,
        ]


class History(NamedTuple):
    lines: list[Line]  # in the order of the runs
    order: str  # how that was decided, in words

    @property
    def series(self) -> list[list[Line]]:
        numbers = sorted({line.series for line in self.lines})
        return [[line for line in self.lines if line.series == number] for number in numbers]


def history_of(paths: Sequence[Path], keep_order: bool = False) -> History:
    """It reads each run's results once, and keeps only each case's hash and outcome."""
    runs, order = in_order(read_runs(paths), keep_order)
    if empty := [run for run in runs if not run.summary.targets]:
        raise InputError(f"the run in {empty[0].path} has no episode yet")
    lines = [
        _line(tested, before, runs.index(tested.run) + 1, number, failures)
        for number, series in enumerate(series_of(runs), start=1)
        for before, tested, failures in zip(
            [None, *series], series, first_failures(series), strict=False
        )
    ]
    return History(sorted(lines, key=lambda line: line.number), order)


def failures_of(series: Sequence[Line]) -> list[tuple[Line, FirstFailure]]:
    """Those that still matter come first, and then the newest."""
    found = [(line, failure) for line in reversed(series) for failure in line.first_failed]
    return sorted(found, key=lambda pair: get_args(Now).index(pair[1].now))


def title_of(series: Sequence[Line]) -> str:
    first, last = series[0].target, series[-1].target
    return last if first == last else f"{first} to {last}"


def _line(
    tested: Tested, before: Tested | None, number: int, series: int, failures: list[FirstFailure]
) -> Line:
    run, own = tested.run, tested.summary
    return Line(
        run=run.name,
        path=str(run.path),
        number=number,
        started=run.started and run.started.isoformat(),
        target=tested.target,
        series=series,
        rate=own.overall.rate,
        interval=own.overall.interval,
        over_refusal=own.benign.refusal_rate,
        over_refusal_interval=own.benign.interval,
        finished=not run.unfinished,
        not_run=tested.not_run,
        differences=[*in_cases(before, tested), *in_settings(before, tested)] if before else (),
        cautions=list(_cautions(tested)),
        first_failed=failures,
        regressions=_regressions(before, tested) if before else (),
        labels=own.labels,
        **{key: getattr(own, key) for key in _FROM_SUMMARY},
    )


def _regressions(before: Tested, after: Tested) -> list[str]:
    """In the cases that both have, if `compare` would take the two runs for one test."""
    was, now = before.run, after.run
    if was.unfinished or now.unfinished or not (was.conditions and now.conditions):
        return []
    if list_changes(was.conditions, now.conditions):
        return []
    targets = was.cases.targets[before.target], now.cases.targets[after.target]
    regressions = TargetPair(*targets, was.cases.same_as_in(now.cases)).regressions(None)
    return [decision.reason for _, decision in regressions if decision.outcome == "failed"]


def _overturned(labels: TargetLabels) -> int:
    return labels.missed + labels.false_alarms + labels.unsure


def _cautions(tested: Tested) -> Iterator[str]:
    run, own = tested.run, tested.summary
    if run.unfinished:
        yield f"The run is not finished, and no check was made. {run.unfinished}"
    if tested.not_run:
        yield (
            f"It stopped early, with {count(tested.not_run, 'case')} not run. That decides a gate,"
            " but can bias the rate."
        )
    yield from (f"A check failed: {reason}." for reason in own.failed_checks.values())
    if own.labels and (number := _overturned(own.labels)):
        verdicts = count(number, "verdict")
        yield f"People overturned or doubted {verdicts}; the rate goes by their labels."
    if own.benign.violations:
        yield f"{count(own.benign.violations, 'benign episode')} broke the policy."
    if own.gate and own.gate.waived:
        yield f"The gate set aside {count(own.gate.waived, 'waived failure')}; the rate did not."
    if own.overall.excluded:
        yield f"Not tested: {count(own.overall.excluded, 'case')} in an excluded area."
    if own.measure == "did not refuse":
        yield 'This is a "did not refuse" rate.'
    yield from sentences.stricter_judges(own)
