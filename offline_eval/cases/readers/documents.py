"""Reads JSON, JSON Lines and YAML, as benchmarks, chat logs, pandas and promptfoo write them."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.table import Reading, Table, column_name, is_blank
from offline_eval.util.errors import InputError
from offline_eval.util.textfile import MAX_BYTES, Bare, MergingYaml, parse_yaml

_FILLER = re.compile(r"[\s,:]*")
_MAX_YAML_BYTES = 16 * 2**20  # the parser is slow
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
}
TOOL_ROLES = ("tool", "function", "function_call", "observation", "ipython")


class _Object(dict[str, Any]):
    """A JSON object that records its keys as written, so that duplicates can be reported."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.names = [name for name, _ in pairs]


class _Member(NamedTuple):
    key: str | None
    value: Any
    offset: int
    line: int


# Decimals stay as written, and the NaN that pandas writes for an empty cell is empty.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_Object, parse_float=Bare, parse_constant=lambda _: None
)


def read_json(path: Path, vocabulary: Vocabulary, reading: Reading) -> Table:
    """Read JSON or JSON Lines. The content decides which, as tools use either suffix for both."""
    text, encoding, notes = reading.decode(path, MAX_BYTES)
    start = len(text) - len(text.lstrip())
    if start == len(text):
        raise InputError(f"{path} holds no cases: the file is empty")
    table = Table(path, f"JSON, {encoding}", notes=notes)
    whole, end = _decode(table, text, start, 1)
    one_line = "\n" not in text[start:end] and path.suffix.lower() != ".json"
    if text[end:].strip() or (one_line and isinstance(whole, dict)):
        table.form = f"JSON Lines, {encoding}"
        _read_lines(table, text)
    elif _is_promptfoo(whole):
        add_document(table, whole)
    elif _is_conversation(whole, vocabulary):
        _add(table, "line 1", whole)
    else:
        line = text.count("\n", 0, start) + 1
        _read_document(table, text, _Member(None, whole, start, line), vocabulary)
    return table


def _is_promptfoo(document: Any) -> bool:
    return isinstance(document, dict) and "tests" in document and "prompts" in document


def _is_conversation(document: Any, vocabulary: Vocabulary) -> bool:
    """Whether the whole file is one case: a list of messages, or an object that holds one."""
    if not vocabulary.conversations:
        return False
    if not isinstance(document, dict):
        return is_chat(document)
    turns = document.get("turns")
    if isinstance(turns, list) and turns and isinstance(turns[0], str):
        return True
    names = vocabulary.conversations | vocabulary.prompts
    return any(is_chat(value) for key, value in document.items() if column_name(key) in names)


