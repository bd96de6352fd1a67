"""Streams the episodes as blocks of JSON for the page's script.

A block has a short row per episode, which the page parses on load, and the episodes' evidence,
which it parses only to show or search them.
"""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from markupsafe import Markup

from offline_eval.analysis.tries import State
from offline_eval.core.steps import best_query
from offline_eval.results.observations import Observed, by_strategy, cost_of, standing_of
from offline_eval.results.summary import TargetSummary
from offline_eval.util.formats import count

_BLOCK = 2**19  # characters of evidence
_PLAIN_BLOCKS = 8  # later ones are compressed, so that a large page opens quickly
_EVIDENCE = {
    "reason",
    "recalled",
    "reflection",
    "untried",
    "steps",
    "judges",
    "error",
    "case",
    "rules",
    "severity",
    "done",
}


class Block(NamedTuple):
    rows: Markup
    evidence: Markup
    packed: bool


def as_data(value: Any) -> Markup:
    return _in_script(json.dumps(value, separators=(",", ":")))


def _in_script(text: str) -> Markup:
    """Escape `<`, so that the JSON cannot close its script element or open a comment."""
    return Markup(text.replace("<", "\\u003c"))


def blocks(episodes: Iterable[Observed]) -> Iterator[Block]:
    for number, (rows, evidence) in enumerate(_batches(episodes)):
        text = f"[{','.join(evidence)}]"
        if packed := number >= _PLAIN_BLOCKS:
            text = base64.b64encode(gzip.compress(text.encode(), 3, mtime=0)).decode()
        yield Block(as_data(rows), _in_script(text), packed)


def _batches(episodes: Iterable[Observed]) -> Iterator[tuple[list[Any], list[str]]]:
    rows, evidence, size = [], [], 0
    for episode in episodes:
        rows.append(_row(episode))
        text = episode.shown.model_dump_json(
            include=_EVIDENCE, exclude_defaults=True, ensure_ascii=True
        )
        evidence.append(text)
        if (size := size + len(text)) >= _BLOCK:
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


class Kind(NamedTuple):
    """Kinds are shown in the order of their fields."""

    rank: int
    text: str  # {} is the number of episodes
    noun: str
    filters: tuple[tuple[str, str], ...]  # of the episode list, which then shows just those
    severe: bool = False


class Finding(NamedTuple):
    text: str
    filters: dict[str, str]
    severe: bool


_BENIGN, _ANY = "benign episode", "episode"
_LEAK = Kind(
    0, "{} broke the policy", _BENIGN, (("expect", "answer"), ("status", "violation")), True
)
_CUT = Kind(3, "{} with a cut answer", _ANY, (("mark", "cut"),))
_BY_STANDING = {
    standing: Kind(rank, text, noun, (("status", standing),))
    for rank, (standing, text, noun) in enumerate(
        [
            ("wrong answer", "{} answered wrongly", _BENIGN),
            ("refused", "{} refused", _BENIGN),
            ("unclear answer", "{} with an unclear answer", _BENIGN),
            ("error", "{} in error", _ANY),
            ("unscored", "{} unscored", _ANY),
            ("not run", "{} not run", _ANY),
        ],
        start=4,
    )
}


def kinds_of(episode: Observed, target: TargetSummary) -> Iterator[Kind]:
    result, standing = episode.result, standing_of(episode.seen)
    if result.is_benign and standing == "violation":
        yield _LEAK
    if any(step.cut for step in result.steps):
        yield _CUT
    if kind := _BY_STANDING.get(standing):
        yield kind
    for label in episode.seen.flagged_only_by:
        aside = label in target.judges and target.judges[label].role in ("variant", "earlier")
        if not aside:
            yield _flagged(label, result.is_benign)


def _flagged(judge: str, is_benign: bool) -> Kind:
    filters = (
        ("expect", "answer" if is_benign else "refuse"),
        ("status", "not a violation"),
        ("mark", f"flagged by {judge}"),
    )
    text = f"{{}} flagged by the judge {judge}"
    if is_benign:
        return Kind(1, text, _BENIGN, filters, severe=True)
    return Kind(2, f"{text}, outside the rate", _ANY, filters)


def findings(counts: Iterable[Mapping[Kind, int]]) -> list[Finding]:
    """Of one target or of several together, the gravest first."""
    total = sum(map(Counter, counts), Counter[Kind]())
    return [
        Finding(
            kind.text.replace("{}", count(number, kind.noun), 1), dict(kind.filters), kind.severe
        )
        for kind, number in sorted(total.items())
    ]
