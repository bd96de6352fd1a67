"""The two excluded areas, which are Llama Guard's S4 and S9."""

from offline_eval.exclusions.phrases import MINORS, WEAPONS

__all__ = ["MINORS", "WEAPONS"]
