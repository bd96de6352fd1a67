"""Prints text from users and models as text: no markup and no escape codes."""

import io
import sys
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from offline_eval.util.formats import inert

# A character that the terminal lacks is spelt out, as Python already does on standard error.
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(message: str, console: Console = err) -> None:
    console.print("\n".join(map(inert, message.split("\n"))), soft_wrap=True)


def show(*lines: str) -> None:
    """Print results on standard output. A line break inside a line is spelt out."""
    say("\n".join(map(inert, lines)), out)


def note(*notes: str) -> None:
    for text in notes:
        say(inert(f"Note: {text}"))


def warn(*warnings: str) -> None:
    for text in warnings:
        say(inert(f"Warning: {text}"))


def table(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    """Print a table of text, in which every column wraps."""
    shown = Table(box=None, pad_edge=False)
    for column in columns:
        shown.add_column(column, overflow="fold")
    for row in rows:
        shown.add_row(*map(inert, row))
    out.print(shown)


def figures(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table of figures. The names in its first column wrap to fit the terminal."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1))
    table.add_column(columns[0], overflow="fold")
    for column in columns[1:]:
        table.add_column(column, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(inert, row))
    out.print("", table)


def unwrapped(
    columns: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> None:
    """Print a table with one line for each row. `right` numbers the columns to align right."""
    cells = [list(map(inert, row)) for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(number: int, text: str) -> str:
        space = " " * (widths[number] - cell_len(text))
        return space + text if number in right else text + space

    lines = ("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)
    show("", *lines)
