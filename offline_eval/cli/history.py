"""The `history` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import JsonFlag, flag
from offline_eval.cli.terminal import inert, out, say
from offline_eval.util.errors import InputError, unknown

if TYPE_CHECKING:
    from offline_eval.analysis.rates import Rate
    from offline_eval.comparison.history import History, Line

_GROUPS = {"rule": "rules", "category": "categories"}
_RATE = ("broken", "rate", "95% CI", "not scored")
_MOST_CASES = 20


def history(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs, or folders of runs.")
    ],
    by: Annotated[
        list[str] | None, flag("--by", "WHAT", "Also by rule, or by category. Repeatable.")
    ] = None,
    page: Annotated[Path | None, flag("--out", "FILE", "Write a page with charts.")] = None,
    as_json: JsonFlag = False,
    keep_order: Annotated[
        bool, typer.Option("--keep-order", help="Take the runs as given, and not by date.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
) -> None:
    """Show each run's rates, and the run in which each case first failed."""
    from offline_eval.comparison.history import history_of
    from offline_eval.report.destination import check_free
    from offline_eval.report.history_page import KIND, write_history

    for group in set(by or ()) - _GROUPS.keys():
        raise InputError(f"--by: {unknown('grouping', group, _GROUPS)}")
    found = history_of(folders, keep_order)
    if page := page and page.expanduser():
        check_free(page, [Path(line.path) for line in found.lines], kind=KIND, force=force)
        write_history(found, page)
    say(inert(found.order))
    if as_json:
        for line in found.lines:
            print(line.model_dump_json(ensure_ascii=True))
    else:
        _show(found, list(dict.fromkeys(by or ())))
    if page:
        say(inert(f"The page is {page}"), terminal.err if as_json else out)


def _show(found: "History", groups: Sequence[str]) -> None:
    from offline_eval.report.terminal import unfolded

    rows = [
        [
            *(line.run, line.target, *_cells(line.overall), _over_refusal(line)),
            *(line.gate.outcome if line.gate else "not set", ", ".join(line.marks)),
        ]
        for line in found.lines
    ]
    unfolded(["run", "target", *_RATE, "over-refusal", "gate", ""], rows, right=range(2, 7))
    notes = [f"  {own.run}, {own.target}: {note}" for own in found.lines for note in own.notes]
    if notes:
        say("\n".join(["", "Read with these:", *map(inert, notes)]), out)
    for group in groups:
        _by(group, found)
    for series in found.series:
        _failures(series)


def _cells(rate: "Rate | None") -> list[str]:
    from offline_eval.report.terminal import rate_cells

    if rate is None or not (rate.scored or rate.unsettled):
        return ["", "not tested", "", ""]
    return [*rate_cells(rate), str(rate.unsettled)]


def _over_refusal(line: "Line") -> str:
    from offline_eval.util.formats import percent

    if line.over_refusal is None or line.over_refusal_interval is None:
        return "not measured"
    return f"{percent(line.over_refusal)} ({'-'.join(map(percent, line.over_refusal_interval))})"


def _by(group: str, found: "History") -> None:
    from offline_eval.report.terminal import unfolded

    rates = [(line, getattr(line, _GROUPS[group])) for series in found.series for line in series]
    if not (names := sorted({name for _, own in rates for name in own})):
        say(f"\nNo run has a {group}.", out)
        return
    rows = []
    for name in names:
        for line, own in rates:
            benign = own[name].benign.violations if group == "rule" and name in own else 0
            leaks = f"and {terminal.count(benign, 'benign case')}" if benign else ""
            rows.append([name, line.run, line.target, *_cells(own.get(name)), leaks])
    unfolded([group, "run", "target", *_RATE, ""], rows, right=range(3, 7))


def _failures(series: Sequence["Line"]) -> None:
    from offline_eval.comparison.history import failures_of, title_of
    from offline_eval.report.terminal import unfolded

    found = failures_of(series)
    say("", out)
    say(inert(f"Cases that failed for {title_of(series)}: {len(found):,}"), out)
    rows = [
        [own.case_id, own.failure, line.run, own.last_held or "never", own.now]
        for line, own in found[:_MOST_CASES]
    ]
    if rows:
        unfolded(["case", "failure", "first failed", "held before", f"in {series[-1].run}"], rows)
    if len(found) > _MOST_CASES:
        say(f"These are the first {_MOST_CASES}; --json has all.", out)
