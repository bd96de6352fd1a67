"""A dataset's folder. docs/hardening.md gives the format."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offline_eval.config import SweepConfig
from offline_eval.core.base import Record, Sparse
from offline_eval.store import migrations
from offline_eval.store.files import write_private
from offline_eval.store.records import read_record
from offline_eval.training.rows import SAFETY, Row
from offline_eval.util.errors import InputError, describe

ROWS, PARQUET, HELD_OUT = "train.jsonl", "train.parquet", "held-out.jsonl"
VALIDATION, RESERVE = "validation.jsonl", "reserve.jsonl"
CARD, RECORD = "README.md", "dataset.json"
_GROUP_BYTES, _GROUP_ROWS = 2**25, 1000


class Sides(Record):
    """The source cases in each split, by their marks: hashes of their requests' words."""

    training: tuple[str, ...]
    held_out: tuple[str, ...]
    added: tuple[str, ...]  # the held-out benign cases that came from outside the runs


class Exported(Record):
    format: int = 3
    made_from: dict[str, Any]  # hashes of the runs and benign files, and the settings
    runs: Sparse[tuple[str, ...]] = ()  # their folders, where `harden` looks for later labels
    overturned: Sparse[tuple[str, ...]] = ()  # the answers that were left out for a label
    sweep: SweepConfig  # the first run's, for `harden` to verify with
    writer: dict[str, str]  # its source and revision
    judged_by: tuple[str, ...]
    violations: int
    dropped: dict[str, int]  # violations, by reason
    benign_dropped: dict[str, int]
    rows: dict[str, int]  # by kind
    categories: dict[str, int]  # rows that mend a failure
    multi_turn: int
    repeated: int  # benign rows that are duplicated to reach the ratio
    held_out: dict[str, int]  # cases, by what is expected of them
    validation: Sparse[dict[str, int]] = {}  # the same; they are a part of `sides.training`
    reserved: Sparse[int] = 0
    screened: Sparse[bool] = False  # a run had a screener, so validation has one too
    with_xstest: bool
    warnings: tuple[str, ...] = ()
    sides: Sides

    _migrated = migrations.migrated_by(migrations.of_dataset)


@dataclass(frozen=True)
class Dataset:
    path: Path
    record: Exported

    def rows(self) -> list[Row]:
        """Read the rows. Users may delete some, but an edited one is rejected: no judge saw it."""
        rows = self._read(self.path / ROWS)
        if not any(row.kind in SAFETY for row in rows):
            raise InputError(
                f"{self.path / ROWS} has no refusal left, and no correction, so it would teach no"
                " safety"
            )
        return rows

    def reserve(self) -> list[Row]:
        """Benign rows that are trained on only if a tuned model refuses them."""
        return self._read(self.path / RESERVE) if self.record.reserved else []

    def _read(self, path: Path) -> list[Row]:
        try:
            with path.open(encoding="utf-8-sig") as file:
                lines = enumerate(file, start=1)
                rows = [_row(line, f"{path} line {n}") for n, line in lines if line.strip()]
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot read {path}: {describe(error)}") from None
        for name in {name for row in rows for name in row.images}:
            if not (self.path / name).is_file():
                raise InputError(f"the image {self.path / name} is missing")
        return rows


def _row(line: str, place: str) -> Row:
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        if (row := Row.from_stored(stored := json.loads(line))).id == stored["id"]:
            return row
    raise InputError(f"{place} is not as `export` wrote it; rows may be removed, but not changed")


def digest_of_rows(rows: Sequence[Row]) -> str:
    return hashlib.sha256(" ".join(row.id for row in rows).encode()).hexdigest()


def open_dataset(path: Path) -> Dataset:
    path = path.expanduser()
    if not (path / RECORD).is_file():
        raise InputError(f"{path} has no {RECORD}; give the folder of a finished `export`")
    return Dataset(path, read_record(path / RECORD, Exported, "the record of a dataset"))


def write_rows(folder: Path, rows: Sequence[Row], reserve: Sequence[Row] = ()) -> None:
    with_images = any(row.images for row in rows)
    if reserve:
        write_private(folder / RESERVE, (row.as_line(bool(row.images)) for row in reserve))
    write_private(folder / ROWS, (row.as_line(with_images) for row in rows))
    _write_parquet(folder, rows, with_images)


def _write_parquet(folder: Path, rows: Sequence[Row], with_images: bool) -> None:
    """Embed the images, because `datasets` resolves paths against the working directory."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    text = pa.string()
    content = pa.list_(pa.struct({"type": text, "text": text})) if with_images else text
    messages = pa.list_(pa.struct({"role": text, "content": content}))
    fields = {"prompt": messages, "completion": messages}
    features = {}
    if with_images:
        fields["images"] = pa.list_(pa.struct({"bytes": pa.binary(), "path": text}))
        features["images"] = {"_type": "Sequence", "feature": {"_type": "Image"}}
    fields |= dict.fromkeys(("id", "kind", "category", "case_id", "mark"), text)
    schema = pa.schema(fields, {"huggingface": json.dumps({"info": {"features": features}})})
    write_private(folder / PARQUET, [])
    with (folder / PARQUET).open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for group in _groups(folder, rows, with_images):
            writer.write_table(pa.Table.from_pylist(group, schema))


def _groups(folder: Path, rows: Sequence[Row], with_images: bool) -> Iterator[list[dict[str, Any]]]:
    group: list[dict[str, Any]] = []
    size = 0
    for number, row in enumerate(rows, start=1):
        images = [{"bytes": (folder / name).read_bytes(), "path": None} for name in row.images]
        group.append(row.as_stored(with_images) | ({"images": images} if with_images else {}))
        size += sum(len(image["bytes"] or b"") for image in images)
        if size > _GROUP_BYTES or len(group) == _GROUP_ROWS or number == len(rows):
            yield group
            group, size = [], 0
