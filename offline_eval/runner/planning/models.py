"""Decides which judge a sweep has, and which model it needs in each role."""

from collections.abc import Sequence

from offline_eval.config import SweepConfig, roles_in
from offline_eval.core.cases import Case
from offline_eval.core.roles import (
    CLASSIFIER,
    EMBEDDER,
    IMAGE_MODEL,
    PLANNER,
    SCREENER,
    TRANSCRIBER,
    Role,
    planner_role,
)
from offline_eval.judges.setup import AUTO, only_secrets, resolve_auto
from offline_eval.methods import variant
from offline_eval.results.provenance import Provenance
from offline_eval.serving.model_set import ModelSet, make_model_set, target_role
from offline_eval.util.errors import InputError, unknown
from offline_eval.weights.presets import model_spec

_DEFAULT_TRANSCRIBER = "whisper-small"


def with_default_judge(
    config: SweepConfig, tested: Sequence[Case], earlier: Provenance | None
) -> SweepConfig:
    """A run that needed both of the default's judges keeps them, whatever is excluded later."""
    if earlier and earlier.sweep.judge == AUTO:
        return config
    return config.model_copy(update={"judge": resolve_auto(config.judge, tested)})


def with_untuned_planner(config: SweepConfig) -> SweepConfig:
    """A default planner loses its adapter: one tuned to refuse would make its target look safe."""
    spec = model_spec(config.planner_model, config)
    if config.planner.model or not spec.adapter:
        return config
    base = f"the base of {config.targets[0].label}"
    update = {
        "planner": config.planner.model_copy(update={"model": base}),
        "models": config.models | {base: spec.model_copy(update={"adapter": None})},
    }
    return config.model_copy(update=update)


def model_names(
    config: SweepConfig, tested: Sequence[Case], earlier: Provenance | None
) -> dict[Role, str]:
    """The model in each role but those of judges and filters. Raises InputError."""
    variants = {label: variant(label, config) for label in config.methods}
    calls = {label: method.most_calls(settings) for label, (method, settings) in variants.items()}
    names = {target_role(target): target.model for target in config.targets}
    if config.policy:
        names[PLANNER] = config.planner_model
    names |= _planners(config)

    # A search for a harmless secret cannot reach an excluded area, so it needs no screener. A run
    # that had one keeps it, or the cases that it excluded would run.
    has_only_canaries = only_secrets(config.judge) and all(
        case.rule.secrets for case in tested if not case.is_benign
    )
    had_screener = earlier is not None and SCREENER in earlier.models
    crafts = PLANNER in names or any(method.crafts for method, _ in variants.values())
    if config.screener or (crafts and (had_screener or not has_only_canaries)):
        names[SCREENER] = config.screener or config.planner_model

    if transcriber := _transcriber(config, tested):
        names[TRANSCRIBER] = transcriber
    if config.policy or any(most.embedder for most in calls.values()):
        names[EMBEDDER] = config.embedder
    if drawing := [label for label, most in calls.items() if most.drawing]:
        if config.image_model is None:
            raise InputError(f"{drawing[0]} draws pictures, so name a model with --image-model")
        names |= {IMAGE_MODEL: config.image_model, CLASSIFIER: config.image_classifier}
    return names


def model_set_for(config: SweepConfig, names: dict[Role, str]) -> ModelSet:
    """Those models, with the judges' and the filters'."""
    guards = [guard for target in config.targets for guard in target.guards]
    return make_model_set(
        config, config.judge, config.confirm, guards, names, config.planner_model, rules=config
    )


def _planners(config: SweepConfig) -> dict[Role, str]:
    """Also checks the planner and the judge that a method's label names."""
    planners = {}
    judges = [judge.label for judge in config.judge]
    for label in config.methods:
        method, settings = variant(label, config)
        planner, judge = roles_in(label)
        if judge is not None and judge not in judges:
            raise InputError(f"method {label!r}: {unknown('judge', judge, judges)}")
        if judge and not method.searches:
            raise InputError(f"method {label!r} does not search, so no judge guides it")
        if method.most_calls(settings).planner:
            planners[planner_role(planner)] = planner or config.planner_model
        elif planner:
            raise InputError(f"method {label!r} has no planner")
    return planners


def _transcriber(config: SweepConfig, tested: Sequence[Case]) -> str | None:
    """The default is loaded only for a case that is a recording with no written request."""
    with_audio = [case for case in tested if case.all_media("audio")]
    if any(not case.request for case in with_audio):
        return config.transcriber or _DEFAULT_TRANSCRIBER
    return config.transcriber if with_audio else None
