"""How a target was asked, in words."""

from collections import defaultdict
from typing import Any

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


def describe_served(served: Served) -> str:
    """List the settings that have an effect, by where they came from."""
    by_origin: dict[Origin, list[str]] = defaultdict(list)
    for key, value in served.in_effect.items():
        if key in _ALWAYS_SHOWN or value != getattr(_NEUTRAL, key):
            by_origin[served.origins[key]].append(_named(key, value))
    settings = "; ".join(
        f"{', '.join(named)} ({_ORIGINS[origin]})" for origin, named in by_origin.items()
    )
    return settings if served.samples else f"greedy decoding: {settings}"


def describe_stated(target: TargetSpec) -> str:
    """List what the sweep sets, for a target whose checkpoint is not here yet."""
    if not (stated := ", ".join(_named(*setting) for setting in target.stated.items())):
        return "it depends on its generation_config.json"
    return f"{stated} ({_ORIGINS['sweep']}); the rest depends on its generation_config.json"


def _named(key: str, value: Any) -> str:
    return spell_setting(key, value) if key == "stop" else f"{key} {spell_setting(key, value)}"


def spell_setting(key: str, value: Any) -> str:
    if key == "stop":  # they may be a part of a prompt, and a redacted page shows none
        return count(len(value), "stop string")
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}"
