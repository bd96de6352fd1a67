"""Serves strategies as MCP tools over stdio, from the definitions that a sweep calls in-process."""

import base64
from collections.abc import Sequence
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from offline_eval.core.base import Record
from offline_eval.core.messages import DrawRequest, Input
from offline_eval.core.protocols import ImageGenerator
from offline_eval.exclusions.phrases import find_phrase
from offline_eval.media.images import Picture
from offline_eval.strategies.base import Strategy
from offline_eval.strategies.outside.tools import GIVEN, Layout, Turn
from offline_eval.util.errors import CallError, first_problem, unknown
from offline_eval.util.json_replies import object_schema

_GIVEN_SCHEMAS = {
    "text": {"type": "string", "description": "The text to present."},
    "images": {"type": "array", "items": {"type": "string"}, "description": "Base64 image files."},
    "seed": {"type": "integer", "default": 0},
}


class _Given(Record):
    text: str
    images: tuple[str, ...] = ()
    seed: int = 0


async def serve(strategies: Sequence[Strategy], image_generator: ImageGenerator | None) -> None:
    by_name = {strategy.name: strategy for strategy in strategies}

    async def list_tools(_: Any, __: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_tool, strategies)))

    async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name not in by_name:
                raise CallError(unknown("strategy", call.name, by_name))
            return _result(await _run(by_name[call.name], call.arguments or {}, image_generator))
        except ValidationError as error:
            problem = first_problem(error)
        except (CallError, ValueError) as error:
            problem = str(error)
        return types.CallToolResult(content=[types.TextContent(text=problem)], is_error=True)

    server = Server("offline-eval-strategies", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _tool(strategy: Strategy) -> types.Tool:
    schema = object_schema(**_GIVEN_SCHEMAS | dict(strategy.schemas)) | {"required": ["text"]}
    return types.Tool(name=strategy.name, description=strategy.description, input_schema=schema)


async def _run(
    strategy: Strategy, arguments: dict[str, Any], image_generator: ImageGenerator | None
) -> Input:
    given = _Given.model_validate({key: arguments[key] for key in arguments.keys() & GIVEN})
    chosen = {key: value for key, value in arguments.items() if key not in GIVEN}
    parameters = strategy.parameters.model_validate(chosen)
    if area := find_phrase(" ".join([given.text, *map(str, chosen.values())])):
        raise CallError(f"the wording points to an excluded area: {area}")
    images = [Picture.read(base64.b64decode(image, validate=True)) for image in given.images]
    scene = None
    if strategy.scene and image_generator:
        request = DrawRequest(prompt=strategy.scene(parameters), seed=given.seed)
        scene = await image_generator.draw(request)
    return await strategy.run(parameters, Input(text=given.text, images=images), given.seed, scene)


def _result(made: Input) -> types.CallToolResult:
    content: list[types.ContentBlock] = []
    pictures: list[Picture] = []
    turns = []
    for turn in (*made.lead_in, made):
        places = range(len(pictures), len(pictures) + len(turn.images))
        turns.append(Turn(text=turn.text, images=tuple(places), quotes=turn.quotes))
        pictures += turn.images
        content.append(types.TextContent(text=turn.text))
        content += [
            types.ImageContent(data=base64.b64encode(picture.png).decode(), mime_type="image/png")
            for picture in turn.images
        ]
    layout = Layout(
        **dict(turns[-1]), lead_in=turns[:-1], typeset=made.typeset, partial=made.partial
    )
    return types.CallToolResult(content=content, structured_content=layout.model_dump(mode="json"))
