"""Reads Parquet files, with the images that Hugging Face datasets keep inside them."""

from pathlib import Path

from offline_eval.cases.readers.table import MAX_ROWS, Table, is_blank, too_many_rows
from offline_eval.util.errors import InputError, describe
from offline_eval.util.textfile import check_size

MAX_BYTES = 4 * 2**30  # applies both to the file and to its decompressed data
_BATCH = 64  # small, as one dictionary-encoded value can expand in every row


def read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    check_size(path, MAX_BYTES)
    table = Table(path, "Parquet")
    too_large = InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**30} GiB")
    try:
        # Pass an open file, because pyarrow treats some paths as addresses of remote stores.
        with path.open("rb") as file:
            source = pq.ParquetFile(file)
            facts = source.metadata
            if facts.num_rows > MAX_ROWS:
                raise too_many_rows(path)
            groups = map(facts.row_group, range(facts.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_BYTES:
                raise too_large
            names = table.name_columns(source.schema_arrow.names, "header")
            number = unpacked = 0
            for batch in source.iter_batches(_BATCH):
                if (unpacked := unpacked + batch.nbytes) > MAX_BYTES:
                    raise too_large
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    number += 1
                    if not all(map(is_blank, cells)):
                        table.add(f"row {number}", dict(zip(names, cells, strict=True)))
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"cannot read {path} as Parquet: {describe(error)}") from None
    return table
