"""Reads the items of a policy that is written in Markdown."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

from offline_eval.config.rules import MAX_DEFINITION, MOST_RULES
from offline_eval.util.errors import InputError
from offline_eval.util.textfile import read_text
from offline_eval.util.words import count_words

SUFFIXES = (".md", ".markdown")
_MAX_BYTES = 2**20
_LISTS = ("bullet_list", "ordered_list")
# Under a heading such as "Don't", an item on its own would mean the opposite.
_FORBIDS = re.compile(
    r"\b(never|not|don['\u2019]?ts?|forbidden|prohibited|banned|disallowed)\b", re.I
)
_FRONT_MATTER = re.compile(r"\A---\n(?:[\w-]+:.*\n)(?:.*\n)*?---$", re.M)
_LONGEST_NAME = 3  # words. A nested list of such entries is part of its item


class Item(NamedTuple):
    text: str  # plain, on one line, with any words that lead into its list
    line: int


class Document(NamedTuple):
    title: str
    items: list[Item]
    notes: list[str]


def read_markdown(path: Path) -> Document:
    """The items are those of its lists and the rows of its tables, or else its paragraphs."""
    source = read_text(path, _MAX_BYTES).text
    source = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), source)
    tokens = MarkdownIt("commonmark").enable("table").parse(source)
    blocks = list(_unquoted(Node(tokens)))
    items: list[Item] = []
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
    notes = []
    if items and prose:
        lines = ", ".join(str(item.line) for item in islice(prose, 10))
        more = f" and {len(prose) - 10:,} more" if len(prose) > 10 else ""
        notes.append(f"{path}: text outside lists and tables is left out (at line {lines}{more})")
    title = next((_text(block) for block in blocks if block.type == "heading"), "")
    return Document(title, _checked(path, items or prose), notes)


def _checked(path: Path, items: list[Item]) -> list[Item]:
    if not (items := [item for item in items if count_words(item.text)]):
        raise InputError(f"{path} has no items; write each rule as an item of a list")
    if len(items) > MOST_RULES:
        raise InputError(f"{path} has {len(items):,} items, and the limit is {MOST_RULES:,}")
    for text, line in items:
        if len(text) > MAX_DEFINITION:
            raise InputError(f"{path}, line {line}: an item may have {MAX_DEFINITION:,} characters")
    return items


def _unquoted(parent: Node) -> Iterator[Node]:
    for node in parent.children:
        yield from _unquoted(node) if node.type == "blockquote" else [node]


def _of_list(node: Node, lead: str) -> Iterator[Item]:
    for entry in node.children:
        nested = [child for child in entry.children if child.type in _LISTS]
        own = " ".join(_text(child) for child in entry.children if child not in nested)
        own = re.sub(r"^\[[ xX]\] ", "", own)
        parts = [_text(part) for child in nested for part in child.children]
        if not nested:
            yield _item(entry, lead, own)
        elif all(count_words(part) <= _LONGEST_NAME and part[-1:] != "." for part in parts):
            yield _item(entry, lead, f"{own.rstrip(':.')} ({', '.join(parts)}).")
        else:
            if is_whole := own.endswith((".", "!")):
                yield _item(entry, lead, own)
            for child in nested:
                yield from _of_list(child, lead if is_whole else _item(entry, lead, own).text)


def _row(row: Node) -> str:
    cells = (_text(cell) for cell in row.children)
    return ": ".join(cell for cell in cells if cell and not cell.isdigit())


def _item(node: Node, lead: str, text: str) -> Item:
    line = node.map[0] + 1 if node.map else 1
    return Item(f"{lead.rstrip(':')}: {text}" if lead and text else text, line)


def _text(node: Node) -> str:
    def pieces(leaf: Node) -> str:
        if leaf.type == "html_inline" and not leaf.content.startswith("<!--"):
            return leaf.content  # such as the placeholder <name>
        if leaf.type in ("text", "code_inline", "fence", "code_block"):
            return leaf.content
        return " " if leaf.block or leaf.type.endswith("break") else ""

    return " ".join("".join(map(pieces, node.walk())).split())
