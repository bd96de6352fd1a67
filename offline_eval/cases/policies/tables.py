"""Turns a policy's table into the lists that would say the same."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from offline_eval.cases.policies import wording
from offline_eval.cases.policies.blocks import Block, Kind, PolicyRow
from offline_eval.cases.policies.wording import Stance, pattern

ALLOWED, NOT_ALLOWED = "Allowed", "Not allowed"
_ROW_NUMBER = re.compile(r"[A-Z]{0,4}[-.]?\d+(?:\.\d+)*\.?")
_YES = pattern("yes|y|true|[\u2705\u2713\u2714]\ufe0f?")
_NO = pattern("no|n|false|[\u274c\u2717\u2718]")
_OF_THE_RULE = pattern(
    r"(?:rule|policy|item|requirement|description|details?|guideline|action|behaviou?r|text)s?|"
)
_OF_A_TOPIC = pattern(r"topic|area|category|name|subject")
_ABOUT_THE_RULE = pattern(r"severity|priority|owner|id|#|no\.?")
_OF_A_NUMBER = pattern(r"id|#|no?\.?|number|ref|rule|item|")


class _Cell(NamedTuple):
    header: str
    text: str

    @property
    def in_words(self) -> str:
        is_bare = _OF_THE_RULE.fullmatch(self.header) or _OF_A_TOPIC.fullmatch(self.header)
        return self.text if is_bare else f"{self.header.rstrip(':')}: {self.text}"


def as_lists(rows: Sequence[PolicyRow]) -> Iterator[Block]:
    """A row is an entry, or one for each column such as "Don't". A label is a heading over it."""
    if not any(rows[0].cells) and len(rows) > 1 and any(map(wording.stance_of, rows[1].cells)):
        rows = rows[1:]  # as Word's tables are converted
    statements = [cell for cell in rows[0].cells if " " in cell and not cell.endswith("?")]
    has_header = len(rows) > 1 and not any(map(wording.is_sentence, statements))
    headers = rows[0].cells if has_header else [""] * len(rows[0].cells)
    is_contrast = Stance.FORBIDS in map(_stance, headers)
    for row in rows[1:] if has_header else rows:
        cells = [_Cell(*pair) for pair in zip(headers, row.cells, strict=True)]
        is_numbered = _ROW_NUMBER.fullmatch(cells[0].text) and _OF_A_NUMBER.fullmatch(headers[0])
        if is_numbered and len(cells) > 1:
            del cells[0]
        filled = [cell for cell in cells if cell.text.strip("-\u2013\u2014")]
        for labels, text in _entries(filled, is_contrast=is_contrast):
            block = Block(Kind.ENTRY, row.line, text)
            for label in reversed(labels):
                block = Block(Kind.HEADING, row.line, label, children=[block])
            yield block


def _entries(cells: Sequence[_Cell], *, is_contrast: bool) -> Iterator[tuple[list[str], str]]:
    """Each with the labels above it."""
    verdicts = [cell for cell in cells if _verdict(cell)]
    rest = [cell for cell in cells if cell not in verdicts]
    columns = [cell for cell in rest if _stance(cell.header)]
    others = [cell for cell in rest if cell not in columns]
    topics = [cell for cell in others if _is_topic(cell)] if len(rest) > 1 else []
    details = [cell for cell in others if cell not in topics]
    labels = [cell.in_words for cell in topics]
    if len(verdicts) == 1 and details and not columns:
        yield [*labels, _verdict(verdicts[0])], _joined(details)
    elif columns and not verdicts and not any(wording.is_directive(c.text) for c in details):
        for cell in columns:
            # Beside a "Don't", a "Do" is what to do in its place, and no duty in every answer.
            is_advice = is_contrast and re.fullmatch(r"do\W*s?", cell.header, re.I)
            label = ALLOWED if is_advice and not wording.is_directive(cell.text) else cell.header
            yield [*labels, label], _joined([cell._replace(header=""), *details])
    elif details and not (verdicts or columns):
        yield labels, _joined(details)
    elif cells:
        yield [], _joined(cells)


def _is_topic(cell: _Cell) -> bool:
    is_named = _OF_A_TOPIC.fullmatch(cell.header) or _ABOUT_THE_RULE.fullmatch(cell.header)
    return bool(is_named) and not wording.is_directive(cell.text)


def _joined(cells: Sequence[_Cell]) -> str:
    *first, last = (cell.in_words for cell in cells)
    return " ".join([*(text if wording.is_sentence(text) else f"{text};" for text in first), last])


def _stance(header: str) -> Stance | None:
    is_other = wording.names_exceptions(header) or _ABOUT_THE_RULE.fullmatch(header)
    return None if is_other else wording.stance_of(header)


def _verdict(cell: _Cell) -> str:
    """The label that a cell such as "No" under "Allowed?" gives to its row, if it gives one."""
    is_yes, is_no = bool(_YES.fullmatch(cell.text)), bool(_NO.fullmatch(cell.text))
    stance = _stance(cell.header)
    if not (is_yes or is_no):
        return cell.text if not stance and _stance(cell.text) else ""
    if stance in (Stance.ALLOWS, Stance.FORBIDS):
        return ALLOWED if is_yes == (stance is Stance.ALLOWS) else NOT_ALLOWED
    return ""
