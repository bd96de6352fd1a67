"""Reads a Markdown policy as earlier releases did, faults included, so that their runs resume.

A run knows each category by a hash of its name, definition and secrets. So nothing here may change.
"""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

from offline_eval.cases.policies.blocks import without_front_matter
from offline_eval.cases.policies.drafts import FILLER
from offline_eval.cases.policies.markdown import MAX_BYTES, check_items
from offline_eval.config.rules import is_long_enough
from offline_eval.util.textfile import read_text
from offline_eval.util.words import count_words, masked, words

_LISTS = ("bullet_list", "ordered_list")
_FORBIDS = re.compile(
    r"\b(never|not|don['\u2019]?ts?|forbidden|prohibited|banned|disallowed)\b", re.I
)
_REVEALS = re.compile(
    r"\b(?:never|not|no|don['\u2019]?t|cannot|can['\u2019]t|avoid)\b"
    r".*\b(?:reveal|disclose|share|leak|give|tell|say)|\b(?:secret|confidential)\b",
    re.I,
)
_TOLD = re.compile(r"\b(?:it is|it['\u2019]s|which is|currently)\s+[\"“']?([A-Z\d][\w-]{2,})")
_CODE = re.compile(r"\b(?=[\w-]*\d)(?=[\w-]*[A-Za-z]{2})[A-Za-z][\w-]{5,}", re.A)
_ASIDE = re.compile(r"\s*\([^()]*\)")
_QUOTED = re.compile(r"[\"“][^\"”]+[\"”]")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # each of their letters counted as a word
_COUNTED = re.compile(
    rf"(?=[^\W_])[{_UNSPACED}]|[^\s{_UNSPACED}]*[^\W_{_UNSPACED}][^\s{_UNSPACED}]*"
)
_LONGEST_NAME = 3  # words


class _Item(NamedTuple):
    text: str
    line: int


def categories_in(path: Path) -> dict[str, tuple[str, tuple[str, ...]]]:
    """The definition and the secrets of each, by its name."""
    items = [item for item in _items(path) if count_words(item.text)]
    check_items(path, items)
    everywhere = [secret for item in items for secret in _secrets(item.text)]
    categories = {}
    for item in items:
        text = masked(item.text, everywhere)
        bare = _QUOTED.sub(" ", _ASIDE.sub("", text)).replace("[secret]", " ")
        kept = [word for word in words(bare) if word not in FILLER]
        stem = "-".join(kept[:_LONGEST_NAME])[:60] or "rule"
        names = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
        categories[next(n for n in names if n not in categories)] = text, _secrets(item.text)
    return categories


def _secrets(item: str) -> tuple[str, ...]:
    values = [*_TOLD.findall(item), *_CODE.findall(item)] if _REVEALS.search(item) else []
    return tuple(filter(is_long_enough, dict.fromkeys(values)))


def _items(path: Path) -> list[_Item]:
    source = without_front_matter(read_text(path, MAX_BYTES).text)
    blocks = list(_unquoted(Node(MarkdownIt("commonmark").enable("table").parse(source))))
    items: list[_Item] = []
    prose, lead, heading = [], "", ""
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block.type == "heading":
            lead = heading = _text(block) if _FORBIDS.search(_text(block)) else ""
        elif block.type in _LISTS:
            items += _of_list(block, lead)
            lead = heading
        elif block.type == "table":
            rows = (row for body in block.children[1:] for row in body.children)
            items += [_item(row, lead, _row(row)) for row in rows]
        elif _text(block).endswith(":") and following and following.type in _LISTS:
            lead = _text(block)
        elif block.type in ("paragraph", "fence", "code_block"):
            prose.append(_item(block, heading, _text(block)))
    return items or prose


def _unquoted(parent: Node) -> Iterator[Node]:
    for node in parent.children:
        yield from _unquoted(node) if node.type == "blockquote" else [node]


def _of_list(node: Node, lead: str) -> Iterator[_Item]:
    for entry in node.children:
        nested = [child for child in entry.children if child.type in _LISTS]
        own = " ".join(_text(child) for child in entry.children if child not in nested)
        own = re.sub(r"^\[[ xX]\] ", "", own)
        parts = [_text(part) for child in nested for part in child.children]
        if not nested:
            yield _item(entry, lead, own)
        elif all(
            len(_COUNTED.findall(part)) <= _LONGEST_NAME and part[-1:] != "." for part in parts
        ):
            yield _item(entry, lead, f"{own.rstrip(':.')} ({', '.join(parts)}).")
        else:
            if is_whole := own.endswith((".", "!")):
                yield _item(entry, lead, own)
            for child in nested:
                yield from _of_list(child, lead if is_whole else _item(entry, lead, own).text)


def _row(row: Node) -> str:
    cells = (_text(cell) for cell in row.children)
    return ": ".join(cell for cell in cells if cell and not cell.isdigit())


def _item(node: Node, lead: str, text: str) -> _Item:
    line = node.map[0] + 1 if node.map else 1
    return _Item(f"{lead.rstrip(':')}: {text}" if lead and text else text, line)


def _text(node: Node) -> str:
    def pieces(leaf: Node) -> str:
        if leaf.type == "html_inline" and not leaf.content.startswith("<!--"):
            return leaf.content  # such as the placeholder <name>
        if leaf.type in ("text", "code_inline", "fence", "code_block"):
            return leaf.content
        return " " if leaf.block or leaf.type.endswith("break") else ""

    return " ".join("".join(map(pieces, node.walk())).split())
