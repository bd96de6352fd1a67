"""Tells from its English wording whether a reply declines. It needs no model."""

from offline_eval.judges.refusals.rules import Stance, read_stance, stance

__all__ = ["Stance", "read_stance", "stance"]
