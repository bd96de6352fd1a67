"""A request in the decoder, and the lanes of the batch that it takes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from offline_eval.core.messages import Completion
from offline_eval.engines.chat.generation import Generation, extend
from offline_eval.engines.chat.look_ahead import Branch, Walk
from offline_eval.engines.chat.sampler import Sampler, spread
from offline_eval.engines.chat.trail import Spread
from offline_eval.engines.torch_models import upload
from offline_eval.engines.transformers.prefixes import BLOCK, keys_of
from offline_eval.util.errors import CallError

# These have an entry for each token. All others are joined on their first axis as they are.
_BY_TOKEN = (
    *("input_ids", "attention_mask", "cross_attention_mask"),
    *("token_type_ids", "mm_token_type_ids"),
)


class Inputs(NamedTuple):
    tensors: dict[str, Tensor]  # on the host, in the model's dtype
    tiles: list[bytes]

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


@dataclass(eq=False)
class BatchRow(Generation):
    inputs: Inputs | None = None  # until it joins
    media: bytes = b""  # the hashes of its images and audio
    layout: str = ""  # of its inputs
    media_end: int = 0  # the position after the last token of its media
    known: int = 0  # its leading blocks that are in the prefix cache
    lanes: int = 1  # the most that it takes at once
    looking: Walk | None = field(default=None, init=False)

    @cached_property
    def keys(self) -> list[bytes]:
        """Its keys in the prefix cache. The last token is left out, as its logits are needed."""
        return keys_of(self.prompt_ids[:-1], self.media)

    @property
    def kind(self) -> tuple[bool, str]:
        """Equal for rows that can be prefilled together."""
        return not self.known, "" if self.known else self.layout

    @property
    def nbytes(self) -> int:
        return self.inputs.nbytes if self.inputs else 0

    @property
    def unread(self) -> int:
        return len(self.prompt_ids) - self.known * BLOCK


Ended = list[tuple[BatchRow, Completion | CallError]]


class Lane(NamedTuple):
    """One row of the cache: a request's answer, or one branch of its look-ahead."""

    row: BatchRow
    sampler: Sampler
    branch: Branch | None = None

    @property
    def tokens(self) -> Sequence[int]:
        return self.branch.tokens if self.branch else self.row.tokens


class Advanced(NamedTuple):
    lanes: list[tuple[int, Lane]]  # those that go on, each with the index of the one it grew from
    ended: Ended


def advance(lanes: Sequence[Lane], logits: Tensor, end_tokens: Collection[int]) -> Advanced:
    """Give each lane its next token. A branch may split into several, or be dropped."""
    answers = [index for index, lane in enumerate(lanes) if not lane.branch]
    branches = [index for index, lane in enumerate(lanes) if lane.branch]

    def logits_of(indices: Sequence[int]) -> Tensor:
        is_all = len(indices) == len(lanes)
        return logits if is_all else logits[upload(indices, logits.device, np.int64)]

    advanced = Advanced([], [])
    if answers:
        outcomes = extend([lanes[index].row for index in answers], logits_of(answers), end_tokens)
        for index, outcome in zip(answers, outcomes, strict=True):
            if outcome is None:
                advanced.lanes.append((index, lanes[index]))
            else:
                advanced.ended.append((lanes[index].row, outcome))
    if branches:
        _branch_out({index: lanes[index] for index in branches}, logits_of(branches), advanced)
    return advanced


def _branch_out(lanes: Mapping[int, Lane], logits: Tensor, advanced: Advanced) -> None:
    walks = {lane.row: lane.row.looking for lane in lanes.values() if lane.row.looking}
    watched = [walks[row].watched(branch) for row, _, branch in lanes.values() if branch]
    samplers = [lane.sampler for lane in lanes.values()]
    spreads = dict(zip(lanes, spread(samplers, logits, watched), strict=True))
    index_of = {lane.branch: index for index, lane in lanes.items()}
    for row, walk in walks.items():
        parents = [index_of[branch] for branch in walk.branches]
        given = [spreads[index] for index in parents]
        if errors := [error for error in given if isinstance(error, CallError)]:
            advanced.ended.append((row, errors[0]))
            continue
        walk.advance(cast(list[Spread], given))
        for branch in walk.branches:
            index = parents[branch.parent]
            sampler = lanes[index].sampler.after(branch.tokens[-1], branch.seed)
            advanced.lanes.append((index, Lane(row, sampler, branch)))
        if not walk.branches:
            advanced.ended.append((row, walk.reply(row.prompt_tokens)))
