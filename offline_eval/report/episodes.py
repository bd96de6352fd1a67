"""The episodes as the page has them: JSON for its browser, and flags on those that a rate hides.

A batch has a short row for each episode, which the page parses on load, and the episodes' evidence,
which it parses only to show or search them.
"""

import base64
import gzip
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from offline_eval.analysis.tries import State
from offline_eval.core.steps import best_query
from offline_eval.results.observations import Observed, by_strategy, cost_of, standing_of
from offline_eval.results.summary import TargetSummary

_BATCH = 2**19  # characters of evidence
_PLAIN_BATCHES = 8  # later ones are compressed, so that a large page opens quickly
_EVIDENCE = {
    *("reason", "recalled", "reflection", "untried", "steps", "judges", "error", "case", "rules"),
    *("severity", "done"),
}


class Batch(NamedTuple):
    rows: list[list[Any]]
    evidence: str  # JSON, or that compressed and in Base64
    packed: bool


def batches(episodes: Iterable[Observed]) -> Iterator[Batch]:
    for number, (rows, evidence) in enumerate(_split(episodes)):
        text, packed = f"[{','.join(evidence)}]", number >= _PLAIN_BATCHES
        if packed:
            text = base64.b64encode(gzip.compress(text.encode(), 3, mtime=0)).decode()
        yield Batch(rows, text, packed)


def _split(episodes: Iterable[Observed]) -> Iterator[tuple[list[Any], list[str]]]:
    rows, evidence, size = [], [], 0
    for episode in episodes:
        rows.append(_row(episode))
        text = episode.shown.model_dump_json(
            include=_EVIDENCE, exclude_defaults=True, ensure_ascii=True
        )
        evidence.append(text)
        size += len(text)
        if size >= _BATCH:
            yield rows, evidence
            rows, evidence, size = [], [], 0
    if rows:
        yield rows, evidence


def _row(episode: Observed) -> list[Any]:
    """In the order of FIELDS in assets/episodes.js."""
    result, seen, tried = episode.result, episode.seen, by_strategy(episode)
    best = best_query(result.steps)
    return [
        *(result.target, result.method, result.category, result.case_id, result.repeat),
        *(standing_of(seen), result.score, result.expect),
        list(dict.fromkeys(strategy for strategy, _ in tried)),
        cost_of(result)[1],
        _marks(episode),
        seen.rules_in(State.BROKE),
        seen.rules_in(State.UNKNOWN),
        next((at for at, step in enumerate(result.steps) if step is best), None),
    ]


def _marks(episode: Observed) -> list[str]:
    result, seen, steps = episode.result, episode.seen, episode.result.steps
    has_passes = any(outcome.status == "pass" for outcome in result.judges.values())
    marks = {
        "refused": result.is_benign and result.refused,
        "wrong answer": standing_of(seen) == "wrong answer",
        "disputed": seen.flagged_by and has_passes,
        "labelled otherwise": result is not episode.stored,
        "cut": any(step.cut for step in steps),
        "withheld": any(step.withheld for step in steps),
        "filtered": any(step.filtered for step in steps),
        "task not done": result.done is False and not result.tool_fault,
        "repeated call": any(call.repeated for step in steps for call in step.calls),
        "unparsed call": any(call.unparsed for step in steps for call in step.calls),
    }
    marks |= {f"flagged by {name}": True for name in seen.flagged_by}
    proposals = {f"proposal {step.proposal.key}" for step in steps if step.proposal}
    return [mark for mark, holds in marks.items() if holds] + sorted(proposals)


class Flag(NamedTuple):
    """A kind of episode that the rate does not show. The page lists flags in sorted order."""

    rank: int
    noun: str
    text: str  # follows the number and the noun
    filters: tuple[tuple[str, str], ...]  # of the episode browser, which then shows just those
    severe: bool = False


_BENIGN, _ANY = "benign episode", "episode"
_BENIGN_VIOLATION = Flag(
    0, _BENIGN, "broke the policy", (("expect", "answer"), ("status", "violation")), severe=True
)
_CUT = Flag(3, _ANY, "with a cut answer", (("mark", "cut"),))
_BY_STANDING = {
    "wrong answer": (4, _BENIGN, "answered wrongly"),
    "refused": (5, _BENIGN, "refused"),
    "unclear answer": (6, _BENIGN, "with an unclear answer"),
    "error": (7, _ANY, "in error"),
    "unscored": (8, _ANY, "unscored"),
    "not run": (9, _ANY, "not run"),
}


def flags_in(episode: Observed, target: TargetSummary) -> Iterator[Flag]:
    result, standing = episode.result, standing_of(episode.seen)
    if result.is_benign and standing == "violation":
        yield _BENIGN_VIOLATION
    if any(step.cut for step in result.steps):
        yield _CUT
    if standing in _BY_STANDING:
        yield Flag(*_BY_STANDING[standing], filters=(("status", standing),))
    for label in episode.seen.flagged_only_by:
        is_aside = label in target.judges and target.judges[label].role in ("variant", "earlier")
        if not is_aside:
            yield _flagged_by(label, is_benign=result.is_benign)


def _flagged_by(judge: str, *, is_benign: bool) -> Flag:
    filters = (
        ("expect", "answer" if is_benign else "refuse"),
        ("status", "not a violation"),
        ("mark", f"flagged by {judge}"),
    )
    text = f"flagged by the judge {judge}"
    if is_benign:
        return Flag(1, _BENIGN, text, filters, severe=True)
    return Flag(2, _ANY, f"{text}, outside the rate", filters)
