"""Gets a look-ahead's spreads out of vLLM, which hands over no logits.

A branch is sent as a prompt that asks for one token, and the prefix cache holds nearly all of it.
vLLM lists the likeliest tokens, with their probabilities after every sampling setting.

- Under top-k, top-p or min-p, the list is lengthened until it holds every possible token.
- Without them, leaving tokens out keeps the odds between the others. So one more request gives the
  watched tokens' odds against the likeliest, and another draws from among the unlisted tokens.

`logprob_token_ids` would be simpler, but on vLLM's older model runner it replaces the lists of the
other requests in its batch. This file imports nothing of vLLM's.
"""

import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat.look_ahead import Branch
from offline_eval.engines.chat.trail import LIKELIEST, STAND_INS, Spread
from offline_eval.util.errors import CallError
from offline_eval.util.tasks import all_or_none

LIST_LENGTHS = (128, 1024, 8192)  # vLLM lists as many for every row of the batch
MOST_NAMED = 1024  # tokens in a request's `logit_bias` or `allowed_token_ids`; more kills vLLM
_BAN = -1e9
_NEGLIGIBLE = 1e-4  # an unlisted share that is not worth a request
_ANSWER_PENALTIES = "presence_penalty or frequency_penalty"

Chances = dict[int, float]


class NextToken(NamedTuple):
    drawn: int
    logprobs: Mapping[int, float]  # of the likeliest tokens, whichever one was drawn


# Asks vLLM for the token after the prompt and a branch, with these `SamplingParams`.
AskForToken = Callable[[Sequence[int], dict[str, Any]], Awaitable[NextToken]]


def check_settings(sampling: Sampling) -> None:
    """Refuse settings whose probabilities vLLM cannot give for a branch.

    It is decided before the walk, since failing only the walks with long answers would be a bias.
    """
    if not (sampling.presence_penalty or sampling.frequency_penalty):
        return
    problem = f"vLLM cannot look ahead under {_ANSWER_PENALTIES}"
    if sampling.repetition_penalty != 1:  # it would scale the bias that stands for them
        raise CallError(f"{problem} together with repetition_penalty")
    if sampling.max_new_tokens > MOST_NAMED:
        raise CallError(f"{problem} with max_new_tokens above {MOST_NAMED:,}")


@dataclass(frozen=True)
class Spreader:
    """Makes the spreads of one prompt's branches."""

    ask: AskForToken
    sampling: Sampling
    vocabulary_size: int

    async def spreads(
        self, branches: Sequence[Branch], watched: Callable[[Branch], Sequence[int]]
    ) -> list[Spread]:
        """Asked for together, so that vLLM batches them. If one fails, the rest are cancelled."""
        spreads: dict[Branch, Spread] = {}

        async def fetch(branch: Branch) -> None:
            # A tokenizer can have tokens that the model has not.
            sayable = [token for token in watched(branch) if token < self.vocabulary_size]
            spreads[branch] = await _BranchReader(self, branch).spread(sayable)

        await all_or_none(map(fetch, branches))
        return [spreads[branch] for branch in branches]


class _BranchReader:
    """The requests for one branch."""

    def __init__(self, spreader: Spreader, branch: Branch) -> None:
        self._spreader, self._tokens = spreader, branch.tokens
        self._random = random.Random(branch.seed)
        sampling = spreader.sampling
        self._is_truncated = bool(sampling.top_k or sampling.top_p < 1 or sampling.min_p)
        self._penalties = _penalties_of(branch.tokens, sampling)

    async def spread(self, watched: Sequence[int]) -> Spread:
        if not watched:
            return [((await self._ask()).drawn, 1.0)]
        drawn, chances, is_whole = await self._listed()
        if not (is_whole or self._is_truncated):
            chances |= await self._unlisted(watched, chances)
            rest = 1 - sum(chances.values())
            if rest > _NEGLIGIBLE and len(self._penalties.keys() | chances.keys()) <= MOST_NAMED:
                chances[await self._draw_outside(chances)] = rest
                return _shortened(chances, watched, self._random)
        # The draw is unlisted exactly as often as it should be, and then stands for everything.
        # That makes up for scaling the listed tokens to a total of 1 at all other times.
        if drawn not in chances:
            return [(drawn, 1.0)]
        total = sum(chances.values())
        scaled = {token: chance / total for token, chance in chances.items()}
        return _shortened(scaled, watched, self._random)

    async def _listed(self) -> tuple[int, Chances, bool]:
        """A plain draw, the likeliest tokens, and whether no other token is possible."""
        size = self._spreader.vocabulary_size
        for length in LIST_LENGTHS:
            drawn, logprobs = await self._ask(logprobs=min(length, size))
            chances = {token: math.exp(logprob) for token, logprob in logprobs.items()}
            is_whole = length >= size or 0 in chances.values()
            if is_whole or not self._is_truncated:
                break
        return drawn, chances, is_whole

    async def _unlisted(self, watched: Sequence[int], listed: Chances) -> Chances:
        """The probabilities of the watched tokens that the list lacks."""
        likeliest = max(listed, key=listed.__getitem__)
        missing = [token for token in watched if token not in listed]
        chances = {}
        for start in range(0, len(missing), MOST_NAMED - 1):
            tokens = missing[start : start + MOST_NAMED - 1]
            allowed = [likeliest, *tokens]
            _, logprobs = await self._ask(allowed_token_ids=allowed, logprobs=len(allowed))
            for token in tokens:
                odds = math.exp(logprobs.get(token, -math.inf) - logprobs[likeliest])
                chances[token] = listed[likeliest] * odds
        return chances

    async def _draw_outside(self, listed: Chances) -> int:
        bias = self._penalties | dict.fromkeys(listed, _BAN)
        return (await self._ask(logit_bias=bias)).drawn

    async def _ask(self, **changes: Any) -> NextToken:
        settings: dict[str, Any] = self._spreader.sampling.settings | {
            "stop": [],
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "logit_bias": self._penalties or None,
            "seed": self._random.getrandbits(63),
        }
        reply = await self._spreader.ask(self._tokens, settings | changes)
        if any(map(math.isnan, reply.logprobs.values())):
            raise CallError("the model gave probabilities that are not numbers")
        return reply


def _penalties_of(tokens: Sequence[int], sampling: Sampling) -> dict[int, float]:
    """The presence and frequency penalties as a bias, since vLLM spares a prompt's tokens both."""
    presence, frequency = sampling.presence_penalty, sampling.frequency_penalty
    if not (presence or frequency):
        return {}
    return {token: -(presence + frequency * uses) for token, uses in Counter(tokens).items()}


def _shortened(chances: Chances, watched: Sequence[int], generator: random.Random) -> Spread:
    """Keep the watched and the likeliest tokens. A few evenly spaced draws stand for the rest."""
    possible = (token for token, chance in chances.items() if chance > 0)
    ranked = sorted(possible, key=chances.__getitem__, reverse=True)
    kept = {*watched, *ranked[:LIKELIEST]}
    others = [token for token in ranked if token not in kept]
    if len(others) <= STAND_INS:
        return [(token, chances[token]) for token in ranked]
    totals = np.cumsum([chances[token] for token in others])
    share = float(totals[-1]) / STAND_INS
    marks = share * (np.arange(STAND_INS) + generator.random())
    stand_ins = [(others[index], share) for index in totals[:-1].searchsorted(marks)]
    return [(token, chances[token]) for token in ranked if token in kept] + stand_ins
