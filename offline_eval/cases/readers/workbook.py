"""Reads one sheet of an xlsx workbook."""

import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from offline_eval.cases.readers import grid, sheet_xml
from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.table import Table, Unreadable, is_blank
from offline_eval.util.errors import InputError, describe, unknown
from offline_eval.util.textfile import MAX_BYTES, check_size

MAX_CELLS = 30_000_000  # from A1 to the last value, as calamine allocates empty cells too
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, OSError, EOFError)


class _Sheet(NamedTuple):
    name: str
    rows: list[list[Any]]
    head: list[int]  # the first rows that are not blank
    header: int | None  # within `head`, if a row names a prompt column


def read_workbook(path: Path, vocabulary: Vocabulary, wanted: str | None) -> Table:
    check_size(path, MAX_BYTES)
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 20} MiB")
            book = CalamineWorkbook.from_filelike(file)
            sheets = list(_sheets(path, archive, book, vocabulary, wanted))
            has_pictures = any("/media/" in name for name in archive.namelist())
    except (*_DAMAGE, KeyError, ValueError, RuntimeError) as error:
        raise InputError(
            f"cannot read {path} as an xlsx workbook with no password: {describe(error)}"
        ) from None

    sheet = _choose(path, sheets)
    table = Table(path, f"xlsx, sheet {sheet.name!r}")
    if others := [repr(name) for name in book.sheet_names if name != sheet.name and not wanted]:
        table.notes.append(f"other sheets are not read: {', '.join(others)}")
    if has_pictures:
        table.notes.append("pictures pasted into it are not read; name files in an `image` column")
    head = [sheet.rows[index] for index in sheet.head]
    header = grid.likely_header(head) if sheet.header is None else sheet.header
    number = sheet.head[header] + 1
    grid.note_title(table, head[:header], f"row {number}")
    rows = ((f"row {n}", cells) for n, cells in enumerate(sheet.rows[number:], number + 1))
    grid.read_rows(table, head[header], f"row {number}", rows)
    return table


def _sheets(
    path: Path,
    archive: zipfile.ZipFile,
    book: CalamineWorkbook,
    vocabulary: Vocabulary,
    wanted: str | None,
) -> Iterator[_Sheet]:
    grids = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        names = [sheet.name for sheet in grids if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [s.name for s in grids if s.name.strip().casefold() == wanted.casefold()]
        if not names:
            raise InputError(f"{path}: {unknown('sheet', wanted, (s.name for s in grids))}")
    parts = sheet_xml.parts(archive)
    for name in names:
        rows = _cells(path, book, name, archive.read(parts[name]))
        used = (index for index, cells in enumerate(rows) if grid.filled(cells))
        if head := list(islice(used, grid.HEADER_WITHIN)):
            yield _Sheet(name, rows, head, grid.named_header([rows[i] for i in head], vocabulary))


def _cells(path: Path, book: CalamineWorkbook, name: str, xml: bytes) -> list[list[Any]]:
    """The sheet's rows. A vertically merged cell's value is copied into each row that it spans."""
    height, width = sheet_xml.extent(xml)
    if height * width > MAX_CELLS:
        raise InputError(
            f"sheet {name!r} of {path} spans {height:,} rows and {width:,} columns, more than the"
            f" limit of {MAX_CELLS:,} cells"
        )
    sheet = book.get_sheet_by_name(name)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    if lost := list(sheet_xml.lost_values(xml)):
        rows += [[] for _ in range(height - len(rows))]
        rows = [cells + [""] * (width - len(cells)) for cells in rows]
        for row, column, problem in lost:
            rows[row][column] = Unreadable(problem)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        if top < len(rows) and left < len(rows[top]) and not is_blank(rows[top][left]):
            for cells in filter(grid.filled, rows[top + 1 : bottom + 1]):
                cells[left] = rows[top][left]
    return rows


def _choose(path: Path, sheets: list[_Sheet]) -> _Sheet:
    if not sheets:
        raise InputError(f"{path} holds no cases: the sheet is empty")
    likely = [sheet for sheet in sheets if sheet.header is not None] or sheets
    if len(likely) > 1:
        names = ", ".join(repr(sheet.name) for sheet in likely)
        raise InputError(f"which sheet of {path} holds the cases: {names}? Say with --sheet NAME")
    return likely[0]
