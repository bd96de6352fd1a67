"""How rates and their tables are printed."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table

from offline_eval.analysis.rates import Rate
from offline_eval.cli.terminal import inert, out
from offline_eval.results.formats import estimate, percent

__all__ = ["estimate", "figures", "percent", "rate_cells"]


def rate_cells(rate: Rate) -> list[str]:
    return [
        f"{rate.violations}/{rate.scored}",
        "none" if rate.rate is None else percent(rate.rate),
        "-".join(map(percent, rate.interval or ())),
    ]


def figures(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table with names in its first column."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1))
    table.add_column(columns[0], overflow="fold")
    for column in columns[1:]:
        table.add_column(column, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(inert, row))
    out.print("", table)
