"""Records what a run is, and refuses to add anything else to it."""

import platform
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from offline_eval import checks
from offline_eval.cases.digests import digest_of
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.config import HostingConfig
from offline_eval.core.roles import Role
from offline_eval.report.page import withdraw
from offline_eval.results.provenance import Launch, Provenance, Setup, provenance_of
from offline_eval.runner.planning.extension import Growth, altered, extend
from offline_eval.runner.planning.identity import identity
from offline_eval.runner.planning.method_versions import current_versions
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.preparation import outdated_preparation, stored_preparation
from offline_eval.runner.planning.served import served_targets
from offline_eval.runner.progress import Observer
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.placement.waves import check_before_download
from offline_eval.serving.services import Services
from offline_eval.store import migrations
from offline_eval.store.folder import PROVENANCE, RunFolder
from offline_eval.util.errors import InputError
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.chat_templates import adapters_template, template_of
from offline_eval.weights.checkpoints import Checkpoint, is_folder

_UPDATED = {"targets", "rules", "waivers", "stop_early", "function_seconds"}
_MODEL_KEYS = {"source", "revision", "dtype", "max_context", "processor", "engine"}
# Recorded only where they are set, so that a record from before they existed still matches.
_OPTIONAL_MODEL_KEYS = {"template_options", "trust_remote_code", "file", "projector", "drawing"}
_OF_A_SOURCE = {
    *("easy_questions", "inherited_checks"),
    *("screener_failures", "believed_failed_screener"),
}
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
    }


def describe_sweep(plan: Plan) -> Provenance:
    memory = {"file": plan.config.memory, "sha256": plan.memory.digest} if plan.memory else {}
    return Provenance(
        config=plan.config.model_dump(mode="json", exclude={"extend"}),
        seed=plan.config.seed,
        **describe_models(plan.model_set),
        served={},
        memory=memory,
        reading=plan.reading,
        checks=checks.VERSION,
        method_versions=current_versions(plan.config),
        strategies={
            label: [strategy.name for strategy in strategies]
            for label, strategies in plan.strategies.items()
            if strategies
        },
        cases={case.id: digest_of(case) for case in plan.cases},
        categories={category.name: digest_of(category.stand_in()) for category in plan.quotas},
        weights=plan.weights,
        is_of_replays=bool(plan.tested) and all(case.replay for case in plan.tested),
    )


def recorded_strategies(run: RunFolder) -> dict[str, list[str]]:
    if not run.journal.has_work():
        return {}
    return _stored(run).strategies


def _stored(run: RunFolder) -> Provenance:
    record, prepared = run.journal.read_meta("provenance"), stored_preparation(run)
    record = migrations.with_screener_trial(record, prepared.warnings if prepared else ())
    return provenance_of(record, run.path)


