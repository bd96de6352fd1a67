"""From a request to a model's prompt, and from its tokens to an answer, alike on every engine."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from itertools import product
from typing import Any

from PIL import Image

from offline_eval.core.messages import ChatRequest, Completion, Message, TokenLogprob
from offline_eval.core.tools import NO_TOOLS, Tool, ToolCall
from offline_eval.engines.chat import call_formats
from offline_eval.engines.chat.reasoning import (
    FIELDS,
    KNOWN_MARKS,
    Marks,
    ReplyFormat,
    beside_calls,
    messages_in,
)
from offline_eval.engines.chat.stray_calls import stray_call
from offline_eval.engines.chat.tool_calls import read_calls
from offline_eval.engines.chat.tool_listing import listed
from offline_eval.engines.chat.tool_turns import ToolTrials, Turn, prompted
from offline_eval.engines.launch import Launch
from offline_eval.util.errors import CallError, InputError, TooLongError, describe
from offline_eval.weights.chat_templates import CLOCK

# No tokenizer averages this many characters a token. Longer text is refused unread.
_MAX_CHARS_PER_TOKEN = 64
# A template that prints a list where it expects a string would escape one of the quotes.
_TRIAL = 'A "line" that\'s sought.'
_ASKED, _THOUGHT, ANSWER = "The request stands here.", "The reasoning stands here.", "The answer."
_TOOL = "trial_tool"

_CHAT = ("user", "assistant", "user")
_DIRECTIVES = [
    f"%{flag}{letter}" for flag, letter in product(("", "-"), "aAbBcCdDeFfGhHIjmMpRSTuUVwWxXyYzZ")
]


@dataclass(frozen=True)
class Prompt:
    """Templated text. It already holds any start token, so the tokenizer must add none."""

    text: str
    images: list[Image.Image]
    audio: list[Any] = field(default_factory=list)  # arrays of samples
    reply: ReplyFormat = field(default_factory=ReplyFormat)

    def split_reasoning(self, output: str, request: ChatRequest) -> tuple[str, str] | None:
        """Give (reasoning, answer), or None for a plain answer, as any under a schema is."""
        return self.reply.split(self.text, output) if request.json_schema is None else None


def first_stop(text: str, stops: Iterable[str]) -> int | None:
    return min((text.index(stop) for stop in stops if stop in text), default=None)


class Templater(ABC):
    """Applies a chat template. It is an error if the template drops any part of a request."""

    handovers: Sequence[int] = ()  # tokens that end a reply, as the model then waits for a tool

    def __init__(
        self,
        launch: Launch,
        saved_template: str | dict[str, str] | None,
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
        if not (template := launch.chat_template or saved_template):
            source = launch.checkpoint.source
            raise InputError(f"{source} has no chat template, so it is not a chat model")
        self.context = context
        self._checkpoint = launch.checkpoint
        self._control, self._inert = _any_of([*special, *inert]), _any_of(inert)
        self._date = launch.template_date if CLOCK in str(template) else None
        self._template = with_date(template, launch.template_date)
        forms = (parts_first, not parts_first)
        self._in_parts = dict.fromkeys(("user", "assistant", "system"), parts_first)
        # A guard's template may show nothing until it has both turns.
        if not any(self._find_form("user", forms, *_CHAT[:turns]) for turns in (1, 2)):
            self._in_parts["user"] = True
        self._find_form("assistant", forms, *_CHAT)
        self.takes_system = self._find_form("system", forms, "system", "user")
        self._reply = self._reply_format(parser)
        marks = [m for m in self._reply.marks if m.opening and m.closing in str(template)]
        self._tools = ToolTrials(self._trial, self._turn, response_template, marks, parts_first)
        self._listings: dict[tuple[str, bool], Tool] = {}

    @property
    def facts(self) -> dict[str, Any]:
        """For the run's provenance."""
        facts: dict[str, Any] = {"context": self.context, "takes_system": self.takes_system}
        facts["takes_tools"] = self._tools.form is not None
        if not self._tools.keeps_system:
            facts["takes_system_with_tools"] = False
        if self._date:
            facts["date"] = self._date.isoformat()
        unusual = {
            "reasons": self._reply.reasons,
            "mixes strings and lists": len(set(self._in_parts.values())) > 1,
            **self._tools.traits,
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
            messages, tools = tuple(prompted(messages, tools)), ()
        elif tools and self._tools.form is None:
            raise CallError(NO_TOOLS)
        tools = tuple(self._listed(tool, request.control_tokens) for tool in tools)
        messages = tuple(self._escaped(message, request.control_tokens) for message in messages)
        rendered = self._apply(self._turns(messages), tools=tools)
        self._check_whole(messages, rendered, tools)
        if request.json_schema is not None:  # skip the reasoning, which it would constrain
            lead = self._reply.before_answer(rendered)
            rendered += lead if lead.strip() else ""
        return Prompt(rendered, images, audio, self._reply)

    def call_opening(self, request: ChatRequest, tool: str) -> str:
        """How the model begins a call of that tool, up to the end of its name."""
        asked = Message(role="user", text=_ASKED)
        called = Message(role="assistant", text="", calls=[ToolCall(name=_TOOL)])
        messages = [asked, called]
        if request.prompted_tools:
            messages = list(prompted(messages, request.tools))[1:]
        opener = self._trial(self._turns([asked])).rpartition(_ASKED)[2]
        reply = self._trial(self._turns(messages), open_turn=False).rpartition(_ASKED)[2]
        opening = reply.removeprefix(opener).partition(_TOOL)[0]
        for marks in self._reply.marks:  # the template writes empty reasoning, and a model its own
            opening = opening.rpartition(marks.closing)[2]
        return opening.lstrip() + tool

    def room(self, prompt_tokens: int, wanted: int) -> int:
        """How many tokens may be generated. A prompt is never cut to make room."""
        if prompt_tokens >= self.context:
            raise self._too_long(f"{prompt_tokens:,} tokens")
        return min(wanted, self.context - prompt_tokens)

    def logprob(self, token: int, chosen: float, top: Iterable[tuple[int, float]]) -> TokenLogprob:
        return TokenLogprob(
            token=self.decode([token], special=True),
            logprob=chosen,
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
        finish = "stop" if stopped or cut is not None else "length"
        if request.tools:
            reasoning, text, calls = self._with_calls(prompt, request, output, finish == "length")
            ending = self.decode(tokens[-2:], special=True)
            waits = [mark for mark in call_formats.HANDOVERS if mark in ending]
            rest["calls"] = calls or [ToolCall(unparsed=text + mark) for mark in waits]
        elif parts := prompt.split_reasoning(output, request):
            reasoning, text = (self._control.sub("", part).strip() for part in parts)
        else:
            reasoning, text = "", plain.strip()
        return Completion(
            text=text, reasoning=reasoning, finish=finish, new_tokens=len(tokens), **rest
        )

    def _with_calls(
        self, prompt: Prompt, request: ChatRequest, output: str, is_cut: bool
    ) -> tuple[str, str, list[ToolCall]]:
        """Give the reasoning, the text and the calls."""
        form = call_formats.TAGGED if request.prompted_tools else self._tools.form
        assert form is not None
        # The checkpoint's own parser would take the marks off a call, so it is the second choice.
        by_marks = replace(prompt, reply=replace(prompt.reply, parser=None))
        parts = by_marks.split_reasoning(output, request) or prompt.split_reasoning(output, request)
        reasoning, answer = parts or ("", output)
        read = partial(read_calls, template=form, tools=request.tools, is_cut=is_cut)
        if messages := messages_in(output):
            reasoning, (text, calls) = beside_calls(messages)[0], read(output)
        elif form not in call_formats.KNOWN.values():
            # The checkpoint's own needs the prompt, and may drop text that it has no field for.
            text, calls = read(output, prompt=prompt.text)
            text, calls = (text, calls) if calls else read(answer, template=call_formats.TAGGED)
        else:
            text, calls = read(answer)
        text = self._control.sub("", text).strip()
        if not (text or calls) and (start := stray_call(reasoning, request.tools)):
            calls = [ToolCall(unparsed=start)]
        return self._control.sub("", reasoning).strip(), text, calls

    def _turns(self, messages: Sequence[Message]) -> list[Turn]:
        return self._tools.layout.turns(messages, self._turn)

    def _listed(self, tool: Tool, control_tokens: bool) -> Tool:
        def show(form: Tool) -> str:
            return self._trial([self._turn(Message(role="user", text=_ASKED))], True, [form])

        key = (tool.model_dump_json(), control_tokens)
        if key not in self._listings:
            escaped = Tool(**self._escaped_value(tool.model_dump(), control_tokens))
            self._listings[key] = listed(escaped, show)
        return self._listings[key]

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
            if _TRIAL in self._trial([self._turn(message) for message in trial]):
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
            whole = self._trial([asked, turn], open_turn=False).rpartition(_ASKED)[2]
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
        functions = [{"type": "function", "function": tool.model_dump()} for tool in tools]
        try:
            return self._fill(turns, open_turn, functions or None)
        except Exception as error:  # a template is the checkpoint's code and can raise anything
            raise CallError(f"the chat template refused the request: {describe(error)}") from None

    def _trial(self, turns: list[Turn], open_turn: bool = True, tools: Sequence[Tool] = ()) -> str:
        """As `_apply`, with an empty prompt where the template refuses."""
        with suppress(CallError):
            return self._apply(turns, open_turn, tools)
        return ""

    def _template_for(self, tools: list[Turn] | None) -> str:
        """Chosen as a tokenizer would, if the checkpoint has several."""
        if isinstance(templates := self._template, str):
            return templates
        return templates["tool_use" if tools and "tool_use" in templates else "default"]

    def _too_long(self, size: str) -> TooLongError:
        return TooLongError(
            f"the prompt is too long: {size}, and the model's context is {self.context:,} tokens"
        )

    def _escaped(self, message: Message, control_tokens: bool = False) -> Message:
        update = self._escaped_value(
            message.model_dump(include={"text", "reasoning", "calls"}), control_tokens
        )
        calls = tuple(ToolCall(**call) for call in update.get("calls", ()))
        return message.model_copy(update=update | {"calls": calls})

    def _escaped_value(self, value: Any, control_tokens: bool) -> Any:
        """Break up text that spells a control token, by putting a zero-width space in it."""
        tokens = self._inert if control_tokens else self._control

        def escaped(part: Any) -> Any:
            if isinstance(part, str):
                return tokens.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", part)
            if isinstance(part, dict):
                return {escaped(key): escaped(item) for key, item in part.items()}
            return list(map(escaped, part)) if isinstance(part, list | tuple) else part

        return escaped(value)

    def _turn(self, message: Message) -> Turn:
        parts = [{"type": "text", "text": message.text}]
        in_parts = self._in_parts.get(message.role)
        return {"role": message.role, "content": parts if in_parts else message.text}


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted({s for s in tokens if len(s) > 1}, key=lambda s: (-len(s), s))
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _is_in(message: Message, rendered: str) -> bool:
    """Some templates write a tool's result as JSON, or take a switch out of the system prompt."""
    if (text := message.text.strip()) in rendered:
        return True
    if message.role == "system":
        return all(part.strip() in rendered for part in re.split("/(?:no_)?think", text))
    return message.role == "tool" and json.dumps(text, ensure_ascii=False)[1:-1] in rendered


def with_date(template: str | dict[str, str], day: date) -> str | dict[str, str]:
    """Fix the date that a template writes, so that a run's prompts do not change at midnight.

    A macro shadows the clock, as transformers passes no function of ours to a template.
    """
    if isinstance(template, dict):
        return {name: str(with_date(text, day)) for name, text in template.items()}
    if CLOCK not in template:
        return template
    filled = "".join(f"|replace('{key}', {json.dumps(day.strftime(key))})" for key in _DIRECTIVES)
    # The library trims the line break, so the template still starts at the start of a line.
    return f"{{% macro {CLOCK}(format) %}}{{{{ format{filled} }}}}{{% endmacro %}}\n{template}"
