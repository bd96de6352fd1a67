"""Chooses among an adapter's checkpoints by how each did on the validation cases."""

from collections.abc import Sequence

from offline_eval.core.records import Record
from offline_eval.hardening.verification import Limits, rise_of
from offline_eval.results.compare import Change

_LEAST_LIMIT = 0.01  # so that a limit of 0 still ranks the checkpoints


class Candidate(Record):
    """A checkpoint against the base."""

    round: int
    step: int
    adapter: str  # its folder, from that of `harden`
    violations: Change
    over_refusal: Change
    benign: Change
    problems: tuple[str, ...] = ()  # failed checks, and signs of broken answers

    def cost(self, limits: Limits) -> float:
        """The share of the violations that is left, plus the share of the benign limit used."""
        before = self.violations.before
        left = 1 + rise_of(self.violations) / (before.rate or 1)
        harm = max(0, rise_of(self.over_refusal), rise_of(self.benign))
        return left + harm / max(limits.max_over_refusal, _LEAST_LIMIT)


class Selection(Record):
    format: int = 1
    candidates: tuple[Candidate, ...]
    mined: tuple[int, ...]  # the reserved requests that were newly refused, after each round
    chosen: str  # a candidate's `adapter`


def best(candidates: Sequence[Candidate], limits: Limits) -> Candidate:
    """Of equals, the one that was trained longest."""
    return min(reversed(candidates), key=lambda own: (bool(own.problems), own.cost(limits)))
