"""The map of a run's inputs: the one that `diversity` stored, or else one made with no model."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from offline_eval.media.images import open_header
from offline_eval.results.diversity import Diversity, Spot, joined
from offline_eval.results.projection import Chooser, can_project, project
from offline_eval.util.errors import CallError
from offline_eval.util.words import words

_BUCKETS = 512
_SIDE = 12  # of a thumbnail
_MOST_PIXELS = 5_000_000  # that are worth decoding for one
_IMAGES = 2  # of an input, from its last


class InputMap(NamedTuple):
    spots: tuple[Spot, ...]
    inputs: int  # that the spots are a sample of
    embedders: tuple[str, ...]  # roles; none if no model was used


def input_map(chooser: Chooser, stored: Diversity | None, run: Path) -> InputMap:
    if stored and stored.points:
        return InputMap(stored.points, chooser.inputs, tuple(stored.embedders))
    if not can_project(chosen := chooser.chosen()):
        return InputMap((), chooser.inputs, ())
    shown = [item.sample.images[-_IMAGES:] for item in chosen]
    seen = {name: _of_image(run / name) for name in set().union(*shown)}
    texts = [_of_text(item.sample.text) for item in chosen]
    vectors = joined(texts, [[seen[name] for name in names] for names in shown])
    return InputMap(project(chosen, vectors), chooser.inputs, ())


def _of_text(text: str) -> np.ndarray:
    """Which words, and pairs of words, it has."""
    found = words(text)
    vector = np.zeros(_BUCKETS)
    for term in (*found, *map(" ".join, pairwise(found))) or (text,):
        vector[zlib.crc32(term.encode()) % _BUCKETS] = 1
    return vector


def _of_image(path: Path) -> Sequence[float]:
    """Where it is lighter and darker than its mean. Zeros, if it cannot be read."""
    levels = np.zeros(_SIDE**2)
    with suppress(CallError, OSError, ValueError, SyntaxError), open_header(path) as image:
        if image.width * image.height <= _MOST_PIXELS:
            small = image.resize((_SIDE, _SIDE), reducing_gap=2).convert("L")
            levels = np.asarray(small, dtype=float).ravel()
    return list(levels - levels.mean())
