"""The memory that a chat model needs on a card, for its longest prompt and its largest picture.

The figures for activations count the tensors that a layer has alive at once. Tests check them
against the library's real layers.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from offline_eval.config import ModelSpec
from offline_eval.engines import Backend
from offline_eval.engines.launch import PREFILL_TOKENS, USUAL_CONTEXT
from offline_eval.media.audio import MAX_SECONDS
from offline_eval.util.formats import GIB
from offline_eval.weights.encoders import KEPT_TILE_BYTES, PATCHES_A_TOKEN, TILES_AT_ONCE, Encoder
from offline_eval.weights.presets import Size
from offline_eval.weights.quantisation import EXPANDED

_STEP_TOKENS = 4096
_SOUND_TOKENS = 25 * MAX_SECONDS  # Qwen2.5-Omni's rate, the highest among the presets
_OTHER_ENCODER = GIB  # an allowance for an encoder of an unknown kind
_FRAGMENTATION = 1.15
_CACHE_IF_UNKNOWN = 0.2  # of the weights
_MASK_BYTES = 4  # for each pair of tokens, where a layer looks back through a window


class Need(NamedTuple):
    """Bytes, on each card or in a node's RAM."""

    weights: float
    cache: float
    working: float

    @property
    def total(self) -> float:
        return sum(self)


def step_tokens(size: Size, processor: Mapping[str, Any]) -> int:
    """The most that vLLM reads in a step, which must cover the largest picture or recording."""
    picture = size.encoder.picture_tokens(processor) if size.encoder else 0
    return max(_STEP_TOKENS, picture, _SOUND_TOKENS if size.hears else 0)


def weights_of(size: Size, dtype: str, backend: Backend) -> float:
    if size.format == "gguf":
        return size.stored
    value = _value_bytes(size, dtype, backend)
    if not (packed := size.packed):
        return size.parameters * value
    expands = backend.on_transformers and packed.method in EXPANDED
    return size.parameters * value + (packed.parameters * value if expands else packed.stored)


def need_of_chat(size: Size, spec: ModelSpec, backend: Backend, cards: int = 1) -> Need:
    weights, value = weights_of(size, spec.dtype, backend), _value_bytes(size, spec.dtype, backend)
    wanted = spec.max_context or USUAL_CONTEXT
    context = min(wanted, size.context or wanted)
    chunked = backend.chunks_prefill
    at_once = step_tokens(size, spec.processor) if chunked else max(context, PREFILL_TOKENS["cuda"])

    cache = 0.0
    for heads, width, window in size.cache_layers:
        # Without chunked prefill, a sliding-window layer holds the whole prompt while reading it.
        tokens = min(context, window + at_once) if window and chunked else context
        cache += max(1, heads // cards) * width * value * tokens
    working = backend.buffer_bytes + _activations(size, spec, at_once) * value * _FRAGMENTATION
    if size.sees and not size.encoder:
        working += _OTHER_ENCODER
    if backend.on_transformers and size.encoder and size.encoder.tile_tokens:
        working += KEPT_TILE_BYTES["cuda"]
    if backend.on_transformers and any(layer.window for layer in size.cache_layers):
        working += _MASK_BYTES * context**2
    return Need(weights / cards, cache or _CACHE_IF_UNKNOWN * weights / cards, working)


def decoder_numbers(size: Size) -> int:
    """The decoder's peak activations, in numbers for each token of a prompt."""
    return 3 * size.intermediate + 5 * _hidden(size)


def encoder_numbers(encoder: Encoder) -> int:
    """The vision encoder's peak activations, in numbers for each token of a picture."""
    if encoder.tile_tokens:
        return PATCHES_A_TOKEN * (2 * encoder.intermediate + 6 * encoder.hidden)
    rotating = 18 * encoder.hidden  # its queries and keys, in float32
    return PATCHES_A_TOKEN * max(3 * encoder.intermediate + 8 * encoder.hidden, rotating)


def _activations(size: Size, spec: ModelSpec, tokens: int) -> float:
    """Peak activations for that many tokens. The encoder ends before the decoder starts."""
    if size.format == "gguf":  # llama.cpp reads a few hundred tokens at a time
        return 0
    decoding = tokens * decoder_numbers(size)
    if not (encoder := size.encoder):
        return decoding
    pictures = max(encoder.picture_tokens(spec.processor), PREFILL_TOKENS["cuda"])
    encoded = min(tokens, TILES_AT_ONCE * encoder.tile_tokens or pictures)
    frames = 1 if encoder.tile_tokens else 2  # Qwen reads a picture as two frames of a film
    kept = 3 * frames * encoder.token_pixels + PATCHES_A_TOKEN * encoder.hidden + _hidden(size)
    return tokens * kept + max(decoding, encoded * encoder_numbers(encoder))


def _hidden(size: Size) -> int:
    return size.hidden or size.heads * size.head_size


def _value_bytes(size: Size, dtype: str, backend: Backend) -> float:
    """Bytes a number. With `auto`, vLLM and the image engine load float32 weights in 16 bits."""
    if size.format == "gguf":
        return 2
    if dtype == "auto" and backend.on_transformers:
        packed = size.packed.stored if size.packed else 0
        return (size.stored - packed) / max(1, size.parameters)
    return 4 if dtype == "float32" else 2
