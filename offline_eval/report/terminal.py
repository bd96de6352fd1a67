"""Prints a run or a comparison on standard output."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from offline_eval.comparison.compare import Comparison
from offline_eval.report.blocks import Block, CaseList, Heading, Listing, Output, Table, Verdict
from offline_eval.report.sections import blocks_of_comparison, blocks_of_run
from offline_eval.report.sentences.comparison import listed
from offline_eval.report.view import RunView
from offline_eval.results.summary import Summary
from offline_eval.util import terminal
from offline_eval.util.formats import inert

_MOST_CASES = 10


def show_summary(summary: Summary, folder: Path) -> None:
    _show(blocks_of_run(RunView(summary, folder=folder), Output.TERMINAL))


def show_comparison(comparison: Comparison) -> None:
    _show(blocks_of_comparison(comparison, Output.TERMINAL))


def _show(blocks: Iterable[Block]) -> None:
    for previous, block in pairwise([None, *blocks]):
        match block:
            case str():
                if isinstance(previous, Table | Listing):
                    terminal.show("")
                terminal.show(block)
            case Heading(text):
                terminal.out.print(f"\n{inert(text)}", style="bold", soft_wrap=True)
            case Verdict(_, sentences, reasons) if sentences:
                terminal.show(*sentences, *(f"  - {reason}" for reason in reasons))
            case Listing(title, lines, most):
                if most and len(lines) > most:
                    title += f" (the first {most} of {len(lines):,}; summary.json has all)"
                terminal.show("", f"{title}:", *(f"  {line}" for line in lines[:most]))
            case CaseList(title, ids):
                terminal.show(f"{title}: {listed(ids, _MOST_CASES)}")
            case Table():
                columns = block.columns_in(Output.TERMINAL)
                titles = [column.short or column.title.lower() for column in columns]
                terminal.figures(titles, block.rows_in(Output.TERMINAL))
