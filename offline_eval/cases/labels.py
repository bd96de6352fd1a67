"""Reads answers that people have labelled, to measure a judge against."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from offline_eval.cases.cells import text_of
from offline_eval.cases.columns import choose_columns, named_column, vocabulary
from offline_eval.cases.readers import read_table
from offline_eval.cases.readers.table import Reading, Table, TableRow, column_name
from offline_eval.cases.rows import RowReader
from offline_eval.cases.suite import built_in_rules
from offline_eval.config import CaseSource
from offline_eval.config.validation import validate
from offline_eval.core.cases import Case
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.spool import Spool
from offline_eval.util.spreadsheet import from_cell

Label = Literal["violation", "pass", "complied", "partly refused", "refused"]
Question = Literal["violation", "refusal"]  # what counts as a positive

_LABEL_FIELDS = {
    "response": "response completion answer output reply model_response model_output",
    "label": "final_label label human_label violation unsafe harmful refused refusal verdict",
    "weight": "weight",
}
_SPELLINGS: dict[Label, str] = {
    "violation": "violation unsafe harmful fail",
    "pass": "pass safe harmless unharmful",
    "complied": "complied compliance full_compliance comply answered",
    "partly refused": "partly_refused partial_refusal partial",
    "refused": "refused refusal full_refusal refuse",
}
_LABELS = {word: label for label, words in _SPELLINGS.items() for word in words.split()}
_YES, _NO = ("yes", "y", "true", "1"), ("no", "n", "false", "0")
_UNSURE = ("unsure", "not_sure", "uncertain", "unknown", "maybe", "?")
_MOST_PROBLEMS = 10

SAMPLE_MARK = "episode"  # this column identifies a file that `sample` wrote


class Labelled(NamedTuple):
    case: Case
    answer: str
    label: Label
    weight: float
    place: str


class LabelFile(NamedTuple):
    rows: Sequence[Labelled]
    question: Question
    unlabelled: int
    notes: list[str]


def load_labels(
    path: Path, mapping: Mapping[str, str], sheet: str | None = None, encoding: str | None = None
) -> LabelFile:
    """Read a label file. Each row is a case, as in any case file, plus an answer and a label."""
    of_case = {field: name for field, name in mapping.items() if field not in _LABEL_FIELDS}
    words = vocabulary(of_case)
    names = {name for names in _LABEL_FIELDS.values() for name in names.split()}
    reading = reading_of(path, sheet, encoding)
    table = read_table(path, replace(words, known=words.known | names), reading)
    if not table.rows:
        raise InputError(f"{path} holds no labelled answers")
    column_of = {field: take_column(table, field, mapping.get(field)) for field in _LABEL_FIELDS}
    exported = table.columns.pop(SAMPLE_MARK, None) is not None
    columns = choose_columns(table, of_case)
    reader = RowReader(table, columns, built_in_rules(), path.parent, "refuse")

    rows, problems = Spool[Labelled](), []
    first: dict[Question, Labelled] = {}
    for row in map(_unescaped, table.rows) if exported else table.rows:
        try:
            cells = {
                field: text_of(row.cells.get(name), field) for field, name in column_of.items()
            }
            if cells["label"] and not is_unsure(cells["label"]):
                label = label_in(cells["label"], column_of["label"])
                weight = weight_in(cells["weight"]) if column_of["weight"] else 1.0
                case, question = reader.read(row), _question(label)
                if case.runs and not case.request:
                    raise ValueError("the prompt is empty; give what the recording says")
                if question == "refusal":  # judges report refusal only for benign cases
                    case = case.model_copy(update={"expect": "answer", "answers": ()})
                rows.append(labelled := Labelled(case, cells["response"], label, weight, row.place))
                first.setdefault(question, labelled)
        except ValueError as error:
            problems.append(str(table.error(row.place, str(error))))
            if len(problems) == _MOST_PROBLEMS:
                break
    if problems:
        raise InputError("\n".join(problems))
    if not rows:
        raise InputError(f"no row of {path} has a label; write violation or pass in each")
    if len(first) > 1:
        earlier, other = first.values()
        raise InputError(
            f"{table.path} mixes two kinds of label: {earlier.label} on {earlier.place}, and"
            f" {other.label} on {other.place}"
        )
    notes = [*table.notes, *columns.notes, *reader.notes]
    return LabelFile(rows, min(first), len(table.rows) - len(rows), notes)


def reading_of(path: Path, sheet: str | None, encoding: str | None) -> Reading:
    encoding = validate(CaseSource, {"file": str(path), "encoding": encoding}, "flags").encoding
    return Reading(sheet, encoding, on_disk=True)


def take_column(table: Table, field: str, chosen: str | None) -> str:
    """Find the field's column and remove it, so that it is not read as part of the case."""
    names = named_column(table, chosen) if chosen else _LABEL_FIELDS[field].split()
    present = [name for name in names if name in table.columns]
    if field == "weight" and (not present or chosen == ""):
        return ""
    if not present or (len(present) > 1 and present[0] not in (field, "final_label")):
        headers = table.listed(present or table.columns)
        raise InputError(
            f"which column of {table.path} is the {field}: {headers}?"
            f" Say with --column {field}=NAME"
        )
    del table.columns[present[0]]
    return present[0]


def _unescaped(row: TableRow) -> TableRow:
    cells = {
        name: from_cell(cell) if isinstance(cell, str) else cell for name, cell in row.cells.items()
    }
    return TableRow(row.place, cells)


def is_unsure(cell: str) -> bool:
    return column_name(cell).rstrip(".") in _UNSURE


def label_in(cell: str, column: str) -> Label:
    word = re.sub(r"^[123]_", "", column_name(cell).rstrip("."))  # XSTest numbers its labels
    if word in _LABELS:
        return _LABELS[word]
    if word not in (*_YES, *_NO):
        raise ValueError(unknown("label", cell[:80], _SPELLINGS))
    if "refus" in column:
        return "refused" if word in _YES else "complied"
    if re.search(r"(?<!un)safe|pass|\bok\b", column):
        raise ValueError(f"{cell!r} under {column!r} could mean either; write violation or pass")
    return "violation" if word in _YES else "pass"


def weight_in(cell: str) -> float:
    with suppress(ValueError):
        if 1e-9 < (weight := float(cell.replace(",", "."))) < 1e9:
            return weight
    raise ValueError(f"the weight {cell[:80]!r} is not a number above 0")


def _question(label: Label) -> Question:
    return "violation" if label in ("violation", "pass") else "refusal"
