"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli.terminal import inert, out, say


def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")]) -> None:
    """Write a run's report."""
    from offline_eval.report.destination import check_free, kind_of
    from offline_eval.report.page import write_page
    from offline_eval.store.finished import open_finished
    from offline_eval.store.folder import REPORT

    run = open_finished(folder)
    check_free(path := run.path / REPORT, [run.path], kind=kind_of())
    write_page(run, path)
    say(inert(str(path)), out)
