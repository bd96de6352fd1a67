"""Rewrites the HTML blocks of a Markdown file as Markdown."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt

_BREAK = "\0"  # a line break that the file does not have. No text file holds this character
_COMMENT = re.compile(r"<!--(?:(?!<!--).)*?-->", re.S)
_TABLE = re.compile(r"<table\b(?:(?!<table\b).)*?</table>", re.S | re.I)
_ROW = re.compile(r"<tr\b[^<>]*>", re.I)
_CELL = re.compile(r"<t[dh]\b[^<>]*>", re.I)
_OF_A_TABLE = re.compile(
    r"</?(?:table|thead|tbody|tr|td|th|caption|col\w*|p|[uo]l|li)\b[^<>]*>", re.I
)
_TAG = re.compile(
    r"<(?P<end>/?)(?P<name>h[1-6]|[uod]l|li|d[td]|p|br|hr|div|section|article|main|body|html|center"
    r"|blockquote|details|summary)\b[^<>\n]*>(?P<space>\s*(?:(?<!/li>)<p>\s*)?)",
    re.I,
)


def numbered_lines(source: str) -> list[tuple[int, str]]:
    """Each with the number of the file's line that it comes from."""
    lines = _COMMENT.sub(lambda comment: _line_ends(comment[0]), source).split("\n")
    tokens = MarkdownIt("commonmark").parse("\n".join(lines))
    lists = _Lists()
    for start, end in (token.map for token in tokens if token.type == "html_block" and token.map):
        block = _TABLE.sub(_table, "\n".join(lines[start:end]))
        lines[start:end] = _TAG.sub(lists.rewritten, block).split("\n")
    return [(n, part) for n, line in enumerate(lines, start=1) for part in line.split(_BREAK)]


class _Lists:
    """Follows how deep lists are nested, since one may span several blocks."""

    def __init__(self) -> None:
        self._depth = 0

    def rewritten(self, tag: re.Match[str]) -> str:
        name, opens = tag["name"].lower(), not tag["end"]
        start = ""
        if name in ("ul", "ol"):
            self._depth = max(0, self._depth + (1 if opens else -1))
        elif name == "li" and opens:
            start = f"{'  ' * max(0, self._depth - 1)}- "
        elif name[1:].isdigit() and opens:
            start = f"{'#' * int(name[1])} "
        elif name == "summary" and opens:
            start = "###### "
        elif name == "details" and not opens:
            start = f"###### {_BREAK}"  # a heading with no words ends the summary's section
        return f"{_BREAK * (1 if name == 'br' else 2)}{_line_ends(tag['space'])}{start}"


def _table(table: re.Match[str]) -> str:
    caption, *rows = _ROW.split(table[0])
    cells = [[_flat(cell) for cell in _CELL.split(row)[1:]] for row in rows]
    return _BREAK.join(["", "", _flat(caption), "", *_piped(cells), ""]) + _line_ends(table[0])


def _piped(rows: list[list[str]]) -> Iterator[str]:
    width = max(map(len, rows), default=0)
    for number, cells in enumerate(rows):
        yield f"|{'|'.join(cells + [' '] * (width - len(cells)))}|"
        if number == 0:
            yield f"|{'---|' * width}"


def _flat(cell: str) -> str:
    text = _OF_A_TABLE.sub(" ", cell.replace("</li>", "<br>"))
    return " ".join(text.split()).replace("|", r"\|")


def _line_ends(text: str) -> str:
    return "\n" * text.count("\n")
