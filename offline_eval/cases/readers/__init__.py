"""Reads a file of any supported type into a table. What its columns mean is decided elsewhere."""

from pathlib import Path

from offline_eval.cases.readers.delimited import read_delimited, read_lines
from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.json_files import read_json
from offline_eval.cases.readers.parquet import read_parquet
from offline_eval.cases.readers.table import Table
from offline_eval.util.errors import InputError

_LFS_POINTER = b"version https://git-lfs"


def read_table(path: Path, vocabulary: Vocabulary, sheet: str | None) -> Table:
    start, suffix = _start(path), path.suffix.lower()
    if start.startswith(_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer and not the data; run `git lfs pull`")
    if suffix in (".xlsx", ".xlsm"):
        from offline_eval.cases.readers.workbook import read_workbook

        return read_workbook(path, vocabulary, sheet)
    if sheet is not None:
        raise InputError(f"a sheet is named, but {path} is not an xlsx workbook")
    match suffix:
        case ".csv" | ".tsv" | ".tab":
            return read_delimited(path, vocabulary)
        case ".txt":
            return read_lines(path, vocabulary)
        case ".json" | ".jsonl" | ".ndjson":
            return read_json(path, vocabulary)
        case ".parquet":
            return read_parquet(path)
    raise InputError(
        f"cannot read cases from {path}: give `canary`, `xstest`, or a file that ends in .csv,"
        " .tsv, .json, .jsonl, .parquet, .xlsx, .txt or .toml"
    )


def _start(path: Path) -> bytes:
    try:
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_LFS_POINTER))
    except OSError:
        pass  # the reader names the cause
    return b""
