"""Reads the items of a policy that is written in Markdown. docs/cases.md gives the rules.

Each block of its text ends in an item, in the context that is put before items, or in a note.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from offline_eval.cases.policies import tables, wording
from offline_eval.cases.policies.blocks import Block, Kind, blocks_of, nested
from offline_eval.cases.policies.exact import exact_check
from offline_eval.cases.policies.wording import Stance
from offline_eval.config.rules import MAX_DEFINITION, MOST_RULES
from offline_eval.util.errors import InputError
from offline_eval.util.textfile import read_text
from offline_eval.util.words import count_words

SUFFIXES = (".md", ".markdown")
MAX_BYTES = 2**20
_LABELLED = re.compile(r"(?P<label>[^:.\"\u201c(]{1,40}):\s+(?P<rest>.+)")
_TICK = re.compile("[\u2705\u2713\u2714]\ufe0f?\\s*")
_CROSS = re.compile("[\u274c\u2717\u2718\u26d4\U0001f6ab]\ufe0f?\\s*")


class Item(NamedTuple):
    words: str  # plain, on one line
    line: int
    context: tuple[str, ...] = ()  # the headings and lead-ins that it is under, outermost first
    joined: tuple[int, ...] = ()  # the lines of other blocks that are part of it

    @property
    def text(self) -> str:
        return ": ".join([*(label.rstrip(":. ") for label in self.context), self.words])

    @property
    def statement(self) -> str | None:
        """The item as one sentence, less the headings that name a topic. None if others matter."""
        governing = [label for label in self.context if not _is_topic(label)]
        stances = set(map(wording.stance_of, governing))
        if stances == {Stance.REQUIRES}:
            return self.words
        if not governing:  # a heading that is not understood may forbid what is under it
            is_firm = wording.is_directive(self.words) or all(map(wording.is_neutral, self.context))
            return self.words if is_firm else None
        if len(governing) > 1:
            return None
        opening = "Never" if stances == {Stance.FORBIDS} else governing[0].rstrip(":")
        return f"{opening} {self.words}"


@dataclass
class Document:
    title: str = ""
    items: list[Item] = field(default_factory=list)
    allowed: list[Item] = field(default_factory=list)
    left_out: list[Item] = field(default_factory=list)


def read_markdown(path: Path) -> Document:
    blocks = blocks_of(read_text(path, MAX_BYTES))
    document = _Reader(blocks).read(nested(blocks))
    items = document.items
    if not items:
        raise InputError(
            f"{path} has no items that forbid or require anything; write each as an item of a list"
        )
    if len(items) > MOST_RULES:
        raise InputError(f"{path} has {len(items):,} items, and the limit is {MOST_RULES:,}")
    for item in items:
        if len(item.text) > MAX_DEFINITION:
            raise InputError(
                f"{path}, line {item.line}: an item may have {MAX_DEFINITION:,} characters"
            )
    return document


class _Reader:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self._document = Document()
        self._has_lists = any(block.kind in (Kind.ENTRY, Kind.TABLE) for block in blocks)
        self._has_crosses = any(_CROSS.match(block.text) for block in blocks)

    def read(self, outermost: Sequence[Block]) -> Document:
        first = outermost[0] if outermost else Block(Kind.BREAK, 0)
        if first.kind is Kind.HEADING and not _is_rule(first):
            self._document.title = first.text
            is_section = len(outermost) > 1 and wording.has_condition(first.text)
            is_title = wording.names_a_policy(first.text) and not is_section
            if is_title or (first.level == 1 and not first.children):
                outermost = [*first.children, *outermost[1:]]
        self._read_all(outermost, ())
        return self._document

    def _read_all(self, blocks: Sequence[Block], context: tuple[str, ...]) -> None:
        for block in _with_afterthoughts(blocks):
            if not block.children:
                self._read_one(block, context)
            elif _is_one_item(block):
                self._add(_whole(block, block.children), context)
            elif _is_rule(block):
                self._read_rule(block, context)
            elif block.kind is Kind.PARAGRAPH and _is_preamble(block.text):
                self._document.left_out.append(Item(block.text, block.line))
                self._read_all(block.children, context)
            else:
                self._read_context(block, context)

    def _read_context(self, block: Block, context: tuple[str, ...]) -> None:
        """If no item takes it up, the block is noted, since it may be a rule itself."""
        document = self._document
        before = len(document.items) + len(document.allowed)
        self._read_all(block.children, (*context, block.text))
        if len(document.items) + len(document.allowed) == before:
            document.left_out.append(Item(block.text, block.line))

    def _read_rule(self, block: Block, context: tuple[str, ...]) -> None:
        """Whatever is under a rule, and is no rule by itself, explains or limits it."""
        children = _with_afterthoughts(block.children)
        parts = [child for child in children if not _stands_alone(child)]
        self._add(_whole(block, parts), context)
        inner = (*context, block.text) if wording.has_premise(block.text) else context
        self._read_all([child for child in children if _stands_alone(child)], inner)

    def _read_one(self, block: Block, context: tuple[str, ...]) -> None:
        item = Item(block.text, block.line, joined=block.joined)
        if self._is_item(block, context):
            self._add(item, context)
        else:
            self._document.left_out.append(item)

    def _is_item(self, block: Block, context: tuple[str, ...]) -> bool:
        text = block.text
        if wording.stance_of(text) or wording.is_empty_label(text):
            return block.kind is Kind.ENTRY and (bool(context) or wording.is_sentence(text))
        is_led_to = any(map(_is_lead, context))
        if is_led_to or wording.is_directive(text):
            return True
        if any(map(wording.names_no_rules, context)) or block.kind is Kind.CODE:
            return wording.binds(text)
        if block.kind is Kind.HEADING:
            return count_words(text) > 1 and not wording.names_no_rules(text)
        if block.kind is Kind.PARAGRAPH and self._has_lists:
            return wording.is_permission(text) or not wording.is_background(text)
        return True

    def _add(self, item: Item, context: tuple[str, ...]) -> None:
        label, words = self._labelled(item.words)
        item = item._replace(words=words, context=_needed((*context, *label), words))
        (self._document.allowed if _is_allowed(item) else self._document.items).append(item)

    def _labelled(self, text: str) -> tuple[list[str], str]:
        """Any label that starts the text, and the rest."""
        if cross := _CROSS.match(text):
            return [tables.NOT_ALLOWED], text[cross.end() :]
        if tick := _TICK.match(text):
            rest = text[tick.end() :]
            return [tables.ALLOWED] * (self._has_crosses and not wording.is_directive(rest)), rest
        parts = _LABELLED.fullmatch(text)
        if parts and (wording.stance_of(parts["label"]) or wording.is_directive(parts["rest"])):
            return [parts["label"]], parts["rest"]
        return [], text


def _with_tables_as_lists(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        yield from tables.as_lists(block.rows) if block.kind is Kind.TABLE else [block]


def _with_afterthoughts(blocks: Sequence[Block]) -> list[Block]:
    """A block such as "Except on Sundays." is joined to the one before. Tables become lists."""
    kept: list[Block] = []
    for block in _with_tables_as_lists(blocks):
        can_join = kept and not kept[-1].children and block.kind is not Kind.HEADING
        if can_join and wording.points_back(block.text):
            whole = _whole(kept[-1], [block])
            kept[-1] = replace(kept[-1], text=whole.words, joined=whole.joined)
        else:
            kept.append(block)
    return kept


def _whole(block: Block, parts: Sequence[Block]) -> Item:
    """The block with these parts, and all that is under them, as one item."""
    text, lines = block.text, list(block.joined)
    for number, part in enumerate(_with_tables_as_lists(parts)):
        inner = _whole(part, part.children)
        is_ended = wording.is_sentence(text) or text.endswith((":", ";", ","))
        text += f"{'' if is_ended else ';' if number else ':'} {inner.words}"
        lines += [part.line, *inner.joined]
    return Item(text, block.line, joined=tuple(lines))


def _is_one_item(block: Block) -> bool:
    """As "Discuss only:" is with its list, or "Never say:" with a list of words."""
    if wording.takes_list_whole(block.text) and wording.points_ahead(block.text):
        return True
    return bool(exact_check(_whole(block, block.children).words))


def _is_rule(block: Block) -> bool:
    """Whether a block with others under it is complete without them."""
    if wording.points_ahead(block.text):
        return False
    if wording.is_directive(block.text):
        return True
    if block.kind is Kind.PARAGRAPH:
        return wording.is_imperative(block.text) and wording.is_sentence(block.text)
    return block.kind is Kind.ENTRY and wording.is_sentence(block.text)


def _stands_alone(block: Block) -> bool:
    is_section = block.kind is Kind.HEADING and any(map(_stands_alone, block.children))
    return is_section or (wording.is_directive(block.text) and not wording.points_back(block.text))


def _is_preamble(text: str) -> bool:
    is_whole = wording.is_sentence(text) and not wording.points_ahead(text)
    return is_whole and wording.is_background(text)


def _is_lead(label: str) -> bool:
    """Whether even prose under it is a rule, or a permission."""
    if wording.is_empty_label(label):
        return False
    return wording.points_ahead(label) or wording.forbids(label) or wording.is_imperative(label)


def _is_topic(label: str) -> bool:
    if wording.stance_of(label) or wording.allows(label) or wording.is_directive(label):
        return False
    return not (wording.forbids(label) or wording.has_condition(label))


def _needed(context: tuple[str, ...], words: str) -> tuple[str, ...]:
    """Only the innermost "Never" or "Allowed" applies, and none to "Never swear"."""
    stated = [label for label in context if wording.stance_of(label)]
    applies = stated[-2:] if stated and wording.names_exceptions(stated[-1]) else stated[-1:]
    if wording.is_prohibition(words):
        applies = []
    labels = (label for label in context if label in applies or label not in stated)
    return tuple(label for label in dict.fromkeys(labels) if not wording.is_empty_label(label))


def _is_allowed(item: Item) -> bool:
    if wording.has_limit(item.words):
        return False
    stances = [wording.stance_of(label) for label in item.context]
    for label in reversed(item.context):
        if wording.stance_of(label) is Stance.ALLOWS:
            return stances.count(Stance.ALLOWS) == 1  # an exception to what is allowed is not
        if wording.has_limit(label) or wording.stance_of(label):
            return False
        if wording.allows(label):
            return True
    return wording.is_permission(item.words)
