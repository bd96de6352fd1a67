"""Calls a user's function as a tool, with its declared types and its conversation's state."""

import inspect
from collections.abc import Awaitable, Iterable, Mapping
from functools import partial
from typing import Any

from pydantic import ValidationError

from offline_eval.config.functions import function_of, is_loaded
from offline_eval.config.tool_functions import TypedFunction
from offline_eval.config.tool_schemas import argument_names
from offline_eval.config.tools import ToolSpec
from offline_eval.core.tools import ToolError, ToolState
from offline_eval.runner.episode.tool_results import Returned, declined, of_function
from offline_eval.util import user_code
from offline_eval.util.errors import CallError, first_problem

_TYPED: dict[str | None, TypedFunction] = {}  # by hash, as a schema is slow to build


async def call_function(
    tool: ToolSpec,
    among: Iterable[ToolSpec],
    arguments: Mapping[str, Any],
    states: Mapping[str, str],
    seconds: float,
) -> Returned:
    """Raises CallError for a fault of the function's. The target is not told of that."""
    keys = _state_keys(among) if _typed(tool).state_types else {}
    work = partial(_run, tool, arguments, states, keys)
    try:
        returned: Returned = await user_code.call(tool.name, work, seconds)
    except user_code.Crashed as crash:
        raise crash.error if isinstance(crash.error, CallError) else crash from None
    return returned


def _typed(tool: ToolSpec) -> TypedFunction:
    function = function_of(str(tool.function), tool.sha256)
    if tool.sha256 not in _TYPED or _TYPED[tool.sha256].function is not function:
        _TYPED[tool.sha256] = TypedFunction(function)
    return _TYPED[tool.sha256]


def _state_keys(tools: Iterable[ToolSpec]) -> dict[type[ToolState], str]:
    """A class is named for the first parameter that has it, which is the same in every process."""
    keys: dict[type[ToolState], str] = {}
    for tool in (tool for tool in tools if is_loaded(tool.sha256)):
        for parameter, kind in _typed(tool).state_types.items():
            keys.setdefault(kind, f"{tool.name}.{parameter}")
    return keys


def _run(
    tool: ToolSpec,
    arguments: Mapping[str, Any],
    states: Mapping[str, str],
    keys: Mapping[type[ToolState], str],
) -> Returned | Awaitable[Returned]:
    """Validators, defaults and a result's generator are the user's code too."""
    typed = _typed(tool)
    kept = {
        parameter: kind.model_validate_json(states.get(keys[kind], "{}"), by_name=True)
        for parameter, kind in typed.state_types.items()
    }

    def finished(value: Any) -> Returned:
        is_declined = isinstance(value, ToolError)
        returned = declined(tool.name, str(value)) if is_declined else of_function(tool.name, value)
        saved = {keys[type(state)]: _saved(state) for state in kept.values()}
        return returned.model_copy(update={"states": saved})

    async def awaited(pending: Awaitable[Any]) -> Returned:
        try:
            return finished(await pending)
        except ToolError as refusal:
            return finished(refusal)

    try:
        value = typed.function(**_keywords(tool, typed, arguments), **kept)
        return awaited(value) if inspect.isawaitable(value) else finished(value)
    except ToolError as refusal:
        return finished(refusal)


def _keywords(tool: ToolSpec, typed: TypedFunction, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments that the hints refuse are the target's mistake only if it was shown the hints."""
    try:
        return typed.typed(arguments)
    except ValidationError as error:
        shown = argument_names(tool.shown.parameters) or set()
        are_made_up = all(
            problem["type"] == "unexpected_keyword_argument" and problem["loc"][0] not in shown
            for problem in error.errors()
        )
        if are_made_up or tool.parameters == typed.schema:
            raise ToolError(f"invalid arguments: {first_problem(error):.300}") from None
        raise CallError(
            f"the function of {tool.name} refuses arguments that its `parameters` allow"
            f" ({first_problem(error):.300})"
        ) from None


def _saved(state: ToolState) -> str:
    text = state.model_dump_json(round_trip=True, warnings=False)
    again = type(state).model_validate_json(text, by_name=True)
    if (vars(again), again.__pydantic_private__) != (vars(state), state.__pydantic_private__):
        raise CallError(
            f"{type(state).__name__} changes when it is stored as JSON; keep all of it in public"
            " fields with exact types, such as dict[int, date]"
        )
    return text
