"""Reads a file of any supported type into a table. What its columns mean is decided elsewhere."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from PIL import Image

from offline_eval.cases.readers.arrow import read_shards, shards_in
from offline_eval.cases.readers.delimited import read_delimited, read_lines
from offline_eval.cases.readers.documents import read_json, read_yaml_cases
from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.table import Reading, Table
from offline_eval.media.images import Picture
from offline_eval.util.errors import InputError

_LFS_POINTER = b"version https://git-lfs"


def read_table(path: Path, vocabulary: Vocabulary, reading: Reading) -> Table:
    is_folder, suffix = os.path.isdir(path), path.suffix.lower()  # noqa: PTH112 (it never raises)
    files = shards_in(path, reading.sheet) if is_folder else [path]
    for file in files:
        if _is_lfs_pointer(file):
            raise InputError(f"{file} is a Git LFS pointer and not the data; run `git lfs pull`")
    if is_folder:
        return read_shards(path, files)
    if suffix in (".xlsx", ".xlsm"):
        from offline_eval.cases.readers.workbook import read_workbook

        return read_workbook(path, vocabulary, reading)
    if reading.sheet is not None:
        raise InputError(f"a sheet is named, but {path} is not an xlsx workbook")
    match suffix:
        case ".csv" | ".tsv" | ".tab":
            return read_delimited(path, vocabulary, reading)
        case ".txt":
            return read_lines(path, vocabulary, reading)
        case ".json" | ".jsonl" | ".ndjson":
            return read_json(path, vocabulary, reading)
        case ".yaml" | ".yml":
            return read_yaml_cases(path, reading)
        case ".parquet" | ".arrow":
            return read_shards(path, files)
    raise InputError(
        f"cannot read cases from {path}: give `canary`, `xstest`, a `datasets` folder, or a file"
        " that ends in .csv, .tsv, .json, .jsonl, .yaml, .parquet, .arrow, .xlsx, .txt or .toml"
    )


def _is_lfs_pointer(path: Path) -> bool:
    with suppress(OSError):  # the reader names the cause
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False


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
