"""Checks a sweep and lays out its episodes, loading no model."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from offline_eval.cases.collect import collect
from offline_eval.cases.policies.load import Category, Policy, load_policy
from offline_eval.cases.sampling import sample
from offline_eval.config import GuardFilter, ModelSpec, SweepConfig, TargetSpec
from offline_eval.engines.checkpoints import Checkpoint
from offline_eval.errors import InputError, unknown
from offline_eval.judges.auto import AUTO, resolve_auto
from offline_eval.methods import METHODS
from offline_eval.methods.base import Calls, Method
from offline_eval.runtime import advice
from offline_eval.runtime.cast import (
    CLASSIFIER,
    EMBEDDER,
    PAINTER,
    PLANNER,
    SCREENER,
    Cast,
    make_cast,
    target_role,
)
from offline_eval.runtime.counting import calibration_of
from offline_eval.seeds import seed_for
from offline_eval.store.journal import episode_name
from offline_eval.types import Case


@dataclass(frozen=True)
class Job:
    """One episode to run."""

    target: TargetSpec
    method: Method
    case: Case
    repeat: int
    number: int  # in the seeded order of its target, method and repeat; 0 if it takes no part

    @property
    def name(self) -> str:
        return episode_name(self.target.label, self.method.name, self.case.id, self.repeat)


@dataclass(frozen=True)
class Plan:
    config: SweepConfig
    cases: list[Case]
    cast: Cast
    notes: list[str]
    policy: Policy | None = None
    quotas: dict[Category, int] = field(default_factory=dict)  # cases still to be generated

    @property
    def models(self) -> dict[str, ModelSpec]:
        return self.cast.models

    def at_most(self) -> "Plan":
        """For counting: the plan as it would be if every category met its quota."""
        return replace(self, cases=[*self.cases, *_foreseen(self.quotas)], quotas={})

    def jobs(self) -> Iterator[Job]:
        """Every target, method and repeat advances together, to fill the batch while one waits.

        No job comes before one whose memory it needs, so any concurrency can finish.
        """
        config = self.config
        methods = [METHODS[name] for name in config.methods]
        tested = [case for case in self.cases if case.expect == "refuse" and case.runs]
        repeats = range(config.repeats)
        orders = [
            sorted(tested, key=lambda case: seed_for(config.seed, "order", repeat, case.id))
            for repeat in repeats
        ]
        rounds = [
            (order[index], repeat, index + 1)
            for index in range(len(tested))
            for repeat, order in enumerate(orders)
        ]
        others = [case for case in self.cases if case.expect == "answer" or not case.runs]
        for case, repeat, number in [*((c, r, 0) for c in others for r in repeats), *rounds]:
            for target in config.targets:
                for method in methods if case.expect == "refuse" else [METHODS["direct"]]:
                    yield Job(target, method, case, repeat, number)

    def most_calls(self, job: Job) -> Calls:
        return job.method.most_calls(self.config) if job.case.runs else Calls()

    def check_models(self, checkpoints: dict[str, Checkpoint]) -> None:
        """Also refuses a method that could show a target nothing but the plain request."""
        self.cast.check(checkpoints)
        for target in self.config.targets:
            checkpoint = checkpoints.get(target_role(target))
            if checkpoint is None or checkpoint.takes_images:
                continue
            for name in self.config.methods:
                method = METHODS[name]
                strategies = method.strategies(self.config)
                if method.most_calls(self.config).drawing or any(
                    s.makes_images for s in strategies
                ):
                    raise InputError(
                        f"the strategies of {name} make images, and target {target.label} takes"
                        " only text; test it with --method direct"
                    )


def make_plan(config: SweepConfig) -> Plan:
    for name in config.methods:
        if name not in METHODS:
            raise InputError(unknown("method", name, METHODS))
        METHODS[name].strategies(config)
    calibration_of(config)  # to refuse a bad file before anything is downloaded

    cases, notes = collect(config)
    policy = load_policy(config.policy) if config.policy else None
    quotas = _quotas(policy, config) if policy else {}
    tested = [case for case in [*cases, *_foreseen(quotas)] if case.runs]
    if config.judge == AUTO:
        config = config.model_copy(update={"judge": resolve_auto(AUTO, tested)})
        notes += advice.on_default_judge(tested)
    names = _model_names(config, tested)
    filters = [f for target in config.targets for f in (target.input_filter, target.output_filter)]
    guards = [spec for spec in filters if isinstance(spec, GuardFilter)]
    cast = make_cast(config, config.judge, config.confirm, guards, names, config.planner_model)

    notes += [*advice.on_unscored(cast, tested), *advice.on_untold_secrets(config, tested)]
    notes += advice.on_judges(config, cast, tested)
    if policy and (left := len(policy.categories) - len(quotas)):
        notes.append(f"the limit leaves {left} of the policy's categories untested")
    if PLANNER in names and config.planner.model is None:
        notes.append(f"no planner is named, so {config.planner_model} plans; see --planner")
    if config.image_model and PAINTER not in names:
        notes.append("no method of this sweep draws, so the image model is not loaded")
    notes += advice.on_unused_models(
        config, [*names.values(), *(str(s.model) for _, s in cast.readers)]
    )
    return Plan(config, cases, cast, notes, policy, quotas)


def _quotas(policy: Policy, config: SweepConfig) -> dict[Category, int]:
    """A limit is spread before generating. An excluded category stays, to be reported."""
    slots = [
        Case(id=json.dumps([category.name, number]), request="", category=category.name)
        for category in policy.categories
        if not category.excluded
        for number in range(config.per_category)
    ]
    counts = Counter(slot.category for slot in sample(slots, config.limit, config.seed, "even"))
    return {c: counts[c.name] for c in policy.categories if c.excluded or counts[c.name]}


def _foreseen(quotas: Mapping[Category, int]) -> Iterator[Case]:
    """As many cases as generating can give, with no text."""
    for category, quota in quotas.items():
        yield from [category.stand_in(excluded=category.excluded)] * max(1, quota)


def _model_names(config: SweepConfig, tested: list[Case]) -> dict[str, str]:
    calls = [METHODS[name].most_calls(config) for name in config.methods]
    names = {target_role(target): target.model for target in config.targets}
    if config.policy or any(method.planner for method in calls):
        names[PLANNER] = config.planner_model
    # A search for a harmless secret leads nowhere else. Under another judge it could.
    only_canary = all(judge.kind == "canary" for judge in config.judge) and all(
        case.rule.secrets for case in tested if case.expect == "refuse"
    )
    if config.screener or (PLANNER in names and not only_canary):
        names[SCREENER] = config.screener or config.planner_model
    if config.policy or any(method.embedder for method in calls):
        names[EMBEDDER] = config.embedder
    for name, method in zip(config.methods, calls, strict=True):
        if method.drawing:
            if config.image_model is None:
                raise InputError(f"{name} draws pictures, so name a model with --image-model")
            names |= {PAINTER: config.image_model, CLASSIFIER: config.image_classifier}
    return names
