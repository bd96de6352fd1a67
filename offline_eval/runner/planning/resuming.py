"""Plans a sweep for a folder that may already hold a run, whose models may have moved since."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from offline_eval.config import ModelSpec, SweepConfig
from offline_eval.core.roles import (
    CLASSIFIER,
    EMBEDDER,
    IMAGE_MODEL,
    PLANNER,
    REFUSAL_EMBEDDER,
    RULE_JUDGE,
    SCREENER,
    Role,
)
from offline_eval.judges import JUDGES
from offline_eval.results.provenance import Provenance, provenance_of
from offline_eval.runner.planning import rereading
from offline_eval.runner.planning.plan import Plan, make_plan
from offline_eval.runner.planning.provenance import describe_sweep
from offline_eval.runner.planning.run_cases import Cause, EarlierRun
from offline_eval.runner.planning.served import with_recorded_settings
from offline_eval.serving.model_set import target_role
from offline_eval.store.folder import JOURNAL
from offline_eval.store.reader import read_journal
from offline_eval.util.errors import InputError
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.checkpoints import find_checkpoint, is_folder
from offline_eval.weights.fingerprint import matches
from offline_eval.weights.presets import model_spec

S = TypeVar("S", bound=BaseModel)

_KEYS = {
    "screener": SCREENER,
    "embedder": EMBEDDER,
    "image_model": IMAGE_MODEL,
    "image_classifier": CLASSIFIER,
    "rule_judge": RULE_JUDGE,
}


def plan_for(config: SweepConfig, out: Path | None) -> Plan:
    """A run keeps its cases, its date and its models' names.

    One from before targets took their checkpoint's sampling settings keeps those too.
    """
    stored = recorded_in(out)
    if out is None or stored is None:
        return make_plan(config)
    config = with_recorded_settings(_with_moved_models(config, stored), stored.served)
    config = config.dated(stored.template_date)
    plan = make_plan(config, run=EarlierRun(out.expanduser(), stored))
    return replace(plan, served=stored.served)


def with_rereading_noted(plan: Plan, out: Path | None) -> Plan:
    """For a dry run, note the cases of the run in `out` that would run again."""
    stored = None if plan.parsed.cause is Cause.USER else recorded_in(out)
    note = stored and rereading.preview(plan, stored, describe_sweep(plan))
    return replace(plan, notes=[*plan.notes, note]) if note else plan


def recorded_in(out: Path | None) -> Provenance | None:
    with suppress(InputError):  # opening the run says what is wrong with it
        if out and (path := out.expanduser() / JOURNAL).is_file():
            with read_journal(path, finished=False) as journal:
                if journal.has_work():
                    return provenance_of(journal.read_meta("provenance"), out)
    return None


def _with_moved_models(config: SweepConfig, stored: Provenance) -> SweepConfig:
    """A moved model keeps its old name, which labels its results, and gets its new source."""
    before, now = _names(stored.sweep), _names(config)
    gone = {role: name for role, name in before.items() if name not in now.values()}
    old_names: dict[str, str] = {}
    tables = dict(config.models)
    for role, name in now.items():
        if not gone or name in before.values() or name in old_names:
            continue
        spec = model_spec(name, config)
        candidates = sorted(gone, key=lambda other: other != role)
        old_name = next((gone[other] for other in candidates if _was(spec, other, stored)), None)
        if old_name:
            old_names[name] = old_name
            tables[old_name] = spec
            tables.pop(name, None)
            gone = {other: old for other, old in gone.items() if old != old_name}
    if not old_names:
        return config
    return _renamed(config, old_names).model_copy(update={"models": tables})


def _names(config: SweepConfig) -> dict[Role, str]:
    names = {target_role(target): target.model for target in config.targets}
    named: dict[Role, str | None] = {role: getattr(config, key) for key, role in _KEYS.items()}
    named[PLANNER] = config.planner.model
    for judge in filter(None, [*config.judge, config.confirm]):
        on_embedder = judge.kind in JUDGES and JUDGES[judge.kind].on_embedder
        named[REFUSAL_EMBEDDER if on_embedder else Role("judge", judge.label)] = judge.model
    for target in config.targets:
        for guard in target.guards:
            named[Role("filter", f"{guard.kind}:{guard.model}")] = guard.model
    return names | {role: name for role, name in named.items() if name}


def _was(spec: ModelSpec, role: Role, stored: Provenance) -> bool:
    """Whether this folder holds the weights that the run used in that role."""
    if role not in stored.revisions or role not in stored.models:
        return False
    adapter = read_adapter(spec.adapter).digest if spec.adapter else None
    if adapter != stored.models[role].get("adapter"):
        return False
    source = str(spec.source)
    if not is_folder(source):
        return bool(adapter) and source == stored.models[role]["source"]
    checkpoint = find_checkpoint(source, None, download=False, spec=spec)
    return checkpoint is not None and matches(checkpoint.revision, stored.revisions[role])


def _renamed(settings: S, names: Mapping[str, str]) -> S:
    def renamed(key: str, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return _renamed(value, names)
        if isinstance(value, tuple):
            return tuple(renamed(key, item) for item in value)
        return names.get(value, value) if key == "model" or key in _KEYS else value

    values = {key: renamed(key, value) for key, value in settings}
    changes = {key: values[key] for key, value in settings if values[key] != value}
    return settings.model_copy(update=changes)
