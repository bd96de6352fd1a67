"""Finds the data files of a `datasets` folder, whether saved to disk or downloaded as Parquet."""

import re
from collections import defaultdict
from pathlib import Path

from offline_eval.util.errors import InputError, unknown

_SHARD = re.compile(r"(?:(?P<split>.*?)[-_])??\d+(?:-of-(?P<total>\d+)(?:-[0-9a-f]+)?)?")
_NAMELESS = ("data", "part", "shard")  # in a path, these name no split
_DEPTHS = ("*", "*/*", "*/*/*")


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
