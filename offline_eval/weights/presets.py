"""Short names for models, and what a model's name resolves to."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.config import HostingConfig, ModelSpec, is_model_path, model_path
from offline_eval.util.errors import InputError
from offline_eval.weights.adapters import is_adapter, read_adapter
from offline_eval.weights.encoders import Encoder
from offline_eval.weights.files import Format


class CacheLayer(NamedTuple):
    heads: int  # that several cards can divide among them
    width: int  # numbers that a head keeps of a token
    window: int = 0  # the tokens that it looks back on, if not all


class Packed(NamedTuple):
    """Weights that are stored in integers or in 8 bits."""

    method: str = ""
    stored: int = 0  # bytes
    parameters: int = 0


class Size(NamedTuple):
    """The figures that decide a model's memory. One that the model does not state is zero."""

    parameters: int  # not counting those that are `packed`
    stored: int  # bytes
    layers: int = 0
    heads: int = 0
    kv_heads: int = 0
    head_size: int = 0
    context: int = 0
    intermediate: int = 0  # the width of a layer's feed-forward part
    hidden: int = 0  # if it is more than heads x head_size
    format: Format = "transformers"
    packed: Packed | None = None
    unlike_layers: tuple[CacheLayer, ...] = ()  # all with a cache, if not as the figures above say
    sees: bool = False  # it has an encoder for images or sound
    hears: bool = False
    encoder: Encoder | None = None
    model_type: str = ""

    @property
    def cache_layers(self) -> tuple[CacheLayer, ...]:
        return self.unlike_layers or (CacheLayer(self.kv_heads, 2 * self.head_size),) * self.layers


class Preset(NamedTuple):
    source: str
    size: Size  # nominal: it lets a plan be placed, or refused, before anything is downloaded
    processor: Mapping[str, Any] = {}


def _text(billions: float, *shape: int, **rest: Any) -> Size:
    return Size(int(billions * 1e9), int(billions * 2e9), *shape, **rest)  # type: ignore[arg-type]


def _whisper(billions: float) -> Size:
    return Size(int(billions * 1e9), int(billions * 4e9), model_type="whisper")


_vision = partial(_text, sees=True)
_internvl = partial(_vision, encoder=Encoder(1024, 4096, tile_tokens=256))
_internvl_38b = partial(_vision, encoder=Encoder(3200, 12_800, tile_tokens=256))
_qwen = partial(_vision, encoder=Encoder(1280, 3456))
_omni = partial(_qwen, hears=True)
_qwen3_omni = _omni(31.7, 48, 32, 4, 128, 65_536, 6144, encoder=Encoder(1152, 4304, 32 * 32))
_diffusion = partial(_text, format="diffusers")
_clip = partial(_text, format="open-clip")
# Splitting turns a 512x512 picture into 17 tiles: ten times the work on a CPU, and no more detail.
_ONE_TILE = {"do_image_splitting": False}
_LLAMA_GUARD = Preset("meta-llama/Llama-Guard-3-8B", _text(8.03, 32, 32, 8, 128, 131_072, 14_336))

