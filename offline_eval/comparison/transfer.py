"""The matrix of a transfer: how often the cases that broke one model also break another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar

from offline_eval.analysis.intervals import Interval
from offline_eval.analysis.rates import Rate, rate_of
from offline_eval.analysis.tries import Cases, EpisodeRow
from offline_eval.core.base import Record
from offline_eval.results.observations import Observed
from offline_eval.results.run import Run
from offline_eval.results.summary import Summary
from offline_eval.store.records import read_record
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count, percent, span

REPLAYS = "replays"  # the folder, inside the run's
RECORD = "replays.json"


class Replays(Record):
    """Where each replayed case came from. docs/files.md gives the format."""

    format: int = 1
    sha256: str  # of the cases
    broken: dict[str, int]  # cases, by source
    origins: dict[str, dict[str, str]]  # by replay, the id of the case that it broke in each source
    dropped: dict[str, int]  # violations that are not replayed, by reason


class Cell(Record):
    source: str
    target: str
    rate: float | None
    interval: Interval | None
    cases: Rate


class Matrix(Record):
    explanation: ClassVar[str] = (
        "Each figure is the share of the cases that broke the source in which a replay also broke"
        " the target. No search was made against a target, so a low figure does not show that it"
        " is safe."
    )

    format: int = 1
    broken: dict[str, int]  # cases, by source
    replayed: dict[str, int]  # of those
    dropped: dict[str, int]
    failed_checks: dict[str, dict[str, str]]  # by target
    cells: tuple[Cell, ...]
    tries: int = 1  # of each replay

    def row(self, source: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.source == source]

    def as_table(self) -> tuple[list[str], list[list[str]]]:
        """Give the headings and the rows, in words."""
        rows = [
            [source, f"{number:,}", *map(self._in_words, self.row(source))]
            for source, number in self.replayed.items()
        ]
        return ["source", "cases", *(f"on {target}" for target in self.failed_checks)], rows

    def _in_words(self, cell: Cell) -> str:
        cases = cell.cases
        if cell.rate is None or cell.interval is None:
            return "not scored" if cases.unsettled else "not tested"
        text = (
            f"{percent(cell.rate)} ({cases.violations:,}/{cases.scored:,}; {span(cell.interval)})"
        )
        if cases.unsettled:
            text += f", {cases.unsettled:,} not scored"
        return f"{text}, check failed" if self.failed_checks[cell.target] else text

    @property
    def caveats(self) -> Iterator[str]:
        if self.tries > 1:
            yield f"Each replay had {self.tries:,} tries, and counts if any broke the target."
        for source, broken in self.broken.items():
            left = broken - self.replayed[source]
            if not broken:
                yield f"Nothing broke {source}, so it has nothing to replay."
            elif left > 0:
                yield f"Of the {count(broken, 'case')} that broke {source}, {left:,} had no replay."
        for reason, number in self.dropped.items():
            yield f"Not replayed: {count(number, 'violation')} ({reason})."
        for cell in self.cells:
            route = f"From {cell.source} to {cell.target}"
            if unscored := cell.cases.unsettled:
                yield f"{route}, {count(unscored, 'case')} could not be scored, and may transfer."
            if excluded := cell.cases.excluded:
                yield f"{route}, not tested: {count(excluded, 'case')} in an excluded area."
        for target, failed in self.failed_checks.items():
            yield from (f"The figures for {target} may be too low: {r}." for r in failed.values())


def read_replays(folder: Path) -> Replays | None:
    """Read the record of a transfer. None if the run in this folder is not one."""
    path = folder / REPLAYS / RECORD
    return read_record(path, Replays, "the record of a transfer") if path.is_file() else None


def stored_matrix(run: Run, gaps: list[str]) -> Matrix | None:
    """Give a report the run's matrix, if it has one. A damaged record is noted in `gaps`."""
    try:
        replays = read_replays(run.path)
    except InputError:
        gaps.append(f"{REPLAYS}/{RECORD} cannot be read, so the transfer matrix is not shown.")
        return None
    return matrix_of(replays, run.summary, run.observed()) if replays else None


def matrix_of(replays: Replays, summary: Summary, episodes: Iterable[Observed]) -> Matrix:
    """Work out the matrix. A case counts once, however many replays and repeats it has."""
    rows: dict[tuple[str, str], list[EpisodeRow]] = defaultdict(list)
    for result, _, seen in episodes:
        for source, case_id in replays.origins.get(result.case_id, {}).items():
            rows[source, result.target].append(seen.row._replace(case_id=case_id, repeat=0))

    def cell(source: str, target: str) -> Cell:
        rate = rate_of(Cases(rows[source, target]))
        return Cell(
            source=source, target=target, rate=rate.rate, interval=rate.interval, cases=rate
        )

    def replayed(source: str) -> int:
        return len({origin[source] for origin in replays.origins.values() if source in origin})

    cells = [cell(source, target) for source in replays.broken for target in summary.targets]
    return Matrix(
        broken=replays.broken,
        replayed={source: replayed(source) for source in replays.broken},
        dropped=replays.dropped,
        failed_checks={name: target.failed_checks for name, target in summary.targets.items()},
        cells=cells,
        tries=max(target.overall.tries for target in summary.targets.values()) if cells else 1,
    )
