"""Each distinct model of a command, with its engine, its device and the memory that it needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec

from offline_eval.config import ModelSpec
from offline_eval.core.roles import CLASSIFIER, CLIP, EMBEDDER, IMAGE_MODEL, REFUSAL_EMBEDDER, Role
from offline_eval.engines.launch import Engine
from offline_eval.engines.memory import Need, need_of_chat, weights_of
from offline_eval.util.errors import InputError
from offline_eval.util.units import GIB
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import Size, preset_of
from offline_eval.weights.quantisation import missing_packages
from offline_eval.weights.sizes import size_of

EXTRAS = {"vllm": ("vllm", "vLLM"), "llama-cpp": ("llama_cpp", "llama-cpp-python")}
_NOT_IN_VLLM = ("mllama",)  # Llama Guard 3 Vision's architecture, dropped after vLLM 0.10.2
_SPANS = (1, 2, 4, 8, 16)
# Allowances, not measurements.
_EMBEDDING_WORKING, _DRAWING_WORKING, _CPU_WORKING = 1.5 * GIB, 4 * GIB, GIB / 4


def is_installed(engine: str) -> bool:
    return engine not in EXTRAS or find_spec(EXTRAS[engine][0]) is not None


@dataclass(frozen=True, eq=False)
class Deployment:
    roles: tuple[Role, ...]
    spec: ModelSpec
    size: Size
    nominal: bool  # its size is its preset's, for its files are not here
    engine: Engine
    on_gpu: bool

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
        can_span = self.engine == "vllm" and self.on_gpu
        return [span for span in _SPANS if span == 1 or (can_span and self.splits_into(span))]

    def splits_into(self, cards: int) -> bool:
        keys = self.size.kv_heads or 1
        return self.size.heads % cards == 0 and (keys % cards == 0 or cards % keys == 0)

    def need(self, cards: int = 1) -> Need:
        dtype = "float32" if self.engine == "open-clip" else self.dtype
        if self.on_gpu and self.roles[0].is_chat:
            return need_of_chat(self.size, self.spec, self.engine, cards)
        weights = weights_of(self.size, dtype, self.engine)
        if not self.on_gpu:  # there a batch keeps to the memory that is free
            return Need(weights, 0, _CPU_WORKING)
        drawing = self.engine == "diffusers"
        return Need(weights, 0, _DRAWING_WORKING if drawing else _EMBEDDING_WORKING)


def check_engines(models: Mapping[Role, ModelSpec]) -> None:
    """What is wrong on any hardware."""
    for role, spec in models.items():
        if spec.gpus and spec.device == "cpu":
            raise InputError(f"{role} has both `gpus` and device cpu; remove one")
        if spec.gpus and spec.gpus > 1 and not spec.gpus.is_integer():
            raise InputError(f"{role} asks for {spec.gpus:g} GPUs; above 1, give a whole number")


def missing_extras(
    models: Mapping[Role, ModelSpec], checkpoints: Mapping[Role, Checkpoint]
) -> list[str]:
    problems = {}
    for role, spec in models.items():
        is_gguf = spec.file or (role in checkpoints and checkpoints[role].format == "gguf")
        engine = "llama-cpp" if is_gguf else str(spec.engine)
        if role.is_chat and not is_installed(engine):
            problems[engine] = (
                f"{role} asks for {EXTRAS[engine][1]}, which is not installed; add the `{engine}`"
                f' extra, as in `pip install ".[{engine}]"`'
            )
    return list(problems.values())


def check_extras(models: Mapping[Role, ModelSpec], checkpoints: Mapping[Role, Checkpoint]) -> None:
    if problems := missing_extras(models, checkpoints):
        raise InputError("\n".join(problems))


def deployments_of(
    models: Mapping[Role, ModelSpec],
    checkpoints: Mapping[Role, Checkpoint],
    has_gpus: bool,
    has_vllm: bool,
) -> list[Deployment]:
    """Roles with the same model share a deployment. A model of unknown size is left out."""
    groups: dict[tuple[str, str], list[Role]] = {}
    for role, spec in models.items():
        if role != CLASSIFIER:
            groups.setdefault(("" if role.is_chat else role, spec.model_dump_json()), []).append(
                role
            )

    def size_in(role: Role) -> Size | None:
        preset = preset_of(models[role].source)
        return size_of(checkpoints[role]) if role in checkpoints else preset and preset.size

    deployments = []
    for first, *others in groups.values():
        spec = models[first]
        if (size := size_in(first)) is None:
            continue
        if first == IMAGE_MODEL and (classifier := size_in(CLASSIFIER)):  # in float32, in its actor
            size = size._replace(parameters=size.parameters + 2 * classifier.parameters)
        on_gpu = bool(spec.gpus) or spec.device == "cuda" or (spec.device != "cpu" and has_gpus)
        engine = _engine(first, spec, size, by_default=on_gpu and has_vllm)
        # Its calls are few and short, so a sentence embedder gets one core and never a card.
        on_gpu &= engine != "sentence-transformers"
        deployment = Deployment(
            (first, *others), spec, size, first not in checkpoints, engine, on_gpu
        )
        _check_span(deployment)
        _check_packages(deployment)
        deployments.append(deployment)
    return deployments


def _engine(role: Role, spec: ModelSpec, size: Size, by_default: bool) -> Engine:
    """`by_default` is whether `auto` means vLLM."""
    if role == IMAGE_MODEL:
        return "diffusers"
    if role in (EMBEDDER, REFUSAL_EMBEDDER, CLIP):
        return "open-clip" if size.format == "open-clip" else "sentence-transformers"
    able: list[Engine] = ["transformers", "vllm"]
    if size.format == "gguf":
        able = ["llama-cpp"]
    elif size.model_type in _NOT_IN_VLLM:
        able = ["transformers"]
    if spec.engine in ("auto", None):
        return able[-1] if by_default else able[0]
    if spec.engine not in able:
        name = "vLLM" if spec.engine == "vllm" else spec.engine
        raise InputError(f'{name} cannot run {spec.source}; give it engine = "{able[0]}"')
    return spec.engine


def _check_packages(deployment: Deployment) -> None:
    packed = deployment.size.packed
    if (
        packed
        and deployment.engine == "transformers"
        and (missing := missing_packages(packed.method))
    ):
        raise InputError(
            f"{deployment.spec.source} is quantised with {packed.method}, which on transformers"
            f" needs {' and '.join(missing)}; run `pip install {' '.join(missing)}`, or use vLLM on"
            " a GPU"
        )


def _check_span(deployment: Deployment) -> None:
    cards = deployment.spans[0] if deployment.on_gpu else 1
    if cards > 1 and deployment.engine != "vllm":
        raise InputError(f"{deployment.name} asks for {cards} GPUs, and only vLLM can span several")
    if not deployment.splits_into(cards):
        raise InputError(
            f"{deployment.name} asks for {cards} GPUs, and its {deployment.size.heads} attention"
            f" heads and {deployment.size.kv_heads} key heads do not divide among them"
        )
