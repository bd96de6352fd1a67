"""Reads the dicts that a program passes in place of a file."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from PIL import Image

from offline_eval.cases.readers.table import Table
from offline_eval.media.images import Picture


def read_records(name: Path, records: Iterable[Mapping[str, Any]]) -> Table:
    table = Table(name, "a list")
    for index, record in enumerate(records):
        columns = table.name_columns(record, place := f"item {index}")
        table.add(place, dict(zip(columns, map(_cell, record.values()), strict=True)))
    return table


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_cell, value))
    if isinstance(value, Image.Image):
        return Picture.of(value).data
    return str(value) if isinstance(value, PurePath) else value
