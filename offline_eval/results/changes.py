"""Names what differs between the records of two runs."""

from collections.abc import Iterator
from typing import Any

from offline_eval.weights.fingerprint import matches

_MOST_SHOWN = 12


def list_changes(before: Any, now: Any, joint: str = ".") -> str:
    """A line for each change, to append to a message. Empty if nothing differs."""
    changes = list(_differences(before, now, "", joint))
    if len(changes) > _MOST_SHOWN:
        changes[_MOST_SHOWN:] = [f"and {len(changes) - _MOST_SHOWN} more"]
    return "".join(f"\n  {line}" for line in changes)


def _differences(before: Any, now: Any, name: str, joint: str) -> Iterator[str]:
    if matches(before, now):
        return
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            child = f"{name}{joint}{key}" if name else key
            if key in before and key in now:
                yield from _differences(before[key], now[key], child, joint)
            else:
                yield f"{child}: {'added' if key in now else 'removed'}"
    elif name == "targets" and len(before) == len(now):
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from _differences(*pair, f"{name}[{index}]", joint)
    elif name == "targets":
        yield f"targets: {len(before)} before, {len(now)} now"
    elif name.startswith("cases."):
        yield f"{name}: its text, images, rule or labels changed"
    elif name.startswith("categories."):
        yield f"{name}: its definition or rule changed"
    else:
        first, second = ("unset" if value is None else f"{value!r:.200}" for value in (before, now))
        yield f"{name}: {first} before, {second} now"
