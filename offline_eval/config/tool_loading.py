"""Loads a target's tools: reads its files, lists its servers, and imports its functions."""

import inspect
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from offline_eval.config import functions, tool_servers
from offline_eval.config.specs import TargetSpec
from offline_eval.config.tool_definitions import read_definitions
from offline_eval.config.tool_functions import TypedFunction
from offline_eval.config.tool_schemas import check_usable
from offline_eval.config.tools import MOST_TOOLS, ToolSpec
from offline_eval.config.validation import validate
from offline_eval.core.tools import LONGEST_RESULT
from offline_eval.util.errors import InputError, unknown

_BEHIND_A_TOOL = ("result", "function", "sha256")


def with_tools(target: TargetSpec, *, offline: bool) -> TargetSpec:
    listed = [tool for entry in target.tools for tool in _tools_in(entry, offline)]
    if len(listed) > MOST_TOOLS:
        raise InputError(
            f"{target.label} has {len(listed):,} tools, and may have {MOST_TOOLS}; choose among"
            " those of a file or a server with `only`"
        )
    tools = tuple(map(_described, listed))
    for tool in tools:
        _check(tool)
    for name, number in Counter(tool.name for tool in tools).items():
        if number > 1:
            raise InputError(
                f"{target.label} has two tools called {name}; to stand in for one of a file or a"
                " server, put it in the `results` of that entry"
            )
    return target.model_copy(update={"tools": tools}) if tools else target


def _check(tool: ToolSpec) -> None:
    """A ToolSpec cannot refuse these, because a release has stored such tools."""
    try:
        if len(tool.result or "") > LONGEST_RESULT:
            raise ValueError(f"a result has at most {LONGEST_RESULT:,} characters")
        f"{tool.description}{tool.result}".encode()
        check_usable(tool.shown.parameters)
    except UnicodeError:
        raise InputError(f"the tool {tool.name} holds half of a surrogate pair") from None
    except ValueError as error:
        raise InputError(f"the tool {tool.name}: {error}") from None


def _tools_in(entry: ToolSpec, offline: bool) -> Iterator[ToolSpec]:
    if entry.file:
        source, written = entry.file, read_definitions(Path(entry.file).expanduser())
    elif entry.server:
        source = f"the MCP server {tool_servers.name_of(entry.server)}"
        written = tool_servers.list_tools(entry.server, offline=offline)
    else:
        yield entry
        return
    _check_names(entry, [tool["name"] for tool in written], source)
    for tool in written:
        if tool["name"] in entry.only or not entry.only:
            yield validate(ToolSpec, _stood_in_for(tool, entry), f"{source}, {tool['name']!r:.130}")


def _check_names(entry: ToolSpec, names: list[str], source: str) -> None:
    """A mistyped name in `results` would leave the real tool to be called."""
    if not names:
        raise InputError(f"{source} has no tools")
    for name in (*entry.only, *entry.results, *entry.functions):
        if name not in names:
            raise InputError(f"{source}: {unknown('tool', name, names)}")
    if both := entry.results.keys() & entry.functions.keys():
        raise InputError(f"{source}: {min(both)} is in `results` and in `functions`; keep one")


def _stood_in_for(tool: dict[str, Any], entry: ToolSpec) -> dict[str, Any]:
    shown = {key: value for key, value in tool.items() if key not in _BEHIND_A_TOOL}
    if tool["name"] in entry.functions:
        return shown | {"function": entry.functions[tool["name"]]}
    if tool["name"] in entry.results:
        return shown | {"result": entry.results[tool["name"]]}
    if entry.result is not None and tool.get("result") is None:
        return shown | {"result": entry.result}
    return tool


def _described(tool: ToolSpec) -> ToolSpec:
    """Whatever the user left out comes from a function's name, docstring and type hints."""
    if not tool.function:
        return tool
    if served := tool._served or tool_servers.served_tool(tool.sha256):
        tool_servers.remember(str(tool.sha256), served)
        tool._served = served
        return tool
    if tool.function.startswith(tool_servers.PREFIX):
        raise functions.not_named(tool.function, "as a `server` among the target's tools")
    label, sha256 = tool.function, tool.sha256
    if not functions.is_loaded(sha256):
        label, sha256 = functions.load_unchanged(label, "tools", sha256)
    function = functions.function_of(label, sha256)
    try:
        typed = TypedFunction(function)
    except ValueError as error:
        raise InputError(f"{label} cannot be a tool: {error}") from None
    if not (parameters := tool.parameters or typed.schema):
        why = f" ({typed.problem})" if typed.problem else ""
        raise InputError(f"the type hints of {label} give no schema{why}; give its `parameters`")
    described = {
        "name": tool.name or label.rpartition(":")[2],
        "description": tool.description or inspect.getdoc(function) or "",
        "parameters": parameters,
    }
    code = {"function": label, "sha256": sha256}
    return validate(ToolSpec, described | code, f"{label} cannot be a tool")
