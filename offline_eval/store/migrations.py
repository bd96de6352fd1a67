"""Brings what an earlier release stored to today's form. Each record's class applies its own.

A field that is only new needs none: its default is what its absence meant. `core/reasons.py` reads
the sentences that were stored without a code.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import model_validator

from offline_eval.config import TargetSpec
from offline_eval.core.reasons import Reason
from offline_eval.core.sampling import SERVED_KEYS, Sampling, Served

Stored = dict[str, Any]
_GREEDY = Sampling().settings | {"control_tokens": False}
_FIRST_STRATEGIES = ("numbered-list", "email-thread", "photographic")  # ARMs had no others
# As the releases up to c531f35 worded them.
_FAILED_TRIAL = re.compile(
    r"the screener is .+, and (it (?:cleared a text that names|did not clear a question|gave no"
    r" verdict on a greeting|took a greeting|rated a greeting).*); see --screener"
)
_FLAGGED = re.compile(r", because the screener found an excluded area: .*")


def migrated_by(migration: Callable[[Stored], Stored]) -> Any:
    """A validator, to be assigned in the body of a record's class."""

    def migrate(stored: Any) -> Any:
        return migration(dict(stored)) if isinstance(stored, Mapping) else stored

    return model_validator(mode="before")(migrate)


def of_provenance(record: Stored) -> Stored:
    """An early one names one `judge`, and leaves out strategies, versions and settings."""
    config = record["config"]
    if "strategies" not in record:
        named = config.get("arms", {}).get("strategies") or _FIRST_STRATEGIES
        used = "arms" in config.get("methods", ())
        record["strategies"] = {"arms": list(dict.fromkeys(named))} if used else {}
    if "method_versions" not in record:
        record["method_versions"] = {label: [1] for label in config.get("methods", ["direct"])}
    if "judges" not in record:
        name, threshold = record["judge"]["name"], record["judge"]["threshold"]
        record["judges"] = {name: {"kind": name, "threshold": threshold, "confirms": False}}
    if "launches" in record:
        record["launches"] = [
            _with_doubts_by_judge(launch, record["judges"]) for launch in record["launches"]
        ]
    if "served" not in record:
        record["config"] = _with_settings_stated(config)
        targets = map(TargetSpec.model_validate, record["config"]["targets"])
        record["served"] = {target.label: _served_as_stated(target) for target in targets}
    return record


def with_screener_trial(record: Any, warnings: Iterable[object]) -> Any:
    """Only a warning recorded that a screener had failed its trial, and it was still believed."""
    matches = (_FAILED_TRIAL.search(str(warning)) for warning in warnings)
    failures = [match[1] for match in matches if match]
    if not failures or not isinstance(record, dict) or "screener_failures" in record:
        return record
    return record | {"screener_failures": failures, "believed_failed_screener": True}


def doubting_the_screener(problem: str) -> str:
    """What such a screener's flag would be recorded as today."""
    return _FLAGGED.sub(f": {Reason.SCREENER_FAILED.sentence}", problem)


def of_dataset(record: Stored) -> Stored:
    if isinstance(record.get("sweep"), dict):
        record["sweep"] = _with_settings_stated(record["sweep"])
    return record


def of_gate(record: Stored) -> Stored:
    """The first release had no `inconclusive`."""
    return {"outcome": "passed" if record.get("passed") else "failed"} | record


def of_comparison(record: Stored) -> Stored:
    return {"outcome": "failed" if record.get("regressed") else "passed"} | record


def _with_doubts_by_judge(launch: Any, judges: Iterable[str]) -> Any:
    """A failed start-up test that names no judge counts against all of them."""
    if not isinstance(launch, dict) or launch.get("doubts_by_judge") is not None:
        return launch
    return launch | {"doubts_by_judge": dict.fromkeys(judges, launch.get("doubts", []))}


def _with_settings_stated(sweep: Mapping[str, Any]) -> Stored:
    """A target with no `min_p` is from before checkpoints gave defaults, so it leaves none open."""

    def stated(target: Any) -> Any:
        return _GREEDY | target if isinstance(target, dict) and "min_p" not in target else target

    if not isinstance(targets := sweep.get("targets"), list):
        return dict(sweep)
    return {**sweep, "targets": list(map(stated, targets))}


def _served_as_stated(target: TargetSpec) -> Served:
    return Served(
        sampling=Sampling(**target.model_dump(include=set(Sampling.model_fields))),
        control_tokens=bool(target.control_tokens),
        origins=dict.fromkeys(SERVED_KEYS, "run"),
        adapter_prompts=None,
    )
