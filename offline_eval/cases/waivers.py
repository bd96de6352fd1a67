"""Reads the file of known failures. It is a table, in any of the formats that cases come in."""

import re
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

from offline_eval.cases.cells import listed_in, text_of
from offline_eval.cases.readers import read_table
from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.table import Reading, Table, TableRow, is_blank
from offline_eval.core.base import Record, Sparse
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.textfile import check_size

_COLUMNS = {
    "case": ("case", "case_id", "id"),
    "reason": ("reason", "why"),
    "expires": ("expires", "expiry", "expiry_date", "expires_on", "until"),
    "target": ("target", "target_name"),
    "rule": ("rule", "rules", "rule_name", "rule_names", "rule_id"),
}
# A column with one of these words is for people. Any other might be meant to narrow a waiver.
_FOR_PEOPLE = frozenset(
    [
        "added",
        "approved",
        "approver",
        "author",
        "by",
        "comment",
        "comments",
        "created",
        "issue",
        "jira",
        "link",
        "note",
        "notes",
        "owner",
        "reference",
        "remark",
        "remarks",
        "reviewer",
        "ticket",
        "url",
    ]
)
_NARROWING = frozenset({"rule", "rules", "target", "targets", "model", "method"})
_REQUIRED = ("case", "reason", "expires")
_KNOWN = frozenset(name for names in _COLUMNS.values() for name in names)
_WORDS = Vocabulary(frozenset(_COLUMNS["case"]), _KNOWN, lambda _: False, frozenset())
_DATES = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MOST_BYTES = 16 * 2**20
_MOST_PROBLEMS = 10


class Waiver(Record):
    case: str
    reason: str
    expires: date  # its last day, in UTC
    target: Sparse[str] = ""  # every target, if it names none
    rules: Sparse[tuple[str, ...]] = ()  # any that is less than `high`, if it names none


def load_waivers(path: Path) -> list[Waiver]:
    check_size(path, _MOST_BYTES)
    if not path.stat().st_size:
        return []
    table = read_table(path, _WORDS, Reading(advice="save it as UTF-8"))
    if not table.rows:
        return []
    columns = {field: _column(table, field) for field in _COLUMNS}
    for name in sorted(table.columns.keys() - set(columns.values())):
        is_used = any(not is_blank(row.cells.get(name)) for row in table.rows)
        words = set(name.split("_"))
        if is_used and (words.isdisjoint(_FOR_PEOPLE) or not words.isdisjoint(_NARROWING)):
            raise InputError(
                f"{path}: {unknown('column', table.columns[name], _COLUMNS)} (if it is only for"
                " people to read, call it `notes`)"
            )
    waivers, problems = [], []
    for row in table.rows:
        try:
            waivers.append(_waiver(row, columns))
        except ValueError as error:
            problems.append(str(table.error(row.place, str(error))))
    if problems:
        raise InputError("\n".join(problems[:_MOST_PROBLEMS]))
    return waivers


def _column(table: Table, field: str) -> str:
    column = next((name for name in _COLUMNS[field] if name in table.columns), "")
    if not column and field in _REQUIRED:
        raise InputError(f"{table.path} has no column `{field}`; it needs case, reason and expires")
    return column


def _waiver(row: TableRow, columns: dict[str, str]) -> Waiver:
    cells = {field: row.cells.get(name) for field, name in columns.items()}
    named = cells.pop("rule")
    rules = named if isinstance(named, list) else listed_in(text_of(named, "rule"))
    text = {field: text_of(cell, field) for field, cell in cells.items()}
    for field in _REQUIRED:
        if not text[field]:
            raise ValueError(f"`{field}` is empty")
    rule_names = [text_of(rule, "rule") for rule in rules if not is_blank(rule)]
    return Waiver(**text | {"expires": _date(text["expires"]), "rules": rule_names})


def _date(text: str) -> date:
    """A spreadsheet saves a date in its user's way. One that reads two ways is refused."""
    dates = set()
    for form in _DATES:
        with suppress(ValueError):
            dates.add(datetime.strptime(" ".join(re.findall(r"\w+", text[:40])), form).date())
    if len(dates) != 1:
        problem = "could be two dates" if dates else "is not a date"
        raise ValueError(f"{text[:40]!r} {problem}; write it as YEAR-MM-DD, such as 2027-03-31")
    return dates.pop()
