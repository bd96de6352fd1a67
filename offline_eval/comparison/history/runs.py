"""Reads the runs of a history, puts them in order, and links each target to its predecessor."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.comparison.comparable import conditions
from offline_eval.comparison.shared import RunCases
from offline_eval.results.provenance import Provenance
from offline_eval.results.run import any_run
from offline_eval.results.summary import Summary, TargetSummary
from offline_eval.serving.served import Asked
from offline_eval.store.folder import JOURNAL, PROVENANCE, SUMMARY
from offline_eval.util.errors import damaged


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
