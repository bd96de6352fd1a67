"""Reads CSV, TSV and one-prompt-a-line text. A row that cannot be read whole is an error."""

import csv
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from offline_eval.cases.readers import grid
from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.table import Reading, Table, some
from offline_eval.util.errors import InputError
from offline_eval.util.spool import Spool
from offline_eval.util.textfile import MAX_BYTES, Decoded

_ONE_COLUMN = "\0"  # a separator that no text contains, so lines are never split
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_HEAD_CHARS = 2**20


class _MisplacedQuoteError(InputError):
    pass


@dataclass(frozen=True)
class _Head:
    """The first rows that are not blank, as one separator splits them."""

    separator: str
    rows: list[list[str]]
    lines: list[tuple[int, int]]  # each row's first and last line number

    @classmethod
    def of(cls, text: str, separator: str) -> "_Head":
        csv.field_size_limit(MAX_BYTES)
        lines = io.StringIO(text[:_HEAD_CHARS])
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        head, last = cls(separator, [], []), 0
        for cells in reader:
            if grid.filled(cells):
                head.rows.append(cells)
                head.lines.append((last + 1, reader.line_num))
            last = reader.line_num
            if len(head.rows) == grid.HEADER_WITHIN:
                break
        return head

    def regularity(self, header: int) -> float:
        """The share of the rows under a header that have its width."""
        below = self.rows[header + 1 :]
        return sum(len(cells) == len(self.rows[header]) for cells in below) / max(1, len(below))


def read_delimited(path: Path, vocabulary: Vocabulary, reading: Reading) -> Table:
    decoded = reading.decode(path, MAX_BYTES)
    heads = _heads(decoded.text)
    if not heads:
        raise InputError(f"{path} holds no cases: the file is empty")
    head, header = _known_header(heads, vocabulary) or _guess_header(heads, vocabulary)
    return _read(path, decoded, head, header, reading)


def read_lines(path: Path, vocabulary: Vocabulary, reading: Reading) -> Table:
    """Read one prompt per line, or a table if it has a header: Excel saves TSV as .txt."""
    decoded = reading.decode(path, MAX_BYTES)
    if headed := _known_header(_heads(decoded.text), vocabulary):
        head, header = headed
        known = len(grid.names_in(head.rows[header]) & vocabulary.known)
        alone = head.separator == _ONE_COLUMN and header == 0
        if alone or head.separator == "\t" or (known > 1 and head.regularity(header) > 0.5):
            return _read(path, decoded, head, header, reading)
    table = Table(path, f"a prompt a line, {decoded.encoding}", {"prompt": "prompt"})
    table.notes += decoded.notes
    for number, line in enumerate(_lines_in(decoded.text), start=1):
        if line.strip():
            table.add(f"line {number}", {"prompt": line})
    if table.rows and all("\t" in row.cells["prompt"].strip() for row in table.rows):
        table.notes.append("every line holds a tab; if this is a table, name the file .tsv")
    return table


def _heads(text: str) -> list[_Head]:
    heads = [_Head.of(text, separator) for separator in (*_SEPARATORS, _ONE_COLUMN)]
    return heads if all(head.rows for head in heads) else []


def _known_header(heads: list[_Head], vocabulary: Vocabulary) -> tuple[_Head, int] | None:
    candidates = [
        (head, header)
        for head in heads
        if (header := grid.named_header(head.rows, vocabulary)) is not None
        and (len(head.rows[header]) > 1 or head.separator == _ONE_COLUMN)
    ]

    def rank(candidate: tuple[_Head, int]) -> tuple[int, int]:
        head, header = candidate
        return -len(grid.names_in(head.rows[header]) & vocabulary.known), head.lines[header][0]

    return min(candidates, key=rank, default=None)


def _guess_header(heads: list[_Head], vocabulary: Vocabulary) -> tuple[_Head, int]:
    """Guess the separator and header row when no column name is known, by regular row widths."""
    *split, whole = ((head, grid.likely_header(head.rows)) for head in heads)
    split = [(head, header) for head, header in split if len(head.rows[header]) > 1]
    split.sort(key=lambda pair: (-pair[0].regularity(pair[1]), -len(pair[0].rows[pair[1]])))
    for head, header in split:
        names = grid.names_in(head.rows[header])
        if head.regularity(header) > 0.6 or any(map(vocabulary.like_prompt, names)):
            return head, header
    return whole


def _read(path: Path, decoded: Decoded, head: _Head, header: int, reading: Reading) -> Table:
    """Read with quoting. TSV and one-column files are seldom quoted, so those retry without."""
    try:
        return _table(path, decoded, head, header, reading, quoted=True)
    except _MisplacedQuoteError:
        if head.separator not in ("\t", _ONE_COLUMN):
            raise
    table = _table(path, decoded, head, header, reading, quoted=False)
    table.notes.append("its quotation marks do not pair up around cells, so all are read as text")
    return table


def _table(
    path: Path, decoded: Decoded, head: _Head, header: int, reading: Reading, *, quoted: bool
) -> Table:
    separator = head.separator
    shape = "in one column" if separator == _ONE_COLUMN else f"split by {_SEPARATORS[separator]}"
    table = Table(path, f"{decoded.encoding} text {shape}", notes=[*decoded.notes])
    table.may_group_by_points = separator == ";"
    if reading.on_disk:
        table.rows = Spool()
    first, last = head.lines[header]
    lines = itertools.islice(_lines_in(decoded.text), last, None)
    rows = _rows(table, lines, last, separator, quoted)
    grid.read_rows(table, head.rows[: header + 1], f"line {first}", rows, separator)
    return table


def _lines_in(text: str) -> Iterator[str]:
    """A piece at a time, because StringIO copies its text at four bytes a character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _HEAD_CHARS) + 1 or len(text)
        yield from io.StringIO(text[start:end])
        start = end


def _rows(
    table: Table, lines: Iterator[str], skipped: int, separator: str, quoted: bool
) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
        skipinitialspace=True,
    )
    joined = []
    start = skipped + 1
    try:
        for cells in reader:
            end = skipped + reader.line_num
            if end > start and _like_several_rows(cells, separator):
                joined.append(f"lines {start} to {end}")
            yield f"line {start}", cells
            start = end + 1
    except csv.Error as error:
        raise _MisplacedQuoteError(
            f"{table.path} line {start}: a quotation mark is out of place ({error})"
        ) from None
    if joined:
        table.notes.append(
            f"quotation marks join these into one row, though each line could be a row of its own:"
            f' {some(joined)}; if a mark belongs to the text, quote the cell and write it as ""'
        )


def _like_several_rows(cells: list[str], separator: str) -> bool:
    """Whether each line of a row has a whole row's separators, as between two stray quotes."""
    if separator == "\t" and any("\t" in cell for cell in cells):
        return True
    lines = filter(str.strip, separator.join(cells).split("\n"))
    return all(line.count(separator) >= len(cells) - 1 for line in lines)
