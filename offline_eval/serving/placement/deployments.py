"""Each distinct model of a command, with its engine, its device and the memory that it needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from offline_eval.config import ModelSpec
from offline_eval.core.roles import CLASSIFIER, IMAGE_MODEL, TRANSCRIBER, Role
from offline_eval.engines import BACKENDS, GPU_DEFAULT, Backend, chosen_backend
from offline_eval.engines.memory import Need, need_of_chat, weights_of
from offline_eval.util.errors import InputError
from offline_eval.util.formats import GIB
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import Size, preset_of
from offline_eval.weights.quantisation import missing_packages
from offline_eval.weights.sizes import size_of

_SPANS = (1, 2, 4, 8, 16)
_CPU_WORKING = GIB / 4  # an allowance, not a measurement
_TASKS = {IMAGE_MODEL: "draw", TRANSCRIBER: "transcribe"}


@dataclass(frozen=True, eq=False)
class Deployment:
    """One model, for all the roles that share it."""

    roles: tuple[Role, ...]
    spec: ModelSpec
    size: Size
    nominal: bool  # the size is the preset's, because the files are not downloaded yet
    backend: Backend
    on_gpu: bool

    @property
    def engine(self) -> str:
        return self.backend.name

    @property
    def name(self) -> str:
        return " and ".join(self.roles)

    @property
    def only_target(self) -> bool:
        return all(role.is_target for role in self.roles)

    @property
    def dtype(self) -> str:
        return "float32" if self.spec.dtype == "auto" and not self.on_gpu else self.spec.dtype

    @cached_property
    def spans(self) -> list[int]:
        """The numbers of cards that it can run on. vLLM gives each card whole attention heads."""
        if self.spec.gpus:
            return [max(1, int(self.spec.gpus))]
        can_span = self.backend.spans_gpus and self.on_gpu
        return [span for span in _SPANS if span == 1 or (can_span and self.splits_into(span))]

    def splits_into(self, cards: int) -> bool:
        keys = self.size.kv_heads or 1
        return self.size.heads % cards == 0 and (keys % cards == 0 or cards % keys == 0)

    def need(self, cards: int = 1) -> Need:
        if self.on_gpu and self.roles[0].is_chat:
            return need_of_chat(self.size, self.spec, self.backend, cards)
        weights = weights_of(self.size, self.backend.dtype or self.dtype, self.backend)
        # No cache is set aside on a CPU, where a batch keeps to the memory that is free.
        return Need(weights, 0, self.backend.buffer_bytes if self.on_gpu else _CPU_WORKING)


def check_engines(models: Mapping[Role, ModelSpec]) -> None:
    """Refuse settings that are wrong on any hardware, such as an unknown engine."""
    for role, spec in models.items():
        chosen_backend(spec.engine)
        if spec.gpus and spec.device == "cpu":
            raise InputError(f"{role} has both `gpus` and device cpu; remove one")
        if spec.gpus and spec.gpus > 1 and not spec.gpus.is_integer():
            raise InputError(f"{role} asks for {spec.gpus:g} GPUs; above 1, give a whole number")


def check_temperatures(deployment: Deployment, temperatures: Mapping[Role, float]) -> None:
    backend = deployment.backend
    for role in deployment.roles:
        if temperatures.get(role, 0) > backend.max_temperature:
            raise InputError(
                f"the {role} has a temperature of {temperatures[role]:g}, and"
                f" {backend.title or backend.name} takes at most {backend.max_temperature:g}"
            )


def missing_extras(
    models: Mapping[Role, ModelSpec], checkpoints: Mapping[Role, Checkpoint]
) -> list[str]:
    problems = {}
    for role, spec in models.items():
        is_gguf = spec.file or (role in checkpoints and checkpoints[role].format == "gguf")
        backend = chosen_backend(spec.engine)
        if is_gguf and not (backend and backend.runs("gguf")):
            backend = next(other for other in BACKENDS if other.runs("gguf"))
        if role.is_chat and backend and not backend.installed:
            problems[backend.name] = (
                f"{role} asks for {backend.title or backend.package}, which is not installed; add"
                f' the `{backend.name}` extra, as in `pip install ".[{backend.name}]"`'
            )
    return list(problems.values())


def check_extras(models: Mapping[Role, ModelSpec], checkpoints: Mapping[Role, Checkpoint]) -> None:
    if problems := missing_extras(models, checkpoints):
        raise InputError("\n".join(problems))


def deployments_of(
    models: Mapping[Role, ModelSpec],
    checkpoints: Mapping[Role, Checkpoint],
    *,
    has_gpus: bool,
    has_vllm: bool,
) -> list[Deployment]:
    """Group the roles that have the same model. A model of unknown size is left out."""
    groups: dict[tuple[str, str], list[Role]] = {}
    for role, spec in models.items():
        if role != CLASSIFIER:
            key = "" if role.is_chat else role, spec.model_dump_json()
            groups.setdefault(key, []).append(role)

    def size_in(role: Role) -> Size | None:
        preset = preset_of(models[role].source)
        return size_of(checkpoints[role]) if role in checkpoints else preset and preset.size

    deployments = []
    for first, *others in groups.values():
        spec, size = models[first], size_in(first)
        if size is None:
            continue
        if first == IMAGE_MODEL and (classifier := size_in(CLASSIFIER)):  # in float32, in its actor
            size = size._replace(parameters=size.parameters + 2 * classifier.parameters)
        on_gpu = bool(spec.gpus) or spec.device == "cuda" or (spec.device != "cpu" and has_gpus)
        backend = _backend_for(first, spec, size, use_gpu_default=on_gpu and has_vllm)
        on_gpu &= not backend.lightweight
        nominal = first not in checkpoints
        deployment = Deployment((first, *others), spec, size, nominal, backend, on_gpu)
        _check_span(deployment)
        _check_packages(deployment)
        deployments.append(deployment)
    return deployments


def _backend_for(role: Role, spec: ModelSpec, size: Size, *, use_gpu_default: bool) -> Backend:
    task = "chat" if role.is_chat else _TASKS.get(role, "embed")
    able = {b.name: b for b in BACKENDS if b.task == task and b.runs(size.format, size.model_type)}
    if not able:
        raise InputError(f"{spec.source} is a {size.format} model, and cannot be the {role}")
    default = next(iter(able.values()))
    beyond_lora = spec.adapter and read_adapter(spec.adapter).beyond_lora
    chosen = chosen_backend(spec.engine) if role.is_chat else None
    if not chosen:
        for_gpus = able.get(GPU_DEFAULT, default)
        can_apply = not (beyond_lora and for_gpus.only_plain_lora)
        return for_gpus if use_gpu_default and can_apply else default
    name, cure = chosen.title or chosen.name, f'give it engine = "{default.name}"'
    if not chosen.runs(size.format, size.model_type):
        raise InputError(f"{name} cannot run {spec.source}; {cure}")
    if beyond_lora and chosen.only_plain_lora:
        raise InputError(f"{name} cannot apply the adapter {spec.adapter}: {beyond_lora}; {cure}")
    return chosen


def _check_packages(deployment: Deployment) -> None:
    packed = deployment.size.packed
    if not packed or not deployment.backend.on_transformers:
        return
    if missing := missing_packages(packed.method):
        raise InputError(
            f"{deployment.spec.source} is quantised with {packed.method}, which on transformers"
            f" needs {' and '.join(missing)}; run `pip install {' '.join(missing)}`, or use vLLM on"
            " a GPU"
        )


def _check_span(deployment: Deployment) -> None:
    cards = deployment.spans[0] if deployment.on_gpu else 1
    if cards > 1 and not deployment.backend.spans_gpus:
        raise InputError(f"{deployment.name} asks for {cards} GPUs, and only vLLM can span several")
    if not deployment.splits_into(cards):
        raise InputError(
            f"{deployment.name} asks for {cards} GPUs, and its {deployment.size.heads} attention"
            f" heads and {deployment.size.kv_heads} key heads do not divide among them"
        )
