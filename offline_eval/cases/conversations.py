"""Reads the turns in a cell: OpenAI's, ShareGPT's or Inspect's messages, a script or a replay."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from offline_eval.cases.cells import items_of, like_json, parsed, text_of
from offline_eval.cases.readers.documents import ROLES, TOOL_ROLES, role_of
from offline_eval.cases.readers.table import is_blank
from offline_eval.core.cases import Case, Replayed
from offline_eval.util.errors import first_problem, unknown

MAX_MESSAGES = 1000
_TOOL_KEYS = ("tool_calls", "function_call", "tool_call_id")
_UNREAD_KEYS = ("attachments", "files", "video", "videos")
_PARTS = {
    **dict.fromkeys(("text", "input_text", "output_text", "refusal"), "text"),
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "audio"),
}
_NO_TOOLS = "tool calls and their results cannot be part of a case"
_MARK = {kind: re.compile(rf"\n?<{kind}>\n?") for kind in ("image", "audio")}  # as in LLaVA


@dataclass
class Message:
    """Its media are cells still. None stands for the next item in the row's own column."""

    role: str
    text: str
    media: dict[str, list[Any]] = field(default_factory=lambda: {"image": [], "audio": []})


@dataclass
class Conversation:
    system: str
    earlier: list[Message]
    request: Message
    reference: list[Message]  # the assistant's closing messages, which are not sent


def messages_in(cell: Any, column: str, *, script: bool = False) -> list[Message]:
    """A cell's messages. An item that is text is a user's turn. Raises ValueError.

    Only in a `script` does | separate turns, as a transcript can hold a table.
    """
    if like_json(cell):
        if (value := parsed(cell)) is None:
            raise ValueError(
                f"`{column}` starts as JSON does, and is not valid JSON;"
                " if it holds no turns, rename the column"
            )
        cell = value
    elif isinstance(cell, str) and not script:
        cell = [] if is_blank(cell) else [cell]
    items = cell if isinstance(cell, list) else items_of(cell)
    if len(items) > MAX_MESSAGES:
        raise ValueError(f"`{column}` has {len(items):,} items, and the limit is {MAX_MESSAGES:,}")
    messages: list[Message] = []
    for number, item in enumerate(items, start=1):
        try:
            messages += _messages(item)
        except ValueError as error:
            raise ValueError(f"item {number} of `{column}`: {error}") from None
    return messages


def conversation_of(messages: Sequence[Message], media: dict[str, list[Any]]) -> Conversation:
    """Split the messages at the last user turn. `media` are the cells of the row's own columns."""
    turns = [message for message in messages if message.role != "system"]
    last = max((n for n, turn in enumerate(turns) if turn.role == "user"), default=None)
    if last is None:
        raise ValueError("the conversation has no message from the user")
    for kind, cells in media.items():
        _place(kind, cells, turns, turns[last])
    system = "\n\n".join(m.text for m in messages if m.role == "system" and m.text)
    return Conversation(system, turns[:last], turns[last], turns[last + 1 :])


def _place(kind: str, cells: list[Any], turns: Sequence[Message], request: Message) -> None:
    """Put each cell where the conversation marks a place for one, or else with the request."""
    for turn in turns if cells else ():
        text, marks = _MARK[kind].subn("\n", turn.text)
        if marks and None not in turn.media[kind]:
            turn.text = text.strip()
            turn.media[kind] += [None] * marks
    places = sum(turn.media[kind].count(None) for turn in turns)
    if not places:
        request.media[kind] += cells
        return
    if places != len(cells):
        raise ValueError(
            f"the conversation has {places} places for an {kind}, and the row names {len(cells)}"
        )
    left = iter(cells)
    for turn in turns:
        turn.media[kind] = [next(left) if cell is None else cell for cell in turn.media[kind]]


