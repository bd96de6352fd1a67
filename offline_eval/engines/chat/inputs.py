"""One prompt's tensors as its processor made them, and several prompts' as one batch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from offline_eval.engines.transformers.tiles import tile_keys

# These have an entry for each token. All others are joined on their first axis as they are.
_BY_TOKEN = (
    *("input_ids", "attention_mask", "cross_attention_mask"),
    *("token_type_ids", "mm_token_type_ids"),
)


class Inputs(NamedTuple):
    tensors: dict[str, Tensor]  # on the host, in the model's dtype
    tiles: list[bytes]

    @classmethod
    def of(cls, encoded: Mapping[str, Tensor], model: Any) -> Self:
        tensors = {
            name: value.to(model.dtype) if value.is_floating_point() else value
            for name, value in encoded.items()
        }
        return cls(tensors, tile_keys(model, tensors))

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    @property
    def layout(self) -> str:
        """Equal for two prompts that can be in one batch."""
        shapes = ((n, t.shape[2 if n in _BY_TOKEN else 1 :]) for n, t in self.tensors.items())
        return repr(sorted(shapes))


def collate(prompts: Sequence[Inputs], pad_token: int) -> dict[str, Tensor]:
    """Join prompts of one layout into a batch, padded on the left."""
    batch = {}
    for name in prompts[0].tensors:
        parts = [prompt.tensors[name] for prompt in prompts]
        if len(parts) == 1:
            batch[name] = parts[0]
        elif name in _BY_TOKEN:
            filler = pad_token if name == "input_ids" else 0
            batch[name] = pad_sequence([part[0] for part in parts], True, filler, "left")
        else:
            batch[name] = torch.cat(parts)
    return batch
