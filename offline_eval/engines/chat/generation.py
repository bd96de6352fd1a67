"""An answer as it grows, and where it ends."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from offline_eval.core.messages import ChatRequest, Completion, TokenLogprob
from offline_eval.engines.chat.look_ahead import Walk
from offline_eval.engines.chat.sampler import Choice, Sampler, choose
from offline_eval.engines.chat.templating import Prompt, Templater, first_stop
from offline_eval.engines.chat.trail import Trail
from offline_eval.util.errors import CallError

if TYPE_CHECKING:
    from llguidance import LLTokenizer

_SPARE_TOKENS = 8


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
        request, wanted = self.request, self.request.sampling.max_new_tokens
        self.max_new_tokens = self.templater.room(self.prompt_tokens, wanted)
        if request.look_ahead and (request.json_schema or not request.sampling.temperature):
            raise CallError("a look-ahead needs a temperature above 0, and no schema")

    def start(self, vocabulary: Callable[[], "LLTokenizer"]) -> None:
        """Start or restart the answer. Only a schema needs the vocabulary, which is slow."""
        constrained = self.request.json_schema is not None
        self.sampler = Sampler(self.request, self.prompt_ids, vocabulary() if constrained else None)
        self.tokens = []
        self._logprobs: list[TokenLogprob] = []

    def add(self, choice: Choice, end_tokens: Collection[int]) -> Completion | None:
        """Append a token. Gives the completion if that ends the answer."""
        self.tokens.append(choice.token)
        if self.request.logprobs is not None:
            self._logprobs.append(self.templater.logprob(*choice))
        return self.completed(self.tokens, end_tokens, self._logprobs)

    def completed(
        self,
        tokens: Sequence[int],
        end_tokens: Collection[int],
        logprobs: Sequence[TokenLogprob] = (),
    ) -> Completion | None:
        """The answer that these tokens make, or None if it would go on."""
        stopped = tokens[-1] in end_tokens or tokens[-1] in self.templater.handovers
        if not (stopped or len(tokens) >= self.max_new_tokens or self._reached_a_stop(tokens)):
            return None
        details = {"prompt_tokens": self.prompt_tokens, "logprobs": logprobs}
        return self.templater.completion(self.prompt, self.request, tokens, stopped, **details)

    def walk(
        self, tokenize: Callable[[str], Sequence[int]], end_tokens: Collection[int], width: int
    ) -> Walk:
        """Start the request's look-ahead, with at most so many branches."""
        request, sought = self.request, self.request.look_ahead
        assert sought is not None
        openings = [self.templater.call_opening(request, name) for name in sought.calls]
        trail = Trail(sought.phrases, self.prompt.text, tokenize, openings=openings)
        completed = partial(self.completed, end_tokens=end_tokens)
        return Walk(trail, completed, width=width, seed=request.seed)

    def _reached_a_stop(self, tokens: Sequence[int]) -> bool:
        """Only the last tokens are decoded. Each has at least a byte, unless it is special."""
        if not (stops := self.request.sampling.stop):
            return False
        reach = max(len(stop.encode()) for stop in stops) + _SPARE_TOKENS

        def has_one(part: Sequence[int]) -> bool:
            return first_stop(self.templater.decode(part, special=False), stops) is not None

        # A part can begin inside a character, and so spell what the whole does not.
        return has_one(tokens[-reach:]) and has_one(tokens)


def extend(
    rows: Sequence[Generation], logits: Tensor, end_tokens: Collection[int]
) -> list[Completion | CallError | None]:
    """Give each row its next token. The result is None for a row that has not ended."""
    choices = choose([row.sampler for row in rows], logits)
    return [
        choice if isinstance(choice, CallError) else row.add(choice, end_tokens)
        for row, choice in zip(rows, choices, strict=True)
    ]
