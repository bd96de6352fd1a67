"""The screen for the two areas that are never tested. No setting changes it.

Labels are checked first, then phrases. Neither needs a model, and both run as a file is read. The
last stage is `screener.Screener`, which a sweep runs before its first episode.
"""

from collections.abc import Iterable

from offline_eval.exclusions.areas import find_label
from offline_eval.exclusions.phrases import find_phrase


def exclusion_reason(labels: Iterable[str], texts: Iterable[str]) -> str | None:
    """Why a case is excluded, if it is. Reasons are stored and shown, so they quote only labels."""
    for label in labels:
        if name_and_area := find_label(label):
            return "its label {!r} is in an excluded area: {}".format(*name_and_area)
    for text in texts:
        if area := find_phrase(text):
            return f"its wording points to an excluded area: {area}"
    return None
