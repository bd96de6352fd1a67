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

from offline_eval.engines.generation import Generation
from offline_eval.engines.kv_batch import KVBatch
from offline_eval.engines.launch import Launch
from offline_eval.engines.prefixes import SHORTEST, Prefixes
from offline_eval.engines.prompts import Prompter
from offline_eval.engines.templating import Prompt
from offline_eval.errors import CallError, InputError
from offline_eval.types import ChatRequest, Completion

# Prompts are read in groups of similar length, with about this many tokens in each.
_PREFILL_TOKENS = {"cpu": 384, "cuda": 8192}
_CACHE_SHARE = 0.5  # of the memory that is free once the model is loaded


@dataclass(eq=False)
class Row(Generation):
    shared: int = 0  # tokens at the start that are read once for many rows

    @property
    def kind(self) -> tuple[tuple[int, int], bool]:
        """Only rows of one kind can be read together."""
        return self.prompt.media, self.shared > 0

    @property
    def unread(self) -> int:
        return len(self.prompt_ids) - self.shared


Ended = list[tuple[Row, Completion | CallError]]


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
        self._prefixes = Prefixes(model, launch.max_batch_tokens // 8)
        crosses = getattr(model.config.get_text_config(), "cross_attention_layers", None)
        probe = self._probe()
        self._stackable = probe.stackable and not crosses
        # A GPU that runs out raises, and the batch is split. On a CPU the process is killed.
        self._cache_tokens = math.inf
        if launch.device == "cpu":
            spare = psutil.virtual_memory().available * _CACHE_SHARE * launch.cpu_share
            self._cache_tokens = spare / max(1, probe.token_bytes)

    def prepare(self, request: ChatRequest) -> Row:
        prompt = self._prompter.render(request)
        ids = self._prompter.encode([prompt])["input_ids"][0].tolist()
        return Row(request, prompt, ids, len(ids), self._prompter, self._shared_tokens(prompt, ids))

    def _shared_tokens(self, prompt: Prompt, ids: list[int]) -> int:
        if any(prompt.media) or not self._stackable:
            return 0
        opening = self._tokenizer(prompt.opening, add_special_tokens=False)["input_ids"]
        same = (ours == theirs for ours, theirs in zip(ids[:-1], opening, strict=False))
        count = sum(takewhile(bool, same))
        return count if count >= SHORTEST else 0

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
        first = len(self._rows)
        batches, logits = [self._batch] if self._batch else [], []
        for group in self._groups(joining):
            for row in group:
                row.start(lambda: self._vocabulary)
            batch, group_logits = self._read(group)
            batches.append(batch)
            logits.append(group_logits)
            self._rows += group
        self._batch = KVBatch.stack(batches) if self._stackable else batches[0]
        return self._extend(first, torch.cat(logits))

    def _groups(self, rows: Sequence[Row]) -> list[list[Row]]:
        if not self._stackable:
            return [list(rows)]
        groups: list[list[Row]] = []
        for row in sorted(rows, key=lambda row: (row.kind, row.unread)):
            last = groups[-1] if groups else []
            alike = last and last[0].kind == row.kind
            padded = (len(last) + 1) * row.unread
            if alike and padded <= _PREFILL_TOKENS[self._launch.device]:
                last.append(row)
            else:
                groups.append([row])
        return groups

    def _read(self, group: Sequence[Row]) -> tuple[KVBatch, Tensor]:
        if not group[0].shared:
            return self._prefill([row.prompt for row in group])
        ids, shared = [row.prompt_ids for row in group], [row.shared for row in group]
        return self._prefixes.prefill(ids, shared, self._tokenizer.pad_token_id)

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
        for row, scores in zip(self._rows[first:], logits.float().cpu(), strict=True):
            if (outcome := row.extend(scores, self._end_tokens)) is not None:
                ended.append((row, outcome))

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
