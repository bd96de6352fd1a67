"""The keys that say how models are hosted."""

from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool

from offline_eval.config.validation import Name, Spec
from offline_eval.util.errors import unknown
from offline_eval.util.user_code import DEFAULT_SECONDS

_USUAL_ENGINES = ("auto", "transformers", "vllm", "llama-cpp")
Device = Literal["auto", "cpu", "cuda"]
_USUAL_CONCURRENCY = 256


def _not_misspelt(name: str) -> str:
    """Refuse only a misspelling, as a stored run can name an engine that is not installed."""
    extends_one = any(usual in name for usual in _USUAL_ENGINES)  # as "vllm-fork" does
    if not extends_one and get_close_matches(name.lower(), _USUAL_ENGINES, cutoff=0.8):
        raise ValueError(unknown("engine", name, _USUAL_ENGINES))
    return name


EngineName = Annotated[Name, AfterValidator(_not_misspelt)]


def is_model_path(path: Path) -> bool:
    return path.is_dir() or (path.suffix == ".gguf" and path.is_file())


def model_path(path: Path) -> str:
    """A file keeps its name: in the hub's cache it is a link to one that has only a hash."""
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


class Drawing(Spec):
    """How an image model draws. None leaves a key to the kind of model."""

    steps: int | None = Field(None, ge=1, le=200)
    """Denoising steps."""
    guidance: float | None = Field(None, ge=0, le=30)
    """The guidance scale."""
    size: int | None = Field(None, ge=16, le=2048, multiple_of=16)
    """The image's side, in pixels."""


class ModelSpec(Spec):
    """How one model is hosted. None leaves a key to the preset, the sweep or the checkpoint."""

    source: Name | None = None
    """A preset, hub id, folder or GGUF file. By default, NAME."""
    revision: Name | None = None
    """By default, the pulled or cached one, else the hub's main."""
    engine: EngineName | None = None
    """Overrides the sweep's."""
    device: Device | None = None
    """Overrides the sweep's."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on a CPU and the checkpoint's on a GPU."""
    max_context: int | None = Field(None, ge=16)
    """In tokens. A longer prompt is an error, never truncated."""
    processor: dict[str, Any] = {}
    """The image processor's settings, such as tiling."""
    template_options: dict[str, Any] = {}
    """Variables for the chat template."""
    trust_remote_code: StrictBool = False
    """Run the checkpoint's own code."""
    file: Name | None = None
    """Which GGUF file, by name or pattern."""
    projector: Name | None = None
    """The GGUF projector, by name, pattern or path."""
    adapter: Name | None = None
    """A LoRA adapter's folder. For targets only."""
    drawing: Drawing = Drawing()
    """Overrides what an image model's checkpoint implies."""
    gpus: float | None = Field(None, gt=0)
    """A fraction of a GPU, or whole GPUs on vLLM. By default, estimated."""
    replicas: int | None = Field(None, ge=1, le=256)
    """Copies to run. By default one, or more on idle GPUs and nodes."""
    max_batch: int | None = Field(None, ge=1)
    """Requests decoded together: by default 256 for chat on transformers, vLLM's own, or 64."""
    max_batch_tokens: int | None = Field(None, ge=1)
    """Caps a padded batch on transformers: by default 32,768 on a CPU, 262,144 on a GPU."""


class HostingConfig(Spec):
    """The keys that every command with a model takes."""

    engine: EngineName = "auto"
    """`transformers`, `vllm`, `llama-cpp`, or an installed engine."""
    device: Device = "auto"
    """Where the models run."""
    models: dict[str, ModelSpec] = {}
    """Each model's settings, by name."""
    template_date: date | None = None
    """The date that chat templates write. By default, the run's first day."""
    concurrency: int | None = Field(None, ge=1, le=10_000)
    """Episodes at once. By default 256, or vLLM's batch if wider."""
    stall_seconds: float = Field(600, gt=0)
    """How long an engine may hang before a restart."""
    function_seconds: float = Field(
        DEFAULT_SECONDS, gt=0, exclude_if=lambda s: s == DEFAULT_SECONDS
    )
    """The limit on each call of your own functions."""
    cache: Name | None = None
    """A folder of greedy answers to reuse across runs."""
    ray_address: Name | None = None
    """`HOST:PORT` or `auto`, to join a Ray cluster."""
    models_dir: Name = "models"
    """The folder of pulled models."""
    offline: bool = False
    """Never download."""
    faiss: Literal["auto", "cpu", "gpu"] = "auto"
    """Where embeddings are searched."""

    @property
    def prompt_date(self) -> date:
        return self.template_date or date.today()

    def dated(self, day: date | None) -> Self:
        """With this date for its templates, unless it states one."""
        return self.model_copy(update={"template_date": self.template_date or day})

    def at_once(self, widest_batch: int = 0) -> int:
        """How many episodes to keep in flight. By default, enough to fill an engine's batch."""
        return self.concurrency or max(_USUAL_CONCURRENCY, widest_batch)
