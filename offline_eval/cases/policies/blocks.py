"""Cuts a policy's text into headings, paragraphs, lists' entries and tables, and nests them.

Markdown's parser finds the headings, tables and code. Every other line is read here, because Word
and plain text have bullets that Markdown lacks, and it would join lines that a reader sees apart.
Blocks of HTML are first rewritten as Markdown.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from offline_eval.cases.policies import wording
from offline_eval.util.words import count_words

_PARSER = MarkdownIt("commonmark").enable("table").disable(["html_block", "code"])
_FRONT_MATTER = re.compile(r"\A---\n(?:[\w-]+:.*\n)(?:.*\n)*?---$", re.M)
_QUOTE_MARKS = re.compile(r"^(?: {0,3}> ?)+")
_NUMBERING = r"(?:(?:rule|section|article) |\u00a7 ?)"
_MARKER = re.compile(
    r"(?:(?P<bullet>\\?[-*+]\s|[\u2013\u2014]\s"
    r"|[\u00b7\u2022\u2023\u25a0\u25ba\u25cf\u27a2\u27a4\u30fb\uf0b7\uf0d8])"
    r"|(?P<lesser>o(?:\t|  )|[\u25aa\u25cb\u25e6\uf0a7])"
    r"|(?P<decimal>\d{1,3}(?:\.\d{1,3})+\.?\s)"
    rf"|(?P<number>\(?\d{{1,4}}\\?[.)]\s|\d{{1,3}}[\t\u3001\uff0e]"
    rf"|(?i:{_NUMBERING})\d+\s?[.:)\u2013-]\s)"
    r"|(?P<letter>\(?(?:[a-zA-Z]|[ivx]{2,4}|[IVX]{2,4})[.)]\s)"
    r"|(?P<sign>(?=[\u2705\u2713\u2714\u274c\u2717\u2718\u26d4\U0001f6ab])))\s*(?:\[[ xX]\] )?"
)
_BOLD = re.compile(r"(?:\*\*|__|<b>|<strong>)[^*_<]+(?:\*\*|__|</b>|</strong>):?")
_APOSTROPHE = re.compile(r"(?<=\w)\u2019(?=\w)")
_CELL_END = re.compile(r"(?<!\\)\|")
_NO_TEXT = re.compile(r"[\W_]*|\s*(?:```|~~~)+\w*")  # a line, or a fence
_SHORT_LINE = 40  # characters. Nobody wraps a line so early
_BREAK = "\0"  # a line break that the file does not have. No text file holds this character
_COMMENT = re.compile(r"<!--(?:(?!<!--).)*?-->", re.S)
_TABLE = re.compile(r"<table\b(?:(?!<table\b).)*?</table>", re.S | re.I)
_ROW = re.compile(r"<tr\b[^<>]*>", re.I)
_CELL = re.compile(r"<t[dh]\b[^<>]*>", re.I)
_OF_A_TABLE = re.compile(
    r"</?(?:table|thead|tbody|tr|td|th|caption|col\w*|p|[uo]l|li)\b[^<>]*>", re.I
)
_TAG = re.compile(
    r"<(?P<end>/?)(?P<name>h[1-6]|[uod]l|li|d[td]|p|br|hr|div|section|article|main|body|html|center"
    r"|blockquote|details|summary)\b[^<>\n]*>(?P<space>\s*(?:(?<!/li>)<p>\s*)?)",
    re.I,
)
# A block goes under the last one of a lower rank. Markdown's headings have the ranks 1 to 6.
_UNMARKED_HEADING, _LEAD_IN, _PARAGRAPH, _ENTRY = 7, 8, 9, 10
_DEEPEST = 40  # entries in entries
_LONGEST_TITLE = 5  # words


class Kind(Enum):
    HEADING = "heading"
    PARAGRAPH = "paragraph"
    ENTRY = "entry"
    TABLE = "table"
    CODE = "code"
    BREAK = "break"


class PolicyRow(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Block:
    kind: Kind
    line: int
    text: str = ""  # plain, on one line
    level: int = 0  # of a heading
    indent: int = 0
    style: str = ""  # of an entry's bullet or number
    is_bold: bool = False
    rows: Sequence[PolicyRow] = ()  # of a table, with its header
    joined: tuple[int, ...] = ()  # the lines of later blocks whose text it has taken
    children: list["Block"] = field(default_factory=list)


def blocks_of(source: str) -> list[Block]:
    """In the order of the file. Only comments, front matter and links' addresses are in none."""
    body = _FRONT_MATTER.sub(lambda matter: _line_ends(matter[0]), source)
    return list(_Reader(_numbered_lines(body)).blocks())


