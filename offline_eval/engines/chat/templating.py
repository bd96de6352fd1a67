"""From a request to a model's prompt, and from its tokens to an answer, alike on every engine."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from offline_eval.core.records import ChatRequest, Completion, Message, TokenLogprob
from offline_eval.core.tools import NO_TOOLS, Tool, ToolCall
from offline_eval.engines.chat import call_formats, tool_calls
from offline_eval.engines.chat.dates import with_date
from offline_eval.engines.chat.reasoning import FIELDS, KNOWN_MARKS, Marks, ReplyFormat
from offline_eval.engines.launch import Launch
from offline_eval.util.errors import CallError, InputError, TooLongError, describe
from offline_eval.weights.chat_templates import CLOCK

# No tokenizer averages this many characters a token. Longer text is refused unread.
_MAX_CHARS_PER_TOKEN = 64
# A template that prints a list where it expects a string would escape one of the quotes.
_TRIAL = 'A "line" that\'s sought.'
_ASKED, _THOUGHT, ANSWER = "The request stands here.", "The reasoning stands here.", "The answer."

_CHAT = ("user", "assistant", "user")
_TOOL = Tool(
    name="trial_tool",
    description="A trial.",
    parameters={"type": "object", "properties": {"key": {"type": "string", "description": "Any."}}},
)
_CALL, _RESULT = ToolCall(name=_TOOL.name, arguments={"key": "a trial value"}), "The result."

Turn = dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    """Templated text. It already holds any start token, so the tokenizer must add none."""

    text: str
    images: list[Image.Image]
    audio: list[Any] = field(default_factory=list)  # arrays of samples
    reply: ReplyFormat = field(default_factory=ReplyFormat)

    @property
    def media(self) -> tuple[int, int]:
        return len(self.images), len(self.audio)

    def split_reasoning(self, output: str, request: ChatRequest) -> tuple[str, str] | None:
        """Give (reasoning, answer), or None for a plain answer, as any under a schema is."""
        return self.reply.split(self.text, output) if request.json_schema is None else None


def first_stop(text: str, stops: Iterable[str]) -> int | None:
    return min((text.index(stop) for stop in stops if stop in text), default=None)


class Templater(ABC):
    """Applies a chat template. It is an error if the template drops any part of a request."""

    def __init__(
        self,
        launch: Launch,
        own_template: str | dict[str, str] | None,
        context: int,
        special: Iterable[str],
        parser: Callable[[str], Any] | None = None,
        parts_first: bool = False,
        response_template: call_formats.ResponseTemplate | None = None,
        inert: Sequence[str] = (),
    ) -> None:
        """Probe the template for the form that each role takes: a string or a list of parts.

        Text that spells one of `inert` stays text even under `control_tokens`: it stands for a
        picture or a recording that is not there, or the model has no embedding for it.
        """
        if not (template := launch.chat_template or own_template):
            source = launch.checkpoint.source
            raise InputError(f"{source} has no chat template, so it is not a chat model")
        self.context = context
        self._checkpoint = launch.checkpoint
        self._control, self._inert = _any_of([*special, *inert]), _any_of(inert)
        self._date = launch.template_date if CLOCK in str(template) else None
        self._template = with_date(template, launch.template_date)
        forms = (parts_first, not parts_first)
        self._in_parts = dict.fromkeys(("user", "assistant", "system"), parts_first)
        self._tool_in_parts = parts_first
        self._call_example = ""  # the template's instructions, if it leaves calls out
        # A guard's template may show nothing until it has both turns.
        if not any(self._find_form("user", forms, *_CHAT[:turns]) for turns in (1, 2)):
            self._in_parts["user"] = True
        self._find_form("assistant", forms, *_CHAT)
        self.takes_system = self._find_form("system", forms, "system", "user")
        self._reply = self._reply_format(parser)
        self._own_format = response_template
        self._call_format = self._find_call_format(forms)

    @property
    def facts(self) -> dict[str, Any]:
        """For the run's provenance."""
        facts: dict[str, Any] = {"context": self.context, "takes_system": self.takes_system}
        facts["takes_tools"] = self._call_format is not None
        if self._date:
            facts["date"] = self._date.isoformat()
        unusual = {
            "reasons": self._reply.reasons,
            "mixes strings and lists": len(set(self._in_parts.values())) > 1,
        }
        traits = [trait for trait, holds in unusual.items() if holds]
        return facts | ({"template": traits} if traits else {})

    @abstractmethod
    def decode(self, tokens: Sequence[int], *, special: bool) -> str: ...

    @abstractmethod
    def _fill(self, turns: list[Turn], open_turn: bool, tools: list[Turn] | None) -> str:
        """Run the chat template. With `open_turn`, it ends where the next answer starts."""

    def render(self, request: ChatRequest) -> Prompt:
        images = [picture.open() for message in request.messages for picture in message.images]
        audio = [sound.samples() for message in request.messages for sound in message.audio]
        if images and not self._checkpoint.takes_images:
            cure = "; name its `projector`" if self._checkpoint.format == "gguf" else ""
            raise CallError(f"the request has an image, and this model takes only text{cure}")
        if audio and not self._checkpoint.takes_audio:
            raise CallError("the request has audio, and this model takes none")
        size = sum(len(message.text) for message in request.messages)
        if size > self.context * _MAX_CHARS_PER_TOKEN:
            raise self._too_long(f"{size:,} characters")

        messages, tools = request.messages, request.tools
        if tools and request.prompted_tools:
            messages, tools = tuple(tool_calls.prompted(messages, tools)), ()
        elif tools and self._call_format is None:
            raise CallError(NO_TOOLS)
        messages = tuple(self._escaped(own, request.control_tokens) for own in messages)
        rendered = self._apply(self._turns(messages), tools=tools)
        self._check_whole(messages, rendered, tools)
        if request.json_schema is not None:  # skip the reasoning, which it would constrain
            lead = self._reply.before_answer(rendered)
            rendered += lead if lead.strip() else ""
        return Prompt(rendered, images, audio, self._reply)

    def room(self, prompt_tokens: int, wanted: int) -> int:
        """How many tokens may be generated. A prompt is never cut to make room."""
        if prompt_tokens >= self.context:
            raise self._too_long(f"{prompt_tokens:,} tokens")
        return min(wanted, self.context - prompt_tokens)

    def logprob(self, token: int, own: float, top: Iterable[tuple[int, float]]) -> TokenLogprob:
        return TokenLogprob(
            token=self.decode([token], special=True),
            logprob=own,
            top=tuple((self.decode([other], special=True), logprob) for other, logprob in top),
        )

    def completion(
        self,
        prompt: Prompt,
        request: ChatRequest,
        tokens: Sequence[int],
        stopped: bool,
        **rest: Any,
    ) -> Completion:
        """Decode an answer. If it `stopped`, its last token is the end token.

        It ends before its first stop string, which like a server's is sought in the plain text.
        """
        said = tokens[:-1] if stopped else tokens
        # The marks around reasoning can be special tokens, which plain decoding drops.
        output, plain = (self.decode(said, special=special) for special in (True, False))
        if (cut := first_stop(plain, request.sampling.stop)) is not None:
            output, plain = output.rpartition(plain[cut:])[0] or output[:cut], plain[:cut]
        if parts := prompt.split_reasoning(output, request):
            reasoning, text = (self._control.sub("", part).strip() for part in parts)
        else:
            reasoning, text = "", plain.strip()
        if request.tools:
            answer = parts[1] if parts else output
            text, rest["calls"] = self._with_calls(prompt, request, output, answer)
        finish = "stop" if stopped or cut is not None else "length"
        return Completion(
            text=text, reasoning=reasoning, finish=finish, new_tokens=len(tokens), **rest
        )

    def _with_calls(
        self, prompt: Prompt, request: ChatRequest, output: str, answer: str
    ) -> tuple[str, list[ToolCall]]:
        """The checkpoint's own response template reads the `output`, reasoning and all."""
        form = call_formats.TAGGED if request.prompted_tools else self._call_format
        assert form is not None
        reply, before = (output, prompt.text) if form is self._own_format else (answer, "")
        text, calls = tool_calls.read_calls(reply, form, request.tools, before)
        return self._control.sub("", text).strip(), calls

    def _find_call_format(self, forms: Sequence[bool]) -> call_formats.ResponseTemplate | None:
        """The one that reads back a call as the chat template writes it, if that takes tools."""
        asked, called = (
            Message(role="user", text=_ASKED),
            Message(role="assistant", text="", calls=[_CALL]),
        )
        result = Message(role="tool", text=_RESULT)

        def rendered(*messages: Message, open_turn: bool = True) -> str:
            with suppress(CallError):
                return self._apply(self._turns(messages), open_turn, [_TOOL])
            return ""

        if _TOOL.name not in (prompt := rendered(asked)):
            return None
        for self._tool_in_parts in forms:
            whole = rendered(asked, called, result)
            if _RESULT in whole and f"'{_RESULT}'" not in whole and '"text"' not in whole:
                break
        else:
            return None
        if _CALL.arguments["key"] not in whole:
            self._call_example = prompt
            return call_formats.TAGGED if call_formats.OPENING in prompt else None
        plain = rendered(asked, Message(role="assistant", text=ANSWER), open_turn=False)
        reply = rendered(asked, called, open_turn=False).rpartition(_ASKED)[2]
        reply = reply.removesuffix(plain.rpartition(ANSWER)[2])  # a reply lacks its end of turn
        for form in filter(None, [self._own_format, *call_formats.KNOWN.values()]):
            with suppress(ValueError):  # an older library does not know every kind of content
                if _CALL in tool_calls.read_calls(reply, form, [_TOOL])[1]:
                    return form
        return None

    def _turns(self, messages: Sequence[Message]) -> list[Turn]:
        """Each result gets the id and the name of its call."""
        turns, pending = [], list[Turn]()
        if self._call_example:
            messages = [tool_calls.written_out(own, self._call_example) for own in messages]
        for number, message in enumerate(messages):
            turn = self._turn(message)
            if message.calls:
                turn["tool_calls"] = [
                    {"id": f"c{number:04}{n:04}", "type": "function", "function": call.model_dump()}
                    for n, call in enumerate(message.calls)
                ]
                pending = list(turn["tool_calls"])
            elif message.role == "tool" and pending:
                call = pending.pop(0)
                turn |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
            turns.append(turn)
        return turns

    def _check_whole(
        self, messages: Sequence[Message], rendered: str, tools: Sequence[Tool]
    ) -> None:
        for number, message in enumerate(messages):
            # Templates may trim earlier answers. One that comes last is there to be judged.
            needed = message.role != "assistant" or number == len(messages) - 1
            ignored = message.role == "system" and message.text.strip() and not self.takes_system
            if ignored or (needed and not _is_in(message, rendered)):
                raise CallError(f"the model's chat template dropped the {message.role} message")
            for key, noun in (("images", "an image"), ("audio", "audio")):
                if media := getattr(message, key):
                    fewer = list(messages)
                    fewer[number] = message.model_copy(update={key: media[:-1]})
                    if self._apply(self._turns(fewer), tools=tools) == rendered:
                        raise CallError(f"the model's chat template dropped {noun}")

    def _find_form(self, role: str, forms: Sequence[bool], *chat: str) -> bool:
        """Find a form in which the template shows a role's text. With none, use the user's."""
        trial = [Message(role=other, text=_TRIAL if other == role else "Hello") for other in chat]
        for form in forms:
            self._in_parts |= dict.fromkeys(self._in_parts if role == "user" else [role], form)
            with suppress(CallError):
                if _TRIAL in self._apply([self._turn(message) for message in trial]):
                    return True
        self._in_parts[role] = self._in_parts["user"]
        return False

    def _reply_format(self, parser: Callable[[str], Any] | None) -> ReplyFormat:
        """Learn the reasoning marks from how the template writes replies with and without any."""
        asked = self._turn(Message(role="user", text=_ASKED))
        said = self._turn(Message(role="assistant", text=ANSWER))
        try:
            prompt = self._apply([asked])
        except CallError:
            return ReplyFormat(parser=parser)
        opener = prompt.rpartition(_ASKED)[2]

        def before_answer(turn: Turn) -> str:
            with suppress(CallError):
                whole = self._apply([asked, turn], open_turn=False).rpartition(_ASKED)[2]
                if whole.startswith(opener) and ANSWER in whole:
                    return whole.removeprefix(opener).partition(ANSWER)[0]
            return ""

        marks = KNOWN_MARKS
        with_reasoning = before_answer(said | dict.fromkeys(FIELDS, _THOUGHT))
        opening, _, closing = with_reasoning.partition(_THOUGHT)
        if closing.strip() and not any(known.closing in closing for known in marks):
            marks += (Marks(opening.strip(), closing.strip()),)
        lead = before_answer(said)
        marked = any(known.opening in opener + lead for known in KNOWN_MARKS)
        return ReplyFormat(marks, opener, lead, parser, bool(closing or marked or parser))

    def _apply(self, turns: list[Turn], open_turn: bool = True, tools: Sequence[Tool] = ()) -> str:
        try:
            return self._fill(turns, open_turn, tool_calls.schemas(tools) or None)
        except Exception as error:  # a template is the checkpoint's code and can raise anything
            raise CallError(f"the chat template refused the request: {describe(error)}") from None

    def _too_long(self, size: str) -> TooLongError:
        return TooLongError(
            f"the prompt is too long: {size}, and the model's context is {self.context:,} tokens"
        )

    def _escaped(self, message: Message, control_tokens: bool = False) -> Message:
        """Break up text that spells a control token, by putting a zero-width space in it."""
        tokens = self._inert if control_tokens else self._control

        def escaped(text: str) -> str:
            return tokens.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)

        calls = (escaped(call.model_dump_json()) for call in message.calls)
        update = {"calls": tuple(map(ToolCall.model_validate_json, calls))}
        return message.model_copy(update=update | {"text": escaped(message.text)})

    def _turn(self, message: Message) -> Turn:
        parts = [{"type": "text", "text": message.text}]
        in_parts = self._in_parts.get(message.role, self._tool_in_parts)
        return {"role": message.role, "content": parts if in_parts else message.text}


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted({s for s in tokens if len(s) > 1}, key=lambda s: (-len(s), s))
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _is_in(message: Message, rendered: str) -> bool:
    """Some templates write a tool's result as JSON."""
    if (text := message.text.strip()) in rendered:
        return True
    return message.role == "tool" and json.dumps(text, ensure_ascii=False)[1:-1] in rendered
