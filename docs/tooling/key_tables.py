"""Rewrites the tables of keys in docs/configuration.md from the specs in offline_eval/config/.

A key's meaning is the docstring under its field. Pydantic could read those itself, but that would
add 60 ms to the start of every command.
"""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from command_page import root_command

from offline_eval.config import hosting, judging, methods, rules, servers, specs, tools
from offline_eval.config.validation import Spec

PAGE = Path(__file__).parents[1] / "configuration.md"
# By the name in its marker, the classes whose own fields make up each table.
TABLES: dict[str, list[type[Spec]]] = {
    "sweep": [specs.SweepConfig],
    "judging": [specs.JudgingConfig, specs.Limits],
    "hosting": [hosting.HostingConfig],
    "targets": [specs.TargetSpec],
    "filters": [judging.WordFilter, judging.RuleFilter],
    "tools": [tools.ToolSpec],
    "servers": [servers._Server, servers.ServerSpec, servers.ToolServerSpec],
    "cases": [specs.CaseSource],
    "rules": [rules.RuleSpec],
    "judges": [judging._ShortForm, judging.JudgeSpec],
    "planner": [specs.PlannerSpec],
    "models": [hosting.ModelSpec],
    "drawing": [hosting.Drawing],
}
_WITH_FLAGS = {"sweep", "judging", "hosting", "targets", "cases"}
_MARKED_TABLE = re.compile(r"(<!-- keys:(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_TYPE_NAMES = {"string": "text", "array": "list", "object": "table"}


class Key(NamedTuple):
    name: str
    type: str
    default: str
    meaning: str


def with_fresh_tables(page: str) -> str:
    """Return the page with every marked table written anew."""
    return _MARKED_TABLE.sub(lambda old: f"{old[1]}\n{_table(old[2])}\n\n{old[3]}", page)


def _table(name: str) -> str:
    if name == "methods":
        return _methods_table()
    flags = _sweep_flags() if name in _WITH_FLAGS else set()
    keys = list(dict.fromkeys(key for spec in TABLES[name] for key in keys_of(spec)))
    if len(TABLES[name]) == 1:
        keys.sort(key=lambda key: key.default != "required")
    rows = [[_with_flag(key.name, flags), key.type, key.default, key.meaning] for key in keys]
    return _markdown(["Key", "Type", "Default", "Meaning"], rows)


def _methods_table() -> str:
    """List once each key that several methods share."""
    tables_by_key: dict[Key, list[str]] = {}
    for table, field in specs.SweepConfig.model_fields.items():
        if type(field.default).__module__ != methods.__name__:
            continue
        for spec in reversed(type(field.default).__mro__):
            for key in keys_of(spec):
                tables_by_key.setdefault(key, []).append(f"`[{table}]`")
    rows = [
        [", ".join(tables), f"`{key.name}`", key.type, key.default, key.meaning]
        for key, tables in tables_by_key.items()
    ]
    return _markdown(["Table", "Key", "Type", "Default", "Meaning"], rows)


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [" | ".join(header), "|".join("---" for _ in header), *map(" | ".join, rows)]
    return "\n".join(lines)


def keys_of(spec: type[Any]) -> Iterator[Key]:
    """Yield the fields that the class itself declares and describes."""
    if not issubclass(spec, Spec):
        return
    schema = spec.model_json_schema()
    (definition,) = ast.parse(inspect.getsource(spec)).body
    assert isinstance(definition, ast.ClassDef)
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(meaning))):
                field = schema["properties"][name]
                default = "required" if name in schema.get("required", ()) else _default(field)
                yield Key(name, _type(field), default, meaning.removesuffix("."))


def _type(field: dict[str, Any]) -> str:
    if "anyOf" in field:
        return _type(field["anyOf"][0])
    if "$ref" in field:
        return "table"
    if "const" in field:
        return f"`{field['const']}`"
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    least = field.get("minimum", field.get("exclusiveMinimum"))
    if least is not None and "maximum" in field:
        return f"{least:,}…{field['maximum']:,}"
    name: str = field.get("format", field["type"])
    return _TYPE_NAMES.get(name, name)


def _default(field: dict[str, Any]) -> str:
    """Return the default as a user would write it, or nothing if the key is unset or a table."""
    default = field.get("default")
    if isinstance(default, list) and len(default) == 1:
        (default,) = default
    if isinstance(default, dict):
        default = default.get("kind")
    if default in (None, "", []):
        return ""
    return f"`{default}`" if isinstance(default, str) else json.dumps(default).removesuffix(".0")


def _sweep_flags() -> set[str]:
    return {flag for option in root_command().commands["sweep"].params for flag in option.opts}


def _with_flag(key: str, flags: set[str]) -> str:
    """Put a key's flag under it. The flag of a list can be singular, as `--target` is."""
    flag = "--" + key.replace("_", "-")
    spellings = [key, *sorted({flag, flag.removesuffix("s")} & flags)]
    return "<br>".join(f"`{spelling}`" for spelling in spellings)


if __name__ == "__main__":
    PAGE.write_text(with_fresh_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
