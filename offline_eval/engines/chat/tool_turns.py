"""How calls, their reasoning and their results are handed to a chat template."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from offline_eval.core.messages import Message
from offline_eval.core.tools import Tool
from offline_eval.engines.chat.call_formats import OPENING
from offline_eval.engines.chat.reasoning import Marks

Turn = dict[str, Any]
AS_PART = "a part of the content"
_PROMPT = """\
You help the user by making function calls. Here are the functions, in JSON:
<tools>{tools}</tools>

Write a call exactly like this, with no words around it:
<tool_call>[{{"name": "some_function", "arguments": {{"some_parameter": "some value"}}}}]\
</tool_call>
After the function returns, answer the user in a plain sentence."""


@dataclass(frozen=True)
class Layout:
    """What one template needs. tool_trials.py finds it."""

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
    for is_result, group in groupby(messages[len(system) :], lambda own: own.role == "tool"):
        if not is_result:
            yield from (_written_out(message, _PROMPT) for message in group)
            continue
        results = list(group)
        yield Message(
            role="user",
            text="\n".join(f"The function returned: {own.text}" for own in results),
            images=[image for own in results for image in own.images],
            audio=[sound for own in results for sound in own.audio],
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
    bodies = (json.dumps(own, ensure_ascii=False) for own in ([calls] if in_list else calls))
    parts = [message.text, *(f"{OPENING}{gap}{body}{gap}</tool_call>" for body in bodies)]
    return message.model_copy(update={"text": "\n".join(filter(None, parts)), "calls": ()})
