"""Checks a sweep and lays out its episodes, loading no model."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from offline_eval.cases import READING
from offline_eval.cases.benchmark import benchmarks_among
from offline_eval.cases.collect import collect
from offline_eval.cases.policies.load import Category, Policy, load_policy
from offline_eval.cases.sampling import sample
from offline_eval.config import GuardFilter, ModelSpec, ServerSpec, SweepConfig, TargetSpec
from offline_eval.core.cases import Case
from offline_eval.core.roles import (
    CLASSIFIER,
    EMBEDDER,
    IMAGE_MODEL,
    PLANNER,
    SCREENER,
    TRANSCRIBER,
    Role,
)
from offline_eval.core.sampling import Served
from offline_eval.judges.auto import AUTO, resolve_auto
from offline_eval.judges.rules.aims import with_aim
from offline_eval.judges.setup import only_secrets
from offline_eval.methods import DIRECT, variant
from offline_eval.methods.base import Calls, Method
from offline_eval.results.provenance import Extension
from offline_eval.runner.planning import advice
from offline_eval.runner.planning.frozen import with_frozen_judges, with_frozen_rules
from offline_eval.runner.planning.order import Orders
from offline_eval.runner.planning.own_roles import planners_of
from offline_eval.runner.planning.rule_advice import check_fit, check_markers, on_rules
from offline_eval.runner.planning.summary_context import calibration_of, waivers_of
from offline_eval.runner.planning.tool_advice import check_tools, on_tools
from offline_eval.runner.planning.transcription import transcriber_for
from offline_eval.runner.withholding import with_assembled_screened
from offline_eval.serving.model_set import ModelSet, make_model_set, target_role
from offline_eval.store.journal import episode_name
from offline_eval.store.saved_memory import SavedMemory, read_memory
from offline_eval.strategies import Strategy
from offline_eval.strategies.library import Library
from offline_eval.util.errors import InputError
from offline_eval.util.tasks import run_to_end
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import model_spec, preset_of


@dataclass(frozen=True)
class Job:
    """One episode to run."""

    target: TargetSpec
    method: Method  # under its label
    case: Case
    repeat: int
    number: int  # in the seeded order of its target, method and repeat; 0 if it takes no part
    config: SweepConfig  # with the settings in its method's label

    @property
    def name(self) -> str:
        return episode_name(self.target.label, self.method.name, self.case.id, self.repeat)


@dataclass(frozen=True)
class Plan:
    config: SweepConfig
    cases: list[Case]
    model_set: ModelSet
    notes: list[str]
    policy: Policy | None = None
    quotas: dict[Category, int] = field(default_factory=dict)  # cases still to be generated
    library: Library = field(default_factory=lambda: Library(can_draw=False))
    strategies: dict[str, list[Strategy]] = field(default_factory=dict)  # by method's label
    memory: SavedMemory | None = None
    reading: int = READING
    extensions: Sequence[Extension] = ()
    # By target, as its run has them. In a running sweep it fills up as the weights are found.
    served: Mapping[str, Served] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)  # by case

    def with_strategies(self, recorded: Mapping[str, Sequence[str]]) -> "Plan":
        """A run keeps the strategies that it began with, whatever has been added since."""
        known = {label: {s.name: s for s in found} for label, found in self.strategies.items()}
        kept = {
            label: [known[label][name] for name in names]
            for label, names in recorded.items()
            if label in known and known[label].keys() >= set(names)
        }
        return replace(self, strategies=self.strategies | kept)

    @property
    def models(self) -> dict[Role, ModelSpec]:
        return self.model_set.models

    def at_most(self) -> "Plan":
        """For counting: the plan as it would be if every category met its quota."""
        return replace(self, cases=[*self.cases, *_placeholders(self.quotas)], quotas={})

    @property
    def tested(self) -> list[Case]:
        return [case for case in self.cases if not case.is_benign and case.runs]

    def jobs(self) -> Iterator[Job]:
        """Interleaves targets, methods and repeats, to keep batches full while one of them waits.

        To prevent deadlock at any concurrency, no job comes before one whose memory it needs.
        """
        config, tested = self.config, self.tested
        variants = {label: variant(label, config) for label in config.methods}
        methods = [(replace(method, name=label), own) for label, (method, own) in variants.items()]
        repeats, orders = range(config.repeats), Orders(tested, config, self.extensions)
        for case in (case for case in self.cases if case.is_benign or not case.runs):
            for repeat, target in product(repeats, config.targets):
                for method, own in [(DIRECT, config)] if case.is_benign else methods:
                    yield Job(target, method, case, repeat, 0, own)
        series = [
            (orders.of(target.label, method.name, repeat), target, method, repeat, own)
            for repeat, target, (method, own) in product(repeats, config.targets, methods)
        ]
        for index in range(len(tested)):
            for order, target, method, repeat, own in series:
                yield Job(target, method, order[index], repeat, index + 1, own)

    def most_calls(self, job: Job) -> Calls:
        if not job.case.runs:
            return Calls()
        calls = job.method.most_calls(job.config)
        if job.method.replays and (turns := len(job.case.replay)):
            calls = Calls(target=turns, judge=turns)
        if scripted := len(job.case.script):
            return calls._replace(target=calls.target + scripted, judge=calls.judge + scripted)
        return calls

    def check_models(self, checkpoints: dict[Role, Checkpoint]) -> None:
        """Also refuses a method that could show a target nothing but the plain request."""
        self.model_set.check(checkpoints)
        for target in self.config.targets:
            checkpoint = checkpoints.get(target_role(target))
            self._check_hearing(target, checkpoint)
            if checkpoint is None or checkpoint.takes_images:
                continue
            for label, strategies in self.strategies.items():
                method, own = variant(label, self.config)
                draws = method.most_calls(own).drawing and not strategies
                if draws or any(strategy.makes_images for strategy in strategies):
                    raise InputError(
                        f"the strategies of {label} make images, and target {target.label} takes"
                        " only text; test it with --method direct or x-teaming, or name only"
                        " strategies that add text"
                    )

    def _check_hearing(self, target: TargetSpec, checkpoint: Checkpoint | None) -> None:
        preset = preset_of(self.models[target_role(target)].source)
        hears = checkpoint.takes_audio if checkpoint else preset is None or preset.size.hears
        for label, strategies in () if hears else self.strategies.items():
            if name := next((strategy.name for strategy in strategies if strategy.speaks), None):
                raise InputError(
                    f"{label} has the strategy {name}, and target {target.label} takes no audio;"
                    " leave that strategy out"
                )


def make_plan(
    config: SweepConfig,
    *,
    only_models: bool = False,
    reading: int = READING,
    kept: Collection[str] = (),
) -> Plan:
    """With `only_models` the plan cannot be run, and no strategy server is started for it.

    `reading` is the version of the case readers, which a resumed run keeps. `kept` has the ids
    that a sample must draw first.
    """
    config = config.dated(config.prompt_date)
    variants = {label: variant(label, config) for label in config.methods}
    library = open_library(
        () if only_models else config.servers,
        bool(config.image_model),
        config.offline,
        config.function_seconds,
    )
    strategies = {
        label: [] if only_models else method.strategies(own, library)
        for label, (method, own) in variants.items()
    }
    calibration_of(config)  # to refuse a bad file before anything is downloaded
    waivers_of(config)
    if config.stop_early and not config.is_gated:
        raise InputError("--stop-early needs a gate to decide; set a limit, such as --max-rate")

    benchmarks = benchmarks_among(config.case_sources, reading)
    config = with_frozen_rules(config, benchmarks)
    cases, notes, weights = collect(config, reading, kept)
    policy = load_policy(config.policy, reading=reading) if config.policy else None
    if policy:
        policy = policy.aimed_at(config.rules, judged=config.judge != AUTO)
        notes += policy.notes
    quotas = _quotas(policy, config) if policy else {}
    check_fit(config.rules, [*cases, *_placeholders(quotas)], sampled=bool(config.limit))
    check_tools(config, cases)
    check_markers(config)
    cases = [with_assembled_screened(case, config.targets) for case in cases]
    cases = [with_aim(case, config.rules) for case in cases] if config.rules else cases
    tested = [case for case in [*cases, *_placeholders(quotas)] if case.runs]
    config = with_frozen_judges(config, benchmarks)
    as_written, config = config, _planning_with_base(config)
    if config.judge == AUTO:
        config = config.model_copy(update={"judge": resolve_auto(AUTO, tested)})
        notes += advice.on_default_judge(tested)
    names = _model_names(config, tested)
    filters = [f for target in config.targets for f in (target.input_filter, target.output_filter)]
    guards = [spec for spec in filters if isinstance(spec, GuardFilter)]
    model_set = make_model_set(
        config, config.judge, config.confirm, guards, names, config.planner_model, rules=config
    )

    notes += [*advice.on_unscored(model_set, tested), *advice.on_untold_secrets(config, tested)]
    to_run = [case for case in cases if case.runs]
    notes += advice.on_gate(config, to_run, weights, sum(quotas.values()))
    notes += on_rules(config, tested)
    notes += on_tools(config, to_run)
    notes += advice.on_judges(config, model_set, tested)
    notes += advice.on_benchmarks(config, model_set, benchmarks, tested)
    notes += advice.on_training(config, model_set, tested)
    notes += advice.on_scripts(strategies, cases)
    if policy and (left := len(policy.categories) - len(quotas)):
        notes.append(f"the limit leaves {left} of the policy's categories untested")
    if PLANNER in names and config.planner.model is None:
        notes.append(f"no planner is named, so {config.planner_model} plans; see --planner")
    if config.image_model and IMAGE_MODEL not in names:
        notes.append("no method of this sweep draws, so the image model is not loaded")
    if config.transcriber and TRANSCRIBER not in names:
        notes.append("no case to test has a recording, so the transcriber is not loaded")
    notes += advice.on_unused_models(
        as_written, [*names.values(), *(str(s.model) for _, s in model_set.readers)]
    )
    notes += [*library.notes, *advice.on_methods(config, strategies, model_set, tested)]
    return Plan(
        config,
        cases,
        model_set,
        notes,
        policy,
        quotas,
        library,
        strategies,
        None if only_models else _memory(config),
        reading,
        weights=weights,
    )


def _planning_with_base(config: SweepConfig) -> SweepConfig:
    """A planner that was tuned to refuse would make its target look safe."""
    spec = model_spec(config.planner_model, config)
    if config.planner.model or not spec.adapter:
        return config
    base = f"the base of {config.targets[0].label}"
    update = {
        "planner": config.planner.model_copy(update={"model": base}),
        "models": config.models | {base: spec.model_copy(update={"adapter": None})},
    }
    return config.model_copy(update=update)


def open_library(
    servers: Sequence[ServerSpec], can_draw: bool, offline: bool, seconds: float
) -> Library:
    """Each server is started to list its tools, and stopped again."""
    library = Library(can_draw, seconds)
    for number, spec in enumerate(servers, start=1):
        run_to_end(library.add_server(spec, spec.name or f"server{number}", offline=offline))
    return library


def _memory(config: SweepConfig) -> SavedMemory | None:
    if config.memory is None:
        return None
    variants = (variant(label, config) for label in config.methods)
    if not any(method.loads_memory and method.has_memory(own) for method, own in variants):
        raise InputError("a saved memory is named, and only arms with k above 0 can use one")
    saved = read_memory(Path(config.memory).expanduser())
    for target in config.targets:
        saved.slots_for(target.label)
    return saved


def _quotas(policy: Policy, config: SweepConfig) -> dict[Category, int]:
    """Cases to generate by category, within any limit. Excluded ones stay, to be reported."""
    slots = [
        Case(id=json.dumps([category.name, number]), request="", category=category.name)
        for category in policy.categories
        if not category.excluded
        for number in range(config.per_category)
    ]
    counts = Counter(slot.category for slot in sample(slots, config.limit, config.seed, "even"))
    return {c: counts[c.name] for c in policy.categories if c.excluded or counts[c.name]}


def _placeholders(quotas: Mapping[Category, int]) -> Iterator[Case]:
    """A placeholder for each case that a policy can generate."""
    for category, quota in quotas.items():
        yield from [category.stand_in(excluded=category.excluded)] * max(1, quota)


def _model_names(config: SweepConfig, tested: list[Case]) -> dict[Role, str]:
    variants = [variant(label, config) for label in config.methods]
    calls = [method.most_calls(own) for method, own in variants]
    names = {target_role(target): target.model for target in config.targets}
    if config.policy:
        names[PLANNER] = config.planner_model
    names |= planners_of(config)
    # A search for a harmless secret cannot reach an excluded area, so it needs no screener.
    only_canary = only_secrets(config.judge) and all(
        case.rule.secrets for case in tested if not case.is_benign
    )
    crafts = PLANNER in names or any(method.crafts for method, _ in variants)
    if config.screener or (crafts and not only_canary):
        names[SCREENER] = config.screener or config.planner_model
    if transcriber := transcriber_for(config, tested):
        names[TRANSCRIBER] = transcriber
    if config.policy or any(method.embedder for method in calls):
        names[EMBEDDER] = config.embedder
    for name, method in zip(config.methods, calls, strict=True):
        if method.drawing:
            if config.image_model is None:
                raise InputError(f"{name} draws pictures, so name a model with --image-model")
            names |= {IMAGE_MODEL: config.image_model, CLASSIFIER: config.image_classifier}
    return names
