"""How one model answers, in one process. A back end is a folder here and an entry in `BACKENDS`.

Another package can add a chat engine, by naming its class in the entry point group below. Only the
process that runs an engine imports it.
"""

import math
from importlib import metadata
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from offline_eval.util.errors import InputError, unknown
from offline_eval.util.formats import GIB

GROUP = "offline_eval.engines"
GPU_DEFAULT = "vllm"  # what `auto` means on a GPU, if it is installed and can run the model
USUAL_BATCH = 64

Task = Literal["chat", "embed", "draw", "transcribe"]


class Backend(NamedTuple):
    """What placement and `doctor` need to know of an engine, without importing it."""

    name: str
    path: str  # "module:Class". The class takes a `Launch`. A leading dot means this package
    task: Task = "chat"
    formats: tuple[str, ...] = ("transformers",)
    package: str = ""  # if it is optional; our extra for it has the back end's name
    title: str = ""  # how messages spell it, if not as its name or package
    unsupported: tuple[str, ...] = ()  # model types
    dtype: str | None = None  # if it always computes in the same one
    buffer_bytes: float = 1.5 * GIB  # an allowance on a GPU, for libraries' buffers and CUDA graphs
    max_batch: int = USUAL_BATCH  # by default. One that fits its batch to its memory can allow more
    own_batch_bytes: float = math.inf  # with this much to spare on a GPU, it chooses its own batch
    max_temperature: float = math.inf
    only_plain_lora: bool = False  # it cannot load an adapter that replaces whole layers
    lightweight: bool = False  # its calls are few and short, so it gets one core and never a GPU
    shares_cores: bool = False  # it follows `heartbeat.threads`
    spans_gpus: bool = False
    manages_memory: bool = False  # otherwise torch's allocator is capped at its share of a GPU
    chunks_prefill: bool = False  # it reads a long prompt in steps
    compiles: bool = False  # it builds kernels as it starts, and its workers need shared memory
    on_transformers: bool = False  # it has that library's dtypes, masks and quantisation

    @property
    def library(self) -> str:
        """The module that a built-in engine wraps, after which its folder is named."""
        return self.name.replace("-", "_")

    @property
    def installed(self) -> bool:
        return not self.package or find_spec(self.library) is not None

    def runs(self, form: str, model_type: str = "") -> bool:
        return form in self.formats and model_type not in self.unsupported

    def load(self) -> Any:
        return resolve_name(__name__ + self.path if self.path.startswith(".") else self.path)


# The first that can run a model is its default.
BACKENDS = (
    Backend(
        "transformers",
        ".transformers.engine:TransformersEngine",
        buffer_bytes=GIB / 4,
        max_batch=256,
        shares_cores=True,
        on_transformers=True,
    ),
    Backend(
        "vllm",
        ".vllm.engine:VllmEngine",
        package="vllm",
        title="vLLM",
        unsupported=("mllama",),  # Llama Guard 3 Vision's architecture, dropped after vLLM 0.10.2
        max_batch=256,
        own_batch_bytes=4 * GIB,  # it samples up to 1,024 rows of a whole vocabulary at once
        max_temperature=2,
        only_plain_lora=True,
        spans_gpus=True,
        manages_memory=True,
        chunks_prefill=True,
        compiles=True,
    ),
    Backend(
        "llama-cpp",
        ".llama_cpp.engine:LlamaEngine",
        formats=("gguf",),
        package="llama-cpp-python",
        manages_memory=True,
    ),
    Backend(
        "sentence-transformers",
        ".sentence_transformers.engine:SentenceEmbedder",
        "embed",
        lightweight=True,
    ),
    Backend(
        "open-clip", ".open_clip.engine:ClipEmbedder", "embed", ("open-clip",), dtype="float32"
    ),
    Backend(
        "diffusers",
        ".diffusers.engine:DiffusionEngine",
        "draw",
        ("diffusers",),
        buffer_bytes=4 * GIB,
    ),
    Backend(
        "whisper",
        ".whisper.engine:WhisperTranscriber",
        "transcribe",
        dtype="float32",
        buffer_bytes=3 * GIB,
        max_batch=4,
        shares_cores=True,
    ),
)


def backend_named(name: str, task: Task | None = None) -> Backend:
    """A built-in back end, or else an installed package's chat engine. Raises InputError."""
    built_in = {backend.name: backend for backend in BACKENDS if task in (None, backend.task)}
    if name in built_in:
        return built_in[name]
    points = metadata.entry_points(group=GROUP)
    paths = sorted({f"{point.module}:{point.attr}" for point in points.select(name=name)})
    if not paths:
        raise InputError(unknown("engine", name, {"auto", *built_in, *points.names}))
    if len(paths) > 1:
        raise InputError(f"the engine {name!r} is both {' and '.join(paths)}; uninstall one")
    return Backend(name, paths[0], formats=("transformers", "gguf"))


def chosen_backend(name: str | None) -> Backend | None:
    """The chat engine that the key `engine` names. None leaves the choice to placement."""
    return None if name is None or name == "auto" else backend_named(name, "chat")
