"""What every HTML page shares: templates, assets, and a policy that lets nothing else run."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from offline_eval.report import charts, tables
from offline_eval.report.blocks import Output
from offline_eval.report.destination import writing
from offline_eval.util import formats

_HEADING = re.compile(r'<th scope="col">(.*?)</th>', re.DOTALL)
_CELL = re.compile(r"<(tr|th|td)\b")


def write_html(
    path: Path,
    template: str,
    *,
    styles: Sequence[str],
    scripts: Sequence[str] = (),
    media_is_beside: bool = False,
    **context: Any,
) -> None:
    """Write a page a piece at a time, with the named files of assets/ inside it."""
    style, script = _joined(styles), _joined(scripts)
    policy = _content_policy(style, script, media_is_beside=media_is_beside)
    page = environment().get_template(template)
    pieces = page.generate(style=style, script=script, policy=policy, **context)
    with writing(path) as file:
        file.writelines(piece.encode() for piece in pieces)


def _joined(assets: Sequence[str]) -> Markup:
    folder = files(__package__) / "assets"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in assets))


def _content_policy(style: str, script: str, *, media_is_beside: bool) -> str:
    """The Content Security Policy: run only the page's own style and script, and fetch nothing."""

    def only(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    rules = ["default-src 'none'", "base-uri 'none'", "form-action 'none'"]
    rules.append(f"style-src {only(style)}")
    if script:
        places = "'self' file:" if media_is_beside else "data:"
        rules += [f"script-src {only(script)}", f"img-src {places}", f"media-src {places}"]
        rules.append("require-trusted-types-for 'script'")
    return "; ".join(rules)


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
        "count": formats.count,
        "address": _address,
        "signs": tables.SIGNS,
        "PAGE": Output.PAGE,
    }
    templates.filters |= {
        "percent": formats.percent,
        "span": formats.span,
        "number": "{:,}".format,
        "rate_text": tables.rate_text,
        "kind": lambda block: type(block).__name__,
        "as_data": lambda value: _in_script(json.dumps(value, separators=(",", ":"))),
        "in_script": _in_script,
        "with_column_names": _with_column_names,
    }
    return templates


def _as_text(value: Any) -> Any:
    """Neutralise control and bidi characters, which can hide or reorder text despite escaping."""
    return formats.inert(value) if type(value) is str else value


def _in_script(text: str) -> Markup:
    """Escape `<`, so that JSON cannot close its script element or open a comment."""
    return Markup(text.replace("<", "\\u003c"))


def _address(place: str, /, **filters: Any) -> str:
    """A link within the page, as assets/address.js reads it."""
    given = {key: value for key, value in filters.items() if value not in (None, "")}
    return f"#{place}?{urlencode(given)}"


def _with_column_names(rows: Markup) -> Markup:
    """Give each cell its column's name, which a narrow screen shows in place of the table's head.

    It reads the templates' output, in which any `<` or quote from a run is already escaped.
    """
    names = [Markup(heading).striptags() for heading in _HEADING.findall(rows)]
    column = -1

    def with_name(tag: re.Match[str]) -> str:
        nonlocal column
        column = -1 if tag[1] == "tr" else column + 1
        if tag[1] != "td" or column >= len(names) or not names[column]:
            return tag[0]
        return Markup('<td data-label="{}"').format(names[column])

    return Markup(_CELL.sub(with_name, rows))
