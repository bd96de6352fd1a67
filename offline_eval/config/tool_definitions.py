"""Reads tools' definitions as MCP servers, chat APIs and their SDKs write them."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

from offline_eval.config.tool_schemas import check_usable
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.textfile import MergingYaml, parse_toml, parse_yaml, read_text

MAX_BYTES = 4 * 2**20
MOST_IN_A_FILE = 1_000

# Other programs' keys are listed in snake_case, and match in camelCase too.
_WRAPPERS = ("function", "tool_spec", "custom")
_SCHEMAS = ("parameters", "input_schema", "parameters_json_schema")
_LISTS = ("tools", "functions", "function_declarations")
# These tell a client how to list, cache or run a tool, and say nothing of which calls it takes.
_FOR_CLIENTS = {
    *("title", "annotations", "output_schema", "_meta", "meta", "icons", "execution"),  # MCP
    *("type", "strict", "defer_loading", "allowed_callers"),  # OpenAI and Anthropic
    *("cache_control", "input_examples", "eager_input_streaming"),  # Anthropic
    *("behavior", "response", "response_json_schema"),  # Gemini
}
_IN_A_FILE = ("name", "description", "parameters", "result")
_TYPED_IN_YAML = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?|true|false|null")


def in_our_keys(written: Mapping[str, Any]) -> dict[str, Any]:
    """A key that no known program writes is kept, for the caller to refuse. Raises ValueError."""
    flat = _unwrapped(written)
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
    ours = {k: v for k, v in flat.items() if _snake(k) not in dropped and v is not None}
    return ours | {"parameters": schemas[0]} if schemas else ours


def _snake(key: object) -> str:
    return to_snake(str(key))


def _unwrapped(written: Mapping[str, Any]) -> dict[str, Any]:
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
    """The tools in a file, in our keys. None names code, as the file may be someone else's."""
    try:
        entries = [entry for document in _documents(path) for entry in _entries(document)]
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    # A log of requests repeats its tools.
    distinct = {json.dumps(entry, default=str): None for entry in entries}
    if not distinct:
        raise InputError(f"{path} holds no tools; give a list of them, alone or under `tools`")
    if len(distinct) > MOST_IN_A_FILE:
        raise InputError(f"{path} holds more than the limit of {MOST_IN_A_FILE:,} tools")
    return [
        _definition(json.loads(text), f"{path} tool {number}")
        for number, text in enumerate(distinct, start=1)
    ]


def _definition(entry: Any, place: str) -> dict[str, Any]:
    try:
        if not isinstance(entry, dict):
            raise ValueError("a tool in a file is a table with a `name`, and cannot name code")
        if isinstance(name := _unwrapped(entry).get("name"), str):
            place += f" ({name!r:.80})"
        tool = in_our_keys(entry)
        if "function" in tool:
            raise ValueError("a file of tools cannot name a function; give it to the target")
        if strange := [key for key in tool if key not in _IN_A_FILE]:
            raise ValueError(unknown("key", strange[0][:80], _IN_A_FILE))
        if not (name and isinstance(name, str)):
            raise ValueError("a tool needs a `name`")
        if "parameters" in tool:
            check_usable(tool["parameters"])
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None
    return tool


def _entries(node: Any) -> Iterator[Any]:
    """The tools in a list of them, or in a request or a reply that holds such a list."""
    if isinstance(node, list):
        for item in node:
            yield from _entries(item)
    elif not isinstance(node, dict):
        yield node
    elif lists := [v for k, v in node.items() if _snake(k) in _LISTS and isinstance(v, list)]:
        yield from _entries(lists)
    elif "toolConfig" in node or ("result" in node and "jsonrpc" in node):
        inner = node.get("toolConfig") or node.get("result")
        yield from _entries(inner.get("tools", []) if isinstance(inner, dict) else [])
    elif node.keys().isdisjoint(("jsonrpc", "messages", "cachePoint")):
        yield node


class _TypedYaml(MergingYaml):
    """Numbers and booleans are those of JSON, so that an enum's `no` or `1:30` stays text."""

    def construct_scalar(self, node: Any) -> Any:
        plain = "" if node.style else {"": "null", "~": "null"}.get(node.value, node.value.lower())
        return json.loads(plain) if _TYPED_IN_YAML.fullmatch(plain) else node.value


def _documents(path: Path) -> list[Any]:
    text = read_text(path, MAX_BYTES).text
    if path.suffix.lower() == ".toml":
        return [parse_toml(text, path)]
    if path.suffix.lower() in (".yaml", ".yml"):
        return [parse_yaml(text, path, _TypedYaml) or []]
    return list(_json_values(text, path))


def _json_values(text: str, path: Path) -> Iterator[Any]:
    """One value, or several in a row as in JSON Lines."""
    decoder, end = json.JSONDecoder(), 0
    while start := re.compile(r"[^\s\ufeff]").search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from None
        yield value
