"""Finds the sheet of an xlsx workbook that holds the cases, and reads it as a person sees it.

The sheet's XML gives what calamine does not report: its layout, formats and lost values. Calamine
returns an empty cell for an error or an uncomputed formula. Excel turns any prompt that starts
with `=` or `-` into a formula, so its row would be skipped as blank.
"""

import io
import re
import zipfile
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from offline_eval.cases.readers import grid, number_formats
from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.table import Reading, Table, Unreadable, is_blank
from offline_eval.util.errors import InputError, describe, unknown
from offline_eval.util.textfile import MAX_BYTES, check_size

_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, OSError, EOFError)
# Calamine allocates every cell of a sheet's rectangle, so the empty ones need a limit.
FREE_CELLS, CELLS_PER_VALUE = 1_000_000, 100
_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_SUSPECT = re.compile(rb'<(?:\w+:)?f[ >/]|t="e"')
_CELL = re.compile(_FILLED.pattern + rb"(.*?)</(?:\w+:)?c>", re.DOTALL)
_VALUE = re.compile(rb"<(?:\w+:)?v(?: [^>]*)?>([^<]+)")
_STYLE = re.compile(rb'\bs="(\d+)"')
_STYLES = "xl/styles.xml"


@dataclass
class Sheet:
    name: str
    cells: list[list[Any]]
    rows: Sequence[int]  # where each row of `cells` is in the sheet, from 0
    columns: Sequence[int]
    notes: list[str] = field(default_factory=list)

    def at(self, row: int, column: int) -> tuple[list[Any], int]:
        return self.cells[bisect_left(self.rows, row)], bisect_left(self.columns, column)


class _Candidate(NamedTuple):
    sheet: Sheet
    head: list[int]  # the first rows that are not blank
    header: int | None  # within `head`, if a row names a prompt column


def read_workbook(path: Path, vocabulary: Vocabulary, reading: Reading) -> Table:
    check_size(path, MAX_BYTES)
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 20} MiB")
            book = CalamineWorkbook.from_filelike(file)
            candidates = list(_candidates(archive, book, vocabulary, reading))
            has_pictures = any("/media/" in name for name in archive.namelist())
    except (*_DAMAGE, LookupError, ValueError, RuntimeError) as error:
        raise InputError(
            f"cannot read {path} as an xlsx workbook with no password: {describe(error)}"
        ) from None

    sheet, used, named = _choose(path, candidates)
    table = Table(path, f"xlsx, sheet {sheet.name!r}", notes=sheet.notes)
    others = [repr(name) for name in book.sheet_names if name != sheet.name]
    if others and not reading.sheet:
        table.notes.append(f"other sheets are not read: {', '.join(others)}")
    if has_pictures:
        table.notes.append("pictures pasted into it are not read; name files in an `image` column")
    head = [sheet.cells[index] for index in used]
    header = grid.likely_header(head) if named is None else named
    places = (f"row {row + 1}" for row in sheet.rows)
    rows = islice(zip(places, sheet.cells, strict=True), used[header], None)
    place, _ = next(rows)
    grid.read_rows(table, head[: header + 1], place, rows)
    return table


def _candidates(
    archive: zipfile.ZipFile, book: CalamineWorkbook, vocabulary: Vocabulary, reading: Reading
) -> Iterator[_Candidate]:
    grids = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if reading.sheet is None:
        names = [sheet.name for sheet in grids if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [s.name for s in grids if s.name.strip().casefold() == reading.sheet.casefold()]
        if not names:
            problem = unknown("sheet", reading.sheet, (sheet.name for sheet in grids))
            raise InputError(f"{archive.filename}: {problem}")
    for name in names:
        sheet = _read_sheet(archive, book, name)
        used = (index for index, cells in enumerate(sheet.cells) if grid.filled(cells))
        if head := list(islice(used, grid.HEADER_WITHIN)):
            header = grid.named_header([sheet.cells[index] for index in head], vocabulary)
            yield _Candidate(sheet, head, header)


def _choose(path: Path, candidates: list[_Candidate]) -> _Candidate:
    if not candidates:
        raise InputError(f"{path} holds no cases: the sheet is empty")
    likely = [option for option in candidates if option.header is not None] or candidates
    if len(likely) > 1:
        names = ", ".join(repr(option.sheet.name) for option in likely)
        raise InputError(f"which sheet of {path} holds the cases: {names}? Say with --sheet NAME")
    return likely[0]


def _read_sheet(archive: zipfile.ZipFile, book: CalamineWorkbook, name: str) -> Sheet:
    part = _sheet_files(archive)[name]
    xml = archive.read(part)
    rows, columns, filled = _extent(xml)
    limit = FREE_CELLS + CELLS_PER_VALUE * filled
    if len(rows) * len(columns) > limit:
        raise InputError(
            f"sheet {name!r} of {archive.filename} is no table: its {filled:,} values are spread"
            f" over {len(rows):,} rows and {len(columns):,} columns, past the limit of {limit:,}"
            " cells"
        )
    height, width = (used[-1] + 1 if used else 0 for used in (rows, columns))
    sparse = height * width > FREE_CELLS + 2 * len(rows) * len(columns)
    if sparse:
        book = _with_part(archive, part, _packed(xml, rows, columns))
    source = book.get_sheet_by_name(name, load_merged_cells=True)
    cells: list[list[Any]] = source.to_python(skip_empty_area=False)
    if sparse:
        sheet = Sheet(name, cells, rows, columns)
    else:  # a cell need not state its place, so calamine may have found more
        width = max(width, len(cells[0]) if cells else 0)
        sheet = Sheet(name, cells, range(max(height, len(cells))), range(width))
    cells.extend([] for _ in range(len(sheet.rows) - len(cells)))
    for line in cells:
        line.extend([""] * (len(sheet.columns) - len(line)))

    _apply_formats(sheet, xml, *_number_formats(archive))
    for row, column, problem in _lost_values(xml):
        _mark_unreadable(sheet, row, column, problem)
    for (top, left), (bottom, _) in source.merged_cell_ranges or ():
        _fill_down(sheet, top, left, bottom)
    return sheet


def _with_part(archive: zipfile.ZipFile, part: str, content: bytes) -> CalamineWorkbook:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, content if name == part else archive.read(name))
    file.seek(0)
    return CalamineWorkbook.from_filelike(file)


