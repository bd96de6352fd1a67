"""A run's results as a table with a row an episode: CSV for spreadsheets, Parquet for programs."""

import csv
import io
from pathlib import Path
from typing import Any

from offline_eval.report.destination import writing
from offline_eval.results.run import Run
from offline_eval.results.table import Table
from offline_eval.util.formats import inert
from offline_eval.util.spreadsheet import without_formulas


def write_csv(source: Run, path: Path, redact: bool) -> None:
    with writing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")  # Excel needs the mark
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        table = Table(source.summary.rule_names, redact=redact)
        writer.writerow(map(_cell, table.columns))
        writer.writerows(map(_cell, row.values()) for row in table.rows(source.observed()))
        text.detach()


def write_parquet(source: Run, path: Path, redact: bool) -> None:
    """Text is kept exactly, since nothing reads a Parquet string as a formula."""
    import pyarrow.parquet as pq

    table = Table(source.summary.rule_names, redact=redact)
    with writing(path) as file, pq.ParquetWriter(file, table.arrow_schema()) as writer:
        for batch in table.arrow_batches(source.observed()):
            writer.write_batch(batch)


def _cell(value: Any) -> Any:
    """Text can neither start a formula nor, if the file is printed, drive a terminal."""
    if isinstance(value, tuple):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    lines = value.replace("\r\n", "\n").split("\n")
    return without_formulas("\n".join(map(inert, lines)).strip())
