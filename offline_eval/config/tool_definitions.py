"""Reads a tool's definition as other programs write it."""

from collections.abc import Mapping
from typing import Any


def in_our_keys(written: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(inner := written.get("function"), Mapping):  # as chat APIs write a tool
        return {k: v for k, v in written.items() if k not in ("type", "function")} | dict(inner)
    return dict(written)
