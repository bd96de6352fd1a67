"""The library's SDPA attention, less three costs that it has in a padded batch.

It reads the mask back from the GPU to learn whether any row is padded, which the host knows
already. And in transformers 5.17 it copies the whole cache for each query head, at each step.
It also reads every row's padding, which on a CPU can take as long as the tokens do.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

_NAME = "lean_sdpa"
_ATTEND, _MASK = AttentionInterface()["sdpa"], AttentionMaskInterface()["sdpa"]
_CALL_COLUMNS = 512  # on a CPU, a call of the attention costs as much as reading so many tokens


@dataclass
class _Padding:
    mask: NDArray[np.bool_]

    @cached_property
    def runs(self) -> list[tuple[slice, int]]:
        """Adjacent rows that are read together, each with the columns that all of them can skip."""
        starts, first = self.mask.argmax(axis=1).tolist(), 0
        runs, skip, padding = [], starts[0], 0
        for row, start in enumerate(starts):
            lower = min(skip, start)
            padding += (row - first) * (skip - lower) + start - lower
            if padding > _CALL_COLUMNS:
                runs.append((slice(first, row), skip))
                first, lower, padding = row, start, 0
            skip = lower
        return [*runs, (slice(first, None), skip)]


_padding: ContextVar[_Padding | None] = ContextVar("padding", default=None)


def use_lean_attention(model: Any) -> None:
    """Switch the language model to this attention, if it uses the library's SDPA."""
    # cuDNN makes a new plan for each shape, and the shapes change at every step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    decoder = model.get_decoder()  # the library has no public getter for its attention
    if decoder.is_backend_compatible() and decoder.config._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, _mask)
        decoder.set_attn_implementation(_NAME)


@contextmanager
def padding_of(mask: NDArray[np.bool_]) -> Iterator[None]:
    """Tell the attention where this mask has padding, during a call of the model."""
    token = _padding.set(_Padding(mask))
    try:
        yield
    finally:
        _padding.reset(token)


def _mask(**options: Any) -> Any:
    if (padding := _padding.get()) and options.get("allow_is_causal_skip", True):
        padded = not padding.mask.all()
        options |= {"allow_is_causal_skip": False} if padded else {"attention_mask": None}
    return _MASK(**options)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> Any:
    rows, heads, length, depth = query.shape
    unusual = any(options.get(name) is not None for name in ("position_bias", "softcap", "s_aux"))
    if length > 1 or unusual or attention_mask is None or attention_mask.shape[1] > 1:
        return _ATTEND(module, query, key, value, attention_mask, **options)
    # The query heads that share a key head stand in for as many tokens.
    grouped = query.reshape(rows, key.shape[1], -1, depth)
    padding, scale = _padding.get(), options.get("scaling")
    plain = query.is_cpu and query.dtype == torch.float32 and attention_mask.dtype == torch.bool
    if plain and padding and _is_of(padding.mask, module, key, attention_mask):
        grouped = grouped * (depth**-0.5 if scale is None else scale)
        output = _in_runs(grouped, key, value, attention_mask, padding.runs)
    else:
        output = torch.nn.functional.scaled_dot_product_attention(
            grouped, key, value, attention_mask, scale=scale
        )
    return output.reshape(rows, 1, heads, -1), None


def _in_runs(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, runs: list[tuple[slice, int]]
) -> Tensor:
    """Plain products, because for so few queries SDPA gains almost nothing from a second core."""
    hidden, outputs = ~mask, []
    for rows, skip in runs:
        scores = query[rows] @ key[rows, :, skip:].mT
        scores.masked_fill_(hidden[rows, ..., skip:], -torch.inf)
        outputs.append(scores.softmax(-1) @ value[rows, :, skip:])
    return torch.cat(outputs)


def _is_of(mask: NDArray[np.bool_], module: Any, key: Tensor, attention_mask: Tensor) -> bool:
    """Whether the keys are the batch's own tokens, and not a window of them or an image's."""
    same = mask.shape == (len(key), key.shape[2]) == (len(attention_mask), attention_mask.shape[-1])
    return same and bool(getattr(module, "is_causal", False))
