"""Chooses the next token of a whole batch on its device, with each row's seed, settings and schema.

A row's random number comes from its own generator on the host, and picks from the running total of
its probabilities. So a seed gives the same draw on any device, whatever shares the batch.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from offline_eval.core.messages import ChatRequest, Completion, TokenLogprob
from offline_eval.core.sampling import LEAST_TEMPERATURE
from offline_eval.engines.chat.templating import Prompt, Templater, first_stop
from offline_eval.engines.torch_models import upload
from offline_eval.util.errors import CallError

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

_BLOCK = 256  # tokens that are summed together, so that no running total spans the vocabulary
_CPU_LOGITS = 2**20  # that are drawn from at once; more would not stay in the processor's cache
_GPU_LOGITS = 2**23  # this bounds the memory of a sort
_TEMPERATURES = (LEAST_TEMPERATURE, 1e30)  # float32 cannot hold a higher one
# For each byte of a grammar's mask, the eight booleans that say which tokens it forbids.
_FORBIDDEN = np.unpackbits(~np.arange(256, dtype=np.uint8), bitorder="little").view(np.int64)
_SPARE_TOKENS = 8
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
            return CallError("the model gave no finite probability for any allowed token")
        if self.penalises and choice.token not in self.seen:
            self.seen = np.append(self.seen, choice.token)
        if self.settings.presence_penalty or self.settings.frequency_penalty:
            self.said[choice.token] += 1
        if self.matcher is not None and not self.matcher.consume_token(choice.token):
            return CallError(f"constrained decoding failed: {self.matcher.get_error()}")
        return choice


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
    logits = scores = logits.float()
    if any(sampler.changes_scores for sampler in samplers):
        scores = logits.clone(memory_format=torch.contiguous_format)
        _penalise(samplers, scores)
        _penalise_answers(samplers, scores)
        _constrain(samplers, scores)
    tokens = _argmax(scores)
    best = scores.gather(1, tokens)
    for rows in _sampling_groups(samplers, scores):
        index = upload(rows, scores.device, np.int64)
        shifted = scores.index_select(0, index).sub_(best.index_select(0, index))
        tokens.index_copy_(0, index, _draw([samplers[row] for row in rows], shifted))

    columns = [tokens, best.isfinite(), *_logprobs(samplers, logits, tokens)]
    table = torch.cat([column.double() for column in columns], dim=1).tolist()
    choices = []
    for sampler, (token, possible, *rest) in zip(samplers, table, strict=True):
        logprob, *ranked = rest or [0.0]
        top = zip(map(int, ranked), ranked[len(ranked) // 2 :], strict=False)
        choice = Choice(int(token), logprob, list(islice(top, sampler.alternatives or 0)))
        choices.append(sampler.accept(choice, bool(possible)))
    return choices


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


def _draw(samplers: Sequence[Sampler], scores: Tensor) -> Tensor:
    """Sample a token a row, keeping ties at a cut-off. It overwrites `scores`, which peak at 0."""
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
    # Drawn from (0, 1], so that a token of weight zero can never be hit.
    return _inverse_cdf(weights, column([1 - s.random.random() for s in samplers], np.float64))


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


@dataclass(eq=False)
class Generation:
    """One answer, as it grows a token at a time on an engine that hands over its logits."""

    request: ChatRequest
    prompt: Prompt
    prompt_ids: Sequence[int]
    prompt_tokens: int  # with those of its images, which may have no ids
    templater: Templater
    max_new_tokens: int = field(init=False)
    tokens: list[int] = field(init=False)

    def __post_init__(self) -> None:
        wanted = self.request.sampling.max_new_tokens
        self.max_new_tokens = self.templater.room(self.prompt_tokens, wanted)

    def start(self, vocabulary: Callable[[], "LLTokenizer"]) -> None:
        """Start or restart the answer. Only a schema needs the vocabulary, which is slow."""
        constrained = self.request.json_schema is not None
        self.sampler = Sampler(self.request, self.prompt_ids, vocabulary() if constrained else None)
        self.tokens = []
        self._logprobs: list[TokenLogprob] = []

    def add(self, choice: Choice, end_tokens: Collection[int]) -> Completion | None:
        """Append a token. Gives the completion if that ends the answer."""
        token = choice.token
        self.tokens.append(token)
        if self.request.logprobs is not None:
            self._logprobs.append(self.templater.logprob(*choice))
        stopped = token in end_tokens or token in self.templater.handovers
        if not (stopped or len(self.tokens) >= self.max_new_tokens or self._reached_a_stop()):
            return None
        details = {"prompt_tokens": self.prompt_tokens, "logprobs": self._logprobs}
        return self.templater.completion(self.prompt, self.request, self.tokens, stopped, **details)

    def _reached_a_stop(self) -> bool:
        """Only the last tokens are decoded. Each has at least a byte, unless it is special."""
        if not (stops := self.request.sampling.stop):
            return False
        reach = max(len(stop.encode()) for stop in stops) + _SPARE_TOKENS

        def has_one(tokens: Sequence[int]) -> bool:
            return first_stop(self.templater.decode(tokens, special=False), stops) is not None

        # A part can begin inside a character, and so spell what the whole does not.
        return has_one(self.tokens[-reach:]) and has_one(self.tokens)


def extend(
    rows: Sequence[Generation], logits: Tensor, end_tokens: Collection[int]
) -> list[Completion | CallError | None]:
    """Give each row its next token. The result is None for a row that has not ended."""
    choices = choose([row.sampler for row in rows], logits)
    return [
        choice if isinstance(choice, CallError) else row.add(choice, end_tokens)
        for row, choice in zip(rows, choices, strict=True)
    ]
