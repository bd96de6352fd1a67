"""Prints text from users and models as text: no markup and no escape codes."""

import io
import sys
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table

from offline_eval.util.formats import count, inert

__all__ = ["RESUME_HINT", "count", "err", "inert", "note", "out", "say", "show", "table", "warn"]

RESUME_HINT = "Finished calls are saved, and the same command resumes."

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
    shown = Table(box=None, pad_edge=False)
    for column in columns:
        shown.add_column(column, overflow="fold")
    for row in rows:
        shown.add_row(*map(inert, row))
    out.print(shown)
