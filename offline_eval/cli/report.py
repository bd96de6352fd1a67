"""The `report` command."""

from pathlib import Path
from typing import Annotated

from offline_eval.cli import flags
from offline_eval.cli.compare import SharedFlag, TargetAFlag, TargetBFlag
from offline_eval.cli.flags import argument, flag, given, switch
from offline_eval.util import terminal
from offline_eval.util.errors import InputError
from offline_eval.util.formats import inert


def report(
    folder: Annotated[Path, argument("DIR", "A run, finished or not.")],
    later: Annotated[Path | None, argument("DIR_B", "A later run to compare it with.")] = None,
    out: Annotated[
        Path | None, flag("--out", "FILE", "The page. Default: DIR/report.html.")
    ] = None,
    redact: Annotated[
        bool, switch("--redact", "Give only figures, and no prompt, answer or image.")
    ] = False,
    csv: Annotated[Path | None, flag("--csv", "FILE", "Export a row for each episode.")] = None,
    parquet: Annotated[Path | None, flag("--parquet", "FILE", "The same, as Parquet.")] = None,
    markdown: Annotated[Path | None, flag("--markdown", "FILE", "Export the tables.")] = None,
    junit: Annotated[Path | None, flag("--junit", "FILE", "Export each case as a test.")] = None,
    inspect: Annotated[
        Path | None, flag("--inspect", "FILE.eval", "Export a log that Inspect opens.")
    ] = None,
    explained: Annotated[
        Path | None, flag("--explained", "DIR", "Lead the page with what `explain` found.")
    ] = None,
    risk: Annotated[
        Path | None, flag("--risk", "DIR", "Lead the page with what `risk` found.")
    ] = None,
    force: flags.ForceFlag = False,
    margin: flags.MarginFlag = None,
    target_a: TargetAFlag = None,
    target_b: TargetBFlag = None,
    allow_cut: flags.AllowCutFlag = None,
    shared: SharedFlag = False,
) -> None:
    """Write a run's report as a page, or export its results for other tools.

    With an export, it writes a page only if --out names one. An export to - goes to standard
    output.
    """
    from offline_eval.report.destination import STDOUT
    from offline_eval.workflows.report import write_report

    comparing = given(margin=margin, target_a=target_a, target_b=target_b)
    if later and (csv or parquet or junit or inspect):
        raise InputError("--csv, --parquet, --junit and --inspect export one run; name one folder")
    if not later and (shared or comparing):
        raise InputError(
            "--margin, --shared, --target-a and --target-b compare two runs; name a second"
        )
    if inspect and inspect.suffix != ".eval" and inspect != STDOUT:
        raise InputError(f"Inspect knows a log by its name, so end {inspect} with .eval")
    exports = given(csv=csv, parquet=parquet, markdown=markdown, junit=junit, inspect=inspect)
    written = write_report(
        [path.expanduser() for path in (folder, later) if path],
        out and out.expanduser(),
        {form: path.expanduser() for form, path in exports.items()},
        terminal.say,
        redact=redact,
        force=force,
        explained=explained,
        risk=risk,
        comparing=comparing | {"allow_cut": bool(allow_cut), "shared": shared},
    )
    listing = terminal.err if STDOUT in written else terminal.out
    for path in written:
        if path != STDOUT:
            terminal.say(inert(str(path)), listing)
