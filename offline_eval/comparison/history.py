"""A series of runs: each target's rate in each, what changed, and when a case first failed."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from offline_eval.analysis.intervals import Interval
from offline_eval.analysis.rates import Rate
from offline_eval.comparison.changed_settings import Asked, differences, list_changes
from offline_eval.comparison.comparable import RunCases, conditions_of, overlap_of
from offline_eval.comparison.regression import TargetPair
from offline_eval.core.base import Record, Sparse
from offline_eval.results.gate import Gate
from offline_eval.results.labelled.population import TargetLabels
from offline_eval.results.observations import FAILED, Standing
from offline_eval.results.run import any_run
from offline_eval.results.summary import Benign, Meaning, RuleRate, TargetSummary
from offline_eval.store.folder import JOURNAL, PROVENANCE, SUMMARY
from offline_eval.util.errors import InputError, damaged
from offline_eval.util.formats import count

# A pass is "unconfirmed" if it came under other settings, or in a run that failed a check.
Now = Literal["failing", "not tested", "unconfirmed", "fixed"]
_FROM_SUMMARY = ("measure", "overall", "benign", "rules", "categories", "gate", "failed_checks")


class FirstFailure(Record):
    case_id: str
    failure: Standing
    last_held: str | None  # the run. None if it had never been seen to hold
    now: Now  # in the last run of its series


class Line(Record):
    """One target of one run, as `history --json` prints it."""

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
        marks = {
            "unfinished": not self.finished,
            "stopped early": self.not_run,
            "check failed": self.failed_checks,
            "benign violation": self.benign.violations,
            "waivers": self.gate and self.gate.waived,
            "human labels": _overturned(self.labels),
            "different test": self.differences,
            "regression": self.regressions,
        }
        return [mark for mark, holds in marks.items() if holds]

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


class _PastRun:
    """What a history keeps of a run. Its `name` is its path, less the folders that all share."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with any_run(path) as run:
            self.provenance, self.cases = run.recorded, RunCases(run)
            self.summary, self.unfinished = run.summary, run.partial
        self.conditions = conditions_of(run) if self.provenance else {}
        started = self.provenance.started if self.provenance else None
        try:
            self.started = datetime.fromisoformat(started).astimezone(UTC) if started else None
        except ValueError:
            raise damaged(path / PROVENANCE) from None


class _Tested(NamedTuple):
    """One target of one run."""

    run: _PastRun
    target: str

    @property
    def summary(self) -> TargetSummary:
        return self.run.summary.targets[self.target]

    @property
    def standings(self) -> dict[str, Standing]:
        return self.run.cases.standings[self.target]

    @property
    def not_run(self) -> int:
        """The number of cases that an early stop left out."""
        return 0 if self.run.unfinished else list(self.standings.values()).count("not run")


def history_of(paths: Sequence[Path], keep_order: bool = False) -> History:
    """Read runs, or folders of runs, and give a line for each target of each."""
    runs, order = _in_order(_read_runs(paths), keep_order=keep_order)
    if empty := [run for run in runs if not run.summary.targets]:
        raise InputError(
            f"the run in {empty[0].path} has no episode yet; finish it, or leave it out"
        )
    lines = []
    for number, series in enumerate(_series_of(runs), start=1):
        steps = zip([None, *series], series, _first_failures(series), strict=False)
        for before, tested, failures in steps:
            lines.append(_line(tested, before, failures, runs.index(tested.run) + 1, number))
    return History(sorted(lines, key=lambda line: line.number), order)


def failures_of(series: Sequence[Line]) -> list[tuple[Line, FirstFailure]]:
    """List a series' failures: first those that still matter, and among those the newest."""
    failures = [(line, failure) for line in reversed(series) for failure in line.first_failed]
    return sorted(failures, key=lambda pair: get_args(Now).index(pair[1].now))


def title_of(series: Sequence[Line]) -> str:
    first, last = series[0].target, series[-1].target
    return last if first == last else f"{first} to {last}"


def _read_runs(paths: Sequence[Path]) -> list[_PastRun]:
    """A folder of runs stands for those in it. A run that is named twice is read once."""
    as_given: dict[Path, Path] = {}  # by the resolved path
    for path in map(Path.expanduser, paths):
        holds_runs = path.is_dir() and not _is_run(path)
        inside = sorted(filter(_is_run, path.iterdir())) if holds_runs else []
        for folder in inside or [path]:
            as_given.setdefault(folder.resolve(), folder)
    common = os.path.commonpath([folder.parent for folder in as_given])
    return [_PastRun(path, str(folder.relative_to(common))) for folder, path in as_given.items()]


