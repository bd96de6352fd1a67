"""The spreads that are made from vLLM's replies, on a pretend model. It needs no vLLM."""

import asyncio
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat.look_ahead import Branch
from offline_eval.engines.chat.promise import Progress
from offline_eval.engines.vllm import spreads
from offline_eval.engines.vllm.spreads import NextToken, Spreader, check_settings
from offline_eval.util.errors import CallError
from tests.engines.spread_checks import SETTINGS, check_spreads, true_chances
from tests.engines.vllm_front_end.pretend_model import logits_after, next_token

SIZE, PROMPT = 60, [1, 2, 3]
logits_of = partial(logits_after, size=SIZE)
RANKED = np.argsort(-logits_of([0] * 6 + [9])).tolist()
TOKENS = (RANKED[0], RANKED[0], RANKED[30], 9)  # so that the penalties matter
WATCHED = [RANKED[1], RANKED[22], RANKED[30], RANKED[-1], *PROMPT]


@pytest.fixture(autouse=True)
def short_lists(monkeypatch):
    monkeypatch.setattr(spreads, "LIST_LENGTHS", (20, 100))


async def pretend(branch, settings):
    parameters = SimpleNamespace(**{"allowed_token_ids": None, "logprobs": 0} | settings)
    for named in (parameters.allowed_token_ids, parameters.logit_bias):
        assert len(named or ()) <= spreads.MOST_NAMED
    drawn, logprobs = next_token([*PROMPT, *branch], parameters, SIZE)
    listed = np.argsort(-logprobs)[: parameters.logprobs].tolist()
    return NextToken(drawn, {token: logprobs[token] for token in listed})


async def spreads_of(sampling, count, watched=WATCHED, ask=pretend):
    branches = [Branch(TOKENS, 1.0, Progress(), seed) for seed in range(count)]
    return await Spreader(ask, sampling, SIZE).spreads(branches, lambda _: watched)


def check_unbiased(made, sampling, *, by_plain_draws=False):
    """For the first n tokens by rank, for every n, the mean share is their chance.

    A few plain draws miss the rarest tokens, so their own spread would understate their noise.
    """
    shares = np.zeros((len(made), SIZE))
    for row, spread in zip(shares, made, strict=True):
        np.add.at(row, [token for token, _ in spread], [share for _, share in spread])
    assert shares.sum(axis=1) == pytest.approx(1)
    chances = true_chances(sampling, PROMPT, TOKENS, logits_of([*PROMPT, *TOKENS]))
    ranked = np.argsort(-chances)
    given, true = shares[:, ranked].cumsum(axis=1), chances[ranked].cumsum()
    variance = abs(true * (1 - true)) + 1 / len(made) if by_plain_draws else given.var(axis=0)
    assert (abs(given.mean(axis=0) - true) < 4 * np.sqrt(variance / len(made)) + 1e-3).all()


@pytest.mark.parametrize("settings", SETTINGS)
async def test_a_spread_is_exact_where_it_is_watched_and_unbiased_elsewhere(settings):
    sampling = Sampling(**settings)
    made = await spreads_of(sampling, 100)
    check_spreads([(TOKENS, WATCHED, spread) for spread in made[:5]], sampling, PROMPT, logits_of)
    check_unbiased(made, sampling)


async def test_it_stays_unbiased_where_more_tokens_are_possible_than_are_listed(monkeypatch):
    monkeypatch.setattr(spreads, "LIST_LENGTHS", (3, 8))
    sampling = Sampling(temperature=2, top_p=0.95)
    check_unbiased(await spreads_of(sampling, 200), sampling, by_plain_draws=True)


async def test_no_request_names_more_tokens_than_vllm_survives(monkeypatch):
    monkeypatch.setattr(spreads, "MOST_NAMED", 3)
    sampling = Sampling(temperature=2)
    check_unbiased(await spreads_of(sampling, 200), sampling, by_plain_draws=True)


async def test_a_branch_that_watches_nothing_is_one_plain_draw():
    sampling = Sampling(temperature=1, presence_penalty=2)
    made = await spreads_of(sampling, 300, watched=[SIZE])  # which the model cannot say
    assert {len(spread) for spread in made} == {1}
    check_unbiased(made, sampling, by_plain_draws=True)


async def test_probabilities_that_are_not_numbers_fail_the_call_and_cancel_the_other_branches():
    waiting = asyncio.get_running_loop().create_future()
    replies = [NextToken(0, {0: math.nan}), None]

    async def ask(branch, settings):
        return replies.pop() or await waiting

    with pytest.raises(CallError, match="not numbers"):
        await spreads_of(Sampling(temperature=1), 2, ask=ask)
    assert waiting.cancelled()


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
@pytest.mark.parametrize("other", [{"repetition_penalty": 1.05}, {"max_new_tokens": 1025}])
def test_settings_that_cannot_be_made_exact_are_refused_by_name(penalty, other):
    check_settings(Sampling(**other))
    check_settings(Sampling(**{penalty: 1}))
    with pytest.raises(CallError, match=f"{penalty}.*{next(iter(other))}"):
        check_settings(Sampling(**{penalty: 1}, **other))
