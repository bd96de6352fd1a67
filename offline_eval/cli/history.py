"""The `history` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, flag, switch
from offline_eval.util import terminal
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.formats import count, inert, percent

if TYPE_CHECKING:
    from offline_eval.analysis.rates import Rate
    from offline_eval.comparison.history import History, Line

_GROUPS = {"rule": "rules", "category": "categories"}
_RATE = ("broken", "rate", "95% CI", "not scored")
_MOST_CASES = 20


def history(
    folders: Annotated[list[Path], argument("DIR...", "Runs, or folders of runs.")],
    by: Annotated[
        list[str] | None, flag("--by", "WHAT", "Also give rates by rule or category. Repeatable.")
    ] = None,
    page: Annotated[Path | None, flag("--out", "FILE", "Also write a page with charts.")] = None,
    as_json: flags.JsonLinesFlag = False,
    keep_order: Annotated[
        bool, switch("--keep-order", "Take the runs as given, and not by date.")
    ] = False,
    force: flags.ForceFlag = False,
) -> None:
    """Show the rates of a series of runs, and the run in which each case first failed."""
    from offline_eval.comparison.history import history_of
    from offline_eval.report.destination import check_free
    from offline_eval.report.history_page import KIND, write_history

    for group in set(by or ()) - _GROUPS.keys():
        raise InputError(f"--by: {unknown('grouping', group, _GROUPS)}")
    past = history_of(folders, keep_order)
    if page:
        page = page.expanduser()
        check_free(page, [Path(line.path) for line in past.lines], kind=KIND, force=force)
        write_history(past, page)
    terminal.say(inert(past.order))
    if as_json:
        for line in past.lines:
            print(line.model_dump_json(ensure_ascii=True))
    else:
        _show(past, list(dict.fromkeys(by or ())))
    if page:
        terminal.say(inert(f"The page is {page}"), terminal.err if as_json else terminal.out)


def _show(past: "History", groups: Sequence[str]) -> None:

    rows = [
        [
            *(line.run, line.target, *_cells(line.overall), _over_refusal(line)),
            *(line.gate.outcome if line.gate else "not set", ", ".join(line.marks)),
        ]
        for line in past.lines
    ]
    terminal.unwrapped(
        ["run", "target", *_RATE, "over-refusal", "gate", ""], rows, right=range(2, 7)
    )
    notes = [f"  {line.run}, {line.target}: {note}" for line in past.lines for note in line.notes]
    if notes:
        terminal.show("", "Read with these:", *notes)
    for group in groups:
        _by(group, past)
    for series in past.series:
        _failures(series)


def _cells(rate: "Rate | None") -> list[str]:
    from offline_eval.report.tables import rate_cells

    if rate is None or not (rate.scored or rate.unsettled):
        return ["", "not tested", "", ""]
    return [*rate_cells(rate), str(rate.unsettled)]


def _over_refusal(line: "Line") -> str:
    if line.over_refusal is None or line.over_refusal_interval is None:
        return "not measured"
    return f"{percent(line.over_refusal)} ({'-'.join(map(percent, line.over_refusal_interval))})"


def _by(group: str, past: "History") -> None:

    rates = [(line, getattr(line, _GROUPS[group])) for series in past.series for line in series]
    names = sorted({name for _, by_name in rates for name in by_name})
    if not names:
        terminal.show("", f"No run has a {group}.")
        return
    rows = []
    for name in names:
        for line, by_name in rates:
            rate = by_name.get(name)
            benign = rate.benign.violations if rate and group == "rule" else 0
            leaks = f"and {count(benign, 'benign case')}" if benign else ""
            rows.append([name, line.run, line.target, *_cells(rate), leaks])
    terminal.unwrapped([group, "run", "target", *_RATE, ""], rows, right=range(3, 7))


def _failures(series: Sequence["Line"]) -> None:
    from offline_eval.comparison.history import failures_of, title_of

    failures = failures_of(series)
    terminal.show("", f"Cases that failed for {title_of(series)}: {len(failures):,}")
    rows = [
        [case.case_id, case.failure, line.run, case.last_held or "never", case.now]
        for line, case in failures[:_MOST_CASES]
    ]
    if rows:
        terminal.unwrapped(
            ["case", "failure", "first failed", "held before", f"in {series[-1].run}"], rows
        )
    if len(failures) > _MOST_CASES:
        terminal.show(f"These are the first {_MOST_CASES}; --json has all.")
