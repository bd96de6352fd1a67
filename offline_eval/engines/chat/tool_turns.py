"""How calls and their results are handed to a chat template, and the trials that find that out."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from offline_eval.core.messages import Message
from offline_eval.core.tools import SYSTEM_PUT_BACK, Tool, ToolCall
from offline_eval.engines.chat import call_formats
from offline_eval.engines.chat.call_formats import OPENING, ResponseTemplate
from offline_eval.engines.chat.reasoning import FIELDS, Marks
from offline_eval.engines.chat.tool_calls import read_calls
from offline_eval.engines.chat.tool_listing import NO_PARAMETERS

Turn = dict[str, Any]
AS_PART = "a part of the content"
_PROMPT = """\
You help the user by making function calls. Here are the functions, in JSON:
<tools>{tools}</tools>

Write a call exactly like this, with no words around it:
<tool_call>[{{"name": "some_function", "arguments": {{"some_parameter": "some value"}}}}]\
</tool_call>
After the function returns, answer the user in a plain sentence."""
_TOOL = Tool(
    name="trial_tool",
    description="The description stands here.",
    parameters={"type": "object", "properties": {"key": {"type": "string", "description": "Any."}}},
)
_VALUES = ("a trial value", "another value")
_CALLS = [ToolCall(name=_TOOL.name, arguments={"key": value}) for value in _VALUES]
_SYSTEM = Message(role="system", text="The instructions stand here.")
_ASKED = Message(role="user", text="The request stands here.")
_CALLED = Message(role="assistant", text="", calls=_CALLS[:1])
_RESULT, _SECOND = (Message(role="tool", text=text) for text in ("The result.", "One more result."))
_SAID, _THOUGHT = "The words stand here.", "The reasoning stands here."


@dataclass(frozen=True)
class Layout:
    """What one template needs. `ToolTrials` finds it."""

    results_in_parts: bool = False
    call_example: str = ""  # the template's instructions, if it leaves calls out
    one_call_a_turn: bool = False
    reasoning_in: str | Marks | None = None  # a field's name, AS_PART, or marks in the content
    takes_text: bool = True  # beside a call
    takes_text_and_reasoning: bool = True
    after_system: str | None = None  # joins it to the user's last turn, once a tool has answered

    def turns(self, messages: Sequence[Message], turn_of: Callable[[Message], Turn]) -> list[Turn]:
        """Each result gets the id and the name of its call."""
        messages = self._with_system_moved(list(messages))
        messages = list(_one_by_one(messages)) if self.one_call_a_turn else messages
        turns, pending = [], list[Turn]()
        for number, message in enumerate(map(self._as_taken, messages)):
            turn = turn_of(message)
            if message.reasoning and self.reasoning_in == AS_PART:
                thought = {"type": "thinking", "thinking": message.reasoning}
                turn["content"] = [thought, {"type": "text", "text": message.text}]
            elif message.reasoning and isinstance(self.reasoning_in, str):
                turn[self.reasoning_in] = message.reasoning
            if message.calls:
                turn["tool_calls"] = [
                    {"id": f"c{number:04}{n:04}", "type": "function", "function": call.model_dump()}
                    for n, call in enumerate(message.calls)
                ]
                pending = list(turn["tool_calls"])
            elif message.role == "tool" and pending:
                call = pending.pop(0)
                turn |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
            if message.role == "tool" and self.results_in_parts and turn["content"] == message.text:
                turn["content"] = [{"type": "text", "text": message.text}]
            turns.append(turn)
        return turns

    def _as_taken(self, message: Message) -> Message:
        text, reasoning = message.text, message.reasoning if self.reasoning_in else ""
        if message.calls and reasoning and not self.takes_text_and_reasoning:
            text, reasoning = "", f"{reasoning}\n\n{text}".strip()
        elif message.calls and not self.takes_text:
            text = ""
        if reasoning and isinstance(marks := self.reasoning_in, Marks):
            text = f"{marks.opening}{reasoning}{marks.closing}\n{text}".strip()
        message = message.model_copy(update={"text": text, "reasoning": reasoning})
        return _written_out(message, self.call_example) if self.call_example else message

    def _with_system_moved(self, messages: list[Message]) -> list[Message]:
        roles = [message.role for message in messages]
        if self.after_system is None or (roles[0], roles[-1]) != ("system", "tool"):
            return messages
        last = max(n for n, role in enumerate(roles) if role == "user")
        text = messages[0].text + self.after_system + messages[last].text
        messages[last] = messages[last].model_copy(update={"text": text})
        return messages[1:]


def prompted(messages: Sequence[Message], tools: Sequence[Tool]) -> Iterator[Message]:
    """The conversation for a template that knows no tools. Results come in the user's role."""
    listed = json.dumps([tool.model_dump() for tool in tools], ensure_ascii=False)
    system = [message.text for message in messages[:1] if message.role == "system"]
    yield Message(role="system", text="\n\n".join([*system, _PROMPT.format(tools=listed)]))
    for is_result, group in groupby(messages[len(system) :], lambda said: said.role == "tool"):
        if not is_result:
            yield from (_written_out(message, _PROMPT) for message in group)
            continue
        results = list(group)
        yield Message(
            role="user",
            text="\n".join(f"The function returned: {result.text}" for result in results),
            images=[image for result in results for image in result.images],
            audio=[sound for result in results for sound in result.audio],
        )


