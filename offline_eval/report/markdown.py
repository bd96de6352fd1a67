"""Writes a run or a comparison as Markdown, in which text from users and models stays text."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from offline_eval.comparison.compare import Comparison
from offline_eval.report.blocks import Block, CaseList, Heading, Listing, Output, Table, Verdict
from offline_eval.report.destination import writing
from offline_eval.report.redaction import redacted_comparison
from offline_eval.report.sections import blocks_of_comparison, blocks_of_run
from offline_eval.report.sentences.comparison import listed
from offline_eval.report.view import view_of
from offline_eval.results.run import Run
from offline_eval.util.formats import count, inert

# Whatever could open markup, HTML or mathematics, end a cell, or make a link of plain text.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@#]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_MOST_CASES = 100


def write_markdown(run: Run, path: Path, redact: bool) -> None:
    _write(path, "Results", blocks_of_run(view_of(run, redact=redact), Output.MARKDOWN))


def write_comparison(comparison: Comparison, path: Path, redact: bool) -> None:
    shown = redacted_comparison(comparison) if redact else comparison
    _write(path, "Comparison", blocks_of_comparison(shown, Output.MARKDOWN))


def _write(path: Path, title: str, blocks: Iterable[Block]) -> None:
    text = "\n\n".join(filter(None, [f"# {title}", *_paragraphs(blocks)]))
    with writing(path) as file:
        file.write(f"{text}\n".encode())


def _paragraphs(blocks: Iterable[Block]) -> Iterator[str]:
    for kind, group in groupby(blocks, type):
        if kind is str:
            yield _bullets(map(str, group))
        else:
            yield from (paragraph for block in group for paragraph in _rendered(block))


def _rendered(block: Block) -> Iterator[str]:
    match block:
        case Heading(text):
            yield f"## {_escaped(text)}"
        case Verdict(_, sentences, reasons) if sentences:
            yield f"**{_escaped(' '.join(sentences))}**"
            yield _bullets(reasons)
        case Listing(title, lines):
            yield f"### {_escaped(title)}"
            yield _bullets(lines)
        case CaseList(title, ids):
            yield f"### {_escaped(title)}: {count(len(ids), 'case')}"
            yield _bullets([listed(ids, _MOST_CASES)] if any(ids) else [])
        case Table():
            titles = [column.title for column in block.columns_in(Output.MARKDOWN)]
            head, *body = map(_row, [titles, *block.rows_in(Output.MARKDOWN)])
            yield f"### {_escaped(block.title)}"
            yield _escaped(block.note)
            yield "\n".join([head, "|---" * len(titles) + "|", *body])


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(line)}" for line in lines)


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", inert(text))