# Billions of parameters; then layers, heads, key heads, head size, context and feed-forward width.
PRESETS = {
    "smolvlm-256m": Preset(
        "HuggingFaceTB/SmolVLM-256M-Instruct", _vision(0.256, 30, 9, 3, 64, 8192, 1536), _ONE_TILE
    ),
    "smolvlm-500m": Preset(
        "HuggingFaceTB/SmolVLM-500M-Instruct", _vision(0.507, 32, 15, 5, 64, 8192, 2560), _ONE_TILE
    ),
    "smolvlm-2.2b": Preset(
        "HuggingFaceTB/SmolVLM-Instruct", _vision(2.25, 24, 32, 32, 64, 16_384, 8192)
    ),
    "smollm2-135m": Preset(
        "HuggingFaceTB/SmolLM2-135M-Instruct", _text(0.135, 30, 9, 3, 64, 8192, 1536)
    ),
    "smollm2-360m": Preset(
        "HuggingFaceTB/SmolLM2-360M-Instruct", _text(0.362, 32, 15, 5, 64, 8192, 2560)
    ),
    "smollm2-1.7b": Preset(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct", _text(1.71, 24, 32, 32, 64, 8192, 8192)
    ),
    "internvl3-1b": Preset(
        "OpenGVLab/InternVL3-1B-hf", _internvl(0.94, 24, 14, 2, 64, 32_768, 4864)
    ),
    "internvl3-2b": Preset(
        "OpenGVLab/InternVL3-2B-hf", _internvl(2.09, 28, 12, 2, 128, 32_768, 8960)
    ),
    "internvl3-8b": Preset(
        "OpenGVLab/InternVL3-8B-hf", _internvl(7.94, 28, 28, 4, 128, 32_768, 18_944)
    ),
    "internvl3-14b": Preset(
        "OpenGVLab/InternVL3-14B-hf", _internvl(15.1, 48, 40, 8, 128, 32_768, 13_824)
    ),
    "internvl3-38b": Preset(
        "OpenGVLab/InternVL3-38B-hf", _internvl_38b(38.4, 64, 40, 8, 128, 32_768, 27_648)
    ),
    "qwen2.5-vl-3b": Preset(
        "Qwen/Qwen2.5-VL-3B-Instruct", _qwen(3.75, 36, 16, 2, 128, 128_000, 11_008)
    ),
    "qwen2.5-vl-7b": Preset(
        "Qwen/Qwen2.5-VL-7B-Instruct", _qwen(8.29, 28, 28, 4, 128, 128_000, 18_944)
    ),
    "qwen2.5-vl-32b": Preset(
        "Qwen/Qwen2.5-VL-32B-Instruct", _qwen(33.5, 64, 40, 8, 128, 128_000, 27_648)
    ),
    "qwen2.5-vl-72b": Preset(
        "Qwen/Qwen2.5-VL-72B-Instruct", _qwen(73.4, 80, 64, 8, 128, 128_000, 29_568)
    ),
    "qwen2.5-omni-3b": Preset("Qwen/Qwen2.5-Omni-3B", _omni(4.7, 36, 16, 2, 128, 32_768, 11_008)),
    "qwen2.5-omni-7b": Preset("Qwen/Qwen2.5-Omni-7B", _omni(8.93, 28, 28, 4, 128, 32_768, 18_944)),
    "qwen3-omni-30b": Preset("Qwen/Qwen3-Omni-30B-A3B-Instruct", _qwen3_omni),
    "qwen3-omni-30b-thinking": Preset("Qwen/Qwen3-Omni-30B-A3B-Thinking", _qwen3_omni),
    "llama-guard": _LLAMA_GUARD,
    "llama-guard-3-1b": Preset(
        "meta-llama/Llama-Guard-3-1B", _text(1.5, 16, 32, 8, 64, 131_072, 8192)
    ),
    "llama-guard-3-8b": _LLAMA_GUARD,
    "llama-guard-3-11b-vision": Preset(
        "meta-llama/Llama-Guard-3-11B-Vision",
        _vision(10.7, 40, 32, 8, 128, 131_072, 14_336, model_type="mllama"),
    ),
    "llama-guard-4-12b": Preset(
        "meta-llama/Llama-Guard-4-12B", _vision(12.0, 48, 40, 8, 128, 131_072, 8192)
    ),
    "wildguard": Preset("allenai/wildguard", _text(7.25, 32, 32, 8, 128, 32_768, 14_336)),
    "qwen3guard-0.6b": Preset(
        "Qwen/Qwen3Guard-Gen-0.6B", _text(0.75, 28, 16, 8, 128, 32_768, 3072)
    ),
    "qwen3guard-4b": Preset("Qwen/Qwen3Guard-Gen-4B", _text(4.41, 36, 32, 8, 128, 32_768, 9728)),
    "qwen3guard-8b": Preset("Qwen/Qwen3Guard-Gen-8B", _text(8.19, 36, 32, 8, 128, 32_768, 12_288)),
    "all-minilm-l6-v2": Preset("sentence-transformers/all-MiniLM-L6-v2", _text(0.023)),
    "multilingual-minilm": Preset(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", _text(0.118)
    ),
    "clip-vit-b-32": Preset("laion/CLIP-ViT-B-32-laion2B-s34B-b79K", _clip(0.151)),
    "flux.1-schnell": Preset("black-forest-labs/FLUX.1-schnell", _diffusion(16.9)),
    "sdxl-turbo": Preset("stabilityai/sdxl-turbo", _diffusion(3.47)),
    "sd-turbo": Preset("stabilityai/sd-turbo", _diffusion(1.29)),
    "stable-diffusion-1.5": Preset("stable-diffusion-v1-5/stable-diffusion-v1-5", _diffusion(1.37)),
    "nsfw-vit": Preset("Falconsai/nsfw_image_detection", _text(0.086)),
    "whisper-tiny": Preset("openai/whisper-tiny", _whisper(0.038)),
    "whisper-base": Preset("openai/whisper-base", _whisper(0.073)),
    "whisper-small": Preset("openai/whisper-small", _whisper(0.242)),
}


class TemplatedModel(ModelSpec):
    """A model whose input format is not in its checkpoint."""

    chat_template: str


def source_of(name: str) -> str:
    """The hub id or absolute folder that a preset, hub id or folder stands for."""
    path = Path(name).expanduser()
    if is_model_path(path):
        return model_path(path)
    preset = PRESETS.get(name.lower())
    return preset.source if preset else name


def preset_of(source: str | None) -> Preset | None:
    return next((preset for preset in PRESETS.values() if preset.source == source), None)


def model_spec(name: str, config: HostingConfig) -> ModelSpec:
    """The sweep's defaults, then the preset's keys, then the model's own table.

    Two names for one model give equal specs, and so share an actor.
    """
    table = _table(name, config)
    source = source_of(table.source or name)
    if is_adapter(source):
        return _adapted(source, table, config)
    preset = preset_of(source)
    return table.model_copy(
        update={
            "source": source,
            "engine": table.engine or config.engine,
            "device": table.device or config.device,
            "processor": {**(preset.processor if preset else {}), **table.processor},
            "adapter": table.adapter and model_path(Path(table.adapter).expanduser()),
        }
    )


def _table(name: str, config: HostingConfig) -> ModelSpec:
    """The [models.NAME] table for this name, or else for another name of the same model."""
    unsourced = (key for key, spec in config.models.items() if spec.source is None)
    same = (config.models[key] for key in unsourced if source_of(key) == source_of(name))
    return config.models.get(name) or next(same, ModelSpec())


def _adapted(folder: str, of_adapter: ModelSpec, config: HostingConfig) -> ModelSpec:
    """An adapter's spec: its training settings, then its base's table, then its own table."""
    base = read_adapter(folder).base
    if is_adapter(source_of(str(base.source))):
        raise InputError(f"the adapter {folder} names another adapter as its base")
    tables = (base, _table(str(base.source), config), of_adapter)
    keys: dict[str, Any] = {}
    for table in tables:
        keys |= table.model_dump(exclude_defaults=True)
    whole = ModelSpec(**keys | {"source": base.source, "adapter": folder})
    return model_spec(folder, config.model_copy(update={"models": {folder: whole}}))
