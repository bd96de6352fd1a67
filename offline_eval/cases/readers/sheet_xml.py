"""Reads from a sheet's XML what calamine does not report: its size, and cells with no value.

Calamine returns an empty cell for an error or an uncomputed formula. Excel turns any prompt that
starts with `=` or `-` into a formula, so its row would be skipped as blank.
"""

import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_SUSPECT = re.compile(rb'<(?:\w+:)?f[ >/]|t="e"')
_CELL = re.compile(_FILLED.pattern + rb"(.*?)</(?:\w+:)?c>", re.DOTALL)
_VALUE = re.compile(rb"<(?:\w+:)?v(?: [^>]*)?>([^<]+)")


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


def extent(xml: bytes) -> tuple[int, int]:
    """The rows and columns from A1 to the last cell with content."""
    cells = _FILLED.findall(xml)
    height = max((int(row) for _, row in cells), default=0)
    return height, max(map(_column, {letters for letters, _ in cells}), default=0)


def lost_values(xml: bytes) -> Iterator[tuple[int, int, str]]:
    """Each error or uncomputed formula, as its zero-based row and column and a message."""
    for cell in _CELL.finditer(xml) if _SUSPECT.search(xml) else ():
        tag, value = cell[0][: cell.start(3) - cell.start()], _VALUE.search(cell[3])
        if b't="e"' in tag:
            problem = f"shows the error {value[1].decode() if value else ''}"
        elif _SUSPECT.search(cell[3]) and not value and b't="str"' not in tag:
            problem = "is a formula with no saved value"
        else:
            continue
        hint = "if it is text, format it as text and type it again"
        name = (cell[1] + cell[2]).decode()
        yield int(cell[2]) - 1, _column(cell[1]) - 1, f"cell {name} {problem}; {hint}"


def _column(letters: bytes) -> int:
    return sum((code - 64) * 26**place for place, code in enumerate(reversed(letters)))
