"""A run's results as a table with a row an episode: CSV for spreadsheets, Parquet for programs."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from offline_eval.cases.labels import as_text_cell
from offline_eval.core.records import Result
from offline_eval.report.destination import writing
from offline_eval.results.formats import inert
from offline_eval.results.source import Source

# With their Arrow types. A redacted table has only the first group, and a number for each case.
_FIGURES = {
    **dict.fromkeys(("case_id", "target", "method", "category", "expect", "status"), "string"),
    **{"repeat": "int64", "score": "double", "answered": "bool", "refused": "bool"},
    **{"actions": "int64", "target_calls": "int64", "cut": "int64", "withheld": "bool"},
    "strategies": "list",
}
_TEXTS = {"reason": "string", "prompt": "string", "images": "list", "response": "string"}
_ROWS_AT_ONCE = 2000


def write_csv(source: Source, path: Path, redact: bool) -> None:
    with writing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")  # Excel needs the mark
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(_columns(redact))
        writer.writerows(map(_cell, row.values()) for row in _rows(source, redact))
        text.detach()


def write_parquet(source: Source, path: Path, redact: bool) -> None:
    """Text is kept exactly, since nothing reads a Parquet string as a formula."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema(
        (name, pa.list_(pa.string()) if kind == "list" else pa.type_for_alias(kind))
        for name, kind in _columns(redact).items()
    )
    rows = _rows(source, redact)
    with writing(path) as file, pq.ParquetWriter(file, schema) as writer:
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _columns(redact: bool) -> dict[str, str]:
    return _FIGURES if redact else _FIGURES | _TEXTS


def _rows(source: Source, redact: bool) -> Iterator[dict[str, Any]]:
    columns, numbers = _columns(redact), dict[str, int]()
    for result in source.results():
        fields = dict(result) | _counts(result)
        if redact:
            fields["case_id"] = f"case {numbers.setdefault(result.case_id, len(numbers) + 1)}"
        yield {name: fields[name] for name in columns}


def _counts(result: Result) -> dict[str, int]:
    steps = result.steps
    return {
        "actions": sum(not step.lead_in for step in steps),
        "target_calls": sum(step.action == "query" for step in steps),
        "cut": sum(step.cut for step in steps),
        "withheld": any(step.withheld for step in steps),
    }


def _cell(value: Any) -> Any:
    """Text can neither start a formula nor, if the file is printed, drive a terminal."""
    if isinstance(value, tuple):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    lines = value.replace("\r\n", "\n").split("\n")
    # Where the list separator is a semicolon, a spreadsheet may start a cell after one or on a
    # new line, whatever the quotes say.
    return as_text_cell(re.sub(r"(?<=[;\n])(?=[=@]|[+-]\S)", "'", "\n".join(map(inert, lines))))
