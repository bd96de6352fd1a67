"""The running rows of a transformers model: their attention cache, mask and positions.

Rows are padded on the left, so that all of them end in the same column. That lets rows of any
length be stacked into one batch, and lets a row leave without touching the others. The mask and the
positions stay on the host, so that this bookkeeping never waits for a GPU.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from offline_eval.engines.torch_models import upload
from offline_eval.engines.transformers.attention import padding_of

SPARE_COLUMNS, _SPARE_ROWS = 48, 8
_Pair = tuple[Tensor, Tensor]  # one layer's keys and values


class _Move(NamedTuple):
    """Rows of a cache to be overwritten with others."""

    targets: Tensor
    sources: Tensor
    columns: int  # counted from the last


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


class _BufferedLayer(DynamicLayer):  # type: ignore[misc]
    """A cache layer with spare rows and columns. The stock one copies itself for each new token."""

    keys: Tensor
    values: Tensor

    def __init__(self, pairs: Sequence[_Pair], width: int, spare: int, spare_rows: int = 0) -> None:
        super().__init__()
        self.is_initialized = True
        self.device = pairs[0][0].device
        self._allocate(pairs, width, spare, spare_rows)

    def _allocate(self, pairs: Sequence[_Pair], width: int, spare: int, spare_rows: int) -> None:
        rows = sum(len(keys) for keys, _ in pairs) + spare_rows
        self._storage = [
            old.new_empty(rows, old.shape[1], width + spare, old.shape[3]) for old in pairs[0]
        ]
        self._rows, self._start, self._end = 0, 0, width
        self._append(pairs)

    def _append(self, pairs: Sequence[_Pair]) -> None:
        for pair in pairs:
            rows, first = slice(self._rows, self._rows + len(pair[0])), self._end - pair[0].shape[2]
            for buffer, new in zip(self._storage, pair, strict=True):
                buffer[rows, :, self._start : first] = 0  # a NaN would get through the mask
                buffer[rows, :, first : self._end] = new
            self._rows = rows.stop
        self._update_views()

    def _update_views(self) -> None:
        columns = slice(self._start, self._end)
        self.keys, self.values = (buffer[: self._rows, :, columns] for buffer in self._storage)

    def try_append(self, pairs: Sequence[_Pair], width: int) -> bool:
        """Append rows in place, if the buffers can hold them."""
        rows = self._rows + sum(len(keys) for keys, _ in pairs)
        if rows > len(self._storage[0]) or width > self._end:
            return False
        for buffer in self._storage:
            buffer[: self._rows, :, self._end - width : self._start] = 0
        self._start = self._end - width
        self._append(pairs)
        return True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        count, width = keys.shape[2], self._end - self._start
        if self._end + count > self._storage[0].shape[2]:
            spare_rows = min(_SPARE_ROWS, len(self._storage[0]) - self._rows)
            self._allocate([(self.keys, self.values)], width, max(SPARE_COLUMNS, count), spare_rows)
        for buffer, new in zip(self._storage, (keys, values), strict=True):
            buffer[: self._rows, :, self._end : self._end + count] = new
        self._end += count
        self._update_views()
        return self.keys, self.values

    def keep(self, rows: int, moves: Sequence[_Move], skip_columns: int) -> None:
        if rows > len(self._storage[0]):
            pair, width = (self.keys, self.values), self._end - self._start
            self._allocate([pair], width, SPARE_COLUMNS, rows - self._rows + _SPARE_ROWS)
        for targets, sources, columns in moves:
            for buffer in self._storage:
                part = buffer[:, :, self._end - columns : self._end]
                part.index_copy_(0, targets, part.index_select(0, sources))
        self._rows, self._start = rows, self._start + skip_columns
        self._update_views()


@dataclass
class KVBatch:
    cache: Any
    mask: NDArray[np.bool_]  # rows x columns
    positions: Tensor  # of each row's last token: rows x 1, after any axes of multimodal rotation
    image_mask: Tensor | None = None  # the last token's, where images enter by cross-attention

    @classmethod
    def prefill(cls, model: Any, inputs: Mapping[str, Tensor]) -> tuple[Self, Tensor]:
        """Read left-padded prompts from the host, and give the logits of each one's next token."""
        # A private method, but the only one that knows each family's multimodal positions.
        positions = model._prepare_position_ids_for_generation(inputs["input_ids"], dict(inputs))
        mask = np.asarray(inputs["attention_mask"], bool)
        given = {**inputs, "position_ids": positions}
        given = {name: upload(value, model.device) for name, value in given.items()}
        with padding_of(mask):
            output = model(**given, use_cache=True, logits_to_keep=1)
        cache = output.cache if hasattr(output, "cache") else output.past_key_values
        batch = cls(cache, mask, positions[..., -1:])
        if "cross_attention_mask" in given:
            batch.image_mask = given["cross_attention_mask"][:, -1:]
        return batch, output.logits[:, -1]

    @property
    def width(self) -> int:
        return int(self.mask.shape[1])

    @property
    def token_bytes(self) -> int:
        """What one more token of one row adds to the cache."""
        sides = ("keys", "values")
        states = (getattr(layer, side, None) for layer in self.cache.layers for side in sides)
        return sum(s[0, :, 0].nbytes for s in states if s is not None and s.dim() == 4)

    @property
    def stackable(self) -> bool:
        """Whether rows can join it. Sliding-window and recurrent caches cannot be re-aligned."""
        return all(type(layer) in (DynamicLayer, _BufferedLayer) for layer in self.cache.layers)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The heads and the depth of each layer's keys and values."""
        return [(states.shape[1], states.shape[3]) for states in self._tensors()]

    def _tensors(self) -> list[Tensor]:
        return [states for layer in self.cache.layers for states in (layer.keys, layer.values)]

    @classmethod
    def stack(cls, batches: Sequence[Self]) -> Self:
        """Join stackable batches, using them up layer by layer to keep the peak of memory low."""
        width = max(batch.width for batch in batches)
        spare_rows = min(_SPARE_ROWS, sum(len(batch.mask) for batch in batches) // 2)
        layers = []
        while batches[0].cache.layers:
            first, *others = (batch.cache.layers.pop(0) for batch in batches)
            pairs = [(layer.keys, layer.values) for layer in (first, *others)]
            if not (isinstance(first, _BufferedLayer) and first.try_append(pairs[1:], width)):
                first = _BufferedLayer(pairs, width, SPARE_COLUMNS, spare_rows)
            layers.append(first)
        return cls(
            Cache(layers=layers),
            np.concatenate([np.pad(b.mask, ((0, 0), (width - b.width, 0))) for b in batches]),
            torch.cat([batch.positions for batch in batches], dim=-2),
        )

    def states(self, row: int, start: int, end: int) -> tuple[Tensor, Tensor]:
        """A row's flattened states for these tokens, and the last's position if text follows."""
        columns, tensors = np.flatnonzero(self.mask[row]), self._tensors()
        index = upload(columns[start:end], tensors[0].device)
        layers = (tensor[row].index_select(1, index).transpose(0, 1) for tensor in tensors)
        last = self.positions[..., row : row + 1, :] - (len(columns) - end)
        return torch.cat([states.flatten(1) for states in layers], dim=1), last

    @classmethod
    def of_states(
        cls,
        states: Tensor,
        shapes: Sequence[tuple[int, int]],
        lengths: Sequence[int],
        positions: Tensor,
        spare: int,
    ) -> Self:
        """Rebuild a batch from rows that `states` gave, padded on the left."""
        width = states.shape[1]
        flat = states.split_with_sizes([heads * depth for heads, depth in shapes], dim=2)
        shaped = zip(flat, shapes, strict=True)
        whole = [torch.unflatten(t, 2, shape).transpose(1, 2) for t, shape in shaped]
        pairs = zip(whole[::2], whole[1::2], strict=True)
        layers = [_BufferedLayer([pair], width, spare) for pair in pairs]
        mask = [[0] * (width - length) + [1] * length for length in lengths]
        return cls(Cache(layers=layers), np.array(mask, bool), positions)

    def decode(self, model: Any, tokens: Sequence[int]) -> Tensor:
        """Feed each row one token, and give the logits of the next."""
        return self.feed(model, [[token] for token in tokens], [[1]] * len(tokens))

    def feed(self, model: Any, tokens: list[list[int]], mask: list[list[int]]) -> Tensor:
        """Add left-padded tokens to each row. Their padding stays in the cache, masked."""
        positions = self.positions + torch.tensor(mask).cumsum(dim=1)
        self.mask = np.concatenate([self.mask, np.array(mask, bool)], axis=1)
        self.positions, device = positions[..., -1:], model.device
        crossing = {}
        if self.image_mask is not None:  # the model takes the columns of the new tokens from it
            crossing["cross_attention_mask"] = self.image_mask.expand(-1, self.width, -1, -1)
        with padding_of(self.mask):
            output = model(
                input_ids=upload(tokens, device, np.int64),
                attention_mask=upload(self.mask, device).long(),
                position_ids=upload(positions, device),
                cache=self.cache,
                use_cache=True,
                logits_to_keep=1,
                **crossing,
            )
        return cast(Tensor, output.logits[:, -1])

    def keep(
        self,
        rows: Sequence[int],
        device: torch.device,
        differing: Callable[[int, int], int | None] = lambda *_: None,
    ) -> list[int]:
        """Keep each row as often as it is named, and give the new order as indices of `rows`.

        A row stays where it is if it can, and the others fill the gaps. `differing` may say in how
        many of their last columns two rows differ, and then only those are copied.
        """
        staying = {row: n for n, row in enumerate(rows) if row < len(rows)}
        moving = [n for n, row in enumerate(rows) if staying.get(row) != n]
        order = [staying[slot] if slot in staying else moving.pop() for slot in range(len(rows))]
        sources = [rows[n] for n in order]
        moves = self._moves(sources, device, differing)
        index = upload(sources, device, np.int64)
        self.mask, self.positions = self.mask[sources], self.positions[..., sources, :]
        if self.image_mask is not None:
            self.image_mask = self.image_mask[index]
        if isinstance(self.cache.layers[0], _BufferedLayer):
            padding = int(self.mask.argmax(axis=1).min())
            self.mask = self.mask[:, padding:]
            for layer in self.cache.layers:
                layer.keep(len(rows), moves, padding)
        else:
            self.cache.reorder_cache(index)
        return order

    def _moves(
        self,
        sources: Sequence[int],
        device: torch.device,
        differing: Callable[[int, int], int | None],
    ) -> list[_Move]:
        by_columns: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for slot, row in enumerate(sources):
            if slot != row:
                columns = differing(slot, row) if slot < len(self.mask) else None
                by_columns[self.width if columns is None else columns].append((slot, row))
        moves = []
        for columns, pairs in by_columns.items():
            slots, rows = upload(np.transpose(pairs), device, np.int64)
            moves.append(_Move(slots, rows, columns))
        return moves
