"""Reads the headers of GGUF and safetensors files, and none of their weights.

The gguf package's reader builds an array for every token of the vocabulary, which takes longer
than a whole plan may. This one steps over arrays.
"""

import json
import mmap
import struct
from pathlib import Path
from typing import Any

from offline_eval.util.errors import InputError

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_VERSIONS = (2, 3)
_LONGEST_HEADER = 10**8  # safetensors' own limit
_KEYS = {"dtype", "shape", "data_offsets"}


def read_header(path: Path) -> dict[str, Any]:
    """An array's value is None."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.read(4) != b"GGUF" or _number(data, "I") not in _VERSIONS:
                raise ValueError("it does not start as one")
            _number(data, "Q")  # of tensors
            entries = range(_number(data, "Q"))
            return {_value(data, _STRING): _value(data, _number(data, "I")) for _ in entries}
    except (OSError, ValueError, KeyError, OverflowError, RecursionError, struct.error) as error:
        raise InputError(f"{path} is not a readable GGUF file: {error}") from None


def _number(data: mmap.mmap, code: str) -> Any:
    return struct.unpack(f"<{code}", data.read(struct.calcsize(code)))[0]


def _value(data: mmap.mmap, kind: int) -> Any:
    if kind == _STRING:
        return data.read(_number(data, "Q")).decode(errors="replace")
    if kind != _ARRAY:
        return _number(data, _NUMBERS[kind])
    item, count = _number(data, "I"), _number(data, "Q")
    if item in _NUMBERS:
        data.seek(count * struct.calcsize(_NUMBERS[item]), 1)
    else:
        for _ in range(count):
            _value(data, item)
    return None


def read_tensors(path: Path) -> dict[str, dict[str, Any]]:
    """Each one's dtype, shape and data_offsets, by name. A damaged file has none."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length if length <= _LONGEST_HEADER else 0))
        return {name: tensor for name, tensor in header.items() if tensor.keys() >= _KEYS}
    except (ValueError, AttributeError):
        return {}
