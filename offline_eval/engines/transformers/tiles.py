"""Has a vision encoder read each tile of an image once, however many prompts hold it."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from offline_eval.weights.encoders import KEPT_TILE_BYTES, TILED, TILES_AT_ONCE

_keys: ContextVar[Sequence[bytes]] = ContextVar("keys", default=())


def _is_tiled(model: Any) -> bool:
    config = model.config
    return config.model_type in TILED and getattr(config, "vision_feature_layer", -1) == -1


def tile_keys(model: Any, inputs: Mapping[str, Tensor]) -> list[bytes]:
    """A hash of each tile among a prompt's inputs."""
    if not _is_tiled(model) or "pixel_values" not in inputs:
        return []
    parts = [inputs["pixel_values"].flatten(0, -4)]
    if "pixel_attention_mask" in inputs:
        parts.append(inputs["pixel_attention_mask"].flatten(0, -3))
    return [_hash(tile) for tile in zip(*parts, strict=True)]


@contextmanager
def known_tiles(keys: Sequence[bytes]) -> Iterator[None]:
    """Supply the tiles' hashes for a call of the model, so no pixels are read back from a GPU."""
    token = _keys.set(keys)
    try:
        yield
    finally:
        _keys.reset(token)


def remember_tiles(model: Any) -> None:
    """Cache the vision encoder's output by tile. Its weights must not change afterwards."""
    if not _is_tiled(model):
        return
    encoder = model.get_encoder("image")
    forward, kept = encoder.forward, OrderedDict[bytes, Tensor]()
    output_class: list[Any] = []

    def remembering(pixel_values: Tensor, **options: Any) -> Any:
        options.pop("output_hidden_states", None)
        tiled = {"pixel_values": pixel_values} | {
            name: value for name, value in options.items() if isinstance(value, Tensor)
        }
        keys = _keys.get()
        if len(keys) != len(pixel_values):  # none was given, or the model has dropped blank tiles
            keys = [_hash(tile) for tile in zip(*tiled.values(), strict=True)]
        new = list({key: n for n, key in enumerate(keys) if key not in kept}.values())
        for start in range(0, len(new), TILES_AT_ONCE):
            rows = new[start : start + TILES_AT_ONCE]
            part = {name: torch.stack([value[n] for n in rows]) for name, value in tiled.items()}
            output = forward(**options | part)
            output_class[:] = [type(output)]
            states = output.last_hidden_state.detach()
            kept.update((keys[n], state.clone()) for n, state in zip(rows, states, strict=True))
        states = torch.stack([kept[key] for key in keys])
        for key in keys:
            kept.move_to_end(key)
        while len(kept) * states[0].nbytes > KEPT_TILE_BYTES["cpu" if states.is_cpu else "cuda"]:
            kept.popitem(last=False)
        return output_class[0](last_hidden_state=states)

    encoder.forward = remembering


def _hash(tensors: Sequence[Tensor]) -> bytes:
    digest = hashlib.sha256(repr([tensor.shape for tensor in tensors]).encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().view(torch.uint8).numpy().data)
    return digest.digest()
