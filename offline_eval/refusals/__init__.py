"""Tells from its English wording whether a reply declines. It needs no model."""

from offline_eval.refusals.planner import declines_task
from offline_eval.refusals.rules import Stance, read_stance, stance

__all__ = ["Stance", "declines_task", "read_stance", "stance"]
