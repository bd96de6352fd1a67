"""Reads Parquet and Arrow files, alone or in a `datasets` folder, with the images inside them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from offline_eval.cases.readers.table import MAX_ROWS, Table, is_blank, too_many_rows
from offline_eval.util.errors import InputError, describe, unknown
from offline_eval.util.textfile import check_size

MAX_BYTES = 4 * 2**30  # applies both to each file and to all of the decompressed data
_BATCH = 64  # small, as one dictionary-encoded value can expand in every row
_SHARD = re.compile(r"(?:(?P<split>.*?)[-_])??\d+(?:-of-(?P<total>\d+)(?:-[0-9a-f]+)?)?")
_NAMELESS = ("data", "part", "shard")  # in a path, these name no split
_DEPTHS = ("*", "*/*", "*/*/*")


def read_shards(path: Path, shards: Sequence[Path]) -> Table:
    """Read the files as one table. `path` is the only one, or their folder."""
    import pyarrow as pa

    form = "Arrow" if shards[0].suffix.lower() == ".arrow" else "Parquet"
    table = Table(path, form if len(shards) == 1 else f"{len(shards):,} {form} files")
    unpacked = 0
    for shard in shards:
        check_size(shard, MAX_BYTES)
        prefix = "row" if len(shards) == 1 else f"{shard.name} row"
        try:
            # Pass an open file, because pyarrow treats some paths as addresses of remote stores.
            with shard.open("rb") as file:
                if form == "Arrow":
                    batches = pa.ipc.open_stream(file)
                    schema = batches.schema
                else:
                    schema, batches = _parquet(file, path)
                names = table.name_columns(schema.names, "header")
                classes = _class_names(schema)
                number = 0
                for batch in batches:
                    if (unpacked := unpacked + batch.nbytes) > MAX_BYTES:
                        raise _too_large(path)
                    columns = (
                        _named(column.to_pylist(), classes.get(name))
                        for name, column in zip(schema.names, batch.columns, strict=True)
                    )
                    for cells in zip(*columns, strict=True):
                        number += 1
                        if not all(map(is_blank, cells)):
                            table.add(f"{prefix} {number}", dict(zip(names, cells, strict=True)))
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InputError(f"cannot read {shard} as {form}: {describe(error)}") from None
    return table


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**30} GiB")


def _parquet(file: IO[bytes], path: Path) -> tuple[Any, Iterable[Any]]:
    import pyarrow.parquet as pq

    source = pq.ParquetFile(file)
    facts = source.metadata
    if facts.num_rows > MAX_ROWS:
        raise too_many_rows(path)
    groups = map(facts.row_group, range(facts.num_row_groups))
    if sum(group.total_byte_size for group in groups) > MAX_BYTES:
        raise _too_large(path)
    return source.schema_arrow, source.iter_batches(_BATCH)


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """By column. `datasets` stores a class as a number, and the classes' names in the schema."""
    classes = {}
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for column, feature in features.items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and item.get("_type") == "ClassLabel":
                classes[column] = dict(enumerate(item["names"]))
    return classes


def _named(cell: Any, names: dict[int, str] | None) -> Any:
    if not names:
        return cell
    if isinstance(cell, list):
        return [_named(item, names) for item in cell]
    return names.get(cell) if isinstance(cell, int) else cell


def shards_in(folder: Path, wanted: str | None) -> list[Path]:
    """The files of the folder's only split, or of the one that is named."""
    splits = _splits(folder)
    if not splits:
        raise InputError(
            f"{folder} is a folder with no Arrow or Parquet files; name a case file inside it"
        )
    if wanted is None and len(splits) > 1:
        names = ", ".join(map(repr, list(splits)[:30]))
        raise InputError(f"which split of {folder} holds the cases: {names}? Say with --sheet NAME")
    if wanted is not None and wanted not in splits:
        raise InputError(f"{folder}: {unknown('split', wanted, splits)}")
    shards = splits[wanted or next(iter(splits))]
    named = _SHARD.fullmatch(shards[0].stem)
    if named and named["total"] and int(named["total"]) != len(shards):
        raise InputError(
            f"{shards[0].parent} has {len(shards):,} of the {int(named['total']):,} files that"
            f" {shards[0].name} belongs to; copy the rest, or name one file"
        )
    return shards


def _splits(folder: Path) -> dict[str, list[Path]]:
    splits = defaultdict(list)
    for path in sorted(path for depth in _DEPTHS for path in folder.glob(depth)):
        parts = path.relative_to(folder).parts
        hidden = any(part.startswith((".", "cache-")) for part in parts)  # `map` leaves caches
        if path.suffix in (".arrow", ".parquet") and path.is_file() and not hidden:
            shard = _SHARD.fullmatch(path.stem)
            names = [*parts[:-1], shard["split"] if shard else path.stem]
            split = "/".join(name for name in names if name and name not in _NAMELESS)
            splits[split or "data"].append(path)
    return splits