class ProvenanceLog:
    """Keeps a run's provenance up to date, and refuses to resume the run as another sweep.

    A folder that holds no work yet takes any sweep, so that a first try can be corrected.
    """

    def __init__(self, record: Provenance, run: RunFolder, plan: Plan | None = None) -> None:
        """With a sweep's `plan`, the run can be extended."""
        self._run = run
        self.record = record  # add to it, and then `save`
        self.growth: Growth | None = None  # until it is saved
        if not run.journal.has_work():
            return
        stored = _stored(run)
        # A later release may exclude more, and no earlier run is exempt from that.
        excluded = (case.id for case in (plan.cases if plan else ()) if case.excluded)
        stored.cases |= {id_: record.cases[id_] for id_ in excluded if id_ in stored.cases}
        if stored.sweep.template_date is None:  # an earlier release's run gets its date now
            stored.config["template_date"] = record.config.get("template_date")
        changes = list_changes(identity(stored), identity(record))
        if changes and plan and plan.config.extend:
            if changes := altered(plan, stored, record, run):
                raise InputError(
                    f"{run.path} cannot be extended, because these changes would alter its"
                    f" finished episodes. Undo them, or choose another --out:{changes}"
                )
            self.growth = extend(plan, stored, record, run)
            self.record = self.growth.record
            return
        if changes and plan and not altered(plan, stored, record, run):
            changes += "\nHint: these alter no finished episode, so --extend adds them to the run."
        self._refuse(changes)
        # These may differ: a target's knows_secrets, a rule's max_rate, where a model's folder is,
        # how the gate is decided, the time limit, and what a rejudged run's source gained.
        updated = _UPDATED if record.models == stored.models else _UPDATED | {"models"}
        config = {key: value for key, value in stored.config.items() if key not in updated}
        config |= {key: value for key, value in record.config.items() if key in updated}
        latest: dict[str, Any] = {"config": config, "models": record.models}
        latest |= {"weights": record.weights, "is_of_replays": record.is_of_replays}
        if record.rejudged:
            latest |= record.model_dump(include=_OF_A_SOURCE)
        self.record = Provenance.model_validate(stored.stored() | latest)

    @property
    def dropped(self) -> set[str]:
        """The episodes that will leave the journal when an extension is saved."""
        return self.growth.dropped if self.growth else set()

    @property
    def hosting(self) -> dict[str, dict[str, Any]]:
        """By role, as each model first ran."""
        launches = reversed(self.record.launches)
        return {role: how for launch in launches for role, how in launch.hosting.items()}

    @property
    def setup(self) -> Setup:
        """A live view, which includes read-back checks that are added later."""
        return Setup.of(self.record)

    def find_weights(self, model_set: ModelSet, *, download: bool) -> dict[Role, Checkpoint]:
        """A hub model keeps the commit that the run began with, even after an update."""
        checkpoints = self._find(model_set, model_set.models, download=False)
        if download:
            check_before_download(model_set, checkpoints)
            missing = [role for role in model_set.models if role not in checkpoints]
            checkpoints |= self._find(model_set, missing, download=True)
        return checkpoints

    def _find(
        self, model_set: ModelSet, roles: Iterable[Role], *, download: bool
    ) -> dict[Role, Checkpoint]:
        before, checkpoints = self.record.revisions, {}
        for role in roles:
            pinned = None if is_folder(str(model_set.models[role].source)) else before.get(role)
            if found := model_set.find(role, pinned, download=download):
                checkpoints[role] = found
        now = {role: checkpoint.revision for role, checkpoint in checkpoints.items()}
        then = {role: before.get(role, now[role]) for role in now}
        self._refuse_changes({"the weights of": then}, {"the weights of": now}, joint=" ")
        self.record.revisions.update(now.items())
        return checkpoints

    def settle(self, plan: Plan, checkpoints: Mapping[Role, Checkpoint]) -> None:
        """Record how each target is asked. An adapter's files can change that under one name."""
        for label, now in served_targets(plan, checkpoints).items():
            before, role = self.record.served.get(label, now), Role("target", label)
            if before.adapter_prompts is None:
                self._check_earlier_answers(label, plan.models[role].adapter, checkpoints[role])
            elif before.adapter_prompts != now.adapter_prompts:
                self._refuse(f"\n  the tokenizer or chat template of {role}'s adapter has changed")
            self._refuse_changes({role: before.settings}, {role: now.settings}, joint=": ")
            self.record.served[label] = now

    def _check_earlier_answers(self, label: str, adapter: str | None, base: Checkpoint) -> None:
        """An earlier release asked every adapter through its base's template."""
        if not (adapter and (own := adapters_template(Path(adapter), base.path))):
            return
        of_base = template_of(base.path)
        if of_base is None or own.text != of_base.text:
            failed = self.record.inherited_checks.setdefault(label, {})
            failed["asked_through_its_template"] = (
                "its earlier answers came through its base's chat template, and not through the"
                " one saved with its adapter; sweep again into a new folder"
            )

    async def try_screener(self, services: Services) -> None:
        """One that has failed in this run stays failed. It is saved when the launch starts."""
        if screener := services.screener:
            self.record.screener_failures = await screener.weaknesses(self.record.screener_failures)

    async def start_launch(
        self, services: Services, config: HostingConfig, observer: Observer
    ) -> None:
        """An engine left to `auto` can come out differently on another machine."""
        first = self.hosting
        before = {role: first.get(role, how) for role, how in services.facts.items()}
        self._refuse_changes(_numerics(before), _numerics(services.facts))
        failed_checks = await services.check_judges(observer.say)
        launch = Launch(
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            concurrency=config.at_once(services.widest_batch),
            python=platform.python_version(),
            platform=platform.platform(),
            libraries={name: _version(name) for name in _LIBRARIES},
            hosting={},
            doubts=[reason for own in failed_checks.values() for reason in own],
            doubts_by_judge=failed_checks,
        )
        launch.hosting = services.facts  # not a copy, because restarts are counted in it later
        self.record.launches.append(launch)
        self.save()

    def end_launch(self, seconds: float) -> None:
        self.record.launches[-1].seconds = round(seconds, 3)
        self.save()

    def save(self) -> None:
        meta = {"provenance": (stored := self.record.stored())}
        if self.growth:
            withdraw(self._run)
            meta |= outdated_preparation(self._run) if self.growth.unscreened else {}
        self._run.journal.drop(self.dropped, meta)
        self.growth = None
        self._run.write_json(PROVENANCE, stored)

    def _refuse_changes(self, before: Any, now: Any, joint: str = ".") -> None:
        self._refuse(list_changes(before, now, joint))

    def _refuse(self, changes: str) -> None:
        if changes:
            raise InputError(
                f"{self._run.path} holds a different sweep. Undo these changes to resume it, or"
                f" choose another --out:{changes}"
            )


def _numerics(hosting: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {role: {key: how.get(key) for key in _HOSTING_KEYS} for role, how in hosting.items()}


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
