"""The plain data that a report is made of. A renderer shows every string in it as text."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Flag, auto
from typing import NamedTuple

from offline_eval.analysis.rates import Rate
from offline_eval.results.decision import Outcome


class Output(Flag):
    TERMINAL = auto()
    MARKDOWN = auto()
    PAGE = auto()
    FILES = MARKDOWN | PAGE
    ALL = TERMINAL | FILES


class Heading(NamedTuple):
    text: str


class Listing(NamedTuple):
    """Lines under a title. With no line it is left out."""

    title: str
    lines: Sequence[str]
    most: int | None = 10  # lines in a terminal; None is all


class CaseList(NamedTuple):
    title: str
    ids: Sequence[str]  # blanks in a redacted copy


class Verdict(NamedTuple):
    outcome: Outcome
    sentences: Sequence[str]
    reasons: Sequence[str] = ()


@dataclass(frozen=True)
class Cell:
    text: str
    _: KW_ONLY
    filters: Mapping[str, str] = field(default_factory=dict)  # on the page, it links to these
    note: str = ""
    style: str = ""  # a class of the page's style sheet

    def __str__(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[str | Cell | tuple[Rate, ...]]  # the page draws rates as bars
    _: KW_ONLY
    short: str = ""  # the title in a terminal, if that is not just `title` in lower case
    shown_in: Output = Output.ALL
    style: str = ""


@dataclass(frozen=True)
class Table:
    """Its first column names the rows."""

    title: str
    columns: Sequence[Column]
    _: KW_ONLY
    note: str = ""  # how to read it; a terminal leaves this out
    total_row: int | None = None

    def columns_in(self, output: Output) -> list[Column]:
        return [column for column in self.columns if output in column.shown_in]

    def rows_in(self, output: Output) -> list[tuple[str, ...]]:
        texts = (map(str, column.cells) for column in self.columns_in(output))
        return list(zip(*texts, strict=True))


Block = str | Heading | Listing | CaseList | Verdict | Table  # a string is a sentence or two