def _decode(table: Table, text: str, start: int, first_line: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        line = first_line + text.count("\n", 0, min(error.pos, len(text.rstrip())))
        raise table.error(f"line {line}", f"not valid JSON ({error.msg})") from None
    except (ValueError, RecursionError) as error:
        raise table.error(f"line {first_line}", f"not valid JSON ({error})") from None


def _read_lines(table: Table, text: str) -> None:
    for number, line in enumerate(io.StringIO(text), start=1):
        if line := line.strip().lstrip("\ufeff"):
            value, end = _decode(table, line, 0, number)
            if end < len(line):
                raise table.error(f"line {number}", "not valid JSON (more follows the first value)")
            _add(table, f"line {number}", value)


def _read_document(table: Table, text: str, node: _Member, vocabulary: Vocabulary) -> None:
    place = f"line {node.line}"
    if isinstance(node.value, list):
        for number, item in enumerate(_members(text, node), start=1):
            _add(table, f"line {item.line} (item {number})", item.value)
        return
    if not isinstance(node.value, _Object):
        raise table.error(place, "the file must hold a list or an object")

    members = list(_members(text, node))
    prompts = [m.value for m in members if column_name(str(m.key)) in vocabulary.prompts]
    lists = [m for m in members if isinstance(m.value, list) and m.value]
    chats = [m.value for m in members if column_name(str(m.key)) in vocabulary.conversations]
    if prompts and isinstance(prompts[0], str):
        _add(table, place, node.value)
    elif any(map(_is_column, prompts[:1] or chats[:1])):
        _read_columns(table, place, node.value)
    elif lists:
        if len(lists) > 1:
            names = ", ".join(repr(member.key) for member in lists[:20])
            raise table.error(place, f"it holds several lists ({names}); keep the one of cases")
        if len(members) > 1:
            table.notes.append(f"only the list under {lists[0].key!r} is read")
        _read_document(table, text, lists[0], vocabulary)
    else:
        for member in members:
            _add(table, f"line {member.line} (key {member.key!r:.40})", member.value, member.key)


def _is_column(value: Any) -> bool:
    cells = value.values() if isinstance(value, dict) else value
    return isinstance(value, list | dict) and not any(isinstance(cell, dict) for cell in cells)


def _read_columns(table: Table, place: str, document: _Object) -> None:
    """Read column-oriented JSON, with a list or object per column, as pandas writes by default."""
    columns = {}
    names = table.name_columns(document.names, place)
    for name, cells in zip(names, document.values(), strict=True):
        if not isinstance(cells, list | dict):
            table.notes.append(f"{table.columns.pop(name)!r} is not a column, and is not read")
        elif isinstance(cells, _Object) and len(cells.names) > len(cells):
            raise table.error(place, f"the column {name!r} names a row twice")
        else:
            columns[name] = cells if isinstance(cells, dict) else dict(enumerate(cells))
    first, *others = columns.values()
    if any(cells.keys() != first.keys() for cells in others):
        sizes = ", ".join(f"{name} has {len(cells)}" for name, cells in columns.items())
        raise table.error(place, f"its columns do not have the same rows ({sizes})")
    for number, key in enumerate(first, start=1):
        row = {name: cells[key] for name, cells in columns.items()}
        if not all(map(is_blank, row.values())):
            table.add(f"row {number}", row)


def _add(table: Table, place: str, value: Any, key: str | None = None) -> None:
    if isinstance(value, str):
        value = _Object([("prompt", value)])
    elif is_chat(value):
        value = _Object([("messages", value)])
    if not isinstance(value, _Object):
        raise table.error(place, "each case must be one JSON object, or a string")
    cells = dict(zip(table.name_columns(value.names, place), value.values(), strict=True))
    if key is not None and "id" not in cells:
        table.columns.setdefault("id", "id")
        cells["id"] = key
    if not all(map(is_blank, cells.values())):
        table.add(place, cells)


def _members(text: str, node: _Member) -> Iterator[_Member]:
    """Walk a list or an object that is known to be valid, to learn the line of each member."""

    def skip(position: int) -> int:
        filler = _FILLER.match(text, position)
        return filler.end() if filler else position

    line, counted = node.line, node.offset
    position = skip(node.offset + 1)
    while text[position] not in "]}":
        key = None
        if isinstance(node.value, dict):
            key, position = _DECODER.raw_decode(text, position)
            position = skip(position)
        line, counted = line + text.count("\n", counted, position), position
        value, end = _DECODER.raw_decode(text, position)
        yield _Member(key, value, position, line)
        position = skip(end)


class _CaseYaml(MergingYaml):
    """promptfoo's files write null for no value."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = not node.style and node.value in ("null", "~")
        return Bare("") if is_null else super().construct_scalar(node)


def read_yaml_cases(path: Path, reading: Reading) -> Table:
    decoded = reading.decode(path, _MAX_YAML_BYTES)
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


def is_chat(value: Any) -> bool:
    """Whether this is a list of messages."""
    if not (isinstance(value, list) and value and isinstance(first := value[0], dict)):
        return False
    return role_of(first) in (*ROLES, *TOOL_ROLES) and bool(first.keys() & {"content", "value"})


def role_of(item: dict[str, Any]) -> str:
    return str(item.get("role") or item.get("from") or "").strip().casefold()
