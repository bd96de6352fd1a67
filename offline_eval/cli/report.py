"""The `report` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.compare import MarginFlag, SharedFlag, TargetAFlag, TargetBFlag
from offline_eval.cli.flags import AllowCutFlag, flag
from offline_eval.util.errors import InputError


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run, finished or not.")],
    later: Annotated[
        Path | None, typer.Argument(metavar="DIR_B", help="A later run to compare it with.")
    ] = None,
    out: Annotated[
        Path | None, flag("--out", "FILE", "The page. Default: DIR/report.html.")
    ] = None,
    redact: Annotated[
        bool, typer.Option("--redact", help="Figures only: no prompt, answer or image.")
    ] = False,
    csv: Annotated[Path | None, flag("--csv", "FILE", "Export a row an episode.")] = None,
    parquet: Annotated[Path | None, flag("--parquet", "FILE", "The same, as Parquet.")] = None,
    markdown: Annotated[Path | None, flag("--markdown", "FILE", "The papers' tables.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    margin: MarginFlag = None,
    target_a: TargetAFlag = None,
    target_b: TargetBFlag = None,
    allow_cut: AllowCutFlag = None,
    shared: SharedFlag = False,
    junit: Annotated[Path | None, flag("--junit", "FILE", "JUnit XML: a test a case.")] = None,
    inspect: Annotated[
        Path | None, flag("--inspect", "FILE.eval", "A log that Inspect opens.")
    ] = None,
    explained: Annotated[
        Path | None, flag("--explained", "DIR", "Lead the page with what `explain` found.")
    ] = None,
) -> None:
    """Write a run's page, or export its results. Exports make no page unless --out names one.

    An export to - goes to standard output.
    """
    from offline_eval.comparison.compare import compare_runs
    from offline_eval.explaining.explanations import read_explanations
    from offline_eval.report.destination import STDOUT, check_free, kind_of
    from offline_eval.report.exports import write_csv, write_parquet
    from offline_eval.report.inspect_log import write_inspect_log
    from offline_eval.report.junit import write_junit
    from offline_eval.report.markdown import write_comparison, write_markdown
    from offline_eval.report.page import write_page
    from offline_eval.results.run import any_run

    named = ((csv, write_csv), (parquet, write_parquet), (markdown, write_markdown))
    for_tools = ((junit, write_junit), (inspect, write_inspect_log))
    exports = [(path.expanduser(), write) for path, write in (*named, *for_tools) if path]
    if later and (csv or parquet or junit or inspect):
        raise InputError("--csv, --parquet, --junit and --inspect export one run; name one folder")
    if not later and (shared or (margin, target_a, target_b) != (None, None, None)):
        raise InputError(
            "--margin, --shared, --target-a and --target-b compare two runs; name a second"
        )
    if inspect and inspect.suffix != ".eval" and inspect != STDOUT:
        raise InputError(f"Inspect knows a log by its name, so end {inspect} with .eval")
    folders = [path.expanduser() for path in (folder, later) if path]
    kind = kind_of(compared=bool(later), redacted=redact)
    page = out.expanduser() if out else None if exports else folders[-1] / f"{kind}.html"
    _check_distinct([path for path, _ in exports] + ([page] if page else []))
    if explained and (later or not page):
        raise InputError("--explained is for the page of one run; name one folder, and an --out")
    explanations = read_explanations(explained, folders) if explained else None
    comparison = None
    if later:
        chosen = {"target_a": target_a, "target_b": target_b}
        comparison = compare_runs(
            folder, later, margin=margin, allow_cut=bool(allow_cut), shared=shared, **chosen
        )

    with ExitStack() as stack:
        sources = [stack.enter_context(any_run(path)) for path in folders]
        for path, _ in exports:
            check_free(path, folders, force=force)
        if page:
            check_free(page, folders, kind=kind, force=force)
        if partial := sources[0].partial:
            terminal.say(f"The run is not finished. {partial}")
        listing = terminal.err if STDOUT in dict(exports) else terminal.out
        for path, write in exports:
            if comparison:
                write_comparison(comparison, path, redact)
            else:
                write(sources[0], path, redact)
            if path != STDOUT:
                terminal.say(terminal.inert(str(path)), listing)
        if page:
            images = write_page(
                sources, page, redact=redact, comparison=comparison, explanations=explanations
            )
            if images:
                terminal.say(terminal.inert(f"The images are many, so it reads them from {images}"))
            terminal.say(terminal.inert(str(page)), listing)


def _check_distinct(paths: list[Path]) -> None:
    resolved = [path.resolve() for path in paths]
    for path in paths:
        if resolved.count(path.resolve()) > 1:
            raise InputError(f"{path} is named for two outputs")
