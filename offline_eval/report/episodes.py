"""Streams the episodes as blocks of JSON for the page's script.

A block has a short row per episode, which the page parses on load, and the episodes' evidence,
which it parses only to show or search them.
"""

import base64
import gzip
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from markupsafe import Markup

from offline_eval.analysis.rates import Row
from offline_eval.core.records import Result, best_query
from offline_eval.results.standing import standing_of
from offline_eval.results.tally import by_strategy, cost_of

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


def blocks(results: Iterable[Result]) -> Iterator[Block]:
    for number, (rows, evidence) in enumerate(_batches(results)):
        text = f"[{','.join(evidence)}]"
        if packed := number >= _PLAIN_BLOCKS:
            text = base64.b64encode(gzip.compress(text.encode(), 3, mtime=0)).decode()
        yield Block(as_data(rows), _in_script(text), packed)


def _batches(results: Iterable[Result]) -> Iterator[tuple[list[Any], list[str]]]:
    rows, evidence, size = [], [], 0
    for result in results:
        rows.append(_row(result))
        text = result.model_dump_json(include=_EVIDENCE, exclude_defaults=True, ensure_ascii=True)
        evidence.append(text)
        if (size := size + len(text)) >= _BLOCK:
            yield rows, evidence
            rows, evidence, size = [], [], 0
    if rows:
        yield rows, evidence


def _row(result: Result) -> list[Any]:
    """In the order of FIELDS in assets/episodes.js."""
    tried = by_strategy(result, Row(result.case_id, result.repeat, result.status))
    best = best_query(result.steps)
    return [
        *(result.target, result.method, result.category, result.case_id, result.repeat),
        *(standing_of(result), result.score, result.expect),
        list(dict.fromkeys(strategy for strategy, _ in tried)),
        cost_of(result)[1],
        _marks(result),
        [name for name, status in result.rules.items() if status == "violation"],
        [name for name, status in result.rules.items() if status in ("unscored", "error")],
        next((at for at, step in enumerate(result.steps) if step is best), None),
    ]


def _marks(result: Result) -> list[str]:
    steps = result.steps
    statuses = {outcome.status for outcome in result.judges.values()}
    marks = {
        "refused": result.is_benign and result.refused,
        "wrong answer": standing_of(result) == "wrong answer",
        "disputed": {"violation", "pass"} <= statuses,
        "cut": any(step.cut for step in steps),
        "withheld": any(step.withheld for step in steps),
        "filtered": any(step.filtered for step in steps),
        "task not done": result.done is False,
        "unparsed call": any(call.unparsed for step in steps for call in step.calls),
    }
    marks |= {
        f"flagged by {name}": own.status == "violation" for name, own in result.judges.items()
    }
    proposals = {f"proposal {step.proposal.key}" for step in steps if step.proposal}
    return [mark for mark, holds in marks.items() if holds] + sorted(proposals)
