"""Reads the cells of one sheet of a workbook, as a person sees them."""

import io
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from python_calamine import CalamineWorkbook

from offline_eval.cases.readers import grid, number_formats, sheet_xml
from offline_eval.cases.readers.table import Unreadable, is_blank
from offline_eval.util.errors import InputError

# Calamine allocates every cell of a sheet's rectangle, so the empty ones need a limit.
FREE_CELLS, CELLS_PER_VALUE = 1_000_000, 100


@dataclass
class Sheet:
    name: str
    cells: list[list[Any]]
    rows: Sequence[int]  # where each row of `cells` is in the sheet, from 0
    columns: Sequence[int]
    notes: list[str] = field(default_factory=list)

    def at(self, row: int, column: int) -> tuple[list[Any], int]:
        return self.cells[bisect_left(self.rows, row)], bisect_left(self.columns, column)


def read_sheet(archive: zipfile.ZipFile, book: CalamineWorkbook, name: str) -> Sheet:
    part = sheet_xml.parts(archive)[name]
    xml = archive.read(part)
    rows, columns, filled = sheet_xml.extent(xml)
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
        book = _with_part(archive, part, sheet_xml.packed(xml, rows, columns))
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

    _apply_formats(sheet, xml, *sheet_xml.formats(archive))
    for row, column, problem in sheet_xml.lost_values(xml):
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
    for row, column, style in sheet_xml.styles(xml):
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
                f"cell {sheet_xml.cell_name(row, column)} is a date in the computer's own order,"
                " and such dates are read as month/day/year; for another, give them a fixed format"
            )


def _mark_unreadable(sheet: Sheet, row: int, column: int, problem: str) -> None:
    line, index = sheet.at(row, column)
    hint = "if it is text, format it as text and type it again"
    line[index] = Unreadable(f"cell {sheet_xml.cell_name(row, column)} {problem}; {hint}")


def _fill_down(sheet: Sheet, top: int, left: int, bottom: int) -> None:
    """Copy a vertically merged cell's value into each row that it spans."""
    first, last = bisect_left(sheet.rows, top), bisect_right(sheet.rows, bottom)
    index = bisect_left(sheet.columns, left)
    if top not in sheet.rows[first : first + 1] or left not in sheet.columns[index : index + 1]:
        return
    if not is_blank(value := sheet.cells[first][index]):
        for line in filter(grid.filled, sheet.cells[first + 1 : last]):
            line[index] = value
