"""Writes the page and the exports of a run, or of the comparison of two."""

import filecmp
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from offline_eval.comparison.compare import compare_runs
from offline_eval.explaining.explanations import read_explanations
from offline_eval.explaining.page_section import findings_section
from offline_eval.report.destination import check_free, kind_of
from offline_eval.report.exports import write_csv, write_parquet
from offline_eval.report.inspect_log import write_inspect_log
from offline_eval.report.junit import write_junit
from offline_eval.report.markdown import write_comparison, write_markdown
from offline_eval.report.page import write_page
from offline_eval.results.risks import read_risks
from offline_eval.results.run import any_run
from offline_eval.util.errors import InputError

_WRITERS = {
    "csv": write_csv,
    "parquet": write_parquet,
    "markdown": write_markdown,
    "junit": write_junit,
    "inspect": write_inspect_log,
}


def write_report(
    folders: Sequence[Path],
    page: Path | None,
    exports: Mapping[str, Path],
    say: Callable[[str], None],
    *,
    redact: bool,
    force: bool,
    explained: Path | None,
    risk: Path | None,
    comparing: Mapping[str, Any],
) -> list[Path]:
    """Write the files, and give their paths. Every path is checked before any is written.

    `exports` has a path for each format. With none, the page has a default path. `comparing` has
    the options for two runs.
    """
    is_comparison = len(folders) > 1
    kind = kind_of(compared=is_comparison, redacted=redact)
    if page is None and not exports:
        page = folders[-1] / f"{kind}.html"
    outputs = [*exports.values(), *filter(None, [page])]
    _check_distinct(outputs)
    if (explained or risk) and (is_comparison or not page):
        flag = "--explained" if explained else "--risk"
        raise InputError(f"{flag} is for the page of one run; name one folder, and an --out")
    risks = read_risks(risk, folders[0]) if risk else None
    findings = findings_section(read_explanations(explained, folders)) if explained else None
    comparison = compare_runs(*folders, **comparing) if is_comparison else None

    with ExitStack() as stack:
        runs = [stack.enter_context(any_run(folder)) for folder in folders]

        def export(form: str, path: Path) -> None:
            if comparison:
                write_comparison(comparison, path, redact)
            else:
                _WRITERS[form](runs[0], path, redact)

        def is_written(form: str, path: Path) -> bool:
            with TemporaryDirectory() as scratch:
                export(form, Path(scratch, path.name))
                return filecmp.cmp(path, Path(scratch, path.name), shallow=False)

        # A command that was interrupted has written only some exports. Those are no obstacle.
        may_resume = not force and not all(path.exists() for path in exports.values())
        for form, path in exports.items():
            is_ours = may_resume and path.is_file() and is_written(form, path)
            check_free(path, folders, force=force or is_ours)
        if page:
            check_free(page, folders, kind=kind, force=force)
        if runs[0].partial:
            say(f"The run is not finished. {runs[0].partial}")
        if page:  # before the exports, so that one of those is missing until all is done
            images = write_page(
                runs, page, redact=redact, comparison=comparison, findings=findings, risks=risks
            )
            if images:
                say(f"The images are many, so the page reads them from {images}")
        for form, path in exports.items():
            export(form, path)
    return outputs


def _check_distinct(paths: Sequence[Path]) -> None:
    resolved = [path.resolve() for path in paths]
    for path in paths:
        if resolved.count(path.resolve()) > 1:
            raise InputError(f"{path} is named for two outputs")
