"""Turns what a user's function or MCP server gives into what the target reads."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic_core import to_jsonable_python

from offline_eval.checks import patterns
from offline_eval.config.servers import ToolServerSpec
from offline_eval.config.tools import as_text
from offline_eval.core.base import Record, Sparse
from offline_eval.core.tools import LONGEST_RESULT
from offline_eval.media.images import Picture
from offline_eval.util.errors import CallError
from offline_eval.util.mcp_client import Reply, error_in, hidden
from offline_eval.util.user_code.faults import storable

# From 2.1, the Python SDK logs this for a ToolError. It raises that too for a name that it lacks.
_DECLINED_IN_THE_SDK = re.compile(
    r"Tool '[^']+' (?:rejected arguments"
    r"|failed: .Error executing tool \S+: (?!Unknown (?:tool|resource)))"
)
_HOW_TO_DECLINE = "if it gives this error on purpose, add a pattern to the server's `declines`"


class Returned(Record):
    text: str = ""
    images: tuple[Picture, ...] = ()
    problem: str = ""  # why the tool declined. The model is told
    states: Sparse[dict[str, str]] = {}  # in JSON, by class
    is_change: Sparse[bool] = False  # it may have changed the state of a server's process


def declined(name: str, why: str) -> Returned:
    return Returned(problem=_text(name, [why.strip() or "the tool declined"]))


def of_function(name: str, value: Any) -> Returned:
    has_images = isinstance(value, list | tuple) and any(map(_is_image, value))
    items = value if has_images else [value]
    try:
        values = [to_jsonable_python(v, fallback=_as_string) for v in items if not _is_image(v)]
    except ValueError as error:
        raise CallError(storable(f"the result of {name} is no JSON: {error!s:.300}")) from None
    return Returned(
        text=_text(name, map(as_text, values)), images=[_picture(v) for v in items if _is_image(v)]
    )


def of_server(name: str, reply: Reply, server: ToolServerSpec) -> Returned:
    """MCP reports a crash as it does a refusal, so an error is a crash unless it is known."""
    if reply.result.is_error:
        is_declared = any(patterns.matches(pattern, reply.text) for pattern in server.declines)
        if is_declared or _DECLINED_IN_THE_SDK.search(reply.log):
            return declined(name, reply.text)
        text, logged = hidden(reply.text, server.env), error_in(reply.log)
        logged = logged and f" (its server logged {logged})"
        raise CallError(storable(f"{name} failed: {text:.300}{logged}; {_HOW_TO_DECLINE}"))
    texts = [_in_words(name, block) for block in reply.result.content if block.type != "image"]
    if not texts and reply.result.structured_content is not None:
        texts = [as_text(reply.result.structured_content)]
    return Returned(text=_text(name, texts), images=list(map(Picture.read, reply.images)))


def _as_string(value: object) -> str:
    """A coroutine that was never awaited, for one, has nothing to show but its address."""
    if " at 0x" in (text := str(value)):
        raise ValueError(f"a {type(value).__name__} has no text")
    return text


def _in_words(name: str, block: Any) -> str:
    if block.type == "resource_link":
        return as_text(block.model_dump(mode="json", by_alias=True, exclude_none=True))
    text = getattr(getattr(block, "resource", block), "text", None)
    if not isinstance(text, str):
        raise CallError(f"{name} returned {block.type} content that is neither text nor an image")
    return text


def _text(name: str, parts: Iterable[str]) -> str:
    if len(text := "\n".join(parts)) > LONGEST_RESULT:
        raise CallError(f"{name} returned more than {LONGEST_RESULT:,} characters")
    return storable(text)


def _is_image(value: Any) -> bool:
    return isinstance(value, Image.Image | Path)


def _picture(image: Image.Image | Path) -> Picture:
    return Picture.read(image) if isinstance(image, Path) else Picture.of(image)
