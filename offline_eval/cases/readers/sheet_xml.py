"""Reads from a sheet's XML what calamine does not report: its layout, formats and lost values.

Calamine returns an empty cell for an error or an uncomputed formula. Excel turns any prompt that
starts with `=` or `-` into a formula, so its row would be skipped as blank.
"""

import re
import zipfile
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_SUSPECT = re.compile(rb'<(?:\w+:)?f[ >/]|t="e"')
_CELL = re.compile(_FILLED.pattern + rb"(.*?)</(?:\w+:)?c>", re.DOTALL)
_VALUE = re.compile(rb"<(?:\w+:)?v(?: [^>]*)?>([^<]+)")
_STYLE = re.compile(rb'\bs="(\d+)"')
_STYLES = "xl/styles.xml"


def parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each sheet's file in the archive, by the sheet's name."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    found = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        for key, value in sheet.attrib.items():
            if key.endswith("}id") and (target := targets.get(value)):
                found[sheet.attrib["name"]] = target[1:] if target[0] == "/" else f"xl/{target}"
    return found


def formats(archive: zipfile.ZipFile) -> tuple[list[str], dict[str, str]]:
    """The id of each style's number format, and the codes of the workbook's own formats by id."""
    if _STYLES not in archive.namelist():
        return [], {}
    root = ElementTree.fromstring(archive.read(_STYLES))
    own = root.iterfind("{*}numFmts/{*}numFmt")
    return (
        [style.get("numFmtId", "0") for style in root.iterfind("{*}cellXfs/{*}xf")],
        {code.attrib["numFmtId"]: code.attrib["formatCode"] for code in own},
    )


def extent(xml: bytes) -> tuple[list[int], list[int], int]:
    """The zero-based rows and columns that have content, and the number of filled cells."""
    cells = _FILLED.findall(xml)
    rows = sorted({int(row) - 1 for _, row in cells})
    return rows, sorted(map(_column, {letters for letters, _ in cells})), len(cells)


def packed(xml: bytes, rows: Sequence[int], columns: Sequence[int]) -> bytes:
    """The sheet with only these rows and columns, moved up and left to close the gaps."""
    numbers = {row: b"%d" % number for number, row in enumerate(rows, start=1)}
    letters = {column: _letters(index) for index, column in enumerate(columns)}

    def moved(cell: re.Match[bytes]) -> bytes:
        name = letters[_column(cell[1])] + numbers[int(cell[2]) - 1]
        return xml[cell.start() : cell.start(1)] + name + xml[cell.end(2) : cell.end()]

    return _FILLED.sub(moved, xml)


def styles(xml: bytes) -> Iterator[tuple[int, int, int]]:
    """The zero-based row and column of each filled cell, and its style."""
    for cell in _FILLED.finditer(xml):
        style = _STYLE.search(cell[0])
        yield int(cell[2]) - 1, _column(cell[1]), int(style[1]) if style else 0


def lost_values(xml: bytes) -> Iterator[tuple[int, int, str]]:
    """Each error or uncomputed formula, as its zero-based row and column and what is wrong."""
    for cell in _CELL.finditer(xml) if _SUSPECT.search(xml) else ():
        tag, value = cell[0][: cell.start(3) - cell.start()], _VALUE.search(cell[3])
        if b't="e"' in tag:
            problem = f"shows the error {value[1].decode() if value else ''}"
        elif _SUSPECT.search(cell[3]) and not value and b't="str"' not in tag:
            problem = "is a formula with no saved value"
        else:
            continue
        yield int(cell[2]) - 1, _column(cell[1]), problem


def cell_name(row: int, column: int) -> str:
    return f"{_letters(column).decode()}{row + 1}"


def _column(letters: bytes) -> int:
    return sum((code - 64) * 26**place for place, code in enumerate(reversed(letters))) - 1


def _letters(column: int) -> bytes:
    return (_letters(column // 26 - 1) if column >= 26 else b"") + bytes([65 + column % 26])
