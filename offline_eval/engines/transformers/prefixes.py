"""A prefix cache: keeps the KV cache of recent prompts and answers, to skip a shared prefill.

It is kept in blocks of a few tokens. A block's key is a hash of all up to its end, and of the
prompt's images and audio, so two prompts share exactly the blocks that would come out the same.
"""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from offline_eval.engines.transformers.kv_batch import KVBatch

BLOCK = 8  # tokens
_SHORTEST = 2  # blocks; restoring fewer costs more than it saves


def keys_of(ids: Sequence[int], media: bytes) -> list[bytes]:
    """The cache key of each whole block."""
    digest, keys = hashlib.sha256(media), []
    for end in range(BLOCK, len(ids) + 1, BLOCK):
        digest.update(array("q", ids[end - BLOCK : end]))
        keys.append(digest.digest())
    return keys


class Block(NamedTuple):
    states: Tensor  # tokens x every layer's keys and values, flattened
    position: Tensor  # of its last token, if no image comes after it


class Prefixes:
    def __init__(self, model: Any, shapes: Sequence[tuple[int, int]], max_tokens: int) -> None:
        self._model, self._shapes = model, shapes
        self._most = max_tokens // BLOCK
        self._kept: OrderedDict[bytes, Block] = OrderedDict()

    def known(self, keys: Sequence[bytes], media_end: int) -> int:
        """How many leading blocks can be restored. The rest must be text, to be fed as tokens."""
        count = next((n for n, key in enumerate(keys) if key not in self._kept), len(keys))
        return count if count >= _SHORTEST and count * BLOCK > media_end else 0

    def prefill(
        self, known: Sequence[Sequence[bytes]], rests: Sequence[Sequence[int]], pad_token: int
    ) -> tuple[KVBatch, Tensor]:
        """As `KVBatch.prefill`, for prompts that are known blocks and then more tokens."""
        width = max(map(len, rests))
        tokens = [[pad_token] * (width - len(rest)) + list(rest) for rest in rests]
        mask = [[0] * (width - len(rest)) + [1] * len(rest) for rest in rests]
        rows = [torch.cat([self._kept[key].states for key in keys]) for keys in known]
        batch = KVBatch.of_states(
            pad_sequence(rows, batch_first=True, padding_side="left"),
            self._shapes,
            [len(row) for row in rows],
            torch.cat([self._kept[keys[-1]].position for keys in known], dim=-2),
            spare=width,
        )
        return batch, batch.feed(self._model, tokens, mask)

    def keep(self, batch: KVBatch, row: int, keys: Sequence[bytes]) -> None:
        keys = keys[: self._most]
        if new := [number for number, key in enumerate(keys) if key not in self._kept]:
            start = new[0] * BLOCK
            states, last = batch.states(row, start, len(keys) * BLOCK)
            for number in new:
                end = (number + 1) * BLOCK
                block = states[end - BLOCK - start : end - start].clone()
                self._kept[keys[number]] = Block(block, last - (len(keys) * BLOCK - end))
        for key in reversed(keys):  # so that a prompt's end is forgotten before its start
            self._kept.move_to_end(key)
        while len(self._kept) > self._most:
            self._kept.popitem(last=False)

    def clear(self) -> None:
        self._kept.clear()