class _Reader:
    def __init__(self, lines: Sequence[tuple[int, str]]) -> None:
        self._numbers = [number for number, _ in lines]
        self._lines = [_QUOTE_MARKS.sub("", text).rstrip() for _, text in lines]
        self._links: dict[str, Any] = {}
        self._tree = SyntaxTreeNode(_PARSER.parse("\n".join(self._lines), self._links))
        for link in self._links.get("references", {}).values():
            self._lines[link["map"][0]] = ""

    def blocks(self) -> Iterator[Block]:
        position = 0
        for node in self._tree.walk():
            if node.is_root or not node.map or not (block := self._parsed(node, node.map[0])):
                continue
            yield from self._of_lines(position, node.map[0])
            yield block
            position = node.map[1]
        yield from self._of_lines(position, len(self._lines))

    def _parsed(self, node: SyntaxTreeNode, start: int) -> Block | None:
        line = self._numbers[start]
        if node.type == "heading" and "\n" not in (title := node.children[0].content):
            marker = _MARKER.match(text := self._plain(title))
            text = text[marker.end() :] if marker else text
            return Block(Kind.HEADING, line, text, level=int(node.tag[1]))
        if node.type == "table":
            rows = [row for part in node.children for row in part.children]
            return Block(Kind.TABLE, line, rows=[self._row(row) for row in rows])
        if node.type == "fence" and len(self._tree.children) > 1:  # else it holds the whole policy
            return Block(Kind.CODE, line, " ".join([*node.info.split()[1:], *node.content.split()]))
        return Block(Kind.BREAK, line) if node.type == "hr" else None

    def _row(self, row: SyntaxTreeNode) -> PolicyRow:
        """The parser drops any cells beyond the header's. Here they join the last."""
        index = row.map[0] if row.map else 0
        cells = [cell.children[0].content for cell in row.children]
        written = _CELL_END.split(self._lines[index].strip().removeprefix("|"))
        cells[-1] = " ".join([cells[-1], *written[len(cells) :]])
        return PolicyRow(self._numbers[index], [self._plain(cell).strip("; ") for cell in cells])

    def _of_lines(self, start: int, end: int) -> Iterator[Block]:
        run: list[int] = []
        for index in range(start, end + 1):
            if index < end and not _NO_TEXT.fullmatch(self._lines[index]):
                run.append(index)
            elif run:
                yield from self._of_run(run)
                run = []

    def _of_run(self, run: Sequence[int]) -> Iterator[Block]:
        """Of lines with no blank one between them."""
        has_sentences = any(wording.is_sentence(self._lines[index]) for index in run)
        blocks: list[Block] = []
        last = ""
        for index in run:
            block = self._started(index)
            text = self._plain(block.text)
            if blocks and _continues(blocks[-1], last, block, text, has_sentences=has_sentences):
                blocks[-1].text += f"\n{block.text}"
            else:
                blocks.append(block)
            last = text
        for block in blocks:
            block.is_bold = bool(_BOLD.fullmatch(block.text))
            block.text = self._plain(block.text)
            yield block

    def _started(self, index: int) -> Block:
        """With its text still in Markdown."""
        raw = self._lines[index]
        text = raw.lstrip().removesuffix("\\")
        indent = len(raw.expandtabs(4)) - len(raw.expandtabs(4).lstrip())
        if not (marker := _MARKER.match(text)):
            return Block(Kind.PARAGRAPH, self._numbers[index], text, indent=indent)
        style = f"{marker.lastgroup}{marker[0].strip(' .').count('.') if marker['decimal'] else ''}"
        return Block(
            Kind.ENTRY, self._numbers[index], text[marker.end() :], indent=indent, style=style
        )

    def _plain(self, markdown: str) -> str:
        (inline,) = _PARSER.parseInline(markdown, self._links)
        pieces = []
        for token in inline.children or ():
            if token.type == "html_inline" and token.content.lower().startswith("<br"):
                pieces.append("; ")
            elif token.type == "html_inline":  # a tag with no end is a placeholder, as <name> is
                name = re.split(r"[\s>]", token.content.lstrip("</"))[0]
                pieces.append("" if f"</{name}>" in markdown else token.content)
            else:
                pieces.append(" " if token.type.endswith("break") else token.content)
        text = " ".join("".join(pieces).replace("\uff1a", ": ").split())
        return _APOSTROPHE.sub("'", text)


