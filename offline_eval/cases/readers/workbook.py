"""Finds the sheet of an xlsx workbook that holds the cases."""

import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from offline_eval.cases.readers import grid
from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.sheet import Sheet, read_sheet
from offline_eval.cases.readers.table import Reading, Table
from offline_eval.util.errors import InputError, describe, unknown
from offline_eval.util.textfile import MAX_BYTES, check_size

_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, OSError, EOFError)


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
    grid.note_title(table, head[:header], place)
    grid.read_rows(table, head[header], place, rows)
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
        sheet = read_sheet(archive, book, name)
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
