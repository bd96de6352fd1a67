"""Writes text into a CSV cell so that it stays text, in a spreadsheet and on a terminal."""

import re

# A spreadsheet that splits at semicolons or tabs can start a cell after one, or on a new line,
# whatever the quotes say. It may skip spaces and quotes, and take a full-width sign for the plain.
_FORMULA = r"""(?:[^\S\n\t]|["'])*[-=+@\uff0d\uff1d\uff0b\uff20]"""
_UNGUARDED = re.compile(rf"^(?=')|(?<![^;\n\t])(?={_FORMULA})")
_GUARDED = re.compile(rf"^'(?=')|(?<![^;\n\t])'(?={_FORMULA})")

# Control codes but tabs and line ends, the codes that reorder text, and lone surrogates.
_CONTROL = r"\r(?!\n)|[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_CODE = r"U\+([0-9A-F]{4})>"


def without_formulas(text: str) -> str:
    """Put an apostrophe wherever a formula could start."""
    return _UNGUARDED.sub("'", text)


def as_cell(text: str) -> str:
    """The same, with control codes spelled as <U+001B>. `from_cell` gives the exact text back."""
    spelled = re.sub(f"{_CONTROL}|<(?={_CODE})", lambda match: f"<U+{ord(match[0]):04X}>", text)
    return without_formulas(spelled)


def from_cell(cell: str) -> str:
    return re.sub(f"<{_CODE}", lambda match: chr(int(match[1], 16)), _GUARDED.sub("", cell))
