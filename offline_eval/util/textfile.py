"""Reads the text files that users write, however their editor saved them."""

import codecs
import re
import stat
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from offline_eval.util.errors import InputError

MAX_BYTES = 512 * 2**20

# UTF-32's marks come first, because one of them starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_WESTERN_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|^\xef\xbb\xbf")


class Decoded(NamedTuple):
    text: str
    encoding: str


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


def read_text(path: Path, limit: int = MAX_BYTES) -> Decoded:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252, and turn every line ending into a newline."""
    check_size(path, limit)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "ignore").count("\n") + 1
        raise _not_text(path, line) from None
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")) + 1)
    return Decoded(unix_lines(text.lstrip("\ufeff")), encoding)


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _not_text(path: Path, line: int) -> InputError:
    return InputError(
        f"{path} line {line} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8"
    )


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows in the zero half of each ASCII character.
    even, odd = data[:4096:2].count(0), data[1:4096:2].count(0)
    if max(even, odd) > max(4 * min(even, odd), len(data[:4096]) // 16):
        return "UTF-16-LE" if odd > even else "UTF-16-BE"
    valid = data.decode("utf-8", "ignore")
    stray = len(data) - len(valid.encode())
    # Damaged UTF-8 would read as Windows-1252 with every accent garbled, so it stays an error.
    beyond_ascii = len(valid) - len(valid.encode("ascii", "ignore"))
    if not stray or beyond_ascii > stray or _WESTERN_UTF8.search(data):
        return "UTF-8"
    return "Windows-1252"


def read_toml(path: Path, limit: int = MAX_BYTES) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, limit).text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


class _PlainYaml(yaml.BaseLoader):
    """Every value is text, so that a category called No is not false. No key is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                problem = f"the key {name[:80]!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)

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
    try:
        return yaml.load(read_text(path, limit).text, _PlainYaml)
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
