"""The table that every reader returns: named cells, and each row's place for error messages."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.util.errors import InputError
from offline_eval.util.spool import Spool
from offline_eval.util.textfile import ENCODINGS, NAME_IT, Decoded, decode_file

MAX_ROWS = 1_000_000
_SENTENCE = re.compile(r"(?:\s\S+){4}|\s\S*[.?!]$|[\u3002\uff1f]")


@dataclass(frozen=True)
class Reading:
    sheet: str | None = None
    encoding: str | None = None
    on_disk: bool = False  # keep a CSV file's rows there, and not in memory
    advice: str = NAME_IT  # for text that is not in the encoding that was detected

    def decode(self, path: Path, limit: int) -> Decoded:
        return decode_file(path, limit, ENCODINGS, given=self.encoding, advice=self.advice)


class TableRow(NamedTuple):
    place: str  # within the file, such as "line 7"
    cells: Mapping[str, Any]  # by column_name


@dataclass(frozen=True)
class Unreadable:
    """A cell whose value is lost. It is an error only if a case needs it."""

    problem: str


@dataclass
class Table:
    path: Path
    form: str  # how the file was read, for the user to check
    columns: dict[str, str] = field(default_factory=dict)  # column_name to the header as written
    rows: list[TableRow] | Spool[TableRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    may_group_by_points: bool = False  # as in 1.200, where spreadsheets save with semicolons

    def add(self, place: str, cells: Mapping[str, Any]) -> None:
        if len(self.rows) == MAX_ROWS:
            raise too_many_rows(self.path)
        self.rows.append(TableRow(place, cells))

    def name_columns(self, headers: Iterable[str], place: str) -> list[str]:
        """Record one row's headers, and return their normalised names. A duplicate is an error."""
        names = []
        for header in headers:
            names.append(column_name(header))
            self.columns.setdefault(names[-1], header.strip())
        if len(set(names)) < len(names):
            name, count = Counter(names).most_common(1)[0]
            raise self.error(place, f"{name!r} is named {count} times")
        return names

    def listed(self, columns: Iterable[str]) -> str:
        """For a message. With no header, a first row is taken for one, and may hold a secret."""
        if any(_SENTENCE.search(header) for header in self.columns.values()):
            return "(not shown, as the first row has a sentence and may be no header)"
        return ", ".join(repr(self.columns[column][:60]) for column in islice(columns, 30))

    def error(self, place: str, problem: str) -> InputError:
        return InputError(f"{self.path} {place}: {problem}")


def too_many_rows(path: Path) -> InputError:
    return InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows; split it")


@lru_cache(maxsize=4096)
def column_name(header: str) -> str:
    """Normalise a header, so that case, spacing and hyphens make no difference."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", "_", header.casefold()).strip("_")


def some(places: Sequence[str]) -> str:
    """The first few places, for a note."""
    return ", ".join(places[:3]) + (f" and {len(places) - 3:,} more" if places[3:] else "")


def is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())
