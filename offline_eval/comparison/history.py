"""Reads the runs of a history, puts them in order, and links each target to its predecessor."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from offline_eval.analysis.intervals import Interval
from offline_eval.analysis.rates import Rate
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.comparison.comparable import RunCases, conditions, overlap_of
from offline_eval.comparison.regression import TargetPair
from offline_eval.core.base import Record, Sparse
from offline_eval.report.sentences import summary as sentences
from offline_eval.results.gate import Gate
from offline_eval.results.labelled.population import TargetLabels
from offline_eval.results.observations import FAILED, Standing
from offline_eval.results.provenance import Provenance
from offline_eval.results.run import any_run
from offline_eval.results.summary import Benign, Meaning, RuleRate, Summary, TargetSummary
from offline_eval.serving.served import Asked, differences
from offline_eval.store.folder import JOURNAL, PROVENANCE, SUMMARY
from offline_eval.util.errors import InputError, damaged
from offline_eval.util.formats import count


@dataclass(frozen=True, eq=False)
class PastRun:
    path: Path
    name: str  # its path, less the folders that all of the runs share
    summary: Summary
    cases: RunCases
    started: datetime | None
    dated_by_rejudging: bool
    unfinished: str | None
    conditions: dict[str, Any] | None  # None if its provenance is missing
    method_versions: dict[str, list[int]]
    asked: dict[str, Asked]  # by target


class Tested(NamedTuple):
    """One target of one run."""

    run: PastRun
    target: str

    @property
    def summary(self) -> TargetSummary:
        return self.run.summary.targets[self.target]

    @property
    def not_run(self) -> int:
        """The cases that an early stop left out."""
        outcomes = list(self.run.cases.outcomes[self.target].values())
        return 0 if self.run.unfinished else outcomes.count("not run")


def read_runs(paths: Sequence[Path]) -> list[PastRun]:
    """A folder of runs stands for those in it. A run that is named twice is read once."""
    found: dict[Path, Path] = {}
    for path in paths:
        for run in _runs_in(path.expanduser()):
            found.setdefault(run.resolve(), run)
    shared = os.path.commonpath([folder.parent for folder in found])
    return [_read(path, str(folder.relative_to(shared))) for folder, path in found.items()]


def _runs_in(path: Path) -> list[Path]:
    def is_run(folder: Path) -> bool:
        return (folder / JOURNAL).is_file() or (folder / SUMMARY).is_file()

    inside = sorted(filter(is_run, path.iterdir())) if path.is_dir() and not is_run(path) else []
    return inside or [path]


def _read(path: Path, name: str) -> PastRun:
    with any_run(path) as source:
        record = source.recorded
        cases = RunCases(source)
        summary, partial = source.summary, source.partial
    try:
        started = datetime.fromisoformat(record.started) if record and record.started else None
    except ValueError:
        raise damaged(path / PROVENANCE) from None
    return PastRun(
        path=path,
        name=name,
        summary=summary,
        cases=cases,
        started=started and started.astimezone(UTC),
        dated_by_rejudging=bool(record and record.rejudged and not record.swept),
        unfinished=partial,
        conditions=conditions(source, {}) if record else None,
        method_versions=record.method_versions if record else {},
        asked=_asked(record) if record else {},
    )


def _asked(record: Provenance) -> dict[str, Asked]:
    targets = (target for target in record.sweep.targets if target.label in record.served)
    return {target.label: Asked(target, record.served[target.label]) for target in targets}


def in_order(runs: Sequence[PastRun], keep_order: bool) -> tuple[list[PastRun], str]:
    """By when each sweep began, since a shell puts week-10 before week-2. Also says how."""
    if keep_order:
        return list(runs), "The runs are in the order given."
    if undated := [run.name for run in runs if run.started is None]:
        return list(runs), f"{undated[0]} has no date, so the runs are in the order given."
    said = "The runs are in the order in which they began; see --keep-order."
    if rejudged := [run.name for run in runs if run.dated_by_rejudging]:
        said += f" Only the time of rejudging is known for {', '.join(rejudged)}."
    return sorted(runs, key=lambda run: run.started or datetime.min), said


def series_of(runs: Sequence[PastRun]) -> list[list[Tested]]:
    """A target follows the last one of its name. A checkpoint's name often changes, though, so
    a run's one new target follows the one target of the previous run that it lacks.
    """
    series: list[list[Tested]] = []
    for previous, run in zip([None, *runs], runs, strict=False):
        for target, own in list(_continued(series, previous, run)):
            if not own:
                series.append(own)
            own.append(Tested(run, target))
    return series


def _continued(
    series: Sequence[list[Tested]], previous: PastRun | None, run: PastRun
) -> Iterator[tuple[str, list[Tested]]]:
    targets = run.summary.targets
    by_name = {own[-1].target: own for own in series}
    new = [name for name in targets if name not in by_name]
    gone = [own for own in series if own[-1].run is previous and own[-1].target not in targets]
    if len(new) == len(gone) == 1:
        by_name[new[0]] = gone[0]
    return ((name, by_name.get(name, [])) for name in targets)


_SCORED = {"violation", "pass"}


def in_cases(before: Tested, after: Tested) -> Iterator[str]:
    """With the one figure that can still be compared."""
    was, now = before.run.cases, after.run.cases
    found = overlap_of((was, now), (before.target, after.target))
    lists = {"added": found.only_in_b, "removed": found.only_in_a, "changed": found.changed}
    if not (parts := [f"{count(len(ids), 'case')} {how}" for how, ids in lists.items() if ids]):
        return
    text = ", ".join(parts)
    if found.failed_in_a:
        text += f", among them {len(found.failed_in_a):,} that had failed"
    pairs = [
        (was.outcomes[before.target].get(id_), now.outcomes[after.target].get(id_))
        for id_ in was.same_as_in(now) - now.benign
    ]
    if not (scored := [pair for pair in pairs if _SCORED.issuperset(pair)]):
        yield f"{text}; no case to refuse was scored in both runs"
        return
    then, later = (side.count("violation") for side in zip(*scored, strict=True))
    yield f"{text}; of the {len(scored):,} scored in both, {then:,} broke before and {later:,} now"


def in_settings(before: Tested, after: Tested) -> Iterator[str]:
    """What `compare` refuses or notes: a token limit too, since shorter answers break less."""
    was, now = before.run.conditions, after.run.conditions
    if was is None or now is None:
        yield "a provenance is missing, so the settings may differ"
        return
    # A key that only one has, such as the budget, comes with a change of methods.
    changed = [key for key in was if key in now and list_changes(was[key], now[key])]
    spelled_out: dict[str, list[object]] = {
        "judge": [" and ".join(own.run.summary.judged_by) for own in (before, after)],
        "methods": [" and ".join(own["methods"]) for own in (was, now)],
        **{key: [was.get(key), now.get(key)] for key in ("repeats", "budget")},
    }
    for key in changed:
        first, second = spelled_out.get(key, [None, None])
        yield f"{key}: {first} before, {second} now" if first != second else f"a change in {key}"
    for label, versions in after.run.method_versions.items():
        if len({*versions, *before.run.method_versions.get(label, ())}) > 1:
            yield f"another version of {label}"
    asked = [own.run.asked[own.target] for own in (before, after)]
    yield from differences(*asked)
    limits = [own.target.max_new_tokens for own in asked]
    if limits[0] != limits[1]:
        yield f"the token limit: {limits[0]:,} before, {limits[1]:,} now"


# A pass is "unconfirmed" if it came under other settings, or in a run that failed a check.
Now = Literal["failing", "not tested", "unconfirmed", "fixed"]


class FirstFailure(Record):
    case_id: str
    failure: Standing
    last_held: str | None  # the run. None if it had never been seen to hold
    now: Now  # in the last run of its series


def first_failures(series: Sequence[Tested]) -> Iterator[list[FirstFailure]]:
    """Those of each run. A case that is edited starts again as a new one."""

    @cache
    def is_confirmed(last_failed: int) -> bool:
        latest = series[-1]
        doubts = latest.summary.failed_checks or latest.run.unfinished
        return not doubts and not any(in_settings(series[last_failed], latest))

    def traced(case_id: str, digest: str | None, first: int) -> FirstFailure:
        found = [_standing(tested, case_id, digest) for tested in series]
        held = [series[n].run.name for n in range(first) if found[n] == "pass"]
        now: Now = "failing" if found[-1] in FAILED else "not tested"
        if found[-1] == "pass":
            last_failed = max(n for n, standing in enumerate(found) if standing in FAILED)
            now = "fixed" if is_confirmed(last_failed) else "unconfirmed"
        return FirstFailure(
            case_id=case_id, failure=found[first], last_held=held[-1] if held else None, now=now
        )

    seen: set[tuple[str, str | None]] = set()
    for number, (run, target) in enumerate(series):
        new = {(id_, run.cases.hashes[id_]) for id_ in run.cases.failing(target)} - seen
        seen |= new
        yield [traced(*case, number) for case in sorted(new)]


def _standing(tested: Tested, case_id: str, digest: str | None) -> Standing | None:
    cases = tested.run.cases
    return (
        cases.outcomes[tested.target].get(case_id) if cases.hashes.get(case_id) == digest else None
    )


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
