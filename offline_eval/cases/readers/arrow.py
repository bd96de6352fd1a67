"""Reads Parquet and Arrow files, with the images that Hugging Face datasets keep inside them."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from offline_eval.cases.readers.table import MAX_ROWS, Table, is_blank, too_many_rows
from offline_eval.util.errors import InputError, describe
from offline_eval.util.textfile import check_size

MAX_BYTES = 4 * 2**30  # applies both to each file and to all of the decompressed data
_BATCH = 64  # small, as one dictionary-encoded value can expand in every row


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
                schema, batches = _arrow(file) if form == "Arrow" else _parquet(file, path)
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


def _arrow(file: IO[bytes]) -> tuple[Any, Iterable[Any]]:
    import pyarrow as pa

    stream = pa.ipc.open_stream(file)
    return stream.schema, stream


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
