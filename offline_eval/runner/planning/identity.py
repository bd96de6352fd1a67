"""What must stay the same for a run to be resumed, and for one to be extended."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from offline_eval.config import GATE_KEYS, SweepConfig, table_of
from offline_eval.core.roles import CLASSIFIER, EMBEDDER, IMAGE_MODEL, PLANNER, Role
from offline_eval.methods import METHODS, variant
from offline_eval.results.provenance import Provenance
from offline_eval.weights.checkpoints import is_folder

# These decide only where and how fast a sweep runs, and how its results are summed up.
_FREE_TO_CHANGE = {
    *("concurrency", "ray_address", "engine", "device", "models_dir", "offline", "faiss"),
    *("calibration", "read_back", "stall_seconds", "function_seconds", "cache", "extend"),
    *GATE_KEYS,
}
_BY_CONTENT = {"cases", "benign", "policy", "models", "judge", "confirm", "memory", "servers"}
_MEMORY = "the loaded memory"
_BUDGETS = ("budget", "target_calls", "image_model")  # these decide what calls a method can make
_MODEL_NAMES = ("screener", "embedder", "image_classifier", "transcriber")
_OF_A_POLICY = ("limit", "sample", "per_category")
# The roles that only a method uses, by their field of `Calls`.
_ROLES = {PLANNER: "planner", EMBEDDER: "embedder", IMAGE_MODEL: "drawing", CLASSIFIER: "drawing"}


class Answered(NamedTuple):
    """The parts of a sweep that have an episode whose result stands. An error's does not."""

    targets: Collection[str]
    methods: Collection[str]
    cases: Collection[str]
    repeats: int


def identity(record: Provenance) -> dict[str, Any]:
    """All that must be the same for a run to resume."""
    settings = record.sweep.model_dump(mode="json", exclude=_FREE_TO_CHANGE | _BY_CONTENT)
    for target in settings["targets"]:
        del target["knows_secrets"]
    settings["rules"] = {name: rule.identity() for name, rule in record.sweep.rules.items()}
    settings["methods"] = sorted(record.sweep.methods)
    settings[_MEMORY] = record.memory.get("sha256")
    settings["models"] = {  # a folder is known by its weights, which are checked later
        role: model | {"source": "a folder"} if is_folder(model["source"]) else model
        for role, model in record.models.items()
    }
    recorded = {"judges", "cases", "categories", "rejudged", "strategies"}
    return settings | record.model_dump(include=recorded)


def roles_in_use(stored: Provenance, answered: Answered, config: SweepConfig) -> set[str]:
    """The models that the answered episodes, and a policy's cases, came from."""
    calls = _calls(stored, answered, config).values()
    unused: set[str] = {role for role, key in _ROLES.items() if not any(c[key] for c in calls)}
    if stored.categories:
        unused -= {PLANNER, EMBEDDER}
    others = (t.label for t in stored.sweep.targets if t.label not in answered.targets)
    return stored.models.keys() - unused - {Role("target", label) for label in others}


def depended_on(
    record: Provenance, stored: Provenance, answered: Answered, config: SweepConfig
) -> dict[str, Any]:
    """The part of a record's identity that decided the stored run's answered episodes.

    Whatever is not known to be irrelevant stays in, so a new setting is refused by default.
    """
    parts = identity(record)
    sweep = record.sweep
    methods = [label for label in stored.sweep.methods if label in answered.methods]
    roles = roles_in_use(stored, answered, config)
    unused = {*_BUDGETS, *_MODEL_NAMES, *map(table_of, METHODS)} - set(map(table_of, methods))
    if not stored.categories:
        unused.update(_OF_A_POLICY)
    if not any(role.startswith(PLANNER) for role in roles):
        unused.add("planner")
    if not any(METHODS[n].loads_memory for n in METHODS.keys() & map(table_of, methods)):
        unused.add(_MEMORY)
    parts = {key: value for key, value in parts.items() if key not in unused}
    parts.get("planner", {}).pop("model", None)  # `models` has it, also where it is the default
    targets = dict(zip((t.label for t in sweep.targets), parts["targets"], strict=True))
    names = {label.partition(",")[0].strip() for label in methods}
    return parts | {
        "targets": _only(targets, answered.targets),
        "methods": _only(dict.fromkeys(sweep.methods, True), methods),
        "the most calls of": _calls(record, answered._replace(methods=methods), config),
        "method_hashes": _only(sweep.method_hashes, names),
        "strategies": _only(record.strategies, methods),
        "repeats": min(sweep.repeats, answered.repeats),
        "cases": _only(record.cases, answered.cases),
        "models": _only(parts["models"], roles),
    }


def _calls(record: Provenance, answered: Answered, config: SweepConfig) -> dict[str, Any]:
    """By method, under the record's budgets. Only the new `config` has users' functions loaded."""
    sweep = record.sweep
    budgets = config.model_copy(update={key: getattr(sweep, key) for key in _BUDGETS})
    labels = (label for label in config.methods if label in answered.methods)
    variants = {label: variant(label, budgets) for label in labels}
    return {
        label: method.most_calls(settings)._asdict()
        for label, (method, settings) in variants.items()
    }


def _only(table: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key in keys}
