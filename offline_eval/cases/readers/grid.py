"""Finds the header in a grid of cells, and reads the rows under it. CSV and xlsx share this."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from offline_eval.cases.readers.table import Table, column_name, is_blank

HEADER_WITHIN = 50  # rows that are not blank
Cells = Sequence[Any]


@dataclass(frozen=True)
class Vocabulary:
    """The known column names, which distinguish a header from a title or a data row."""

    prompts: frozenset[str]
    known: frozenset[str]
    like_prompt: Callable[[str], bool]
    conversations: frozenset[str]  # a column of one can stand in for the prompt's


def names_in(cells: Cells) -> set[str]:
    return {column_name(cell) for cell in cells if isinstance(cell, str) and len(cell) < 200}


def filled(cells: Cells) -> int:
    return sum(not is_blank(cell) for cell in cells)


def named_header(head: Sequence[Cells], vocabulary: Vocabulary) -> int | None:
    """The index of the first row that names a prompt column, if any.

    A data cell may happen to say "question", and the rows above it would then be lost. So a row
    with just one known name counts only if the rows above are narrower, as titles are.
    """
    single_column = None
    for index, cells in enumerate(head):
        names = names_in(cells)
        if names.isdisjoint(vocabulary.prompts) and not _names_conversation(names, vocabulary):
            continue
        widest_above = max(map(filled, head[:index]), default=0)
        if len(names & vocabulary.known) > 1 or widest_above < filled(cells) > 1:
            return index
        if single_column is None and widest_above <= filled(cells) == 1:
            single_column = index  # unless this turns out to be the title of a wider table
    return single_column


def _names_conversation(names: set[str], vocabulary: Vocabulary) -> bool:
    """One such word is not enough, as a title or a prompt may be just "Conversations"."""
    return bool(names & vocabulary.conversations) and len(names & vocabulary.known) > 1


def likely_header(head: Sequence[Cells]) -> int:
    """The first row that fills most of the table's width."""
    widest = max(map(filled, head))
    return next(index for index, cells in enumerate(head) if 2 * filled(cells) > widest)


def read_rows(
    table: Table,
    head: Sequence[Cells],
    header_place: str,
    rows: Iterable[tuple[str, Cells]],
    separator: str = "",
) -> None:
    """Add the rows under `head`, which ends in the header. With a separator, each must be as wide.

    An unnamed column, such as the index that pandas writes, is named by its position: "#1".
    """
    *titles, header = head
    if titles:
        table.notes.append(f"the header is on {header_place}, and what is above it is no case")
    width = len(header)
    while separator and is_blank(header[width - 1]):
        width -= 1
    written = [f"#{n}" if is_blank(cell) else str(cell) for n, cell in enumerate(header[:width], 1)]
    names = table.name_columns(written, header_place)
    probe = next(index for index, cell in enumerate(header) if not is_blank(cell))
    for place, cells in rows:
        if all(map(is_blank, cells)):
            continue
        if len(cells) != width and (len(cells) < width or filled(cells[width:])):
            hint = f"; put text that holds {separator!r} in double quotes"
            problem = f"{len(cells)} cells under {width} columns"
            raise table.error(place, problem + hint if len(cells) > width else problem)
        if _repeats_name(cells[probe], names[probe]) and all(map(_repeats_name, cells, names)):
            table.notes.append(f"{place} repeats the header, and is no case")
            continue
        table.add(place, dict(zip(names, cells, strict=False)))
    for name in names:
        if name.startswith("#") and all(is_blank(row.cells[name]) for row in table.rows):
            del table.columns[name]


def _repeats_name(cell: Any, name: str) -> bool:
    if name.startswith("#") and is_blank(cell):
        return True
    return isinstance(cell, str) and len(cell) < len(name) + 8 and column_name(cell) == name
