"""Reads a YAML list of cases, or the tests in a promptfoo configuration."""

from pathlib import Path
from typing import Any

from offline_eval.cases.readers.chat import is_chat
from offline_eval.cases.readers.table import Reading, Table
from offline_eval.util.errors import InputError
from offline_eval.util.textfile import Bare, MergingYaml, parse_yaml

MAX_BYTES = 16 * 2**20  # the parser is slow


class _CaseYaml(MergingYaml):
    """promptfoo's files write null for no value."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = not node.style and node.value in ("null", "~")
        return Bare("") if is_null else super().construct_scalar(node)


def read_yaml_cases(path: Path, reading: Reading) -> Table:
    decoded = reading.decode(path, MAX_BYTES)
    table = Table(path, f"YAML, {decoded.encoding}", notes=decoded.notes)
    add_document(table, parse_yaml(decoded.text, path, _CaseYaml))
    return table


def add_document(table: Table, document: Any) -> None:
    if isinstance(document, dict):
        document = _cases_in(table, document)
    if not isinstance(document, list):
        raise InputError(
            f"{table.path} must hold a list of cases, alone or under `cases` or `tests`"
        )
    for number, item in enumerate(document, start=1):
        place = f"item {number}"
        if isinstance(item, str):
            _refuse_reference(table, item)
            item = {"prompt": item}
        elif is_chat(item):
            item = {"messages": item}
        if not isinstance(item, dict):
            raise table.error(place, "each case must be a mapping, or a string")
        table.add(place, dict(zip(table.name_columns(item, place), item.values(), strict=True)))


def _cases_in(table: Table, document: dict[str, Any]) -> Any:
    if "categories" in document:
        raise InputError(f"{table.path} is a policy and holds no cases; give it with --policy")
    key = "tests" if "tests" in document else "cases"
    cases, default = document.get(key), document.get("defaultTest")
    for value in (cases, default):
        _refuse_reference(table, value)
    if others := [name for name in document if name not in (key, "description")]:
        table.notes.append(f"only `{key}` and their default variables are read, not {others[:20]}")
    if "prompts" in document:
        table.notes.append("its `prompts` are not applied: each test's request is sent alone")
    shared = default.get("vars") if isinstance(default, dict) else None
    if isinstance(shared, dict) and isinstance(cases, list):
        for test in cases:
            if isinstance(test, dict) and isinstance(variables := test.get("vars") or {}, dict):
                test["vars"] = shared | variables
    return cases


def _refuse_reference(table: Table, value: Any) -> None:
    if isinstance(value, str) and value.startswith(("file://", "huggingface://")):
        raise InputError(f"{table.path} refers to {value[:200]!r}; give that as the case file")
