"""Writes settings as TOML."""

import json
import re
from collections.abc import Mapping
from typing import Any


def toml_pairs(table: Mapping[str, Any]) -> list[str]:
    return [
        f"{key if re.fullmatch('[A-Za-z0-9_-]+', key) else toml_value(key)} = {toml_value(value)}"
        for key, value in table.items()
        if value is not None
    ]


def toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(toml_pairs(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
