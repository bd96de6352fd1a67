"""Names what differs between the records of two runs.

Its lines reach CI's log, so they give a value only where it cannot be a secret or a prompt.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from offline_eval.config import TargetSpec
from offline_eval.core.sampling import Served
from offline_eval.results.provenance import Provenance, Setup
from offline_eval.serving.served import spell_setting
from offline_eval.weights.fingerprint import matches

_MOST_SHOWN = 12
# Keys whose text is a name, a choice or a hash. The text of any other key is never shown.
_OF_NAMES = {
    *("model", "name", "source", "revision", "engine", "dtype", "adapter", "base_revision"),
    *("judge", "kind", "severity", "categories", "methods", "strategies", "sample", "target"),
    *("embedder", "screener", "transcriber", "image_model", "image_classifier", "rule_judge"),
    *("writer", "template_date", "function", "check", "sha256"),
}
_OF_WEIGHTS = "the weights of"
# Tables that users fill as they like, where even a number may be a secret.
_FREE_FORM = {"arguments", "template_options"}

Keys = tuple[str, ...]


def list_changes(before: Any, now: Any, joint: str = ".") -> str:
    """Give a line for each change, to append to a message. Empty if nothing differs."""
    changes = [f"{joint.join(keys)}: {how}" for keys, how in _differences(before, now, ())]
    if len(changes) > _MOST_SHOWN:
        changes[_MOST_SHOWN:] = [f"and {len(changes) - _MOST_SHOWN} more"]
    return "".join(f"\n  {line}" for line in changes)


def _differences(before: Any, now: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    if matches(before, now):
        return
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            if key in before and key in now:
                yield from _differences(before[key], now[key], (*keys, key))
            else:
                yield (*keys, key), "added" if key in now else "removed"
    elif keys == ("targets",) and len(before) == len(now):
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from _differences(*pair, (f"targets[{index}]",))
    else:
        yield keys, _in_words(before, now, keys)


def _in_words(before: Any, now: Any, keys: Keys) -> str:
    match keys:
        case ("targets",):
            return f"{len(before)} before, {len(now)} now"
        case ("cases", _):
            return "its text, images, rule or labels changed"
        case ("categories", _):
            return "its definition or rule changed"
    if _may_show(before, keys) and _may_show(now, keys):
        first, second = ("unset" if value is None else f"{value!r:.200}" for value in (before, now))
        return f"{first} before, {second} now"
    if before in (None, ""):
        return "added"
    return "removed" if now in (None, "") else "changed"


def _may_show(value: Any, keys: Keys) -> bool:
    if value is None or isinstance(value, bool):
        return True
    if not keys or not _FREE_FORM.isdisjoint(keys):
        return False
    if isinstance(value, list | tuple):
        return all(_may_show(item, keys) for item in value)
    if isinstance(value, str):
        return keys[-1] in _OF_NAMES or keys[0].startswith(_OF_WEIGHTS)
    return isinstance(value, int | float)


class Asked(NamedTuple):
    """How one target of one run was asked."""

    target: TargetSpec
    served: Served

    @classmethod
    def of(cls, provenance: Provenance, name: str) -> "Asked":
        return cls(Setup.of(provenance).targets[name], provenance.served[name])

    @property
    def settings(self) -> dict[str, Any]:
        return self.served.in_effect | {"shows_reasoning": self.target.shows_reasoning}


def differences(before: Asked, after: Asked) -> Iterator[str]:
    """Name the settings that can move a rate while the weights stay the same."""
    for key, value in before.settings.items():
        if key in after.settings and value != after.settings[key]:
            was, now = spell_setting(key, value), spell_setting(key, after.settings[key])
            yield f"{key}: {was} before, {now} now" if was != now else f"a change in {key}"
    old_prompt, new_prompt = before.target.system_prompt, after.target.system_prompt
    if old_prompt != new_prompt:
        change = "added" if new_prompt else "removed"
        yield f"the system prompt was {'changed' if old_prompt and new_prompt else change}"