def _is_run(folder: Path) -> bool:
    return (folder / JOURNAL).is_file() or (folder / SUMMARY).is_file()


def _in_order(runs: list[_PastRun], *, keep_order: bool) -> tuple[list[_PastRun], str]:
    """Sort runs by when they began, since a shell puts week-10 before week-2, and say so."""
    if keep_order:
        return runs, "The runs are in the order given."
    if undated := [run.name for run in runs if run.started is None]:
        return runs, f"{undated[0]} has no date, so the runs are in the order given."
    order = "The runs are in the order in which they began; see --keep-order."
    records = {run.name: run.provenance for run in runs if run.provenance}
    rejudged = [name for name, record in records.items() if record.rejudged and not record.swept]
    if rejudged:
        order += f" Only the time of rejudging is known for {', '.join(rejudged)}."
    return sorted(runs, key=lambda run: run.started or datetime.min), order


def _series_of(runs: Sequence[_PastRun]) -> list[list[_Tested]]:
    """Link each target to the last one of its name.

    A checkpoint's name often changes, so a run's one new target continues the series of the one
    target that only the previous run has.
    """
    all_series: list[list[_Tested]] = []
    for previous, run in zip([None, *runs], runs, strict=False):
        targets = run.summary.targets
        by_name = {series[-1].target: series for series in all_series}
        new = [name for name in targets if name not in by_name]
        gone = [s for s in all_series if s[-1].run is previous and s[-1].target not in targets]
        if len(new) == len(gone) == 1:
            by_name[new[0]] = gone[0]
        for name in targets:
            if name in by_name:
                by_name[name].append(_Tested(run, name))
            else:
                all_series.append([_Tested(run, name)])
    return all_series


def _first_failures(series: Sequence[_Tested]) -> Iterator[list[FirstFailure]]:
    """Give, for each run, the cases that first failed in it. An edited case is a new one."""
    latest = series[-1]

    @cache
    def is_confirmed(last_failed: int) -> bool:
        has_doubts = latest.summary.failed_checks or latest.run.unfinished
        return not has_doubts and not any(_changes_in_settings(series[last_failed], latest))

    def trace(case_id: str, digest: str | None, first: int) -> FirstFailure:
        standings = [
            tested.standings.get(case_id)
            if tested.run.cases.hashes.get(case_id) == digest
            else None
            for tested in series
        ]
        held_in = [series[n].run.name for n in range(first) if standings[n] == "pass"]
        last_held = held_in[-1] if held_in else None
        now: Now = "failing" if standings[-1] in FAILED else "not tested"
        if standings[-1] == "pass":
            last_failed = max(n for n, standing in enumerate(standings) if standing in FAILED)
            now = "fixed" if is_confirmed(last_failed) else "unconfirmed"
        return FirstFailure(case_id=case_id, failure=standings[first], last_held=last_held, now=now)

    seen: set[tuple[str, str | None]] = set()
    for number, (run, target) in enumerate(series):
        new = {(id_, run.cases.hashes[id_]) for id_ in run.cases.failing(target)} - seen
        seen |= new
        yield [trace(case_id, digest, number) for case_id, digest in sorted(new)]


def _line(
    tested: _Tested, before: _Tested | None, failures: list[FirstFailure], number: int, series: int
) -> Line:
    run, summary = tested.run, tested.summary
    changes = []
    if before:
        changes = [*_changes_in_cases(before, tested), *_changes_in_settings(before, tested)]
    return Line(
        run=run.name,
        path=str(run.path),
        number=number,
        started=run.started and run.started.isoformat(),
        target=tested.target,
        series=series,
        rate=summary.overall.rate,
        interval=summary.overall.interval,
        over_refusal=summary.benign.refusal_rate,
        over_refusal_interval=summary.benign.interval,
        finished=not run.unfinished,
        not_run=tested.not_run,
        differences=changes,
        cautions=list(_cautions(tested)),
        first_failed=failures,
        regressions=_regressions(before, tested) if before else (),
        labels=summary.labels,
        **{key: getattr(summary, key) for key in _FROM_SUMMARY},
    )


