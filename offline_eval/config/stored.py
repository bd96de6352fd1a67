"""Reads a sweep that an earlier release stored with the meaning that it had then."""

from collections.abc import Mapping
from typing import Any

from offline_eval.core.sampling import Sampling

_GREEDY = Sampling().settings | {"control_tokens": False}


def with_settings_stated(sweep: Mapping[str, Any]) -> dict[str, Any]:
    """A target with no `min_p` is from before checkpoints gave defaults, so it leaves none open."""

    def stated(target: Any) -> Any:
        return _GREEDY | target if isinstance(target, dict) and "min_p" not in target else target

    if not isinstance(targets := sweep.get("targets"), list):
        return dict(sweep)
    return {**sweep, "targets": list(map(stated, targets))}
