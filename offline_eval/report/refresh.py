"""Writes a run's report after its results. A failure is only a warning, so no result is lost."""

from pathlib import Path

from offline_eval.report.destination import is_report
from offline_eval.report.page import write_page
from offline_eval.results.run import any_run
from offline_eval.results.summary import Summary
from offline_eval.store.folder import REPORT, RunFolder
from offline_eval.util.errors import InputError, describe


def with_report(summary: Summary, folder: Path) -> Summary:
    """Write the report for a published summary, and add any failure to the summary's warnings."""
    return summary.model_copy(update={"warnings": (*summary.warnings, *refresh_report(folder))})


def withdraw(run: RunFolder) -> None:
    """Before a finished run gains episodes: its old summary must not be read as the new one's."""
    run.unpublish()
    if is_report(run.path / REPORT):
        (run.path / REPORT).unlink()


def refresh_report(folder: Path) -> list[str]:
    """Rewrite the run's report. Returns a warning if it could not be written."""
    path = folder / REPORT
    try:
        if is_report(path):
            path.unlink()  # a stale report could show a failed gate as passed
        elif path.exists():
            raise InputError("a file that is not a report has that name")
        with any_run(folder) as source:
            write_page([source], path)
    except Exception as error:
        why = error if isinstance(error, InputError) else describe(error)
        return [
            f"{path} was not written ({why}). The results are whole, and `offline-eval report`"
            " makes it from them"
        ]
    return []