def _apply_formats(sheet: Sheet, xml: bytes, ids: list[str], custom: dict[str, str]) -> None:
    if set(ids) <= {"0"}:
        return
    codes = number_formats.BUILT_IN | custom
    for row, column, style in _styles(xml):
        line, index = sheet.at(row, column)
        if isinstance(line[index], str | bool) or style >= len(ids) or ids[style] == "0":
            continue
        code = codes.get(ids[style], "")
        try:
            line[index] = number_formats.shown(line[index], code)
        except (ValueError, OverflowError):
            problem = f"has a number format that is not read ({code[:40] or ids[style]})"
            _mark_unreadable(sheet, row, column, problem)
        if ids[style] in number_formats.SHORT_DATES and not sheet.notes:
            sheet.notes.append(
                f"cell {_cell_name(row, column)} is a date in the computer's own order,"
                " and such dates are read as month/day/year; for another, give them a fixed format"
            )


def _mark_unreadable(sheet: Sheet, row: int, column: int, problem: str) -> None:
    line, index = sheet.at(row, column)
    hint = "if it is text, format it as text and type it again"
    line[index] = Unreadable(f"cell {_cell_name(row, column)} {problem}; {hint}")


def _fill_down(sheet: Sheet, top: int, left: int, bottom: int) -> None:
    """Copy a vertically merged cell's value into each row that it spans."""
    first, last = bisect_left(sheet.rows, top), bisect_right(sheet.rows, bottom)
    index = bisect_left(sheet.columns, left)
    if top not in sheet.rows[first : first + 1] or left not in sheet.columns[index : index + 1]:
        return
    if not is_blank(value := sheet.cells[first][index]):
        for line in filter(grid.filled, sheet.cells[first + 1 : last]):
            line[index] = value


def _sheet_files(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each sheet's file in the archive, by the sheet's name."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    files = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        for key, value in sheet.attrib.items():
            if key.endswith("}id") and (target := targets.get(value)):
                files[sheet.attrib["name"]] = target[1:] if target[0] == "/" else f"xl/{target}"
    return files


def _number_formats(archive: zipfile.ZipFile) -> tuple[list[str], dict[str, str]]:
    """The id of each style's number format, and the codes of the workbook's own formats by id."""
    if _STYLES not in archive.namelist():
        return [], {}
    root = ElementTree.fromstring(archive.read(_STYLES))
    custom = root.iterfind("{*}numFmts/{*}numFmt")
    return (
        [style.get("numFmtId", "0") for style in root.iterfind("{*}cellXfs/{*}xf")],
        {code.attrib["numFmtId"]: code.attrib["formatCode"] for code in custom},
    )


def _extent(xml: bytes) -> tuple[list[int], list[int], int]:
    """The zero-based rows and columns that have content, and the number of filled cells."""
    cells = _FILLED.findall(xml)
    rows = sorted({int(row) - 1 for _, row in cells})
    return rows, sorted(map(_column, {letters for letters, _ in cells})), len(cells)


def _packed(xml: bytes, rows: Sequence[int], columns: Sequence[int]) -> bytes:
    """The sheet with only these rows and columns, moved up and left to close the gaps."""
    numbers = {row: b"%d" % number for number, row in enumerate(rows, start=1)}
    letters = {column: _letters(index) for index, column in enumerate(columns)}

    def moved(cell: re.Match[bytes]) -> bytes:
        name = letters[_column(cell[1])] + numbers[int(cell[2]) - 1]
        return xml[cell.start() : cell.start(1)] + name + xml[cell.end(2) : cell.end()]

    return _FILLED.sub(moved, xml)


def _styles(xml: bytes) -> Iterator[tuple[int, int, int]]:
    """The zero-based row and column of each filled cell, and its style."""
    for cell in _FILLED.finditer(xml):
        style = _STYLE.search(cell[0])
        yield int(cell[2]) - 1, _column(cell[1]), int(style[1]) if style else 0


def _lost_values(xml: bytes) -> Iterator[tuple[int, int, str]]:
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


def _cell_name(row: int, column: int) -> str:
    return f"{_letters(column).decode()}{row + 1}"


def _column(letters: bytes) -> int:
    return sum((code - 64) * 26**place for place, code in enumerate(reversed(letters))) - 1


def _letters(column: int) -> bytes:
    return (_letters(column // 26 - 1) if column >= 26 else b"") + bytes([65 + column % 26])