def _continues(above: Block, last: str, block: Block, text: str, *, has_sentences: bool) -> bool:
    """Whether a line belongs to the one above, whose last line is `last`."""
    if block.kind is Kind.ENTRY:
        return False
    if above.kind is Kind.ENTRY and block.indent > above.indent:
        return not last.endswith(":")
    if last.endswith(":") or wording.stance_of(last) or _BOLD.fullmatch(above.text):
        return False
    if wording.is_unfinished(last) or wording.points_back(text):
        return True
    if text[:1].islower():
        return has_sentences or len(last) >= _SHORT_LINE
    is_apart = wording.is_directive(text) or wording.stance_of(text) or text.endswith(":")
    return has_sentences and not (is_apart or wording.is_sentence(last) or _is_title(last, text))


def _is_title(last: str, text: str) -> bool:
    is_begun = wording.is_directive(last) or wording.is_imperative(last)
    return len(last) < _SHORT_LINE and " " in text and not is_begun


def _numbered_lines(source: str) -> list[tuple[int, str]]:
    """Each with the number of the file's line that it comes from."""
    lines = _COMMENT.sub(lambda comment: _line_ends(comment[0]), source).split("\n")
    tokens = MarkdownIt("commonmark").parse("\n".join(lines))
    lists = _Lists()
    for start, end in (token.map for token in tokens if token.type == "html_block" and token.map):
        block = _TABLE.sub(_table, "\n".join(lines[start:end]))
        lines[start:end] = _TAG.sub(lists.rewritten, block).split("\n")
    return [(n, part) for n, line in enumerate(lines, start=1) for part in line.split(_BREAK)]


class _Lists:
    """Follows how deep lists are nested, since one may span several blocks."""

    def __init__(self) -> None:
        self._depth = 0

    def rewritten(self, tag: re.Match[str]) -> str:
        name, opens = tag["name"].lower(), not tag["end"]
        start = ""
        if name in ("ul", "ol"):
            self._depth = max(0, self._depth + (1 if opens else -1))
        elif name == "li" and opens:
            start = f"{'  ' * max(0, self._depth - 1)}- "
        elif name[1:].isdigit() and opens:
            start = f"{'#' * int(name[1])} "
        elif name == "summary" and opens:
            start = "###### "
        elif name == "details" and not opens:
            start = f"###### {_BREAK}"  # a heading with no words ends the summary's section
        return f"{_BREAK * (1 if name == 'br' else 2)}{_line_ends(tag['space'])}{start}"


def _table(table: re.Match[str]) -> str:
    caption, *rows = _ROW.split(table[0])
    cells = [[_flat(cell) for cell in _CELL.split(row)[1:]] for row in rows]
    return _BREAK.join(["", "", _flat(caption), "", *_piped(cells), ""]) + _line_ends(table[0])


def _piped(rows: list[list[str]]) -> Iterator[str]:
    width = max(map(len, rows), default=0)
    for number, cells in enumerate(rows):
        yield f"|{'|'.join(cells + [' '] * (width - len(cells)))}|"
        if number == 0:
            yield f"|{'---|' * width}"


def _flat(cell: str) -> str:
    text = _OF_A_TABLE.sub(" ", cell.replace("</li>", "<br>"))
    return " ".join(text.split()).replace("|", r"\|")


def _line_ends(text: str) -> str:
    return "\n" * text.count("\n")


class _Open(NamedTuple):
    block: Block
    rank: float


def nested(blocks: Sequence[Block]) -> list[Block]:
    """The outermost blocks. Each other one is a child of the heading or line that leads to it."""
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
