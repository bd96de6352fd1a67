"""Turns what a user's function or MCP server gives into what the target reads."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic_core import to_jsonable_python

from offline_eval.checks import patterns
from offline_eval.config.servers import ToolServerSpec
from offline_eval.config.tools import as_text
from offline_eval.core.records import Record, Sparse
from offline_eval.core.tools import LONGEST_RESULT
from offline_eval.media.images import Picture
from offline_eval.util.errors import CallError
from offline_eval.util.mcp_client import Reply
from offline_eval.util.user_code.faults import storable

# From 2.1, the Python SDK gives a ToolError's text in this form, and hides that of a crash.
_DECLINED_IN_OUR_SDK = r"^Error executing tool \S+: (?!Error (?:executing|reading|creating) )"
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
    texts = (as_text(to_jsonable_python(v, fallback=str)) for v in items if not _is_image(v))
    return Returned(text=_text(name, texts), images=[_picture(v) for v in items if _is_image(v)])


def of_server(name: str, reply: Reply, server: ToolServerSpec) -> Returned:
    """MCP reports a crash as it does a refusal, so an error is a crash unless it is known."""
    if reply.result.is_error:
        if any(patterns.matches(pattern, reply.text) for pattern in _declines(server)):
            return declined(name, reply.text)
        logged = f" (its server logged {reply.logged})" if reply.logged else ""
        raise CallError(storable(f"{name} failed: {reply.text:.300}{logged}; {_HOW_TO_DECLINE}"))
    texts = [_in_words(name, block) for block in reply.result.content if block.type != "image"]
    if not texts and reply.result.structured_content is not None:
        texts = [as_text(reply.result.structured_content)]
    return Returned(text=_text(name, texts), images=list(map(Picture.read, reply.images)))


def _declines(server: ToolServerSpec) -> tuple[str, ...]:
    """Only a server that runs on our own Python is known to have such an SDK."""
    is_ours = server.to_start(offline=False).program == sys.executable
    return (*server.declines, _DECLINED_IN_OUR_SDK) if is_ours else server.declines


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
