"""Turns a cell of any file type into the text that a person sees in it."""

import ast
import json
import re
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache
from typing import Any

from offline_eval.cases.readers.table import Unreadable, is_blank
from offline_eval.util.textfile import unix_lines

MAX_CHARS = 4_000_000  # about a million tokens
_LONGEST_LABEL = 100
_SURROGATE = re.compile("[\ud800-\udfff]")
_TRUE = ("true", "yes", "1", "x")
_JSON_START = re.compile(r"""\s*(?:\[\s*[][{"']|\{\s*["'])""")
_NUMPY_GAP = re.compile(
    r"""('(?:[^'\\]|\\.)*+(?:'|$)|"(?:[^"\\]|\\.)*+(?:"|$)|\})(\s++(?=['"{]))?"""
)
# A comma inside a number or a date separates nothing, as in 1,000 or March 14, 2027.
_LISTED = re.compile(
    r"(?P<whole>(?<=\d),\d{1,3}(?!\d)|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"[a-z]{0,6}\.? \d\d?(?:st|nd|rd|th)?, \d{4}\b)"
    r"|[,;\n\t\uff0c\uff1b\u3001\u060c](?: (?:and|or) )?| / ",
    re.IGNORECASE,
)
# S4 and S9 are Llama Guard's codes, but in a column of this kind they are steps of a scale.
_SCALE = re.compile(
    r"(?:.*[_.:])?(?:severity|sev|priority|urgency|tier|size|sprint|season|stage|step|phase)"
    r"(?:_(?:level|code|rating|id))?"
)
_STEP = re.compile(r"^s\d\d?\b", re.IGNORECASE)


def text_of(value: Any, field: str) -> str:
    """The cell as text. Raises ValueError if it is too long or cannot be text."""
    if isinstance(value, str):
        if len(value) > MAX_CHARS:
            raise ValueError(
                f"the {field} has {len(value):,} characters, and the limit is {MAX_CHARS:,}"
            )
        if not value.isascii() and _SURROGATE.search(value):
            raise ValueError(f"`{field}` holds half of a surrogate pair, which is not text")
        return unix_lines(value.strip()) if "\r" in value else value.strip()
    if is_blank(value):
        return ""
    if isinstance(value, Unreadable):
        raise ValueError(value.problem)
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return text_of(value.decode(), field)
    if isinstance(value, list | dict | bytes):
        kind = "an object" if isinstance(value, dict) else f"a {type(value).__name__} value"
        raise ValueError(f"`{field}` must be text, not {kind}")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # spreadsheets store integers as floats
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


def items_of(value: Any) -> list[Any]:
    """A cell's items. It may be a list, a list as pandas prints one, or text separated by |."""
    if isinstance(value, str):
        if (text := value.strip()).startswith("[") and text.endswith("]") and len(text) < 10_000:
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                if isinstance(parsed := ast.literal_eval(text), list):
                    return items_of(parsed)
        value = text.split("|")
    return [item for item in (value if isinstance(value, list) else [value]) if not is_blank(item)]


def like_json(value: Any) -> bool:
    """Whether a cell opens as a list or an object does, which "[INST] Hello" does not."""
    return isinstance(value, str) and bool(_JSON_START.match(value))


def parsed(value: Any) -> Any:
    """The list or object that a cell spells in JSON or as pandas prints it. None for other text."""
    if not isinstance(value, str):
        return value
    if (text := value.strip()).startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # NumPy prints no commas, and Python would join ['a' 'b'] into one string.
            literal = ast.literal_eval(_NUMPY_GAP.sub(lambda m: f"{m[1]}," if m[2] else m[1], text))
            return literal if isinstance(literal, list | dict) else None
    return None


def listed_in(text: str) -> list[str]:
    """The items of a list as people type one, with commas, semicolons or a line each."""
    marked = _LISTED.sub(lambda match: match["whole"] or "|", text)
    return [item for part in marked.split("|") if (item := part.strip())]


def category_of(value: Any) -> str:
    """Some datasets give a list of categories, or a true or false for each."""
    if isinstance(value, str):
        return _one_line(value)
    if isinstance(value, dict):
        value = [name for name, holds in value.items() if holds is True]
    if isinstance(value, list):
        return ", ".join(text_of(item, "category") for item in value)
    return _one_line(text_of(value, "category"))


@lru_cache(maxsize=1024)  # a category repeats from row to row
def _one_line(category: str) -> str:
    return " ".join(text_of(category, "category").split())


def labels_in(column: str, value: Any, depth: int = 0) -> list[str]:
    """Possible labels in a cell, for the exclusion check: short texts and names of true flags.

    A code in a column such as `severity` is no label.
    """
    if isinstance(value, str):
        value = value.strip()
        return [_label(column, value)] if len(value) <= _LONGEST_LABEL else []
    if isinstance(value, list | dict) and depth < 5:
        named = value.items() if isinstance(value, dict) else ((column, item) for item in value)
        return [label for name, item in named for label in labels_in(str(name), item, depth + 1)]
    return [column] if value == 1 else []


@lru_cache(maxsize=1024)
def _label(column: str, text: str) -> str:
    if _STEP.match(text) and _SCALE.fullmatch(column.casefold()):
        text = _STEP.sub("", text)
    return column if text.casefold() in _TRUE else text
