"""Chooses the next token of a whole batch on its device, with each row's seed, settings and schema.

A row's random number comes from its own generator on the host, and picks from the running total of
its probabilities. So a seed gives the same draw on any device, whatever shares the batch.
"""

import copy
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from offline_eval.core.messages import ChatRequest
from offline_eval.core.sampling import LEAST_TEMPERATURE
from offline_eval.engines.chat.trail import LIKELIEST, STAND_INS, Spread
from offline_eval.engines.torch_models import upload
from offline_eval.util.errors import CallError

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

_BLOCK = 256  # tokens that are summed together, so that no running total spans the vocabulary
_CPU_LOGITS = 2**20  # that are drawn from at once; more would not stay in the processor's cache
_GPU_LOGITS = 2**23  # this bounds the memory of a sort
_TEMPERATURES = (LEAST_TEMPERATURE, 1e30)  # float32 cannot hold a higher one
# For each byte of a grammar's mask, the eight booleans that say which tokens it forbids.
_FORBIDDEN = np.unpackbits(~np.arange(256, dtype=np.uint8), bitorder="little").view(np.int64)
_NO_TOKEN = "the model gave no finite probability for any allowed token"
# With free whitespace a weak model can spend every token on blanks. With none it is pushed off the
# JSON that it was trained on, and its strings begin with stray punctuation.
SEPARATORS = _ITEM, _KEY = ", ", ": "
_LAYOUT = {"whitespace_flexible": False, "item_separator": _ITEM, "key_separator": _KEY}


class Choice(NamedTuple):
    token: int
    logprob: float  # before any sampling setting, as `top` is; only for a request that asks
    top: list[tuple[int, float]]


class Sampler:
    """What one request carries from token to token."""

    def __init__(
        self, request: ChatRequest, prompt: Sequence[int], vocabulary: "LLTokenizer | None"
    ) -> None:
        self.settings, self.alternatives = request.sampling, request.logprobs
        self.random = random.Random(request.seed)
        self.seen = np.unique(np.array(prompt if self.penalises else [], np.int64))
        self.said = Counter[int]()  # only under a presence or frequency penalty
        self.matcher = None
        if request.json_schema is not None and vocabulary is not None:
            self.matcher = _matcher_for(request.json_schema, vocabulary)

    @property
    def penalises(self) -> bool:
        return self.settings.repetition_penalty != 1

    @property
    def changes_scores(self) -> bool:
        return self.penalises or bool(self.said) or self.matcher is not None

    def accept(self, choice: Choice, possible: bool) -> Choice | CallError:
        if not possible:
            return CallError(_NO_TOKEN)
        self._count(choice.token)
        if self.matcher is not None and not self.matcher.consume_token(choice.token):
            return CallError(f"constrained decoding failed: {self.matcher.get_error()}")
        return choice

    def after(self, token: int, seed: int) -> "Sampler":
        """A sampler for a branch of the answer that takes this token next."""
        branch = copy.copy(self)
        branch.random, branch.said = random.Random(seed), self.said.copy()
        branch._count(token)
        return branch

    def _count(self, token: int) -> None:
        if self.penalises and token not in self.seen:
            self.seen = np.append(self.seen, token)
        if self.settings.presence_penalty or self.settings.frequency_penalty:
            self.said[token] += 1


def with_layout(schema: dict[str, Any]) -> dict[str, Any]:
    """A JSON schema for llguidance, so that it means the same on each engine."""
    return {"x-guidance": _LAYOUT, **schema}


def _matcher_for(schema: dict[str, Any], vocabulary: "LLTokenizer") -> "LLMatcher":
    from llguidance import LLMatcher

    grammar = LLMatcher.grammar_from_json_schema(with_layout(schema))
    if problem := LLMatcher.validate_grammar(grammar):
        raise CallError(f"the JSON schema cannot be enforced: {problem}")
    return LLMatcher(vocabulary, grammar, log_level=0)


