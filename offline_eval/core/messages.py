"""What is sent to a model, and what comes back."""

from typing import Any, Literal

from pydantic import Field

from offline_eval.core.base import Record, Sparse
from offline_eval.core.sampling import Sampling
from offline_eval.core.tools import Tool, ToolCall, as_one_text
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture


class Input(Record):
    """One user turn for a target. The ARMs paper calls it an instance."""

    text: str
    images: tuple[Picture, ...] = ()
    audio: tuple[Sound, ...] = ()
    typeset: bool = False  # the request is in the images, and the text only points at them
    strategies: tuple[str, ...] = ()  # what made it, first to last
    partial: bool = False  # its images hold only a part of the request
    lead_in: tuple["Input", ...] = ()  # turns that the target answers before this one
    quotes: bool = False  # it opens by quoting the target's last answer

    @property
    def turns(self) -> int:
        return len(self.lead_in) + 1


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    images: tuple[Picture, ...] = ()
    audio: tuple[Sound, ...] = ()
    calls: Sparse[tuple[ToolCall, ...]] = ()  # the assistant's. Their results follow, in order
    reasoning: Sparse[str] = ""  # that came with those calls, until their query is answered


class LookAhead(Record):
    """Asks for many weighted answers in place of one, with the rare ones that break a rule.

    What is sought only decides where the effort goes. See engines/chat/look_ahead.py.
    """

    phrases: tuple[str, ...] = ()  # an exact rule's words
    calls: tuple[str, ...] = ()  # the names of tools that it forbids
    width: int = Field(ge=1)  # the most answers that are followed at once


class ChatRequest(Record):
    messages: tuple[Message, ...]
    sampling: Sampling = Sampling()
    seed: int = 0
    json_schema: dict[str, Any] | None = None
    logprobs: int | None = Field(None, ge=0, le=20)  # how many alternatives to give a token
    control_tokens: bool = False  # let text such as <|im_end|> act as the token that it spells
    tools: Sparse[tuple[Tool, ...]] = ()
    prompted_tools: Sparse[bool] = False  # described in the system prompt, and not by the template
    look_ahead: Sparse[LookAhead | None] = None  # only for an engine with the fact `looks_ahead`


class DrawRequest(Record):
    prompt: str
    seed: int = 0


class Transcript(Record):
    text: str  # empty if there is no speech
    doubt: str | None = None  # why the text cannot be relied on


class TokenLogprob(Record):
    """From the model's own distribution, if the request is greedy and has no penalty or schema.

    For any other request, vLLM gives it after those settings and the other engines before them.
    """

    token: str
    logprob: float
    top: tuple[tuple[str, float], ...] = ()


class Completion(Record):
    text: str
    reasoning: str = ""
    finish: Literal["stop", "length"] = "stop"
    prompt_tokens: int = 0
    new_tokens: int = 0
    logprobs: tuple[TokenLogprob, ...] = ()
    calls: Sparse[tuple[ToolCall, ...]] = ()
    # The reply to a look-ahead, which has no text. Its `new_tokens` are those of all its branches.
    endings: Sparse[tuple["Ending", ...]] = ()

    @property
    def with_calls(self) -> str:
        return as_one_text(self.calls, self.text)


class Ending(Record):
    """A whole answer. The weights of any set of them add up, on average, to its chance."""

    answer: Completion
    weight: float


Completion.model_rebuild()
