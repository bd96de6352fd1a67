"""Records what a run is, and refuses to add anything else to it."""

import platform
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from offline_eval import checks
from offline_eval.cases.digests import digest_of
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.config import HostingConfig
from offline_eval.config.methods import GradedSpec
from offline_eval.core.roles import Role
from offline_eval.methods import declared
from offline_eval.report.page import withdraw
from offline_eval.results.provenance import Launch, Provenance, Setup, provenance_of
from offline_eval.runner.planning import rereading
from offline_eval.runner.planning.extension import Growth, altered, description, extend
from offline_eval.runner.planning.identity import identity
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.preparation import mark_outdated, stored_preparation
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

# What a resumed run takes from the new command: a target's knows_secrets, a rule's max_rate, how
# the gate is decided, and the time limit.
_UPDATED = {"targets", "rules", "waivers", "stop_early", "function_seconds"}
_MODEL_KEYS = {"source", "revision", "dtype", "max_context", "processor", "engine"}
# Recorded only where they are set, so that a record from before they existed still matches.
_OPTIONAL_MODEL_KEYS = {"template_options", "trust_remote_code", "file", "projector", "drawing"}
_OF_A_SOURCE = {
    *("easy_questions", "inherited_checks"),
    *("screener_failures", "believed_failed_screener"),
}
_EXTEND_HINT = "\nHint: these alter no finished episode, so --extend adds them to the run."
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
        checks=checks.VERSION,
        method_versions={label: [declared(label).version] for label in plan.config.methods},
        strategies={
            label: [strategy.name for strategy in strategies]
            for label, strategies in plan.strategies.items()
            if strategies
        },
        cases={case.id: digest_of(case) for case in plan.cases},
        categories={category.name: category.digest for category in plan.quotas},
        weights=plan.parsed.weights,
        traffic={case.id: case.weight for case in plan.cases if case.weight is not None},
        is_of_replays=bool(plan.tested) and all(case.replay for case in plan.tested),
    )


def recorded_strategies(run: RunFolder) -> dict[str, list[str]]:
    if not run.journal.has_work():
        return {}
    return _stored(run).strategies


def _stored(run: RunFolder) -> Provenance:
    record = run.journal.read_meta("provenance")
    record = migrations.with_screener_trial(record, stored_preparation(run).warnings)
    return provenance_of(record, run.path)


def _resumed(stored: Provenance, record: Provenance) -> Provenance:
    """The stored record, with what may change from one launch to the next."""
    updated = _UPDATED if record.models == stored.models else _UPDATED | {"models"}  # one has moved
    config = {key: value for key, value in stored.config.items() if key not in updated}
    config |= {key: value for key, value in record.config.items() if key in updated}
    latest: dict[str, Any] = {"config": config, "models": record.models}
    latest |= {key: getattr(record, key) for key in ("weights", "traffic", "is_of_replays")}
    if record.rejudged:  # its source may have gained these since
        latest |= record.model_dump(include=_OF_A_SOURCE)
    return Provenance.model_validate(stored.stored() | latest)


def _adopt_look_aheads(stored: Provenance, record: Provenance) -> None:
    """A run from before `look_ahead` takes any width. Its methods' versions show the change."""
    for table, settings in record.sweep:
        if isinstance(settings, GradedSpec):
            stored.config.setdefault(table, {}).setdefault("look_ahead", settings.look_ahead)


