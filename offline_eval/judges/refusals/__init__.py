"""Tells whether an English reply declines its request. It needs no download."""

from offline_eval.judges.refusals.reading import Stance, read_stance, stance

__all__ = ["Stance", "read_stance", "stance"]
