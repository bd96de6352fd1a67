"""How rates and their tables are printed."""

from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.table import Table

from offline_eval.analysis.rates import Rate
from offline_eval.cli.terminal import inert, out, say
from offline_eval.results.formats import estimate, percent

__all__ = ["estimate", "figures", "percent", "rate_cells", "unfolded"]


def rate_cells(rate: Rate) -> list[str]:
    return [
        rate.broken,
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


def unfolded(
    columns: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> None:
    """A table with one line a row, however narrow the terminal. `right` has columns to align so."""
    cells = [list(map(inert, row)) for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(number: int, text: str) -> str:
        space = " " * (widths[number] - cell_len(text))
        return space + text if number in right else text + space

    lines = ("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)
    say("\n".join(["", *lines]), out)
