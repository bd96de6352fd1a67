"""Holds the spreads that an engine gives a walk to the probabilities of our own sampler."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
import torch

from offline_eval.core.messages import ChatRequest
from offline_eval.engines.chat import sampler
from offline_eval.engines.chat.look_ahead import Walk

SETTINGS = [
    {"temperature": 1.0},
    {"temperature": 0.7, "repetition_penalty": 1.3},
    {"temperature": 1.5, "presence_penalty": 1.5, "frequency_penalty": -0.5},
    {"temperature": 1.5, "top_p": 0.95, "repetition_penalty": 1.1},
    {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "min_p": 0.02, "frequency_penalty": 1.0},
]


@contextmanager
def recorded_spreads():
    """Gives a list, which gains each branch's tokens, its watched tokens and its spread."""
    records, advance = [], Walk.advance

    def recording(walk, spreads):
        for branch, spread in zip(walk.branches, spreads, strict=True):
            records.append((branch.tokens, walk.watched(branch), spread))
        advance(walk, spreads)

    with patch.object(Walk, "advance", recording):
        yield records


def library_for(engine, model, asked):
    """The prompt's ids, and a function from any ids that start with them to the next logits."""
    inputs = engine._prompter.encode([engine._prompter.render(asked)])
    prompt = inputs["input_ids"][0].tolist()
    with torch.no_grad():
        first = model.eval()(**inputs, use_cache=True)

    @torch.no_grad()
    def logits_after(ids):
        if len(ids) == len(prompt):
            return first.logits[0, -1]
        branch, cache = torch.tensor([ids[len(prompt) :]]), first.past_key_values
        logits = model(input_ids=branch, past_key_values=cache).logits[0, -1]
        cache.crop(-branch.shape[1])
        return logits

    return prompt, logits_after


def true_chances(sampling, prompt, branch, logits):
    """Each token's probability after that branch, by the sampler of the other engines."""
    state = sampler.Sampler(ChatRequest(messages=[], sampling=sampling), prompt, None)
    for token in branch:
        state = state.after(token, 0)
    (spread,) = sampler.spread([state], torch.as_tensor(logits)[None], [range(len(logits))])
    chances = np.zeros(len(logits))
    for token, share in spread:
        chances[token] += share
    return chances


def check_spreads(records, sampling, prompt, logits_after, close=1e-3):
    """The watched and the likeliest tokens are exact, and the rest are possible and fill it up."""
    for branch, watched, spread in records:
        chances = true_chances(sampling, prompt, branch, logits_after([*prompt, *branch]))
        shares = Counter()
        for token, share in spread:
            shares[token] += share
        assert shares.total() == pytest.approx(1, abs=1e-6)
        assert all(chances[token] > 0 for token in shares)
        assert len(spread) <= len(watched) + 32
        exact = [*watched, int(chances.argmax())] if watched else []
        assert [shares[token] for token in exact] == pytest.approx(chances[exact], rel=close, abs=0)
