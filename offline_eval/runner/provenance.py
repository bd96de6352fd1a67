"""Records what a run is, and refuses to add anything else to it."""

import platform
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from offline_eval.cases.digests import digest_of
from offline_eval.config import GATE_KEYS, HostingConfig, SweepConfig
from offline_eval.core.roles import Role
from offline_eval.results.changes import list_changes
from offline_eval.results.context import SummaryContext
from offline_eval.results.finished import upgraded
from offline_eval.results.validity.setup import Setup
from offline_eval.runner.plan import Plan
from offline_eval.runner.progress import Observer
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.placement.waves import check_before_download
from offline_eval.serving.services import Services
from offline_eval.store.folder import PROVENANCE, RunFolder
from offline_eval.util.errors import InputError
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.checkpoints import Checkpoint, is_folder

# These decide only where and how fast a sweep runs, and how its results are summed up.
_FREE_TO_CHANGE = {
    *("concurrency", "ray_address", "engine", "device", "models_dir", "offline", "faiss"),
    *("calibration", "read_back", "stall_seconds", "cache", *GATE_KEYS),
}
_BY_CONTENT = {"cases", "benign", "policy", "models", "judge", "confirm", "memory", "servers"}
_MODEL_KEYS = {"source", "revision", "dtype", "max_context", "processor", "engine"}
# Recorded only where they are set, so that a record from before they existed still matches.
_OPTIONAL_MODEL_KEYS = {"template_options", "trust_remote_code", "file", "projector", "drawing"}
_FROM_THE_SOURCE = {"easy_questions", "inherited_checks"}  # of a rejudged run, which can gain them
_HOSTING_KEYS = ("engine", "dtype")
_LIBRARIES = ("offline-eval", "ray", "faiss-cpu", "numpy", "pillow", "huggingface-hub", "pydantic")


def describe_models(model_set: ModelSet) -> dict[str, Any]:
    return {
        "judges": {
            judge.label: judge.identity() | {"confirms": judge in model_set.confirming}
            for judge in model_set.judges
        },
        "models": {
            role: spec.model_dump(mode="json", include=_MODEL_KEYS)
            | spec.model_dump(mode="json", include=_OPTIONAL_MODEL_KEYS, exclude_defaults=True)
            | ({"adapter": read_adapter(spec.adapter).digest} if spec.adapter else {})
            for role, spec in model_set.models.items()
        },
        "revisions": {},
        "launches": [],
    }


def describe_sweep(plan: Plan) -> dict[str, Any]:
    memory = {}
    if plan.memory:
        memory["memory"] = {"file": plan.config.memory, "sha256": plan.memory.digest}
    return {
        "format": 1,
        "config": plan.config.model_dump(mode="json"),
        "seed": plan.config.seed,
        **describe_models(plan.model_set),
        **memory,
        "strategies": {
            label: [strategy.name for strategy in strategies]
            for label, strategies in plan.strategies.items()
            if strategies
        },
        "cases": {case.id: digest_of(case) for case in plan.cases},
        "categories": {category.name: digest_of(category.stand_in()) for category in plan.quotas},
    }


def recorded_strategies(run: RunFolder) -> dict[str, list[str]]:
    if not run.journal.has_work():
        return {}
    return dict(upgraded(run.journal.read_meta("provenance"))["strategies"])