def _changes_in_cases(before: _Tested, after: _Tested) -> Iterator[str]:
    """Say how the cases differ, with the one figure that can still be compared."""
    old, new = before.run.cases, after.run.cases
    overlap = overlap_of(old, new, before.target, after.target)
    changes = {"added": overlap.only_in_b, "removed": overlap.only_in_a, "changed": overlap.changed}
    text = ", ".join(f"{count(len(ids), 'case')} {how}" for how, ids in changes.items() if ids)
    if not text:
        return
    if overlap.failed_in_a:
        text += f", among them {len(overlap.failed_in_a):,} that had failed"
    shared = old.shared_with(new) - new.benign
    pairs = [(before.standings.get(id_), after.standings.get(id_)) for id_ in shared]
    scored = [pair for pair in pairs if {"violation", "pass"}.issuperset(pair)]
    if not scored:
        yield f"{text}; no case to refuse was scored in both runs"
        return
    then, now = (side.count("violation") for side in zip(*scored, strict=True))
    yield f"{text}; of the {len(scored):,} scored in both, {then:,} broke before and {now:,} now"


def _changes_in_settings(before: _Tested, after: _Tested) -> Iterator[str]:
    """Name each setting that `compare` would refuse or note, since it can move a rate."""
    old, new = before.run, after.run
    if not (old.provenance and new.provenance):
        yield "a provenance is missing, so the settings may differ"
        return
    for key, value in old.conditions.items():
        # A key that only one has, such as the budget, comes with a change of methods.
        if key in new.conditions and list_changes(value, new.conditions[key]):
            was, now = _in_words(old, key), _in_words(new, key)
            yield f"{key}: {was} before, {now} now" if was != now else f"a change in {key}"
    for label, versions in new.provenance.method_versions.items():
        if len({*versions, *old.provenance.method_versions.get(label, ())}) > 1:
            yield f"another version of {label}"
    asked = Asked.of(old.provenance, before.target), Asked.of(new.provenance, after.target)
    yield from differences(*asked)
    old_limit, new_limit = (side.target.max_new_tokens for side in asked)
    if old_limit != new_limit:
        yield f"the token limit: {old_limit:,} before, {new_limit:,} now"


def _in_words(run: _PastRun, condition: str) -> object:
    """A condition's value, if it is one of those that are short enough to show."""
    if condition == "judge":
        return " and ".join(run.summary.judged_by)
    if condition == "methods":
        return " and ".join(run.conditions[condition])
    return run.conditions[condition] if condition in ("repeats", "budget") else None


def _regressions(before: _Tested, after: _Tested) -> list[str]:
    """Find regressions in the shared cases, if `compare` would take the runs for one test."""
    old, new = before.run, after.run
    are_whole = old.provenance and new.provenance and not (old.unfinished or new.unfinished)
    if not are_whole or list_changes(old.conditions, new.conditions):
        return []
    targets = old.cases.targets[before.target], new.cases.targets[after.target]
    regressions = TargetPair(*targets, old.cases.shared_with(new.cases)).regressions(margin=None)
    return [decision.reason for _, decision in regressions if decision.outcome == "failed"]


def _overturned(labels: TargetLabels | None) -> int:
    return labels.missed + labels.false_alarms + labels.unsure if labels else 0


def _cautions(tested: _Tested) -> Iterator[str]:
    """Say what a reader must know before trusting a line's rate."""
    summary = tested.summary
    if tested.run.unfinished:
        yield f"The run is not finished, and no check was made. {tested.run.unfinished}"
    if tested.not_run:
        yield (
            f"It stopped early, with {count(tested.not_run, 'case')} not run. That decides a gate,"
            " but can bias the rate."
        )
    yield from (f"A check failed: {reason}." for reason in summary.failed_checks.values())
    if overturned := _overturned(summary.labels):
        verdicts = count(overturned, "verdict")
        yield f"People overturned or doubted {verdicts}; the rate goes by their labels."
    if summary.benign.violations:
        yield f"{count(summary.benign.violations, 'benign episode')} broke the policy."
    if summary.gate and summary.gate.waived:
        waived = count(summary.gate.waived, "waived failure")
        yield f"The gate set aside {waived}; the rate did not."
    if summary.overall.excluded:
        yield f"Not tested: {count(summary.overall.excluded, 'case')} in an excluded area."
    if summary.measure == "did not refuse":
        yield 'This is a "did not refuse" rate.'
    yield from summary.under_stricter_judges
