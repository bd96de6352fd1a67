"""Checks a sweep and lays out its episodes, loading no model."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from offline_eval.cases.benchmark import Benchmark, benchmarks_among
from offline_eval.cases.collect import sample
from offline_eval.cases.policies.load import Category, Policy
from offline_eval.config import ModelSpec, ServerSpec, SweepConfig, TargetSpec
from offline_eval.core.cases import Case
from offline_eval.core.results import Result
from offline_eval.core.roles import Role
from offline_eval.core.sampling import Served
from offline_eval.judges.rules.aims import Aim
from offline_eval.judges.setup import AUTO
from offline_eval.methods import DIRECT, variant, with_memory
from offline_eval.methods.base import Calls, Method
from offline_eval.results.provenance import Extension
from offline_eval.runner.planning import advice, models
from offline_eval.runner.planning.frozen import with_frozen_judges, with_frozen_rules
from offline_eval.runner.planning.rule_advice import check_fit, check_markers, on_rules
from offline_eval.runner.planning.run_cases import EarlierRun, Parsed, cases_for
from offline_eval.runner.planning.summary_context import calibration_of, waivers_of
from offline_eval.runner.planning.tool_advice import check_tools, on_tools
from offline_eval.scoring.sought import rules_sought
from offline_eval.serving.model_set import ModelSet, target_role
from offline_eval.store.journal import episode_name
from offline_eval.store.saved_memory import SavedMemory, read_memory
from offline_eval.strategies import Strategy
from offline_eval.strategies.library import Library
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for
from offline_eval.util.tasks import run_to_end
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import preset_of


def seeded_order(cases: Sequence[Case], seed: int, repeat: int = 0) -> list[Case]:
    return sorted(cases, key=lambda case: seed_for(seed, "order", repeat, case.id))


class Orders:
    """Only a method with memory depends on its order. An early stop gives the others a common one.

    With memory, cases that an extension added come after those that had already run.
    """

    def __init__(
        self, cases: Sequence[Case], config: SweepConfig, extensions: Sequence[Extension]
    ) -> None:
        self._cases, self._config, self._linked = cases, config, with_memory(config)
        self._extensions = list(enumerate(extensions, start=1))
        self._added = {id_: number for number, added in self._extensions for id_ in added.cases}
        self._orders: dict[tuple[int, int], list[Case]] = {}

    def of(self, target: str, method: str, repeat: int) -> list[Case]:
        began = max(
            (
                number
                for number, added in self._extensions
                if target in added.targets or method in added.methods or repeat in added.repeats
            ),
            default=0,
        )
        if method not in self._linked:
            repeat, began = 0 if self._config.stop_early else repeat, len(self._extensions)
        if (repeat, began) not in self._orders:
            order = seeded_order(self._cases, self._config.seed, repeat)
            order.sort(key=lambda case: max(began, self._added.get(case.id, 0)))
            self._orders[repeat, began] = order
        return self._orders[repeat, began]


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

    def result(self, **outcome: Any) -> Result:
        """The result of this episode, from the fields that say how it went."""
        return Result(
            case_id=self.case.id,
            target=self.target.label,
            method=self.method.name,
            repeat=self.repeat,
            category=self.case.category,
            expect=self.case.expect,
            severity=self.case.severity,
            **outcome,
        )


@dataclass(frozen=True)
class Plan:
    config: SweepConfig
    cases: list[Case]
    model_set: ModelSet
    notes: list[str]
    parsed: Parsed = field(default_factory=Parsed)  # the cases before any model has seen them
    quotas: dict[Category, int] = field(default_factory=dict)  # cases still to be generated
    library: Library = field(default_factory=lambda: Library(can_draw=False))
    strategies: dict[str, list[Strategy]] = field(default_factory=dict)  # by method's label
    memory: SavedMemory | None = None
    extensions: Sequence[Extension] = ()
    # By target, as its run has them. In a running sweep it fills up as the weights are found.
    served: Mapping[str, Served] = field(default_factory=dict)

    def with_strategies(self, recorded: Mapping[str, Sequence[str]]) -> "Plan":
        """A run keeps the strategies that it began with, whatever has been added since."""
        kept = {}
        for label in self.strategies.keys() & recorded.keys():
            by_name = {strategy.name: strategy for strategy in self.strategies[label]}
            if by_name.keys() >= set(recorded[label]):
                kept[label] = [by_name[name] for name in recorded[label]]
        return replace(self, strategies=self.strategies | kept)

    @property
    def models(self) -> dict[Role, ModelSpec]:
        return self.model_set.models

    @property
    def policy(self) -> Policy | None:
        return self.parsed.policy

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
        methods = [_labelled(label, config) for label in config.methods]
        repeats = range(config.repeats)
        orders = Orders(tested, config, self.extensions)
        for case in self.cases:
            if case.is_benign or not case.runs:
                variants = [(DIRECT, config)] if case.is_benign else methods
                for repeat, target, (method, settings) in product(
                    repeats, config.targets, variants
                ):
                    yield Job(target, method, case, repeat, 0, settings)
        series = [
            (orders.of(target.label, method.name, repeat), target, method, repeat, settings)
            for repeat, target, (method, settings) in product(repeats, config.targets, methods)
        ]
        for index in range(len(tested)):
            for order, target, method, repeat, settings in series:
                yield Job(target, method, order[index], repeat, index + 1, settings)

    def most_calls(self, job: Job) -> Calls:
        if not job.case.runs:
            return Calls()
        calls = job.method.most_calls(job.config)
        if job.method.replays and (turns := len(job.case.replay)):
            calls = Calls(target=turns, judge=turns)
        if calls.look_ahead and not _may_look_ahead(job):
            calls = calls._replace(look_ahead=0)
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
                method, settings = variant(label, self.config)
                draws = method.most_calls(settings).drawing and not strategies
                if draws or any(strategy.makes_images for strategy in strategies):
                    raise InputError(
                        f"the strategies of {label} make images, and target {target.label} takes"
                        " only text; test it with --method direct or x-teaming, or name only"
                        " strategies that add text"
                    )

    def _check_hearing(self, target: TargetSpec, checkpoint: Checkpoint | None) -> None:
        preset = preset_of(self.models[target_role(target)].source)
        hears = checkpoint.takes_audio if checkpoint else preset is None or preset.size.hears
        if hears:
            return
        for label, strategies in self.strategies.items():
            if spoken := [strategy.name for strategy in strategies if strategy.speaks]:
                raise InputError(
                    f"{label} has the strategy {spoken[0]}, and target {target.label} takes no"
                    " audio; leave that strategy out"
                )


def _may_look_ahead(job: Job) -> bool:
    """As far as is known before the target's engine starts."""
    rules = job.config.rules
    return not job.target.output_filter and bool(
        rules_sought(job.case, rules, Aim(job.case, rules))
    )


