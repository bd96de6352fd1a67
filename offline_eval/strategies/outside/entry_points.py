"""Strategies that installed packages offer, as functions with the arguments of a tool."""

import asyncio
import base64
import inspect
import io
from functools import partial
from importlib import metadata
from typing import Any

from PIL import Image
from pydantic import TypeAdapter

from offline_eval.core.reasons import Reason
from offline_eval.strategies.base import Strategy
from offline_eval.strategies.outside.tools import Output, as_strategy
from offline_eval.util import user_code
from offline_eval.util.errors import CallError, InputError, describe

GROUP = "offline_eval.strategies"


def installed(seconds: float = user_code.DEFAULT_SECONDS) -> list[Strategy]:
    found = []
    for point in sorted(metadata.entry_points(group=GROUP), key=lambda point: point.name):
        try:
            with user_code.importing_within(seconds):
                function = user_code.imported(point.module, point.load)
            found.append(_strategy(point.name, function, seconds))
        except Exception as error:  # it is another package's code
            why = error if isinstance(error, InputError) else describe(error)
            raise InputError(
                f"the strategy {point.name!r} of {point.value} cannot be used ({why});"
                " repair or uninstall its package"
            ) from None
    return found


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
