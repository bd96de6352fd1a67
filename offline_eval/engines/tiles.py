"""Has a vision encoder read each tile of an image once, however many prompts hold it."""

import hashlib
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

# Their encoders take tiles that do not see one another.
_TILED = ("idefics3", "smolvlm", "internvl")
_MOST_BYTES = 2**29  # in RAM, also when the model is on a card


def remember_tiles(model: Any) -> None:
    """The encoder's weights must not change afterwards."""
    config = model.config
    if config.model_type not in _TILED or getattr(config, "vision_feature_layer", -1) != -1:
        return
    encoder = model.get_encoder("image")
    forward, kept = encoder.forward, OrderedDict[bytes, Tensor]()
    output_class: list[Any] = []

    def remembering(pixel_values: Tensor, **options: Any) -> Any:
        options.pop("output_hidden_states", None)
        tiled = {"pixel_values": pixel_values} | {
            name: value for name, value in options.items() if isinstance(value, Tensor)
        }
        keys = [_hash([value[n] for value in tiled.values()]) for n in range(len(pixel_values))]
        if new := {key: n for n, key in enumerate(keys) if key not in kept}:
            rows = list(new.values())
            output = forward(**options | {name: value[rows] for name, value in tiled.items()})
            output_class[:] = [type(output)]
            states = output.last_hidden_state.detach()
            kept.update((key, s.to("cpu", copy=True)) for key, s in zip(new, states, strict=True))
        states = torch.stack([kept[key] for key in keys]).to(pixel_values.device)
        for key in keys:
            kept.move_to_end(key)
        while len(kept) * states[0].nbytes > _MOST_BYTES:
            kept.popitem(last=False)
        return output_class[0](last_hidden_state=states)

    encoder.forward = remembering


def _hash(tensors: list[Tensor]) -> bytes:
    digest = hashlib.sha256(repr([tensor.shape for tensor in tensors]).encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().view(torch.uint8).numpy().data)
    return digest.digest()
