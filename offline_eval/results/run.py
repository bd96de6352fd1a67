"""Finished runs for programs: `load_run` and `compare_runs`. docs/api.md describes them."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from offline_eval.core.records import Result
from offline_eval.results.compare import Comparison, compare
from offline_eval.results.finished import open_finished
from offline_eval.results.stored import results_of, summary_of
from offline_eval.results.summary import Summary
from offline_eval.results.table import arrow_batches, arrow_schema
from offline_eval.util.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa


class Run:
    """A finished run. Reading it changes no file, loads no model and imports no user's code."""

    def __init__(self, path: str | Path) -> None:
        self._stored = open_finished(Path(path))
        self.path: Path = self._stored.path
        self.summary: Summary = summary_of(self._stored)

    def __repr__(self) -> str:
        return f"<Run of {self.summary.episodes:,} episodes in {self.path}>"

    def results(self) -> Iterator[Result]:
        """Each episode, read from disk one at a time."""
        return results_of(self._stored)

    def to_arrow(self) -> "pa.Table":
        """A row for each episode, with the columns of `report --parquet`."""
        import pyarrow as pa

        rules = self.summary.rule_names
        batches = arrow_batches(self.results(), False, rules)
        return pa.Table.from_batches(batches, arrow_schema(False, rules))


def load_run(path: str | Path) -> Run:
    """Open the folder of a finished run, from this release or an earlier one. Raises InputError."""
    return Run(path)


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
    a, b = (run.path if isinstance(run, Run) else Path(run) for run in (before, after))
    runs = open_finished(a), open_finished(b)
    return compare(runs, (target_a, target_b), margin, allow_cut, shared)