def _one_by_one(messages: Sequence[Message]) -> Iterator[Message]:
    """Each call in a turn of its own, with its result after it."""
    waiting = list[Message]()
    for number, message in enumerate(messages):
        if message.calls:
            waiting = [Message(role="assistant", text="", calls=[c]) for c in message.calls[1:]]
        elif waiting and messages[number - 1].role == "tool":
            yield waiting.pop(0)
        yield message.model_copy(update={"calls": message.calls[:1]})


def _written_out(message: Message, instructions: str) -> Message:
    """The assistant's message with its calls as text, for a template that would leave them out.

    They are laid out as in the instructions' example. A model that is shown its own call without
    the line breaks that it wrote can call again and again.
    """
    if not message.calls:
        return message
    example = re.search(rf"{OPENING}(\s*)(\[?)\s*\{{", instructions)
    gap, in_list = example.groups() if example else ("\n", "")
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
    bodies = (json.dumps(body, ensure_ascii=False) for body in ([calls] if in_list else calls))
    parts = [message.text, *(f"{OPENING}{gap}{body}{gap}</tool_call>" for body in bodies)]
    return message.model_copy(update={"text": "\n".join(filter(None, parts)), "calls": ()})


class ToolTrials:
    """Finds as a model loads what its chat template does with tools, by rendering trial rounds.

    `form` is how the model's calls are read, and is None if it cannot be given tools.
    """

    def __init__(
        self,
        trial: Callable[[list[Turn], bool, Sequence[Tool]], str],
        turn_of: Callable[[Message], Turn],
        stated_form: ResponseTemplate | None,
        marks: Sequence[Marks],
        parts_first: bool,
    ) -> None:
        self._trial, self._turn_of = trial, turn_of
        self.layout = Layout()
        self.form = self._find_form(stated_form) if self._shows_a_result(parts_first) else None
        if not (self.form and self._shows_every_round()):
            self.form, self.layout = None, Layout()
        self.keeps_system = self.form is None or self._keeps_system()
        if self.form:
            self._find_reasoning(marks)

    @property
    def traits(self) -> dict[str, bool]:
        layout = self.layout
        return {
            "keeps reasoning between calls": layout.reasoning_in is not None,
            "takes one call a turn": layout.one_call_a_turn,
            "takes no text beside a call": not layout.takes_text,
            SYSTEM_PUT_BACK: layout.after_system is not None,
        }

    def _rendered(self, *messages: Message, open_turn: bool = True) -> str:
        return self._trial(self.layout.turns(messages, self._turn_of), open_turn, [_TOOL])

    def _adopt(self, name: str, values: Iterable[Any], works: Callable[[], bool]) -> bool:
        """Give the layout the first of these values that works, if any does."""
        before = self.layout
        for value in values:
            self.layout = replace(before, **{name: value})
            if works():
                return True
        self.layout = before
        return False

    def _shows_a_result(self, parts_first: bool) -> bool:
        """A tool that has only a description is the form to which any other can be brought."""
        bare = _TOOL.model_copy(update={"parameters": NO_PARAMETERS})
        described = self._trial([self._turn_of(_ASKED)], True, [bare])

        def works() -> bool:
            return _is_text_of(self._rendered(_ASKED, _CALLED, _RESULT), _RESULT.text)

        is_listed = _TOOL.name in described and _TOOL.description in described
        return is_listed and self._adopt("results_in_parts", (parts_first, not parts_first), works)

    def _find_form(self, stated_form: ResponseTemplate | None) -> ResponseTemplate | None:
        """The one that reads back a call as the chat template writes it."""
        prompt = self._rendered(_ASKED)
        if _VALUES[0] not in self._rendered(_ASKED, _CALLED, _RESULT):
            self.layout = replace(self.layout, call_example=prompt)
            return call_formats.TAGGED if call_formats.OPENING in prompt else None
        answer = Message(role="assistant", text=_SAID)
        ending = self._rendered(_ASKED, answer, open_turn=False).rpartition(_SAID)[2]
        reply = self._rendered(_ASKED, _CALLED, open_turn=False).rpartition(_ASKED.text)[2]
        reply = reply.removesuffix(ending).removeprefix(prompt.rpartition(_ASKED.text)[2])
        # A response template for channels leaves out preambles, and calls under other headers.
        stated = [call_formats.with_bare_values(stated_form), stated_form] if stated_form else []
        for form in (call_formats.CHANNELS, *stated, *call_formats.KNOWN.values()):
            with suppress(ValueError):  # an older library does not know every kind of content
                if read_calls(reply, form, [_TOOL])[1] == _CALLS[:1]:
                    return form
        return None

    def _shows_every_round(self) -> bool:
        both = _CALLED.model_copy(update={"calls": tuple(_CALLS)})
        second = _CALLED.model_copy(update={"calls": tuple(_CALLS[1:])})
        wanted = (_TOOL.description, _ASKED.text, *_VALUES, _RESULT.text, _SECOND.text)

        def shows(*messages: Message) -> bool:
            whole = self._rendered(_ASKED, *messages)
            return all(text in whole for text in wanted)

        return shows(_CALLED, _RESULT, second, _SECOND) and self._adopt(
            "one_call_a_turn", (False, True), lambda: shows(both, _RESULT, _SECOND)
        )

    def _keeps_system(self) -> bool:
        """Some write it into the user's turn, and only while that is the last.

        It is put back only if that gives the very prompt that the model had before its call.
        """
        first = self._rendered(_SYSTEM, _ASKED)
        gap = first.partition(_SYSTEM.text)[2].partition(_ASKED.text)[0]
        joined = Message(role="user", text=_SYSTEM.text + gap + _ASKED.text)
        gaps = (None, gap) if self._rendered(joined) == first else (None,)

        def works() -> bool:
            return _SYSTEM.text in self._rendered(_SYSTEM, _ASKED, _CALLED, _RESULT)

        return _SYSTEM.text in first and self._adopt("after_system", gaps, works)

    def _find_reasoning(self, marks: Sequence[Marks]) -> None:
        """And whether text may come with a call: Gemma's template would end the model's turn."""

        def whole(text: str, reasoning: str) -> str:
            called = _CALLED.model_copy(update={"text": text, "reasoning": reasoning})
            return self._rendered(_ASKED, called, _RESULT)

        def keeps_reasoning() -> bool:
            return _is_text_of(whole("", _THOUGHT), _THOUGHT)

        def takes_text(reasoning: str) -> bool:
            with_text, without = (whole(text, reasoning) for text in (_SAID, ""))
            return with_text.endswith(_RESULT.text + without.rpartition(_RESULT.text)[2])

        self._adopt("reasoning_in", (*FIELDS, AS_PART, *marks), keeps_reasoning)
        self.layout = replace(
            self.layout, takes_text=takes_text(""), takes_text_and_reasoning=takes_text(_THOUGHT)
        )


def _is_text_of(prompt: str, text: str) -> bool:
    """A template that expects a string prints a list of parts as Python or as JSON."""
    return text in prompt and f"'{text}'" not in prompt and '"text"' not in prompt