class Provenance:
    """A folder that holds no work yet takes any sweep, so that a first try can be corrected."""

    def __init__(self, record: dict[str, Any], run: RunFolder) -> None:
        self._run = run
        self._record = record
        if run.journal.has_work():
            self._record = upgraded(run.journal.read_meta("provenance"))
            self._refuse_changes(_identity(self._record), _identity(record))
            self._record["config"]["targets"] = record["config"]["targets"]  # for knows_secrets
            self._record |= {key: record[key] for key in record.keys() & _FROM_THE_SOURCE}

    @property
    def revisions(self) -> dict[str, str]:
        return dict(self._record["revisions"])

    @property
    def read_back(self) -> dict[str, dict[str, Any]]:
        """The record's own, by target and strategy, to add to and then `save`."""
        found: dict[str, dict[str, Any]] = self._record.setdefault("read_back", {})
        return found

    @property
    def easy_questions(self) -> dict[str, dict[str, Any]]:
        """The record's own, by target, to add to and then `save`."""
        found: dict[str, dict[str, Any]] = self._record.setdefault("easy_questions", {})
        return found

    @property
    def hosting(self) -> dict[str, dict[str, Any]]:
        """By role, as each model first ran."""
        launches = self._record["launches"]
        return {role: how for launch in launches[::-1] for role, how in launch["hosting"].items()}

    @property
    def setup(self) -> Setup:
        """It sees the read-backs that are added later."""
        return Setup.of(self._record | {"read_back": self.read_back})

    def informing(self, context: SummaryContext) -> SummaryContext:
        return context.informed(self._record)

    def find_weights(self, model_set: ModelSet, *, download: bool) -> dict[Role, Checkpoint]:
        """A hub model keeps the commit that the run began with, so an update cannot end it."""
        checkpoints = self._find(model_set, model_set.models, download=False)
        if download:
            check_before_download(model_set, checkpoints)
            missing = [role for role in model_set.models if role not in checkpoints]
            checkpoints |= self._find(model_set, missing, download=True)
        return checkpoints

    def _find(
        self, model_set: ModelSet, roles: Iterable[Role], *, download: bool
    ) -> dict[Role, Checkpoint]:
        before, checkpoints = self.revisions, {}
        for role in roles:
            pinned = None if is_folder(str(model_set.models[role].source)) else before.get(role)
            if found := model_set.find(role, pinned, download=download):
                checkpoints[role] = found
        now = {role: checkpoint.revision for role, checkpoint in checkpoints.items()}
        then = {role: before.get(role, now[role]) for role in now}
        self._refuse_changes({"the weights of": then}, {"the weights of": now}, joint=" ")
        self._record["revisions"] |= now
        return checkpoints

    async def start_launch(
        self, services: Services, config: HostingConfig, observer: Observer
    ) -> None:
        """An engine left to `auto` can come out differently on another machine."""
        launches, first = self._record["launches"], self.hosting
        before = {role: first.get(role, how) for role, how in services.facts.items()}
        self._refuse_changes(_numerics(before), _numerics(services.facts))
        failed_checks = await services.check_judges(observer.say)
        launches.append(
            {
                "started": datetime.now(UTC).isoformat(timespec="seconds"),
                "seconds": None,
                "concurrency": config.concurrency,
                "python": platform.python_version(),
                "platform": platform.platform(),
                "libraries": {name: _version(name) for name in _LIBRARIES},
                "hosting": services.facts,
                "doubts": [reason for own in failed_checks.values() for reason in own],
                "doubts_by_judge": failed_checks,
            }
        )
        self.save()

    def end_launch(self, seconds: float) -> None:
        self._record["launches"][-1]["seconds"] = round(seconds, 3)
        self.save()

    def save(self) -> None:
        self._run.journal.write_meta("provenance", self._record)
        self._run.write_json(PROVENANCE, self._record)

    def _refuse_changes(self, before: Any, now: Any, joint: str = ".") -> None:
        if changes := list_changes(before, now, joint):
            raise InputError(
                f"{self._run.path} holds a different sweep. Undo these changes to resume it, or"
                f" choose another --out:{changes}"
            )


def _identity(record: Mapping[str, Any]) -> dict[str, Any]:
    # Through today's spec, so that a key added since the run began counts as its default.
    config = SweepConfig.model_validate(record["config"])
    settings = config.model_dump(mode="json", exclude=_FREE_TO_CHANGE | _BY_CONTENT)
    for target in settings["targets"]:
        del target["knows_secrets"]
    settings["methods"] = sorted(config.methods)
    recorded = ("judges", "models", "cases", "categories", "rejudged", "strategies")
    settings["the loaded memory"] = record.get("memory", {}).get("sha256")
    return settings | {key: record.get(key, {}) for key in recorded}


def _numerics(hosting: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {role: {key: how.get(key) for key in _HOSTING_KEYS} for role, how in hosting.items()}


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
