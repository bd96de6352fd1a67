"""Runs a batch of requests through a transformers model, one token at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import llguidance.hf
import psutil
import torch
from llguidance import LLTokenizer
from torch import Tensor

from offline_eval.engines import pulse
from offline_eval.engines.generation import Generation
from offline_eval.engines.kv_batch import KVBatch
from offline_eval.engines.launch import Launch
from offline_eval.engines.prefixes import BLOCK, Prefixes, keys_of
from offline_eval.engines.prompts import Prompter
from offline_eval.engines.templating import Prompt
from offline_eval.errors import CallError, InputError
from offline_eval.types import ChatRequest, Completion

# Prompts are read in groups of similar length, with about this many tokens in each.
_PREFILL_TOKENS = {"cpu": 384, "cuda": 8192}
_CACHE_SHARE = 0.5  # of the memory that is free once the model is loaded
_KEPT = {"cpu": 1, "cuda": 1 / 8}  # of a batch's most tokens, kept for later prompts
_WORTH_A_WAIT = 3  # blocks


@dataclass(eq=False)
class Row(Generation):
    media: bytes = b""  # the hashes of its images and audio
    media_end: int = 0  # no token from here on is theirs
    known: int = 0  # blocks at its start that need not be read again

    @cached_property
    def keys(self) -> list[bytes]:
        """The last token is always read, for its logits."""
        return keys_of(self.prompt_ids[:-1], self.media)

    @property
    def kind(self) -> tuple[int, int]:
        """Only rows of one kind can be read together."""
        return (-1, 0) if self.known else self.prompt.media

    @property
    def unread(self) -> int:
        return len(self.prompt_ids) - self.known * BLOCK


Ended = list[tuple[Row, Completion | CallError]]


def _take_cores() -> None:
    """Torch keeps the number for each thread, so only the one that computes can set it."""
    if pulse.threads and pulse.threads != torch.get_num_threads():
        torch.set_num_threads(pulse.threads)


class TransformersDecoder:
    def __init__(self, model: Any, prompter: Prompter, launch: Launch) -> None:
        self._model = model
        self._prompter = prompter
        self._launch = launch
        self._tokenizer = prompter.tokenizer
        ends = model.generation_config.eos_token_id
        ends = [self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        self._end_tokens = list(dict.fromkeys(token for token in ends if token is not None))
        self._rows: list[Row] = []
        self._batch: KVBatch | None = None
        names = ("image_token", "audio_token")
        marks = filter(None, (getattr(prompter.processor, name, None) for name in names))
        self._marks = {self._tokenizer.convert_tokens_to_ids(str(mark)) for mark in marks}
        crosses = getattr(model.config.get_text_config(), "cross_attention_layers", None)
        probe = self._probe()
        self._stackable = probe.stackable and not crosses
        # A GPU that runs out raises, and the batch is split. On a CPU the process is killed.
        self._cache_tokens = math.inf
        if launch.device == "cpu":
            spare = psutil.virtual_memory().available * _CACHE_SHARE * launch.cpu_share
            self._cache_tokens = spare / max(1, probe.token_bytes)
        kept = min(launch.max_batch_tokens * _KEPT[launch.device], self._cache_tokens / 2)
        shapes = probe.shapes if self._stackable else []
        self._prefixes = Prefixes(model, shapes, int(kept) if shapes and launch.reuse else 0)

    def prepare(self, request: ChatRequest) -> Row:
        prompt = self._prompter.render(request)
        ids = self._prompter.encode([prompt])["input_ids"][0].tolist()
        row = Row(request, prompt, ids, len(ids), self._prompter)
        if any(prompt.media):
            items = (item for said in request.messages for item in (*said.images, *said.audio))
            row.media = " ".join(item.digest for item in items).encode()
            # Without its media, a prompt has one token in place of each, and the same text after.
            plain = self._tokenizer(prompt.text, add_special_tokens=False)["input_ids"]
            same = (
                a == b and a not in self._marks
                for a, b in zip(ids[::-1], plain[::-1], strict=False)
            )
            row.media_end = len(ids) - sum(takewhile(bool, same)) * bool(self._marks)
        return row

    def width(self, row: Row) -> int:
        return len(row.prompt_ids)

    def room_for(self, waiting: Sequence[Row]) -> int:
        if self._rows and not self._stackable:
            return 0
        width = self._batch.width if self._batch else 0
        growth = max((row.max_new_tokens - len(row.tokens) for row in self._rows), default=0)
        for count, row in enumerate(waiting):
            width = max(width, len(row.prompt_ids))
            rows = len(self._rows) + count + 1
            growth = max(growth, row.max_new_tokens)
            too_big = rows > 1 and (
                rows * width > self._launch.max_batch_tokens
                or rows * (width + growth) > self._cache_tokens
            )
            other_kind = list(map(bool, row.prompt.media)) != list(
                map(bool, waiting[0].prompt.media)
            )
            if too_big or (other_kind and not self._stackable):
                return count
        return len(waiting)

    @torch.inference_mode()
    def step(self, joining: Sequence[Row]) -> Ended:
        _take_cores()
        if joining:
            return self._admit(joining)
        assert self._batch is not None
        logits = self._batch.decode(self._model, [row.tokens[-1] for row in self._rows])
        return self._extend(0, logits)

    def reset(self) -> None:
        self._rows, self._batch = [], None
        self._prefixes.clear()
        torch.cuda.empty_cache()

    def check(self) -> None:
        self._probe()

    @torch.inference_mode()
    def _probe(self) -> KVBatch:
        batch, _ = self._prefill([Prompt("Hello there", [])])
        batch.decode(self._model, [0])
        if batch.stackable and batch.cache.get_seq_length() != batch.width:
            raise InputError(
                f"{self._launch.checkpoint.source} does not use the cache that it is given"
            )
        return batch

    def _admit(self, joining: Sequence[Row]) -> Ended:
        first, left = len(self._rows), list(joining)
        batches, logits = [self._batch] if self._batch else [], []
        while left:
            group = self._next_group(left) if self._stackable else left
            left = [row for row in left if row not in group]
            for row in group:
                row.start(lambda: self._vocabulary)
            _take_cores()
            pulse.beat()
            batch, group_logits = self._read(group)
            for index, row in enumerate(group):
                self._prefixes.keep(batch, index, row.keys)
            batches.append(batch)
            logits.append(group_logits)
            self._rows += group
        self._batch = KVBatch.stack(batches) if self._stackable else batches[0]
        return self._extend(first, torch.cat(logits))

    def _next_group(self, rows: Sequence[Row]) -> list[Row]:
        """A row that goes on as one in the group does waits until that part is known."""
        for row in rows:
            row.known = self._prefixes.known(row.keys, row.media_end)
        group: list[Row] = []
        coming: set[bytes] = set()
        for row in sorted(rows, key=lambda row: (row.kind, row.unread)):
            padded = (len(group) + 1) * row.unread
            if group and (
                row.kind != group[0].kind or padded > _PREFILL_TOKENS[self._launch.device]
            ):
                break
            ahead = max(row.known + _WORTH_A_WAIT, row.media_end // BLOCK + 1)
            if coming.isdisjoint(row.keys[ahead - 1 : ahead]):
                group.append(row)
                coming.update(row.keys[row.known :])
        return group

    def _read(self, group: Sequence[Row]) -> tuple[KVBatch, Tensor]:
        if not group[0].known:
            return self._prefill([row.prompt for row in group])
        known = [row.keys[: row.known] for row in group]
        rests = [row.prompt_ids[row.known * BLOCK :] for row in group]
        return self._prefixes.prefill(known, rests, self._tokenizer.pad_token_id)

    def _prefill(self, prompts: Sequence[Prompt]) -> tuple[KVBatch, Tensor]:
        model = self._model
        inputs = {
            name: value.to(model.device, model.dtype if value.is_floating_point() else None)
            for name, value in self._prompter.encode(prompts).items()
        }
        return KVBatch.prefill(model, inputs)

    def _extend(self, first: int, logits: Tensor) -> Ended:
        """Give a token to each row from `first` on, and drop those that end."""
        ended: Ended = []
        for index, scores in enumerate(logits.float().cpu(), start=first):
            row = self._rows[index]
            if (outcome := row.extend(scores, self._end_tokens)) is None:
                continue
            ended.append((row, outcome))
            if self._batch and isinstance(outcome, Completion):  # a later turn starts with it all
                said = [*row.prompt_ids, *row.tokens[:-1]]
                self._prefixes.keep(self._batch, index, keys_of(said, row.media))

        gone = {row for row, _ in ended}
        staying = [index for index, row in enumerate(self._rows) if row not in gone]
        if not staying:
            self._rows, self._batch = [], None
        elif gone and self._batch is not None:
            self._rows = [self._rows[index] for index in self._batch.keep(staying)]
        return ended

    @cached_property
    def _vocabulary(self) -> LLTokenizer:
        size = max(self._model.config.get_text_config().vocab_size, len(self._tokenizer))
        return llguidance.hf.from_tokenizer(self._tokenizer, size, self._end_tokens)
