"""Markdown in which text from users and models stays text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from offline_eval.report.destination import writing
from offline_eval.results.formats import inert

# Whatever could open markup, HTML or mathematics, end a cell, or make a link of plain text.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@#]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", inert(text))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(map(escaped, row))} |" for row in (columns, *rows))
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def write_blocks(path: Path, blocks: Iterable[str]) -> None:
    with writing(path) as file:
        file.write("\n\n".join(filter(None, blocks)).encode() + b"\n")
