"""Reads tools' definitions as MCP servers, chat APIs and their SDKs write them."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

from offline_eval.config.tool_schemas import check_usable
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.textfile import MergingYaml, parse_toml, parse_yaml, read_text, typed

MAX_BYTES = 4 * 2**20
MOST_IN_A_FILE = 1_000

# Other programs' keys are listed in snake_case, and match in camelCase too.
_WRAPPERS = ("function", "tool_spec", "custom")
_SCHEMAS = ("parameters", "input_schema", "parameters_json_schema")
_LISTS = ("tools", "function", "functions", "function_declarations")
# These tell a client how to list, cache or run a tool, and say nothing of which calls it takes.
_FOR_CLIENTS = {
    *("title", "annotations", "output_schema", "_meta", "meta", "icons", "execution"),  # MCP
    *("type", "strict", "defer_loading", "allowed_callers"),  # OpenAI and Anthropic
    *("cache_control", "input_examples", "eager_input_streaming"),  # Anthropic
    *("behavior", "response_json_schema"),  # Gemini
}
_IN_A_FILE = ("name", "description", "parameters", "result")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def in_our_keys(written: Mapping[str, Any]) -> dict[str, Any]:
    """A key that no known program writes is kept, for the caller to refuse. Raises ValueError."""
    flat = unwrapped(written)
    schemas = [_schema(value) for key, value in flat.items() if _snake(key) in _SCHEMAS]
    schemas = [schema for schema in schemas if schema is not None]
    if any(schema != schemas[0] for schema in schemas):
        raise ValueError("it has two schemas that differ; keep one")
    kind = flat.get("type")
    is_text_only = kind == "custom" and "input_schema" not in flat
    if not schemas and (kind not in (None, "function", "custom") or is_text_only):
        raise ValueError(
            f"a tool of type {kind!r:.60} is built into a vendor's API, and has no schema here; to"
            " stand in for it, write a tool with a `name`, `parameters` and a `result`"
        )
    dropped = {*_FOR_CLIENTS, *_SCHEMAS}
    if isinstance(flat.get("response"), Mapping) and "type" in flat["response"]:
        dropped.add("response")  # Gemini's schema of a result. Any other was meant as our `result`
    ours = {k: v for k, v in flat.items() if _snake(k) not in dropped and v is not None}
    return ours | {"parameters": schemas[0]} if schemas else ours


def _snake(key: object) -> str:
    return to_snake(str(key))


def unwrapped(written: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys that some APIs put under `function` or `toolSpec` beside the others."""
    flat: dict[str, Any] = {}
    inner: dict[str, Any] = {}
    for key, value in written.items():
        if _snake(key) in _WRAPPERS and isinstance(value, Mapping):
            inner |= value
        elif _snake(key) in ("tools", "function_declarations") and isinstance(value, list):
            raise ValueError(f"`{key}` is a list of tools; give each by itself, or name their file")
        else:
            flat[key] = value
    return flat | inner


def _schema(value: Any) -> Any:
    """None if it is empty."""
    if isinstance(value, Mapping) and value.keys() == {"json"}:  # Bedrock
        value = value["json"]
    if isinstance(value, str) and value.strip():
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise ValueError("its schema is text that is not valid JSON") from None
    return None if value in (None, "", {}, []) else value


def read_definitions(path: Path) -> list[dict[str, Any]]:
    """The tools in a file, in our keys. Raises InputError."""
    try:
        entries = list(entries_in(_documents(path)))
        # A log of requests repeats its tools.
        distinct = dict.fromkeys(json.dumps(entry, default=str) for entry in entries)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    if not distinct:
        raise InputError(f"{path} holds no tools; give a list of them, alone or under `tools`")
    if len(distinct) > MOST_IN_A_FILE:
        raise InputError(f"{path} holds more than the limit of {MOST_IN_A_FILE:,} tools")
    tools = []
    for number, entry in enumerate(map(json.loads, distinct), start=1):
        try:
            tools.append(tool := without_code(entry))
            check_usable(tool.get("parameters", {}))
        except ValueError as error:
            raise InputError(f"{path} tool {number}{quoted_name(entry)}: {error}") from None
    return tools


def without_code(entry: Any) -> dict[str, Any]:
    """In our keys, for a tool in a file that may be someone else's. Raises ValueError."""
    if not isinstance(entry, Mapping):
        raise ValueError("a tool here is a table with a `name`")
    tool = in_our_keys(entry)
    if tool.get("function"):
        raise ValueError("a tool here cannot name a function; give it in the target's `tools`")
    if strange := [str(key) for key in tool if key not in _IN_A_FILE]:
        raise ValueError(unknown("key", strange[0][:80], _IN_A_FILE))
    if not (tool.get("name") and isinstance(tool["name"], str)):
        raise ValueError("a tool needs a `name`")
    if _SURROGATE.search(json.dumps(tool, ensure_ascii=False, default=str)):
        raise ValueError("it holds half of a surrogate pair, which is not text")
    return tool


def quoted_name(entry: Any) -> str:
    """To follow its place in a message. Empty if it has none."""
    name = unwrapped(entry).get("name") if isinstance(entry, Mapping) else None
    return f" ({name!r:.80})" if isinstance(name, str) else ""


def entries_in(node: Any) -> Iterator[Any]:
    """The tools in a list of them, or in a request or a reply that holds such a list."""
    if isinstance(node, list):
        for item in node:
            yield from entries_in(item)
    elif not isinstance(node, dict):
        yield node
    elif lists := [v for k, v in node.items() if _snake(k) in _LISTS and isinstance(v, list)]:
        yield from entries_in(lists)
    elif "toolConfig" in node or "jsonrpc" in node:
        inner = node.get("toolConfig") or node.get("result")
        yield from entries_in(inner.get("tools", []) if isinstance(inner, dict) else [])
    elif node.keys().isdisjoint(("messages", "cachePoint")):  # which offer no tool
        yield node


def _documents(path: Path) -> list[Any]:
    text = read_text(path, MAX_BYTES)
    if path.suffix.lower() == ".toml":
        return [parse_toml(text, path) or []]
    if path.suffix.lower() in (".yaml", ".yml"):
        return [typed(parse_yaml(text, path, MergingYaml)) or []]
    return list(_json_values(text, path))


def _json_values(text: str, path: Path) -> Iterator[Any]:
    """One value, or several in a row as in JSON Lines."""
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from None
        yield value