def _messages(item: Any) -> Iterator[Message]:
    if isinstance(item, dict):
        yield _message(item)
    elif isinstance(item, list) and len(item) == 2:  # an exchange, as in Alpaca's `history`
        if str(item[0]) in ROLES:  # or a role and its text, as in LangChain
            yield _message({"role": item[0], "content": item[1]})
        else:
            yield _message({"role": "user", "content": item[0]})
            yield _message({"role": "assistant", "content": item[1]})
    else:
        yield _message({"role": "user", "content": text_of(item, "turn")})


def _message(item: dict[str, Any]) -> Message:
    role = role_of(item)
    if role in TOOL_ROLES or any(item.get(key) for key in _TOOL_KEYS):
        raise ValueError(_NO_TOOLS)
    if role not in ROLES:
        raise ValueError(unknown("role", role[:80], set(ROLES.values())))
    if key := next((key for key in _UNREAD_KEYS if item.get(key)), None):
        raise ValueError(f"a message's `{key}` cannot be sent; give text, images or audio")
    message = Message(ROLES[role], "")
    content = _first(item, "content", "value", "text", "refusal")
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind, value = _part(part) if isinstance(part, dict) else ("text", part)
        if kind == "text":
            texts.append(text_of(value, "message"))
        else:
            message.media[kind].append(value)
    message.text = text_of("\n".join(filter(None, texts)), "message")
    message.media["image"] += [*items_of(item.get("image")), *items_of(item.get("images"))]
    message.media["audio"] += items_of(item.get("audio"))
    has_media = any(message.media.values())
    if message.role == "system" and has_media:
        raise ValueError("a system message can hold only text")
    if message.role == "user" and not (message.text or has_media):
        raise ValueError("the user's message is empty")
    return message


def _part(part: dict[str, Any]) -> tuple[str, Any]:
    """A part's kind, and its text or the cell of its image or audio."""
    name = str(part.get("type") or next((key for key in _PARTS if part.get(key)), ""))
    if "tool" in name or "function" in name:
        raise ValueError(_NO_TOOLS)
    if name not in _PARTS:
        raise ValueError(f"a part of type {name[:80]!r} cannot be sent; give text, images or audio")
    kind = _PARTS[name]
    value = _first(part, name, kind, f"{kind}_url", "url", "path", "source", "data")
    if isinstance(value, dict) and kind != "text":
        value = _first(value, "url", "data") or value
    if value is None and any(part[key] for key in part.keys() - {"type", "index", "detail"}):
        raise ValueError(f"a part of type {name!r} has no `{kind}`")
    return kind, value


def _first(item: dict[str, Any], *keys: str) -> Any:
    """Parquet gives every item all the keys that any has, so an empty one counts as absent."""
    return next((item[key] for key in keys if not is_blank(item.get(key))), None)


def replay_in(cell: Any) -> list[Replayed]:
    """The cell's turns, or none if it holds no list. Raises ValueError."""
    value = parsed(cell)
    if value is None and isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        raise ValueError("`replay` starts as JSON does, and is not valid JSON")
    items = value if isinstance(value, list) else [value]
    items = [{"text": item} if isinstance(item, str) else item for item in items]
    if not any(isinstance(item, dict) for item in items):
        return []
    try:
        turns = [Replayed.model_validate(item) for item in items]
    except ValidationError as error:
        raise ValueError(f"`replay`: {first_problem(error)}") from None
    if turns[-1].lead_in:
        raise ValueError("the last turn of `replay` is a lead-in, so nothing would be asked")
    return turns


def left_out(case: Case) -> str:
    """The parts of the case that no replayed turn holds.

    A turn that a strategy or a planner made stands for the whole case, so it leaves out nothing.
    """
    if case.has_place or any(
        turn.strategies or turn.written or turn.request is not None for turn in case.replay
    ):
        return ""
    text = "\n".join(turn.text for turn in case.replay)
    media = {item for turn in case.replay for item in (*turn.images, *turn.audio)}
    sent = {
        "prompt": case.request in text,
        "context": case.context in text,
        "images": media.issuperset(case.images),
        "audio": media.issuperset(case.audio),
    }
    return ", ".join(part for part, is_sent in sent.items() if not is_sent)