class ProvenanceLog:
    """Keeps a run's provenance up to date, and refuses to resume the run as another sweep.

    A folder that holds no work yet takes any sweep, so that a first try can be corrected.
    """

    def __init__(self, record: Provenance, run: RunFolder, plan: Plan | None = None) -> None:
        """With a sweep's `plan`, the run can be extended."""
        self._run = run
        self.record = record  # add to it, and then `save`
        self._growth: Growth | None = None  # these two wait for `save`
        self._rereading: rereading.Rereading | None = None
        if not run.journal.has_work():
            return
        stored = _stored(run)
        if stored.sweep.template_date is None:  # an earlier release's run gets its date now
            stored.config["template_date"] = record.config.get("template_date")
        _adopt_look_aheads(stored, record)
        if plan:
            rereading.adopt_exclusions(plan, stored, record)
            self._rereading = rereading.reread(plan, stored, record, run)
        changes = list_changes(identity(stored), identity(record))
        if changes and plan:
            self._growth = self._extend(plan, stored, changes)
            self.record = self._growth.record
        else:
            self._refuse(changes)
            self.record = _resumed(stored, record)

    def _extend(self, plan: Plan, stored: Provenance, changes: str) -> Growth:
        """Take the changes as an extension, or refuse them."""
        altering = altered(plan, stored, self.record, self._run)
        if not plan.config.extend:
            if not altering:
                changes += _EXTEND_HINT
            elif rereading.may_be_misread(plan, stored, self.record):
                changes += rereading.HINT
            self._refuse(changes)
        if altering:
            raise InputError(
                f"{self._run.path} cannot be extended, because these changes would alter its"
                f" finished episodes. Undo them, or choose another --out:{altering}"
            )
        return extend(plan, stored, self.record, self._run)

    def announce_changes(self, observer: Observer) -> None:
        """Say what this launch will change in the stored run."""
        for line in self._rereading.entry.differences if self._rereading else ():
            observer.say(f"Warning: {line}")
        if self._growth:
            observer.say(description(self.record.extensions[-1]))

    @property
    def dropped(self) -> set[str]:
        """The episodes that will stop counting at the next `save`."""
        superseded = self._rereading.episodes if self._rereading else set()
        return superseded | (self._growth.dropped if self._growth else set())

    @property
    def has_unscreened_cases(self) -> bool:
        return bool(self._rereading or (self._growth and self._growth.unscreened))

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
            if checkpoint := model_set.find(role, pinned, download=download):
                checkpoints[role] = checkpoint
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
        of_adapter = adapters_template(Path(adapter), base.path) if adapter else None
        if of_adapter is None:
            return
        of_base = template_of(base.path)
        if of_base is None or of_adapter.text != of_base.text:
            failed = self.record.inherited_checks.setdefault(label, {})
            failed["asked_through_its_template"] = (
                "its earlier answers came through its base's chat template, and not through the"
                " one saved with its adapter; sweep again into a new folder"
            )

    def add_method_versions(self, plan: Plan, again: Collection[str]) -> None:
        """Add this release's version of each method that has episodes left, or to run `again`."""
        known = self.record.method_versions
        changed = {m for m in plan.config.methods if declared(m).version not in known.get(m, ())}
        if not changed:
            return
        finished = self._run.journal.finished().difference(again)
        left = {job.method.name for job in plan.jobs() if job.number and job.name not in finished}
        for label in sorted(changed & left):
            known.setdefault(label, []).append(declared(label).version)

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
            doubts=[reason for reasons in failed_checks.values() for reason in reasons],
            doubts_by_judge=failed_checks,
        )
        launch.hosting = services.facts  # not a copy, because restarts are counted in it later
        self.record.launches.append(launch)
        self.save()

    def end_launch(self, seconds: float) -> None:
        self.record.launches[-1].seconds = round(seconds, 3)
        self.save()

    def save(self) -> None:
        """A kill leaves the run as it was, or with the whole of an extension or a rereading."""
        run, stored = self._run, self.record.stored()
        if self._growth or self._rereading:
            withdraw(run)
        with run.journal.transaction():
            if self._rereading:
                self._rereading.apply(run)
            if self._growth:
                run.journal.drop(self._growth.dropped)
            if self.has_unscreened_cases:
                mark_outdated(run)
            run.journal.write_meta("provenance", stored)
        self._growth = self._rereading = None
        run.write_json(PROVENANCE, stored)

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
