"""Prints a run, a comparison or a table on standard output, with no markup and no escape codes."""

from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console

from offline_eval.comparison.compare import Comparison
from offline_eval.report.blocks import Block, CaseList, Heading, Listing, Output, Table, Verdict
from offline_eval.report.sections import blocks_of_comparison, blocks_of_run
from offline_eval.report.sentences.comparison import listed
from offline_eval.report.view import RunView
from offline_eval.results.summary import Summary
from offline_eval.util.formats import inert

_MOST_LISTED = 10
_console = Console(markup=False, emoji=False, highlight=False)


def show_summary(summary: Summary, folder: Path) -> None:
    _show(blocks_of_run(RunView(summary, folder=folder), Output.TERMINAL))


def show_comparison(comparison: Comparison) -> None:
    _show(blocks_of_comparison(comparison, Output.TERMINAL))


def _show(blocks: Iterable[Block]) -> None:
    for previous, block in pairwise([None, *blocks]):
        match block:
            case str():
                print_lines(["", block] if isinstance(previous, Table | Listing) else [block])
            case Heading(text):
                _console.print(f"\n{inert(text)}", style="bold", soft_wrap=True)
            case Verdict(_, sentences, reasons):
                print_lines([*sentences, *(f"  - {reason}" for reason in reasons)])
            case Listing(title, lines):
                if len(lines) > _MOST_LISTED:
                    title += f" (the first {_MOST_LISTED} of {len(lines):,}; summary.json has all)"
                print_lines(["", f"{title}:", *(f"  {line}" for line in lines[:_MOST_LISTED])])
            case CaseList(title, ids):
                print_lines([f"{title}: {listed(ids, _MOST_LISTED)}"])
            case Table():
                columns = block.columns_in(Output.TERMINAL)
                titles = [column.short or column.title.lower() for column in columns]
                print_figures(titles, block.rows_in(Output.TERMINAL))


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        _console.print(inert(line), soft_wrap=True)


def print_figures(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table of figures. The names in its first column wrap to fit the terminal."""
    table = rich.table.Table(
        box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1)
    )
    table.add_column(columns[0], overflow="fold")
    for column in columns[1:]:
        table.add_column(column, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(inert, row))
    _console.print("", table)


def print_unwrapped(
    columns: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> None:
    """Print a table with one line for each row. `right` numbers the columns to align right."""
    cells = [list(map(inert, row)) for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(number: int, text: str) -> str:
        space = " " * (widths[number] - cell_len(text))
        return space + text if number in right else text + space

    lines = ("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)
    print_lines(["", *lines])