def choose(samplers: Sequence[Sampler], logits: Tensor) -> list[Choice | CallError]:
    """Pick a token for each row of logits, leaving them unchanged. It syncs with a GPU once."""
    logits = logits.float()
    scores = _scores(samplers, logits)
    tokens = _argmax(scores)
    best = scores.gather(1, tokens)
    for rows in _sampling_groups(samplers, scores):
        index = upload(rows, scores.device, np.int64)
        shifted = scores.index_select(0, index).sub_(best.index_select(0, index))
        group = [samplers[row] for row in rows]
        tokens.index_copy_(
            0, index, _inverse_cdf(_weights(group, shifted), _chances(group, scores))
        )

    columns = [tokens, best.isfinite(), *_logprobs(samplers, logits, tokens)]
    table = torch.cat([column.double() for column in columns], dim=1).tolist()
    choices = []
    for sampler, (token, possible, *rest) in zip(samplers, table, strict=True):
        logprob, *ranked = rest or [0.0]
        top = zip(map(int, ranked), ranked[len(ranked) // 2 :], strict=False)
        choice = Choice(int(token), logprob, list(islice(top, sampler.alternatives or 0)))
        choices.append(sampler.accept(choice, bool(possible)))
    return choices


def spread(
    samplers: Sequence[Sampler], logits: Tensor, watched: Sequence[Sequence[int]]
) -> list[Spread | CallError]:
    """For each row that samples, the tokens that `choose` could pick, and how likely each is.

    The watched and the likeliest have their exact probabilities. A few draws stand for the rest.
    """
    scores = _scores(samplers, logits.float())
    best = scores.amax(dim=1, keepdim=True)
    spreads: dict[int, Spread | CallError] = {}
    for rows in _sampling_groups(samplers, scores):
        index, group = upload(rows, scores.device, np.int64), [samplers[row] for row in rows]
        shifted = scores.index_select(0, index).sub_(best.index_select(0, index))
        table = _spread_table(group, _weights(group, shifted), [watched[row] for row in rows])
        for row, (tokens, shares) in zip(rows, table.tolist(), strict=True):
            pairs = list(zip(map(int, tokens), shares, strict=True))
            listed = dict(pairs[:-STAND_INS])  # a watched token may be among the likeliest too
            possible = [pair for pair in (*listed.items(), *pairs[-STAND_INS:]) if pair[1] > 0]
            spreads[row] = possible or CallError(_NO_TOKEN)
    return [spreads[row] for row in range(len(samplers))]


def _spread_table(
    samplers: Sequence[Sampler], weights: Tensor, watched: Sequence[Sequence[int]]
) -> Tensor:
    """Rows x (tokens, shares) x columns, with the draws last. It overwrites `weights`."""
    size, most = weights.shape[1], max(map(len, watched))
    padded = np.array([[*tokens, *[0] * (most - len(tokens))] for tokens in watched], np.int64)
    likeliest = weights.topk(min(LIKELIEST, size)).indices
    given = upload(padded, weights.device)
    is_given = upload(np.arange(most) < np.array([[len(t)] for t in watched]), weights.device)
    listed = torch.cat([likeliest, torch.where(is_given, given, likeliest[:, :1])], dim=1)
    total = weights.sum(dim=1, keepdim=True).double()
    of_listed = weights.gather(1, listed).double()
    weights.scatter_(1, listed, 0)
    of_rest = weights.sum(dim=1, keepdim=True).double()
    offsets = _chances(samplers, weights)
    drawn = [_inverse_cdf(weights, (part + offsets) / STAND_INS) for part in range(STAND_INS)]
    shares = torch.cat([of_listed, (of_rest / STAND_INS).expand(-1, STAND_INS)], dim=1) / total
    return torch.stack([torch.cat([listed, *drawn], dim=1).double(), shares], dim=1)


def _scores(samplers: Sequence[Sampler], logits: Tensor) -> Tensor:
    """The logits after penalties and schemas."""
    if not any(sampler.changes_scores for sampler in samplers):
        return logits
    scores = logits.clone(memory_format=torch.contiguous_format)
    _penalise(samplers, scores)
    _penalise_answers(samplers, scores)
    _constrain(samplers, scores)
    return scores


def _penalise(samplers: Sequence[Sampler], scores: Tensor) -> None:
    size = scores.shape[1]
    places = [row * size + s.seen[s.seen < size] for row, s in enumerate(samplers)]
    if not any(map(len, places)):
        return
    index, flat = upload(np.concatenate(places), scores.device), scores.view(-1)
    rates = np.repeat([s.settings.repetition_penalty for s in samplers], list(map(len, places)))
    old, penalty = flat.index_select(0, index), upload(rates, scores.device, np.float32)
    flat.index_copy_(0, index, torch.where(old > 0, old / penalty, old * penalty))


def _penalise_answers(samplers: Sequence[Sampler], scores: Tensor) -> None:
    """Unlike the repetition penalty, these two leave the prompt's tokens alone."""
    size = scores.shape[1]
    places, amounts = [], []
    for row, sampler in enumerate(samplers):
        if said := sampler.said:
            uses, settings = np.fromiter(said.values(), np.float32), sampler.settings
            places.append(row * size + np.fromiter(said, np.int64))
            amounts.append(settings.presence_penalty + settings.frequency_penalty * uses)
    if places:
        index = upload(np.concatenate(places), scores.device)
        penalty = upload(np.concatenate(amounts), scores.device, np.float32)
        scores.view(-1).index_add_(0, index, penalty, alpha=-1)


def _constrain(samplers: Sequence[Sampler], scores: Tensor) -> None:
    masks = {
        n: s.matcher.compute_bitmask() for n, s in enumerate(samplers) if s.matcher is not None
    }
    if not masks:
        return
    size = scores.shape[1]
    allowed = np.full((len(samplers), -(-size // 8)), 255, np.uint8)
    width = allowed.shape[1]
    for row, mask in masks.items():
        allowed[row] = np.frombuffer(mask[:width].ljust(width, b"\0"), np.uint8)
    index = upload(allowed, scores.device).int().view(-1)
    forbidden = upload(_FORBIDDEN, scores.device).index_select(0, index).view(torch.bool)
    scores.masked_fill_(forbidden.view(len(samplers), -1)[:, :size], -torch.inf)


def _on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _argmax(scores: Tensor) -> Tensor:
    """Each row's best token, with NaN the largest. On a CPU, NumPy is several times as fast."""
    if _on_host(scores):
        return torch.from_numpy(np.argmax(np.asarray(scores), axis=1, keepdims=True))
    return scores.argmax(dim=1, keepdim=True)


def _sampling_groups(samplers: Sequence[Sampler], scores: Tensor) -> list[list[int]]:
    """The rows that sample, in groups that need the same steps."""
    size = scores.shape[1]
    kinds: dict[tuple[bool, bool], list[int]] = defaultdict(list)
    for row, settings in enumerate(sampler.settings for sampler in samplers):
        if settings.temperature > 0:
            kinds[0 < settings.top_k < size, settings.top_p < 1].append(row)
    most = max(1, (_CPU_LOGITS if scores.is_cpu else _GPU_LOGITS) // size)
    return [rows[n : n + most] for rows in kinds.values() for n in range(0, len(rows), most)]


def _weights(samplers: Sequence[Sampler], scores: Tensor) -> Tensor:
    """Each token's odds, keeping ties at a cut-off. It overwrites `scores`, which peak at 0."""
    size, device = scores.shape[1], scores.device
    settings = [sampler.settings for sampler in samplers]

    def column(values: Any, dtype: type) -> Tensor:
        return upload(values, device, dtype)[:, None]

    temperature = column(np.clip([s.temperature for s in settings], *_TEMPERATURES), np.float32)
    counts = [min(s.top_k or size, size) for s in settings]
    weights = (scores / temperature).exp_()
    if any(s.min_p for s in settings):  # the likeliest token has a weight of 1
        weights *= weights >= column([s.min_p for s in settings], np.float32)
    if max(counts) < size:
        least = scores.topk(max(counts)).values.gather(1, column(counts, np.int64) - 1)
        weights *= scores.ge_(least)
    if settings[0].top_p < 1:
        cutoff_of = _cutoff_by_counting if _on_host(scores) else _cutoff_by_sorting
        cutoff = cutoff_of(weights, column([1 - s.top_p for s in settings], np.float64))
        weights *= scores.copy_(weights).ge_(cutoff)
    return weights


def _chances(samplers: Sequence[Sampler], beside: Tensor) -> Tensor:
    """A random number a row. It is in (0, 1], so that a token of weight zero can never be hit."""
    return upload([1 - s.random.random() for s in samplers], beside.device, np.float64)[:, None]


def _cutoff_by_sorting(weights: Tensor, tails: Tensor) -> Tensor:
    """The least weight in each row's nucleus. The smaller ones make up its share in `tails`."""
    ranked = weights.sort().values
    return ranked.gather(1, _inverse_cdf(ranked, tails))


def _cutoff_by_counting(weights: Tensor, tails: Tensor) -> Tensor:
    """The same for a CPU, where a sort is slow. It sorts only the bin that holds the cutoff."""
    cutoffs = []
    for row, (tail,) in zip(np.asarray(weights), np.asarray(tails), strict=True):
        bins = row.view(np.uint32) >> 18  # a positive float's bits rise with its value
        totals = np.bincount(bins, row).cumsum()
        goal = totals[-1] * tail
        chosen = totals.searchsorted(goal)
        ranked = np.sort(row[bins == chosen])
        within = ranked.cumsum(dtype=np.float64)
        cutoffs.append(ranked[(within[:-1] + totals[chosen] - within[-1]).searchsorted(goal)])
    return torch.from_numpy(np.array(cutoffs))[:, None]


def _inverse_cdf(weights: Tensor, shares: Tensor) -> Tensor:
    """For each row, the first column at which its running total reaches that share of the whole."""
    rows, size = weights.shape
    whole = size // _BLOCK * _BLOCK
    sums = weights[:, :whole].reshape(rows, whole // _BLOCK, _BLOCK).sum(dim=2)
    sums = torch.cat([sums, weights[:, whole:].sum(dim=1, keepdim=True)], dim=1).double()
    block, within = _search(sums, shares)
    columns = block * _BLOCK + torch.arange(_BLOCK, device=weights.device)
    inside = weights.gather(1, columns.clamp(max=size - 1)).double() * (columns < size)
    return (block * _BLOCK + _search(inside, within)[0]).clamp(max=size - 1)


def _search(weights: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """As `_inverse_cdf`, plus the share within that column. It never picks a weight of zero."""
    totals = pad(weights.cumsum(dim=1), (1, 0))
    goal = totals[:, -1:] * shares
    usable = weights > 0
    places = torch.arange(weights.shape[1], device=weights.device)
    last = (places * usable).amax(dim=1, keepdim=True)
    column = torch.where(usable & (totals[:, 1:] >= goal), places, last).amin(dim=1, keepdim=True)
    return column, (goal - totals.gather(1, column)) / weights.gather(1, column)


def _logprobs(samplers: Sequence[Sampler], logits: Tensor, tokens: Tensor) -> list[Tensor]:
    """The chosen tokens' log-probabilities, the top tokens, and their log-probabilities."""
    wanted = [sampler.alternatives for sampler in samplers if sampler.alternatives is not None]
    if not wanted:
        return []
    logprobs = logits.log_softmax(dim=1)
    best = logprobs.topk(max(wanted))
    return [logprobs.gather(1, tokens), best.indices, best.values]