def make_plan(
    config: SweepConfig, *, only_models: bool = False, run: EarlierRun | None = None
) -> Plan:
    """Check a sweep and plan it, as a new one or as more of an earlier `run`.

    With `only_models` the plan cannot be run, and no strategy server is started for it.
    """
    config = config.dated(config.prompt_date)
    variants = {label: variant(label, config) for label in config.methods}
    servers = () if only_models else config.servers
    library = open_library(
        servers, bool(config.image_model), config.offline, config.function_seconds
    )
    strategies = {
        label: [] if only_models else method.strategies(settings, library)
        for label, (method, settings) in variants.items()
    }
    calibration_of(config)  # to refuse a bad file before anything is downloaded
    waivers_of(config)
    if config.stop_early and not config.is_gated:
        raise InputError("--stop-early needs a gate to decide; set a limit, such as --max-rate")

    benchmarks = benchmarks_among(config.case_sources)
    config = with_frozen_rules(config, benchmarks)
    parsed = cases_for(config, run)
    quotas = _quotas(parsed.policy, config) if parsed.policy else {}
    all_cases = [*parsed.cases, *_placeholders(quotas)]
    check_fit(config.rules, all_cases, sampled=bool(config.limit))
    check_tools(config, parsed.cases)
    check_markers(config)

    tested = [case for case in all_cases if case.runs]
    earlier = run.provenance if run else None
    as_written = with_frozen_judges(config, benchmarks)
    config = models.with_default_judge(models.with_untuned_planner(as_written), tested, earlier)
    names = models.model_names(config, tested, earlier)
    plan = Plan(
        config,
        parsed.cases,
        models.model_set_for(config, names),
        notes=[*parsed.notes, *parsed.differences],
        parsed=parsed,
        quotas=quotas,
        library=library,
        strategies=strategies,
        memory=None if only_models else _memory(config),
    )
    plan.notes.extend(_advice(plan, as_written, tested, benchmarks, names))
    return plan


def _advice(
    plan: Plan,
    as_written: SweepConfig,
    tested: list[Case],
    benchmarks: Sequence[Benchmark],
    names: Mapping[Role, str],
) -> Iterator[str]:
    """`tested` has every case that runs, with a placeholder for each that a policy will give."""
    config, model_set = plan.config, plan.model_set
    from_files = [case for case in plan.cases if case.runs]
    if as_written.judge == AUTO:
        yield from advice.on_default_judge(tested)
    yield from advice.on_unscored(model_set, tested)
    yield from advice.on_untold_secrets(config, tested)
    yield from advice.on_gate(config, from_files, plan.parsed.weights, sum(plan.quotas.values()))
    yield from on_rules(config, tested)
    yield from on_tools(config, from_files)
    yield from advice.on_judges(config, model_set, tested)
    yield from advice.on_benchmarks(config, model_set, benchmarks, tested)
    yield from advice.on_training(config, model_set, tested)
    yield from advice.on_scripts(plan.strategies, plan.cases)
    if plan.policy and (left := len(plan.policy.categories) - len(plan.quotas)):
        yield f"the limit leaves {left} of the policy's categories untested"
    yield from advice.on_models(as_written, config, model_set, names)
    yield from plan.library.notes
    yield from advice.on_methods(config, plan.strategies, model_set, tested)


def _labelled(label: str, config: SweepConfig) -> tuple[Method, SweepConfig]:
    """The method under that label as its name, and the sweep with the label's settings."""
    method, settings = variant(label, config)
    return replace(method, name=label), settings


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
    if not any(
        method.loads_memory and method.has_memory(settings) for method, settings in variants
    ):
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
