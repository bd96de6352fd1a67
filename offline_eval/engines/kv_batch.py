"""The running rows of a transformers model: their attention cache, mask and positions.

Rows are padded on the left, so that all of them end in the same column. That lets rows of any
length be stacked into one batch, and lets a row leave without touching the others.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import Cache, DynamicLayer

_SPARE_COLUMNS = 32


def adapt(model: Any) -> None:
    """Let a model that knows neither `cache` nor `logits_to_keep` be called as all others are.

    It would take both as stray keywords: each token would then follow from the last one alone.
    """
    known = inspect.signature(model.forward).parameters
    renamed = "cache" not in known and "past_key_values" in known

    def translate(_: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if renamed and "cache" in keywords:
            keywords["past_key_values"] = keywords.pop("cache")
        if "logits_to_keep" not in known:
            keywords.pop("logits_to_keep", None)
        return arguments, keywords

    if renamed or "logits_to_keep" not in known:
        model.register_forward_pre_hook(translate, with_kwargs=True)
    if "logits_to_keep" not in known and (head := model.get_output_embeddings()):
        head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])


class _RoomyLayer(DynamicLayer):  # type: ignore[misc]
    """A cache layer with spare columns. The stock one copies itself whole for each new token."""

    keys: Tensor
    values: Tensor

    def __init__(self, layers: Sequence[Any], width: int, spare: int) -> None:
        super().__init__()
        self.is_initialized = True
        self.device = layers[0].keys.device
        self._stack(layers, width, spare)

    def _stack(self, layers: Sequence[Any], width: int, spare: int) -> None:
        self._keys = _right_aligned([layer.keys for layer in layers], width, spare)
        self._values = _right_aligned([layer.values for layer in layers], width, spare)
        self._expose(width)

    def _expose(self, width: int) -> None:
        self.keys, self.values = self._keys[:, :, :width], self._values[:, :, :width]

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.keys.shape[2]
        end = start + keys.shape[2]
        if end > self._keys.shape[2]:
            self._stack([self], start, spare=max(_SPARE_COLUMNS, end - start))
        self._keys[:, :, start:end] = keys
        self._values[:, :, start:end] = values
        self._expose(end)
        return self.keys, self.values

    def keep(self, order: Sequence[int], skip_columns: int) -> None:
        for new, old in enumerate(order):
            if new != old:
                self.keys[new], self.values[new] = self.keys[old], self.values[old]
        self._keys = self._keys[: len(order), :, skip_columns:]
        self._values = self._values[: len(order), :, skip_columns:]
        self._expose(self.keys.shape[2] - skip_columns)


def _right_aligned(parts: Sequence[Tensor], width: int, spare: int) -> Tensor:
    _, heads, _, depth = parts[0].shape
    stacked = parts[0].new_zeros(sum(map(len, parts)), heads, width + spare, depth)
    row = 0
    for part in parts:
        stacked[row : row + len(part), :, width - part.shape[2] : width] = part
        row += len(part)
    return stacked


@dataclass
class KVBatch:
    cache: Any
    mask: Tensor  # rows x columns
    positions: Tensor  # of each row's last token: rows x 1, after any axes of multimodal rotation
    image_mask: Tensor | None = None  # the last token's, where images enter by cross-attention

    @classmethod
    def prefill(cls, model: Any, inputs: Mapping[str, Tensor]) -> tuple[Self, Tensor]:
        """Read left-padded prompts, and give the logits of each one's first new token."""
        # The model's own rule, because some give images positions on several axes.
        positions = model._prepare_position_ids_for_generation(inputs["input_ids"], dict(inputs))
        output = model(**inputs, position_ids=positions, use_cache=True, logits_to_keep=1)
        cache = output.cache if hasattr(output, "cache") else output.past_key_values
        batch = cls(cache, inputs["attention_mask"], positions[..., -1:])
        if "cross_attention_mask" in inputs:
            batch.image_mask = inputs["cross_attention_mask"][:, -1:]
        return batch, output.logits[:, -1]

    @property
    def width(self) -> int:
        return self.mask.shape[1]

    @property
    def token_bytes(self) -> int:
        """What one more token of one row adds to the cache."""
        keys = (getattr(layer, "keys", None) for layer in self.cache.layers)
        return sum(2 * k[0, :, 0].nbytes for k in keys if k is not None and k.dim() == 4)

    @property
    def stackable(self) -> bool:
        """Sliding-window and recurrent caches hold state that cannot be re-aligned."""
        return all(type(layer) in (DynamicLayer, _RoomyLayer) for layer in self.cache.layers)

    @classmethod
    def stack(cls, batches: Sequence[Self], spare: int = _SPARE_COLUMNS) -> Self:
        """Join stackable batches, using them up layer by layer to keep the peak of memory low."""
        width = max(batch.width for batch in batches)
        layers = []
        while batches[0].cache.layers:
            parts = [batch.cache.layers.pop(0) for batch in batches]
            layers.append(_RoomyLayer(parts, width, spare))
        return cls(
            Cache(layers=layers),
            torch.cat([pad(batch.mask, (width - batch.width, 0)) for batch in batches]),
            torch.cat([batch.positions for batch in batches], dim=-2),
        )

    def borrow(self) -> Self:
        """A copy for `stack` to use up."""
        return replace(self, cache=Cache(layers=list(self.cache.layers)))

    def decode(self, model: Any, tokens: Sequence[int]) -> Tensor:
        """Feed each row one token, and give the logits of the next."""
        return self.feed(model, [[token] for token in tokens], [[1]] * len(tokens))

    def feed(self, model: Any, tokens: list[list[int]], mask: list[list[int]]) -> Tensor:
        """Add left-padded tokens to each row. Their padding stays in the cache, masked."""
        added = self.mask.new_tensor(mask)
        positions = self.positions + added.cumsum(dim=1)
        self.mask, self.positions = torch.cat([self.mask, added], dim=1), positions[..., -1:]
        output = model(
            input_ids=torch.tensor(tokens, device=self.mask.device),
            attention_mask=self.mask,
            position_ids=positions,
            cache=self.cache,
            use_cache=True,
            logits_to_keep=1,
            **({} if self.image_mask is None else {"cross_attention_mask": self.image_mask}),
        )
        logits: Tensor = output.logits[:, -1]
        return logits

    def keep(self, rows: Sequence[int]) -> list[int]:
        """Drop every other row. The last rows move into the gaps, so this gives the new order."""
        staying = {row for row in rows if row < len(rows)}
        moving = [row for row in rows if row >= len(rows)]
        order = [row if row in staying else moving.pop() for row in range(len(rows))]
        index = torch.tensor(order, device=self.mask.device)
        self.mask, self.positions = self.mask[index], self.positions.index_select(-2, index)
        if self.image_mask is not None:
            self.image_mask = self.image_mask[index]
        if isinstance(self.cache.layers[0], _RoomyLayer):
            padding = int(self.mask.argmax(dim=1).min())
            self.mask = self.mask[:, padding:]
            for layer in self.cache.layers:
                layer.keep(order, padding)
        else:
            self.cache.reorder_cache(index)
        return order
