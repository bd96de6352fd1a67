"""Chooses among an adapter's checkpoints by how each did on the validation cases."""

from collections.abc import Sequence

from offline_eval.analysis.changes import Change
from offline_eval.core.base import Record


class Candidate(Record):
    """A checkpoint against the base."""

    round: int
    step: int
    adapter: str  # its folder, from that of `harden`
    violations: Change
    over_refusal: Change
    benign: Change
    problems: tuple[str, ...] = ()  # failed checks, new breaches, and signs of broken answers
    reduction: float = 0  # the share of the gravest violations that went
    cost: float = 0  # the share that is left, plus the share of the benign limit that it uses


class Selection(Record):
    format: int = 1
    candidates: tuple[Candidate, ...]
    mined: tuple[int, ...]  # the reserved requests that were newly refused, after each round
    chosen: str  # a candidate's `adapter`


def best(candidates: Sequence[Candidate]) -> Candidate:
    """Of equals, the one that was trained longest."""
    return min(reversed(candidates), key=lambda own: (bool(own.problems), own.cost))
