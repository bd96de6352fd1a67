"""What decides a model's memory, from the headers of its files or else from its preset."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from offline_eval.weights.checkpoints import Checkpoint, read_config
from offline_eval.weights.encoders import encoder_of, whole
from offline_eval.weights.headers import read_header, read_tensors
from offline_eval.weights.presets import CacheLayer, Packed, Size
from offline_eval.weights.quantisation import quantisation_of

_SPEECH_PARTS = ("talker.", "token2wav.", "code2wav.")  # of an Omni model; they are never loaded
_UNPACKED = ("F64", "F32", "F16", "BF16", "I64", "BOOL")
# A config.json may leave out what its class has by default, and Gemma 3's do.
_GEMMA = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
_GEMMA |= {"sliding_window": 4096, "sliding_window_pattern": 6, "max_position_embeddings": 131_072}
_DEFAULTS = {"gemma3_text": _GEMMA, "gemma4_text": _GEMMA | {"global_head_dim": 512}}
_WINDOWS = {"sliding_attention": "sliding_window", "chunked_attention": "attention_chunk_size"}
_NO_CACHE = ("linear_attention", "mamba", "conv", "mlp", "moe")


def size_of(checkpoint: Checkpoint) -> Size:
    path = checkpoint.path
    if checkpoint.file:
        return _of_gguf(checkpoint, read_header(path / checkpoint.file))
    names = [name for name in checkpoint.files if name.endswith(".safetensors")]
    if checkpoint.format == "transformers":
        names = [name for name in names if "/" not in name]
    config = read_config(checkpoint.source, path, checkpoint.format)
    quantisation = quantisation_of(config, path)
    counts = (_count(path / name, quantisation) for name in names)
    parameters, stored, *packed = map(sum, zip(*counts, strict=True))
    config = config.get("thinker_config", config)
    text = config.get("text_config") or config.get("llm_config") or config
    text = _DEFAULTS.get(text.get("model_type"), {}) | text
    heads, hidden = whole(text.get("num_attention_heads")), whole(text.get("hidden_size"))
    head_size = whole(text.get("head_dim")) or hidden // (heads or 1)
    routed = whole(text.get("moe_intermediate_size")) * whole(text.get("num_experts_per_tok"))
    size = Size(
        parameters=parameters,
        stored=stored,
        layers=whole(text.get("num_hidden_layers")),
        heads=heads,
        kv_heads=whole(text.get("num_key_value_heads")) or heads,
        head_size=head_size,
        context=whole(text.get("max_position_embeddings")),
        intermediate=max(whole(text.get("intermediate_size")), routed) or 4 * hidden,
        hidden=hidden if hidden > heads * head_size else 0,
        format=checkpoint.format,
        packed=Packed(quantisation["quant_method"], *packed) if quantisation else None,
        sees=checkpoint.takes_images or checkpoint.takes_audio,
        encoder=encoder_of(config, path),
        hears=checkpoint.takes_audio,
        model_type=checkpoint.model_type,
    )
    layers = tuple(_cache_layers(text, size))
    return size if layers == size.cache_layers else size._replace(unlike_layers=layers)


def _cache_layers(text: dict[str, Any], size: Size) -> Iterator[CacheLayer]:
    every = whole(text.get("sliding_window_pattern")) or 1
    kinds = text.get("layer_types") or [
        "sliding_attention" if (n + 1) % every else "full_attention" for n in range(size.layers)
    ]
    by_layer = {int(n): keys for n, keys in (text.get("per_layer_config") or {}).items()}
    # The last layers may read the cache of earlier ones.
    for number, kind in enumerate(kinds[: len(kinds) - whole(text.get("num_kv_shared_layers"))]):
        if kind in _NO_CACHE:
            continue
        keys = by_layer.get(number, {})
        heads, depth = whole(keys.get("num_key_value_heads")), whole(keys.get("head_dim"))
        if kind == "full_attention" and not by_layer:
            depth = whole(text.get("global_head_dim"))
            if text.get("attention_k_eq_v"):
                heads = whole(text.get("num_global_key_value_heads"))
        window = whole(text.get(_WINDOWS.get(kind, "")))
        if latent := whole(text.get("kv_lora_rank")):  # one compressed vector, whole on each card
            yield CacheLayer(1, latent + whole(text.get("qk_rope_head_dim")), window)
        else:
            yield CacheLayer(heads or size.kv_heads, 2 * (depth or size.head_size), window)


def _count(path: Path, quantisation: dict[str, Any]) -> tuple[int, int, int, int]:
    """Parameters and bytes, then the bytes and the parameters of those that are packed.

    A damaged file is left to the engine, which says what is wrong.
    """
    with suppress(ValueError, KeyError, TypeError):
        parameters = stored = packed = expanded = 0
        for name, tensor in (tensors := read_tensors(path)).items():
            if name.startswith(_SPEECH_PARTS):
                continue
            start, end = tensor["data_offsets"]
            stored += end - start
            if not quantisation or tensor["dtype"] in _UNPACKED:
                parameters += math.prod(tensor["shape"])
            else:
                packed += end - start
                expanded += (end - start) * 8 // _bits(name, quantisation)
        if tensors:
            return parameters, stored, packed, expanded
    size = path.stat().st_size
    return size // 2, size, 0, 0


def _bits(name: str, quantisation: dict[str, Any]) -> int:
    """The bits of each number in a packed tensor."""
    if name.endswith("weight_packed"):
        groups = (quantisation.get("config_groups") or {}).values()
        return min((int(group["weights"]["num_bits"]) for group in groups), default=4)
    return 4 if name.endswith("blocks") else 8


def _of_gguf(checkpoint: Checkpoint, header: dict[str, Any]) -> Size:
    def number(key: str) -> int:
        return whole(header.get(f"{checkpoint.model_type}.{key}"))

    names = {*checkpoint.files, *filter(None, [checkpoint.projector])}
    heads = number("attention.head_count")
    return Size(
        parameters=0,
        stored=sum((checkpoint.path / name).stat().st_size for name in names),
        layers=number("block_count"),
        heads=heads,
        kv_heads=number("attention.head_count_kv") or heads,
        head_size=number("attention.key_length") or number("embedding_length") // (heads or 1),
        context=number("context_length"),
        format="gguf",
        sees=checkpoint.takes_images,
    )
