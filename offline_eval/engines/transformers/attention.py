"""The library's SDPA attention, less two costs that it has in a padded batch.

It reads the mask back from the GPU to learn whether any row is padded, which the host knows
already. And in transformers 5.17 it copies the whole cache for each query head, at each step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

_NAME = "lean_sdpa"
_ATTEND, _MASK = AttentionInterface()["sdpa"], AttentionMaskInterface()["sdpa"]
_padded: ContextVar[bool | None] = ContextVar("padded", default=None)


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
    """Tell the attention whether this mask has padding, during a call of the model."""
    token = _padded.set(not mask.all())
    try:
        yield
    finally:
        _padded.reset(token)


def _mask(**options: Any) -> Any:
    if (padded := _padded.get()) is not None and options.get("allow_is_causal_skip", True):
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
    output = torch.nn.functional.scaled_dot_product_attention(
        grouped, key, value, attention_mask, scale=options.get("scaling")
    )
    return output.reshape(rows, 1, heads, -1), None
