"""One answer, as it grows a token at a time on an engine that hands over its logits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torch import Tensor

from offline_eval.core.messages import ChatRequest, Completion, TokenLogprob
from offline_eval.engines.chat.sampler import Choice, Sampler, choose
from offline_eval.engines.chat.templating import Prompt, Templater, first_stop
from offline_eval.util.errors import CallError

if TYPE_CHECKING:
    from llguidance import LLTokenizer

_SPARE_TOKENS = 8


@dataclass(eq=False)
class Generation:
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
