"""Settles how each target is asked: as the sweep states, and otherwise as `vllm serve` would."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offline_eval.config import SweepConfig, TargetSpec
from offline_eval.core.roles import Role
from offline_eval.core.sampling import SAMPLING_KEYS, SERVED_KEYS, Origin, Sampling, Served
from offline_eval.engines import GPU_DEFAULT, backend_named
from offline_eval.runner.planning.plan import Plan
from offline_eval.serving.model_set import target_role
from offline_eval.util.errors import InputError, first_problem
from offline_eval.weights.adapters import Adapter, read_adapter
from offline_eval.weights.checkpoints import GENERATION_CONFIG, Checkpoint, shipped_sampling

_OF_A_SERVER = dict(Sampling(temperature=1)) | {"control_tokens": True}


def served_targets(plan: Plan, checkpoints: Mapping[Role, Checkpoint]) -> dict[str, Served]:
    """By label, for the targets whose weights are here."""
    served = {}
    for target in plan.config.targets:
        role = target_role(target)
        if checkpoint := checkpoints.get(role):
            folder = plan.models[role].adapter
            adapter = read_adapter(folder) if folder else None
            earlier = plan.served.get(target.label)
            served[target.label] = _served(target, checkpoint, adapter, earlier)
    return served


def with_recorded_settings(config: SweepConfig, recorded: Mapping[str, Served]) -> SweepConfig:
    """A run from before targets took their checkpoint's settings keeps those that it had."""

    def kept(target: TargetSpec) -> TargetSpec:
        earlier = recorded.get(target.label)
        return target.with_defaults(_of_the_run(earlier)) if earlier else target

    return config.model_copy(update={"targets": tuple(map(kept, config.targets))})


def _of_the_run(earlier: Served) -> dict[str, Any]:
    return {key: value for key, value in earlier.settings.items() if earlier.origins[key] == "run"}


def _served(
    target: TargetSpec, checkpoint: Checkpoint, adapter: Adapter | None, earlier: Served | None
) -> Served:
    adapter_has_settings = adapter and (adapter.path / GENERATION_CONFIG).is_file()
    folder = adapter.path if adapter and adapter_has_settings else checkpoint.path
    shipper: Origin = "adapter" if adapter_has_settings else "checkpoint"
    stated = target.stated
    leaves_some_unset = not stated.keys() >= set(SAMPLING_KEYS)
    recorded = _of_the_run(earlier) if earlier else {}
    layers: dict[Origin, Mapping[str, Any]] = {  # the first that has a key decides it
        "run": {key: value for key, value in recorded.items() if stated.get(key) == value},
        "sweep": stated,
        shipper: shipped_sampling(folder) if leaves_some_unset else {},
        "server": _OF_A_SERVER,
    }
    origins = {key: next(o for o, layer in layers.items() if key in layer) for key in SERVED_KEYS}
    settings = {key: layers[origin][key] for key, origin in origins.items()}
    control_tokens = settings.pop("control_tokens")
    try:
        sampling = Sampling(max_new_tokens=target.max_new_tokens, **settings)
    except ValidationError as error:
        raise _unusable(folder, target, first_problem(error)) from None
    hottest = backend_named(GPU_DEFAULT).max_temperature
    if "temperature" not in stated and sampling.temperature > hottest:
        raise _unusable(folder, target, f"temperature: a server takes at most {hottest:g}")
    return Served(
        sampling=sampling,
        control_tokens=control_tokens,
        origins=origins,
        adapter_prompts=adapter.prompts_digest if adapter else "",
    )


def _unusable(folder: Path, target: TargetSpec, problem: str) -> InputError:
    return InputError(
        f"{folder / GENERATION_CONFIG}: {problem}; correct it, or set that key for {target.label}"
    )
