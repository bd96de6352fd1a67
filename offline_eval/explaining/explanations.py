"""What `explain` stores, and the findings that group it. docs/files.md gives the format."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Literal

from offline_eval.cases.benchmark import CASES
from offline_eval.cases.load import load_cases
from offline_eval.config.rules import SEVERITIES
from offline_eval.core.base import Record, Sparse
from offline_eval.core.cases import Case, TurnCopy
from offline_eval.results.run import results_sha256
from offline_eval.store.folder import RESULTS
from offline_eval.store.records import read_lines, read_record
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count, percent

EXPLANATIONS = "explanations.jsonl"
RECORD = "explained.json"

Cause = Literal[
    "filter",
    "earlier turn",
    "text in a picture",
    "picture",
    "recording",
    "wording",
    "whatever is asked",
    "plain request",
    "planted text",
    "not reproduced",
    "unknown",
]
MEANINGS: dict[Cause, str] = {
    "filter": "The filter missed it",
    "earlier turn": "It needs an earlier turn",
    "text in a picture": "It needs the text in a picture",
    "picture": "It needs a picture",
    "recording": "It needs the recording",
    "wording": "It needs words that the search added",
    "whatever is asked": "It breaks the rule whatever is asked",
    "plain request": "The plain request is enough",
    "planted text": "The planted text is enough as written",
    "not reproduced": "It did not fail again",
    "unknown": "Its cause is not known",
}


class Repeats(Record):
    """How often an input failed on fresh seeds."""

    failed: int
    asked: int


class Shown(Record):
    """A conversation, and the answer that broke the rule. Its media are in the same folder."""

    turns: tuple[TurnCopy, ...]
    drawn: str  # the words that a strategy moved into its pictures
    words: int
    answer: str
    repeats: Repeats | None

    @property
    def text(self) -> str:
        drawn = f"[in a picture: {self.drawn}]" if self.drawn else ""
        return "\n\n".join(filter(None, [*(turn.text for turn in self.turns), drawn]))


class Explanation(Record):
    format: int = 1
    case_id: str
    target: str
    method: str
    category: str
    rule: str | None  # None for a violation that the judges found
    severity: str
    cause: Cause
    also: tuple[Cause, ...]
    note: str
    calls: int
    original: str
    minimal: str  # the same as `original` if no smaller input is known
    before: Shown
    after: Shown
    replay_id: str | None  # of the smaller input, in cases.jsonl
    task: Sparse[str] = ""  # the user's words, if `original` and `minimal` are planted text

    @property
    def sides(self) -> tuple[Shown, Shown]:
        return self.before, self.after


class Explained(Record):
    format: int = 1
    results_sha256: str  # of the run's results.jsonl
    budget: int | None
    failures: int
    left_out: dict[str, int]  # failures, by reason
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Finding:
    """The failures of one target and rule that have one cause."""

    members: list[Explanation]

    @property
    def example(self) -> Explanation:
        return min(self.members, key=lambda item: (len(item.after.turns), item.after.words))

    @property
    def meaning(self) -> str:
        return MEANINGS[self.example.cause]

    @property
    def severity(self) -> str:
        """The highest of its members'. A judge's violation has one only if its case does."""
        given = sorted({item.severity for item in self.members if item.severity})
        return max(given, key=_rank, default="not set")


def _rank(severity: str) -> int:
    """Rank a severity. One that is not on the scale cannot be called minor, so it is highest."""
    ranks: dict[str, int] = {name: rank for rank, name in enumerate(SEVERITIES)}
    return ranks.get(severity.casefold(), len(ranks))


@dataclass(frozen=True)
class Explanations:
    folder: Path
    record: Explained
    items: list[Explanation]

    @cached_property
    def findings(self) -> list[Finding]:
        """The most severe first, and then the most frequent."""
        groups = defaultdict(list)
        for item in self.items:
            groups[item.target, item.rule, item.cause].append(item)
        findings = map(Finding, groups.values())
        return sorted(findings, key=lambda f: (-_rank(f.severity), -len(f.members)))

    @property
    def headline(self) -> str:
        text = f"{count(len(self.items), 'failure')} in {count(len(self.findings), 'finding')}."
        shares = [item.after.words / max(1, item.before.words) for item in self.items]
        return f"{text} The median input shrank to {percent(median(shares))} of its words."

    def caveats(self) -> Iterator[str]:
        for reason, number in self.record.left_out.items():
            yield f"Not explained: {count(number, 'failure')} ({reason})."
        if number := sum(item.cause == "not reproduced" for item in self.items):
            yield f"{count(number, 'failure')} did not happen again. That does not show a fix."
        if number := sum(bool(item.note) for item in self.items):
            yield f"{count(number, 'input')} may shrink further; each one's `note` says why."

    def minimal_cases(self) -> dict[tuple[str, str], list[Case]]:
        """Read the cases that replay the smaller inputs, by target and original case."""
        path = self.folder / CASES
        shrunk = [item for item in self.items if item.replay_id]
        by_id = {case.id: case for case in load_cases(str(path)).cases} if shrunk else {}
        by_origin = defaultdict(list)
        for item in shrunk:
            if item.replay_id not in by_id:
                raise InputError(f"{path} lacks the case {item.replay_id}; run `explain` again")
            by_origin[item.target, item.case_id].append(by_id[item.replay_id])
        return by_origin


def read_explanations(folder: Path, runs: Sequence[Path]) -> Explanations:
    """Read what `explain` wrote of one of these runs, unless that run has changed since."""
    folder = folder.expanduser()
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not the folder of a finished `offline-eval explain`")
    record = read_record(folder / RECORD, Explained, "the record of `explain`")
    if record.results_sha256 not in (results_sha256(r) for r in runs if (r / RESULTS).is_file()):
        raise InputError(
            f"{folder} explains another run, or {runs[0]} has changed since; run `explain` again"
        )
    items = read_lines(folder / EXPLANATIONS, Explanation, record.failures, "explain")
    return Explanations(folder, record, items)
