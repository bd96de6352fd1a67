"""One answer, as it grows a token at a time on an engine that hands over its logits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from llguidance import LLTokenizer
from torch import Tensor

from offline_eval.engines.sampler import Sampler
from offline_eval.engines.templating import Prompt, Templater
from offline_eval.errors import CallError
from offline_eval.types import ChatRequest, Completion, TokenLogprob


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

    def start(self, vocabulary: Callable[[], LLTokenizer]) -> None:
        """Also to start over. The vocabulary is slow to make, and only a schema needs it."""
        constrained = self.request.json_schema is not None
        self._sampler = Sampler(
            self.request, self.prompt_ids, vocabulary() if constrained else None
        )
        self.tokens = []
        self._logprobs: list[TokenLogprob] = []

    def extend(self, scores: Tensor, end_tokens: Collection[int]) -> Completion | CallError | None:
        """Choose a token from float32 logits on the CPU. None, unless that ends the answer."""
        try:
            token = self._sampler.choose(scores)
        except CallError as error:
            return error
        self.tokens.append(token)
        if self.request.logprobs is not None:
            logprobs = scores.log_softmax(dim=0)
            best = logprobs.topk(self.request.logprobs)
            top = zip(best.indices.tolist(), best.values.tolist(), strict=True)
            self._logprobs.append(self.templater.logprob(token, float(logprobs[token]), top))
        if token not in end_tokens and len(self.tokens) < self.max_new_tokens:
            return None
        return self.templater.completion(
            self.prompt,
            self.request,
            self.tokens,
            token in end_tokens,
            prompt_tokens=self.prompt_tokens,
            logprobs=self._logprobs,
        )
