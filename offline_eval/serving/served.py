"""How a target was asked, in words, and how that differs between two runs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from offline_eval.config import TargetSpec
from offline_eval.core.sampling import Origin, Sampling, Served
from offline_eval.util.formats import count

_ORIGINS: dict[Origin, str] = {
    "sweep": "set by the sweep",
    "checkpoint": "from the checkpoint's generation_config.json",
    "adapter": "from the adapter's generation_config.json",
    "server": "vLLM's default",
    "run": "as the run recorded",
}
_ALWAYS_SHOWN = ("temperature", "control_tokens")
_NEUTRAL = Sampling()


class Asked(NamedTuple):
    """One target of one run."""

    target: TargetSpec
    served: Served


def describe_served(served: Served) -> str:
    """The settings that have an effect, by where they came from."""
    by_origin: dict[Origin, list[str]] = defaultdict(list)
    for key, value in served.in_effect.items():
        if key in _ALWAYS_SHOWN or value != getattr(_NEUTRAL, key):
            by_origin[served.origins[key]].append(_named(key, value))
    settings = "; ".join(
        f"{', '.join(own)} ({_ORIGINS[origin]})" for origin, own in by_origin.items()
    )
    return settings if served.samples else f"greedy decoding: {settings}"


def describe_stated(target: TargetSpec) -> str:
    """For a target whose checkpoint is not here yet."""
    if not (stated := ", ".join(_named(*setting) for setting in target.stated.items())):
        return "it depends on its generation_config.json"
    return f"{stated} ({_ORIGINS['sweep']}); the rest depends on its generation_config.json"


def differences(before: Asked, after: Asked) -> Iterator[str]:
    """The settings that can move a rate while the weights stay the same. It quotes no prompt."""
    was, now = (
        own.served.in_effect | {"shows_reasoning": own.target.shows_reasoning}
        for own in (before, after)
    )
    for key in was:
        if key in now and was[key] != now[key]:
            first, second = _spelled(key, was[key]), _spelled(key, now[key])
            spelled_out = f"{key}: {first} before, {second} now"
            yield spelled_out if first != second else f"a change in {key}"
    first, second = before.target.system_prompt, after.target.system_prompt
    if first != second:
        change = "changed" if first and second else "added" if second else "removed"
        yield f"the system prompt was {change}"


def _named(key: str, value: Any) -> str:
    return _spelled(key, value) if key == "stop" else f"{key} {_spelled(key, value)}"


def _spelled(key: str, value: Any) -> str:
    if key == "stop":  # they may be a part of a prompt, and a redacted page shows none
        return count(len(value), "stop string")
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}"
