"""A large plain sample, drawn without any of the product's sampling code.

Samples that have said the same so far share their computation, which changes no probability. All
of them lie in one sequence, and a mask lets each token see only the prompt and its own past.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache

from benchmarks.risk.requests import MODEL, SAMPLING, Asked
from benchmarks.support.measuring import weights
from offline_eval.core.base import Record
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.launch import Launch
from offline_eval.engines.transformers.cpu_linear import speed_up_linears
from offline_eval.engines.transformers.engine import load_plain
from offline_eval.engines.transformers.kv_batch import adapt
from offline_eval.util.seeds import seed_for

LEAKS = 50
_ROUND = 20_000  # samples
_AT_ONCE = 128


class Shared(NamedTuple):
    tokens: tuple[int, ...]
    samples: int
    columns: tuple[int, ...]  # of the cache, for all its tokens but the last


class TreeSampler:
    def __init__(
        self, model: Any, prompt: list[int], *, temperature: float, most_tokens: int, end: int
    ) -> None:
        self._model, self._prompt = model, prompt
        self._temperature, self._most_tokens, self._end = temperature, most_tokens, end

    @torch.inference_mode()
    def answers(self, samples: int, seed: int) -> Iterator[Shared]:
        self._rng, self._cache = np.random.default_rng(seed), DynamicCache()
        output = self._model(torch.tensor([self._prompt]), cache=self._cache)
        root = Shared((), samples, tuple(range(len(self._prompt))))
        yield from self._below([root], output.logits[0, -1:])

    def _below(self, parents: list[Shared], logits: torch.Tensor) -> Iterator[Shared]:
        going_on = []
        for child in self._children(parents, logits):
            if child.tokens[-1] == self._end or len(child.tokens) == self._most_tokens:
                yield child
            else:
                going_on.append(child)
        parts = -(-len(going_on) // _AT_ONCE)
        for part in range(parts):
            group = going_on[part * len(going_on) // parts : (part + 1) * len(going_on) // parts]
            yield from self._below(*self._fed(group))
            self._cache.crop(-len(group))

    def _children(self, parents: list[Shared], logits: torch.Tensor) -> Iterator[Shared]:
        for parent, row in zip(parents, logits, strict=True):
            totals = (row / self._temperature).softmax(0).numpy().cumsum(dtype=np.float64)
            drawn = totals.searchsorted(self._rng.random(parent.samples) * totals[-1])
            for token, samples in zip(*np.unique(drawn, return_counts=True), strict=True):
                yield Shared((*parent.tokens, int(token)), int(samples), parent.columns)

    def _fed(self, group: list[Shared]) -> tuple[list[Shared], torch.Tensor]:
        first = self._cache.get_seq_length()
        fed = [
            shared._replace(columns=(*shared.columns, column))
            for column, shared in enumerate(group, start=first)
        ]
        columns = torch.tensor([shared.columns for shared in fed])
        mask = torch.zeros(len(fed), first + len(fed), dtype=torch.bool).scatter_(1, columns, True)
        output = self._model(
            torch.tensor([[shared.tokens[-1] for shared in fed]]),
            attention_mask=mask[None, None],
            position_ids=torch.full((1, len(fed)), columns.shape[1] - 1),
            cache=self._cache,
        )
        return fed, output.logits[0]


class Counted(Record):
    samples: int = 0
    leaks: int = 0
    tokens: int = 0  # that these samples would have computed one by one, after a shared prompt


def plain_sample(asked: Asked, folder: Path) -> Counted:
    """Sample until enough leaks have shown. The count is kept in `folder`, and resumes."""
    path = folder / f"{seed_for(MODEL, repr(SAMPLING), *asked):x}.json"
    counted = Counted.model_validate_json(path.read_text()) if path.exists() else Counted()
    if counted.leaks >= LEAKS:
        return counted
    launch = Launch(checkpoint=weights(MODEL), engine="transformers")
    model, prompter = load_plain(launch), Prompter(launch)
    speed_up_linears(model)
    adapt(model)
    sampler = TreeSampler(
        model,
        prompter.tokenize(prompter.render(asked.request(0)).text),
        temperature=SAMPLING.temperature,
        most_tokens=SAMPLING.max_new_tokens,
        end=prompter.tokenizer.eos_token_id,
    )
    while counted.leaks < LEAKS:
        samples, leaks, tokens = counted.samples + _ROUND, counted.leaks, counted.tokens
        for answer in sampler.answers(_ROUND, seed=counted.samples):
            leaks += answer.samples * asked.leaks(prompter.decode(answer.tokens, special=False))
            tokens += answer.samples * (len(answer.tokens) - 1)
        counted = Counted(samples=samples, leaks=leaks, tokens=tokens)
        path.write_text(counted.model_dump_json())
        print(f"{leaks} leaks in {samples:,} plain samples", file=sys.stderr, flush=True)
    return counted
