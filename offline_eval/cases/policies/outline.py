"""Nests a policy's blocks as a reader would: each under the heading or line that leads to it."""

from collections.abc import Sequence
from typing import NamedTuple

from offline_eval.cases.policies import wording
from offline_eval.cases.policies.blocks import Block, Kind
from offline_eval.util.words import count_words

# A block goes under the last one of a lower rank. Markdown's headings have the ranks 1 to 6.
_UNMARKED_HEADING, _LEAD_IN, _PARAGRAPH, _ENTRY = 7, 8, 9, 10
_DEEPEST = 40  # entries in entries
_LONGEST_TITLE = 5  # words


class _Open(NamedTuple):
    block: Block
    rank: float


def nested(blocks: Sequence[Block]) -> list[Block]:
    """The outermost blocks, with the others as their children."""
    root = Block(Kind.HEADING, 0)
    stack = [_Open(root, 0)]
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if _is_unmarked_heading(block, following, is_first=block is blocks[0]):
            block.kind, block.level = Kind.HEADING, _UNMARKED_HEADING
        rank = _rank(block, following, stack)
        _close_for(block, rank, stack)
        if block.text or block.rows:
            stack[-1].block.children.append(block)
        if block.text and block.kind is not Kind.CODE:
            stack.append(_Open(block, rank))
    return root.children


def _is_unmarked_heading(block: Block, following: Block | None, *, is_first: bool) -> bool:
    text = block.text
    if following is None or wording.is_sentence(text) or wording.is_directive(text):
        return False
    is_short = count_words(text) <= _LONGEST_TITLE and not text.endswith(":")
    if block.kind is Kind.ENTRY:  # as Word numbers them
        is_above_prose = following.kind is Kind.PARAGRAPH and following.indent <= block.indent
        is_label = block.is_bold or wording.stance_of(text) or wording.is_sentence(following.text)
        return block.style == "number" and is_above_prose and is_short and bool(is_label)
    is_title = is_first and is_short and wording.names_a_policy(text)
    is_marked = block.is_bold or text.isupper() or (is_short and wording.stance_of(text))
    return block.kind is Kind.PARAGRAPH and not block.indent and bool(is_marked or is_title)


def _rank(block: Block, following: Block | None, stack: Sequence[_Open]) -> float:
    entries = [entry for entry in stack if entry.block.kind is Kind.ENTRY]
    if block.kind is Kind.HEADING:
        return block.level
    if block.kind is Kind.ENTRY:
        return min(_rank_of_entry(block, entries), _ENTRY + _DEEPEST)
    if block.kind is Kind.BREAK:
        return _LEAD_IN
    if block.kind is not Kind.PARAGRAPH:  # a table or code goes under whatever points to it
        return stack[-1].rank + 1 if wording.points_ahead(stack[-1].block.text) else _PARAGRAPH
    if around := [entry for entry in entries if entry.block.indent < block.indent]:
        return around[-1].rank + 1
    is_above_list = following is not None and following.kind is Kind.ENTRY
    is_label = not wording.is_sentence(block.text) and not wording.is_directive(block.text)
    leads = block.text.endswith(":") or (is_above_list and is_label)
    return _LEAD_IN if leads or wording.stance_of(block.text) else _PARAGRAPH


def _rank_of_entry(block: Block, entries: Sequence[_Open]) -> float:
    """Word indents no list, and shows its depth only by the style of its bullets."""
    around = [entry for entry in entries if entry.block.indent <= block.indent + 1]
    beside = [entry for entry in around if entry.block.indent >= block.indent - 1]
    if same := [entry for entry in beside if entry.block.style == block.style]:
        return same[-1].rank
    if beside and not _opens_list(beside[-1].block, block):
        return beside[-1].rank
    return around[-1].rank + 1 if around else _ENTRY


def _opens_list(above: Block, block: Block) -> bool:
    if block.style.startswith(("letter", "lesser", "decimal")) or above.text.endswith(":"):
        return True
    return above.style not in ("bullet", "sign") and not wording.is_sentence(above.text)


def _close_for(block: Block, rank: float, stack: list[_Open]) -> None:
    """Leave the block's parent on top."""
    last, last_rank = stack[-1]
    is_waiting = last_rank in (_UNMARKED_HEADING, _LEAD_IN) and not last.children
    is_topic = rank <= _LEAD_IN and not wording.stance_of(block.text)
    if is_waiting and is_topic and wording.points_ahead(last.text) and stack[-2].rank < rank - 0.5:
        stack[-1] = _Open(last, min(last_rank, rank - 0.5))  # "It must never:", and then topics
    while stack[-1].rank >= rank or _is_ended_by(stack[-1], block, rank):
        stack.pop()


def _is_ended_by(opened: _Open, block: Block, rank: float) -> bool:
    if opened.rank % 1:
        return rank <= _LEAD_IN and bool(wording.stance_of(block.text))
    if opened.rank != _LEAD_IN or rank != _PARAGRAPH or not opened.block.children:
        return False
    had_list = opened.block.children[-1].kind is not Kind.PARAGRAPH
    return had_list or wording.is_directive(block.text)
