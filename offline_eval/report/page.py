"""Writes the page of a run or of a comparison, and keeps a run's page in step with its results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from offline_eval.comparison.compare import Comparison, TargetChange
from offline_eval.report.destination import is_report, kind_of
from offline_eval.report.findings import Findings
from offline_eval.report.html import environment, write_html
from offline_eval.report.media import Media
from offline_eval.report.redaction import redacted_comparison, redacted_findings, redacted_risks
from offline_eval.report.sections import SECTIONS, OfChange, OfPage, OfRun, OfTarget, Section
from offline_eval.report.sentences import comparison as changes
from offline_eval.report.sentences import risk as risk_sentences
from offline_eval.report.sentences import summary as sentences
from offline_eval.report.sentences import variants
from offline_eval.report.view import Panel, RunView, view_of
from offline_eval.results.observations import FAILED, STANDINGS
from offline_eval.results.risks import SAMPLES, Risks
from offline_eval.results.run import Run, any_run
from offline_eval.results.summary import Summary
from offline_eval.store.folder import REPORT, RunFolder
from offline_eval.util.errors import InputError, describe

_SCRIPTS = (
    *("dom.js", "address.js", "episodes.js", "search.js", "evidence.js", "sides.js", "tables.js"),
    *("list.js", "variants.js", "browser.js"),
)


def write_page(
    runs: Sequence[Run],
    path: Path,
    *,
    redact: bool = False,
    comparison: Comparison | None = None,
    findings: Findings | None = None,
    risks: Risks | None = None,
) -> Path | None:
    """Write the page for a run, or two with a `comparison`. Returns its media folder, if any."""
    folders = [run.path for run in runs] + ([findings.folder] if findings else [])
    folders += [risks.folder / SAMPLES] if risks else []
    media = None if redact else Media(folders, path)
    if media and findings:
        media.add(findings.folder, findings.images)
    if media and risks:
        turns = (turn for case in risks.cases if case.example for turn in case.example.turns)
        media.add(risks.folder / SAMPLES, (name for turn in turns for name in turn.images))
    if comparison:
        in_a = runs[0].of_targets([target.before for target in comparison.targets])
        in_b = runs[1].of_targets([target.after for target in comparison.targets])
        labelled = {"A": in_a, "B": in_b}
    else:
        labelled = {"": runs[0]}
    views = [
        view_of(run, redact=redact, label=label, media=media) for label, run in labelled.items()
    ]
    drawing = _Drawing(
        runs=views,
        panels=[panel for view in views for panel in view.panels],
        comparison=redacted_comparison(comparison) if comparison and redact else comparison,
        findings=redacted_findings(findings) if findings and redact else findings,
        risks=redacted_risks(risks) if risks and redact else risks,
        media=media,
        linked=not redact,
    )
    media_is_beside = media is not None and media.beside is not None
    write_html(
        path,
        "page.html",
        styles=["report.css"],
        scripts=() if redact else _SCRIPTS,
        media_is_beside=media_is_beside,
        kind=kind_of(compared=bool(comparison), redacted=redact),
        standings={"all": STANDINGS, "failed": FAILED},
        **drawing.context,
    )
    if not (media and media_is_beside):
        return None
    media.copy_beside()
    return path.with_name(media.folder_name)


class _Drawing:
    """Gives the templates `at`, which draws the sections that belong at a place."""

    def __init__(self, **context: Any) -> None:
        helpers = {"at": self.at, "sentences": sentences, "changes": changes, "variants": variants}
        self.context: dict[str, Any] = context | helpers | {"risk_sentences": risk_sentences}

    def at(self, place: str, about: RunView | Panel | TargetChange | None = None) -> Markup:
        kind: type[Section[Any]]
        subject: Any
        match about:
            case RunView():
                kind, subject = OfRun, about
            case Panel():
                kind, subject = OfTarget, about.summary
            case TargetChange():
                kind, subject = OfChange, (about, self.context["comparison"].margin)
            case None:
                kind, subject = OfPage, None
        pieces = []
        for section in SECTIONS:
            if section.place == place and type(section) is kind:
                template, macro = section.macro.split(".")
                macros = environment().get_template(f"{template}.html").make_module(self.context)
                pieces.append(getattr(macros, macro)(about, section.blocks(subject)))
        return Markup().join(pieces).strip()


def with_report(summary: Summary, folder: Path) -> Summary:
    """Write the report for a published summary, and add any failure to the summary's warnings."""
    return summary.model_copy(update={"warnings": (*summary.warnings, *refresh_report(folder))})


def withdraw(run: RunFolder) -> None:
    """Remove a finished run's summary and report before it gains episodes."""
    run.unpublish()
    if is_report(run.path / REPORT):
        (run.path / REPORT).unlink()


def refresh_report(folder: Path) -> list[str]:
    """Rewrite the run's report. A failure is only returned as a warning, so no result is lost."""
    path = folder / REPORT
    try:
        if is_report(path):
            path.unlink()  # a stale report could show a failed gate as passed
        elif path.exists():
            raise InputError("a file that is not a report has that name")
        with any_run(folder) as run:
            write_page([run], path)
    except Exception as error:
        why = error if isinstance(error, InputError) else describe(error)
        return [
            f"{path} was not written ({why}). No result is lost, and `offline-eval report` writes"
            " the page from them"
        ]
    return []
