"""Lists the tensors of a safetensors file, without reading them."""

import json
from pathlib import Path
from typing import Any

_LONGEST_HEADER = 10**8  # safetensors' own limit
_KEYS = {"dtype", "shape", "data_offsets"}


def read_tensors(path: Path) -> dict[str, dict[str, Any]]:
    """Each one's dtype, shape and data_offsets, by name. A damaged file has none."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length if length <= _LONGEST_HEADER else 0))
        return {name: own for name, own in header.items() if own.keys() >= _KEYS}
    except (ValueError, AttributeError):
        return {}
