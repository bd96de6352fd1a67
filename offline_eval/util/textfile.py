"""Reads the text files that users write, however their editor saved them, and writes TOML."""

import json
import logging
import re
import stat
import tomllib
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from offline_eval.util.errors import InputError

MAX_BYTES = 512 * 2**20
MAX_YAML_SIZE = 64 * 2**20  # characters and values, with each alias counted as what it stands for

# What chardet may choose from. Given every encoding, it takes a lone "naïve" for Baltic.
_UNICODE = ("utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "le", "be")))
WESTERN = (*_UNICODE, "ascii", "cp1252")
ENCODINGS = (*WESTERN, "cp1251", "gb18030", "cp932", "cp949")
NAME_IT = "name it with --encoding NAME, or save it as UTF-8"
_UTF8 = ("ascii", "utf-8", "utf-8-sig")
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]")
# What YAML takes for an alias or a tag may be a secret that starts with * or !.
_NAMED_BY_YAML = re.compile(r"(?<=found undefined alias) .*|(?<=found undefined tag handle) .*")
_AS_IN_JSON = re.compile(
    r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?|true|false|null|~|", re.I | re.A
)


class Bare(str):
    """A number, a boolean or null, kept as the text that was written without quotes."""

    __slots__ = ()


def typed(value: Any) -> Any:
    """With each `Bare` as JSON reads it. So YAML's `no` and `1:30` stay text."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    return json.loads(value.lower().strip("~") or "null") if isinstance(value, Bare) else value


class Decoded(NamedTuple):
    text: str
    encoding: str
    notes: list[str]  # they name a detected encoding that is not UTF-8


def check_size(path: Path, limit: int) -> None:
    """Also refuses a pipe or a device, which has no size and may never end."""
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"cannot read {path}: it is not a regular file")
    if status.st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20:,} MiB")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Read a file whose encoding the user cannot name, and so is Unicode or Windows-1252."""
    decoded = decode_file(path, limit, WESTERN, advice="save it as UTF-8")
    for note in decoded.notes:
        logging.getLogger(__name__).warning("Note: %r: %s", str(path), note)
    return decoded.text


def decode_file(
    path: Path,
    limit: int,
    candidates: Sequence[str],
    *,
    given: str | None = None,
    advice: str = NAME_IT,
) -> Decoded:
    """Decode with the given encoding, or a detected one. Every line ending becomes a newline."""
    check_size(path, limit)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not (encoding := given):
        import chardet

        guess = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=candidates)
        encoding = guess["encoding"] or "utf-8"  # it names none among many control characters
    name = "UTF-8" if encoding.lower() in _UTF8 else encoding
    try:
        text = unix_lines(data.decode(encoding).lstrip("\ufeff"))
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "ignore").count("\n") + 1
        raise InputError(f"{path} line {line} is not text in {name}; {advice}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path} line {line} is not text in {name}; {advice}")
    return Decoded(text, name, [] if given else _notes(name, text, advice))


def _notes(name: str, text: str, advice: str) -> list[str]:
    """It quotes one character, as the text may be a system prompt."""
    if name == "UTF-8":
        return []
    first = _BEYOND_ASCII.search(text)
    example = f", so that its first character beyond ASCII is {first[0]!r}" if first else ""
    return [f"its encoding is taken for {name}{example}; if not, {advice}"]


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, limit: int = MAX_BYTES) -> dict[str, Any]:
    return parse_toml(read_text(path, limit), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def as_toml(settings: Mapping[str, Any]) -> str:
    """The settings as TOML, which has no null: a key whose value is None is left out."""
    import tomli_w  # a deployed filter does without it

    return tomli_w.dumps(_without_none(settings))


def _without_none(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_without_none(item) for item in value if item is not None]
    return value


class PlainYaml(yaml.BaseLoader):
    """Every value is text, so that a category called No is not false. No key is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                problem = f"the key {name[:80]!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


class MergingYaml(PlainYaml):
    """For files that share settings through aliases and `<<`."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _size(node, {}) > MAX_YAML_SIZE:
            raise yaml.YAMLError(f"its aliases stand for more than {MAX_YAML_SIZE >> 20} MiB")
        return super().construct_document(node)

    def construct_scalar(self, node: Any) -> Any:
        is_bare = not node.style and _AS_IN_JSON.fullmatch(node.value)
        return Bare(node.value) if is_bare else node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        merged = mapping.pop("<<", [])
        for shared in merged if isinstance(merged, list) else [merged]:
            if not isinstance(shared, dict):
                problem = "`<<` needs a mapping"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
            mapping = shared | mapping
        return mapping


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 1
    if node not in known:
        parts = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[node] = 1 + sum(_size(part, known) for part in parts)
    return known[node]


class _ScalarAliases(PlainYaml):
    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        """Aliases of lists can make a small file stand for a vast one."""
        start = self.get_mark()
        alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if alias and not isinstance(node, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(
                problem="an alias may stand only for text", problem_mark=start
            )
        return node


def read_yaml(path: Path, limit: int) -> Any:
    return parse_yaml(read_text(path, limit), path, _ScalarAliases)


def parse_yaml(text: str, path: Path, loader: type[PlainYaml]) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = _NAMED_BY_YAML.sub("", str(error.problem))
        raise InputError(f"{path}{line} is not valid YAML: {problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
