"""Writes the page, a piece at a time."""

import base64
import hashlib
import re
from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from offline_eval.comparison.compare import Comparison
from offline_eval.config.rules import SEVERITIES
from offline_eval.explaining.explanations import Explanations
from offline_eval.report import charts
from offline_eval.report.destination import is_report, kind_of, writing
from offline_eval.report.episodes import as_data, findings
from offline_eval.report.media import Media
from offline_eval.report.redaction import redacted_comparison
from offline_eval.report.sentences import comparison as compare_sentences
from offline_eval.report.sentences import summary as sentences
from offline_eval.report.sentences import variants as variant_sentences
from offline_eval.report.view import view_of
from offline_eval.results.observations import FAILED, STANDINGS
from offline_eval.results.run import Run, any_run
from offline_eval.results.stored import PARTIAL
from offline_eval.results.summary import Summary
from offline_eval.store.folder import REPORT, RunFolder
from offline_eval.util import formats
from offline_eval.util.errors import InputError, describe

_SCRIPTS = (
    "dom.js",
    "address.js",
    "episodes.js",
    "search.js",
    "evidence.js",
    "sides.js",
    "tables.js",
    "list.js",
    "variants.js",
    "browser.js",
)


def write_page(
    sources: Sequence[Run],
    path: Path,
    *,
    redact: bool = False,
    comparison: Comparison | None = None,
    explanations: Explanations | None = None,
) -> Path | None:
    """Write the page for a run, or two with a `comparison`. Returns its media folder, if any."""
    folders = [source.path for source in sources] + ([explanations.folder] if explanations else [])
    media = None if redact else Media(folders, path)
    if media and explanations:
        sides = (side for own in explanations.findings for side in own.example.sides)
        media.add(explanations.folder, (n for s in sides for turn in s.turns for n in turn.images))
    labels = ("A", "B") if comparison else ("",)
    if comparison:
        compared = zip(*((own.before, own.after) for own in comparison.targets), strict=True)
        sources = [run.of_targets(names) for run, names in zip(sources, compared, strict=True)]
    runs = [view_of(source, label, media) for source, label in zip(sources, labels, strict=True)]
    style, script = asset("report.css"), None if redact else asset(*_SCRIPTS)
    template = environment().get_template("page.html")
    pieces = template.generate(
        kind=kind_of(compared=bool(comparison), redacted=redact),
        policy=content_policy(style, script, beside=bool(media and media.beside is not None)),
        style=style,
        script=script,
        runs=runs,
        panels=[panel for run in runs for panel in run.panels],
        comparison=redacted_comparison(comparison) if comparison and redact else comparison,
        explanations=explanations,
        media=media,
        linked=not redact,
    )
    with writing(path) as file:
        file.writelines(piece.encode() for piece in pieces)
        if media:
            media.copy_beside()
    return path.with_name(media.folder_name) if media and media.beside is not None else None


@cache
def asset(*names: str) -> Markup:
    folder = files(__package__) / "assets"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in names))


def content_policy(style: str, script: str | None, *, beside: bool) -> str:
    """The Content Security Policy: run only the page's own style and script, and fetch nothing."""

    def only(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    rules = ["default-src 'none'", "base-uri 'none'", "form-action 'none'"]
    rules.append(f"style-src {only(style)}")
    if script:
        places = "'self' file:" if beside else "data:"
        rules += [f"script-src {only(script)}", f"img-src {places}", f"media-src {places}"]
        rules.append("require-trusted-types-for 'script'")
    return "; ".join(rules)


def _as_text(value: Any) -> Any:
    """Neutralise control and bidi characters, which can hide or reorder text despite escaping."""
    return formats.inert(value) if type(value) is str else value


def _address(place: str, /, **filters: Any) -> str:
    """A link within the page, as assets/address.js reads it."""
    given = {key: value for key, value in filters.items() if value not in (None, "")}
    return f"#{place}?{urlencode(given)}"


@cache
def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {
        "charts": charts,
        "sentences": sentences,
        "compare_sentences": compare_sentences,
        "count": formats.count,
        "variant_sentences": variant_sentences,
        "findings": findings,
        "address": _address,
        "episodes_link": partial(_address, "episodes"),
        "STANDINGS": STANDINGS,
        "FAILED": FAILED,
        "SEVERITIES": SEVERITIES,
        "PARTIAL": PARTIAL,
    }
    templates.filters |= {
        "percent": formats.percent,
        "span": formats.span,
        "number": "{:,}".format,
        "as_data": as_data,
        "labelled": labelled,
    }
    return templates


_HEADING = re.compile(r'<th scope="col">(.*?)</th>', re.DOTALL)
_CELL = re.compile(r"<(tr|th|td)\b")


def labelled(rows: Markup) -> Markup:
    names = [Markup(heading).striptags() for heading in _HEADING.findall(rows)]
    column = -1

    def with_label(tag: re.Match[str]) -> str:
        nonlocal column
        column = -1 if tag[1] == "tr" else column + 1
        if tag[1] != "td" or column >= len(names) or not names[column]:
            return tag[0]
        return Markup('<td data-label="{}"').format(names[column])

    return Markup(_CELL.sub(with_label, rows))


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
