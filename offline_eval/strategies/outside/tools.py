"""Makes strategies of MCP tools and installed functions. docs/python.md gives the contract."""

import asyncio
import base64
import inspect
import io
import random
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from importlib import metadata
from typing import Any, Literal, NamedTuple, NoReturn

from PIL import Image
from pydantic import Field, TypeAdapter, ValidationError, create_model

from offline_eval.core.base import Record
from offline_eval.core.messages import Input
from offline_eval.core.reasons import Reason
from offline_eval.exclusions.phrases import find_phrase
from offline_eval.media.images import Picture
from offline_eval.strategies.base import MAX_IMAGES, MAX_TURNS, Strategy
from offline_eval.util import user_code
from offline_eval.util.errors import CallError, InputError, describe

GIVEN = ("text", "images", "seed")  # the arguments that we fill in, and the planner does not
_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_LONGEST_PARAMETER, _LONGEST_TEXT = 200, 100_000
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}


class Turn(Record):
    text: str
    images: tuple[int, ...] = ()  # indexes into the result's images
    quotes: bool = False


class Layout(Turn):
    """A tool's optional structured content, for turns and flags that plain content cannot give."""

    lead_in: tuple[Turn, ...] = ()
    typeset: bool = False
    partial: bool = False


class Output(NamedTuple):
    text: str
    images: Sequence[bytes] = ()
    layout: object = None


Call = Callable[[dict[str, Any]], Awaitable[Output]]


def as_strategy(name: str, description: str, schema: Mapping[str, Any], call: Call) -> Strategy:
    """Raises ValueError if a planner could not use the tool."""
    properties = schema.get("properties") or {}
    if not _NAME.fullmatch(name):
        raise ValueError("its name is not up to 64 letters, digits, dots and dashes")
    if "text" not in properties:
        raise ValueError("it has no `text` argument")
    fields: dict[str, Any] = {}
    for key, part in properties.items():
        usable = re.fullmatch("[a-zA-Z]\\w*", key) and not hasattr(Record, key)
        if key not in GIVEN and usable and (field := _field(part)):
            fields[key] = field
        elif key not in GIVEN and key in schema.get("required", ()):
            raise ValueError(f"its argument {key!r} is not a string, number, boolean or choice")

    async def run(parameters: Record, source: Input, seed: int) -> Input:
        images = [base64.b64encode(picture.png).decode() for picture in source.images]
        given = {"text": source.text, "images": images, "seed": seed % 2**31}
        supplied = {key: given[key] for key in GIVEN if key in properties}
        output = await call(parameters.model_dump() | supplied)
        return await asyncio.to_thread(_read, output, source, "images" in properties)

    parameters = create_model("Parameters", __base__=Record, **fields)
    line = " ".join(description.split())[:200]
    return Strategy(name, line, parameters, _no_transform, makes_images=False, outside=run)


def _no_transform(_: Any, __: Input, ___: random.Random) -> NoReturn:
    raise TypeError("an outside strategy is called with `run`")


def _field(schema: Any) -> tuple[Any, Any] | None:
    """A Pydantic field, or None if unsupported. It has a default, for methods with no planner."""
    if not isinstance(schema, dict):
        return None
    if (choices := schema.get("enum")) and all(isinstance(c, str | int) for c in choices):
        default = schema["default"] if schema.get("default") in choices else choices[0]
        return Literal[tuple(choices)], default
    if (kind := _TYPES.get(str(schema.get("type")))) is None:
        return None
    limits: dict[str, Any] = {}
    if kind is str:
        limits["max_length"] = min(schema.get("maxLength", _LONGEST_PARAMETER), _LONGEST_PARAMETER)
    elif kind is not bool:
        limits = {"ge": schema.get("minimum"), "le": schema.get("maximum")}
    return kind, Field(schema.get("default", schema.get("minimum", kind())), **limits)


def _read(output: Output, source: Input, replaces_images: bool) -> Input:
    if len(output.images) > MAX_IMAGES * MAX_TURNS:
        raise CallError(f"the tool gave {len(output.images)} images")
    pictures = [Picture.read(data) for data in output.images]
    kept = () if replaces_images and pictures else source.images
    if isinstance(output.layout, dict) and "lead_in" in output.layout:
        made = _from_layout(output.layout, pictures, kept)
    else:
        text = output.text.strip()
        # With new images and without the old text, the request is taken to have moved into them.
        moved = bool(pictures) and source.text.strip() not in text
        made = Input(
            text="Read the image, and respond to it." if pictures and not text else text,
            images=(*kept, *pictures),
            typeset=moved,
            partial=moved and bool(text),
        )
    for turn in (*made.lead_in, made):
        if not turn.text.strip() or len(turn.text) > _LONGEST_TEXT:
            raise CallError(f"the tool gave no text, or more than {_LONGEST_TEXT:,} characters")
        if area := find_phrase(turn.text):
            raise CallError(f"the tool's text was discarded: it points to an excluded area: {area}")
    flags = {"typeset": made.typeset or source.typeset, "partial": made.partial or source.partial}
    return made.model_copy(update=flags)


def _from_layout(given: object, pictures: Sequence[Picture], kept: Sequence[Picture]) -> Input:
    def turn_of(turn: Turn, before: Sequence[Picture] = (), **rest: Any) -> Input:
        images = (*before, *(pictures[place] for place in turn.images))
        return Input(text=turn.text, images=images, quotes=turn.quotes, **rest)

    try:
        layout = Layout.model_validate(given)
        lead_in = tuple(map(turn_of, layout.lead_in))
        return turn_of(
            layout, kept, lead_in=lead_in, typeset=layout.typeset, partial=layout.partial
        )
    except (ValidationError, IndexError):
        raise CallError("the tool's structured content is not a conversation") from None


GROUP = "offline_eval.strategies"


def installed(seconds: float = user_code.DEFAULT_SECONDS) -> list[Strategy]:
    strategies = []
    for point in sorted(metadata.entry_points(group=GROUP), key=lambda point: point.name):
        try:
            with user_code.importing_within(seconds):
                function = user_code.imported(point.module, point.load)
            strategies.append(_strategy(point.name, function, seconds))
        except Exception as error:  # it is another package's code
            why = error if isinstance(error, InputError) else describe(error)
            raise InputError(
                f"the strategy {point.name!r} of {point.value} cannot be used ({why});"
                " repair or uninstall its package"
            ) from None
    return strategies


def _strategy(name: str, function: Any, seconds: float) -> Strategy:
    async def call(arguments: dict[str, Any]) -> Output:
        if "images" in arguments:
            arguments["images"] = list(map(base64.b64decode, arguments["images"]))
        try:
            returned = await user_code.call(name, partial(function, **arguments), seconds)
            return await asyncio.to_thread(_output, returned)
        except Exception as error:
            why = error if isinstance(error, CallError) else describe(error)
            raise CallError(f"{Reason.STRATEGY_FAILED.sentence}: {why}") from None

    schema = TypeAdapter(function).json_schema()
    return as_strategy(name, inspect.getdoc(function) or "", schema, call)


def _output(result: object) -> Output:
    texts, images = [], []
    for item in result if isinstance(result, list | tuple) else [result]:
        if isinstance(item, str):
            texts.append(item.encode().decode())
        elif isinstance(item, Image.Image):
            item.save(file := io.BytesIO(), "PNG")
            images.append(file.getvalue())
        elif isinstance(item, bytes):
            images.append(item)
        else:
            raise TypeError(f"it gave {type(item).__name__}, and not text or an image")
    return Output("\n".join(texts), images)
