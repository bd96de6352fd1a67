"""Runs a batch of requests through llama.cpp, each as a sequence in one shared cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import llama_cpp
import numpy as np
import torch
from llguidance.llamacpp import lltokenizer_from_vocab
from torch import Tensor

from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.engines import heartbeat
from offline_eval.engines.chat.generation import Generation, extend
from offline_eval.engines.launch import Launch
from offline_eval.engines.llama_cpp.prompts import Chunks, GgufPrompter, Projector
from offline_eval.util.errors import CallError, InputError


@dataclass(eq=False)
class Slot(Generation):
    chunks: Chunks | None = None
    sequence: int = 0
    position: int = 0  # of its next token

    @property
    def cells(self) -> int:
        """The most of the cache that it can come to fill."""
        return self.prompt_tokens + self.max_new_tokens


Ended = list[tuple[Slot, Completion | CallError]]


class LlamaDecoder:
    def __init__(
        self, model: Any, prompter: GgufPrompter, projector: Projector | None, launch: Launch
    ) -> None:
        self._prompter, self._projector = prompter, projector
        most_sequences = llama_cpp.llama_max_parallel_sequences()
        self.most_rows = min(launch.batch_limit, most_sequences, prompter.context)
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx, parameters.n_seq_max = prompter.context, self.most_rows
        parameters.n_threads = parameters.n_threads_batch = torch.get_num_threads()
        parameters.kv_unified = True
        self._context: Any = llama_cpp.llama_init_from_model(model, parameters)
        if not self._context:
            raise InputError(
                f"llama.cpp has no room for {prompter.context:,} tokens of"
                f" {launch.checkpoint.source}; lower max_context"
            )
        self._memory: Any = llama_cpp.llama_get_memory(self._context)
        self._at_once: int = llama_cpp.llama_n_batch(self._context)
        self._batch = llama_cpp.llama_batch_init(self._at_once, 0, 1)
        self._rows: list[Slot] = []
        self._vocabulary = cache(
            lambda: lltokenizer_from_vocab(prompter.vocabulary, eos_token=prompter.end_tokens)
        )

    def prepare(self, request: ChatRequest) -> Slot:
        prompt = self._prompter.render(request)
        ids = self._prompter.encode(prompt.text)
        chunks = self._projector.prepare(prompt) if self._projector and prompt.images else None
        return Slot(request, prompt, ids, len(chunks or ids), self._prompter, chunks)

    def width(self, row: Slot) -> int:
        return 0  # nothing is padded

    def room_for(self, waiting: Sequence[Slot]) -> int:
        cells = sum(row.cells for row in self._rows)
        for count, row in enumerate(waiting):
            if (cells := cells + row.cells) > self._prompter.context:
                return count
        return len(waiting)

    def step(self, joining: Sequence[Slot]) -> Ended:
        rows = list(joining or self._rows)
        if joining:
            logits = [self._admit(row).clone() for row in rows]
        else:
            self._decode([(row.tokens[-1], row.position, row.sequence) for row in rows])
            logits = [self._logits(number) for number in range(len(rows))]
            for row in rows:
                row.position += 1
        outcomes = extend(rows, torch.stack(logits), self._prompter.end_tokens)
        ended: Ended = [(row, end) for row, end in zip(rows, outcomes, strict=True) if end]
        for row, _ in ended:
            self._rows.remove(row)
            llama_cpp.llama_memory_seq_rm(self._memory, row.sequence, -1, -1)
        return ended

    def reset(self) -> None:
        self._rows = []
        llama_cpp.llama_memory_clear(self._memory, True)

    def check(self) -> None:
        self._decode([(self._prompter.encode("Hello")[0], 0, 0)])
        self.reset()

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._context)

    def _admit(self, row: Slot) -> Tensor:
        heartbeat.beat()
        row.start(self._vocabulary)
        row.sequence = min(set(range(self.most_rows)) - {other.sequence for other in self._rows})
        self._rows.append(row)
        if (projector := self._projector) and row.chunks:
            row.position = projector.read(row.chunks, self._context, row.sequence, self._at_once)
        else:
            entries = [(token, n, row.sequence) for n, token in enumerate(row.prompt_ids)]
            for start in range(0, len(entries), self._at_once):
                self._decode(entries[start : start + self._at_once], only_last=True)
            row.position = len(entries)
        return self._logits(-1)

    def _decode(self, entries: Sequence[tuple[int, int, int]], only_last: bool = False) -> None:
        """Run the model on entries of (token, position, sequence)."""
        batch = self._batch
        batch.n_tokens = len(entries)
        for n, (token, position, sequence) in enumerate(entries):
            batch.token[n], batch.pos[n] = token, position
            batch.n_seq_id[n], batch.seq_id[n][0] = 1, sequence
            batch.logits[n] = not only_last or n == len(entries) - 1
        if code := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode failed with code {code}")

    def _logits(self, number: int) -> Tensor:
        """A view of one row's logits, valid until the next call to llama.cpp."""
        pointer = llama_cpp.llama_get_logits_ith(self._context, number)
        return torch.from_numpy(np.ctypeslib.as_array(pointer, (self._prompter.size,)))
