"""What decides a model's memory, from the headers of its files or else from its preset."""

import json
import math
from pathlib import Path
from typing import Any

from offline_eval.engines.checkpoints import Checkpoint, read_config
from offline_eval.engines.presets import Size
from offline_eval.engines.weights.gguf_header import read_header

_SPEECH_PARTS = ("talker.", "token2wav.", "code2wav.")  # of an Omni model; they are never loaded
_LONGEST_HEADER = 10**8  # safetensors' own limit


def size_of(checkpoint: Checkpoint) -> Size:
    path = checkpoint.path
    if checkpoint.file:
        return _of_gguf(checkpoint, read_header(path / checkpoint.file))
    names = [name for name in checkpoint.files if name.endswith(".safetensors")]
    if checkpoint.format == "transformers":
        names = [name for name in names if "/" not in name]
    parameters, stored = map(sum, zip(*(_count(path / name) for name in names), strict=True))
    config = read_config(checkpoint.source, path, checkpoint.format)
    config = config.get("thinker_config", config)
    text = config.get("text_config") or config.get("llm_config") or config
    heads = _whole(text.get("num_attention_heads"))
    layers = (text.get("layer_types") or []).count("full_attention")
    return Size(
        parameters=parameters,
        stored=stored,
        layers=layers or _whole(text.get("num_hidden_layers")),
        heads=heads,
        kv_heads=_whole(text.get("num_key_value_heads")) or heads,
        head_size=_whole(text.get("head_dim")) or _whole(text.get("hidden_size")) // (heads or 1),
        context=_whole(text.get("max_position_embeddings")),
        format=checkpoint.format,
        quantised="quantization_config" in config,
        sees=checkpoint.takes_images or checkpoint.takes_audio,
        model_type=checkpoint.model_type,
    )


def _whole(value: Any) -> int:
    return value if isinstance(value, int) else 0


def _count(path: Path) -> tuple[int, int]:
    """Parameters and bytes. A damaged file is left to the engine, which says what is wrong."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length if length <= _LONGEST_HEADER else 0))
        tensors = [
            tensor
            for name, tensor in header.items()
            if not name.startswith(("__metadata__", *_SPEECH_PARTS))
        ]
        stored = sum(end - start for start, end in (t["data_offsets"] for t in tensors))
        return sum(math.prod(tensor["shape"]) for tensor in tensors), stored
    except (ValueError, KeyError, TypeError, AttributeError):
        size = path.stat().st_size
        return size // 2, size


def _of_gguf(checkpoint: Checkpoint, header: dict[str, Any]) -> Size:
    def number(key: str) -> int:
        return _whole(header.get(f"{checkpoint.model_type}.{key}"))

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
        quantised=True,
        sees=checkpoint.takes_images,
    )
