"""The map of a run's inputs: the one that `diversity` stored, or else one made with no model."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from offline_eval.media.images import open_header
from offline_eval.report.diversity import (
    Diversity,
    MapPoint,
    MapSampler,
    can_project,
    joined,
    project,
)
from offline_eval.util.errors import CallError
from offline_eval.util.words import words

_BUCKETS = 512
_SIDE = 12  # of a thumbnail
_MOST_PIXELS = 5_000_000  # larger images are too slow to decode for a thumbnail
_IMAGES = 2  # only an input's last images are used


class InputMap(NamedTuple):
    spots: tuple[MapPoint, ...]
    inputs: int  # the total, of which the spots are a sample
    embedders: tuple[str, ...]  # roles; none if no model was used


def input_map(
    sampler: MapSampler, stored: Diversity | None, run: Path, *, redact: bool
) -> InputMap:
    if stored and stored.points:
        spots, embedders = stored.points, tuple(stored.embedders)
    else:
        spots, embedders = _placed_without_models(sampler, run), ()
    if redact:
        spots = tuple(spot.model_copy(update={"case_id": ""}) for spot in spots)
    return InputMap(spots, sampler.inputs, embedders)


def _placed_without_models(sampler: MapSampler, run: Path) -> tuple[MapPoint, ...]:
    chosen = sampler.chosen()
    if not can_project(chosen):
        return ()
    shown = [item.sample.images[-_IMAGES:] for item in chosen]
    thumbnails = {name: _image_vector(run / name) for name in set().union(*shown)}
    texts = [_text_vector(item.sample.text) for item in chosen]
    vectors = joined(texts, [[thumbnails[name] for name in names] for names in shown])
    return project(chosen, vectors)


def _text_vector(text: str) -> np.ndarray:
    """A hashed bag of words and bigrams."""
    unigrams = words(text)
    vector = np.zeros(_BUCKETS)
    for term in (*unigrams, *map(" ".join, pairwise(unigrams))) or (text,):
        vector[zlib.crc32(term.encode()) % _BUCKETS] = 1
    return vector


def _image_vector(path: Path) -> Sequence[float]:
    """A mean-centred grey thumbnail, or zeros if the image cannot be read."""
    levels = np.zeros(_SIDE**2)
    with suppress(CallError, OSError, ValueError, SyntaxError), open_header(path) as image:
        if image.width * image.height <= _MOST_PIXELS:
            small = image.resize((_SIDE, _SIDE), reducing_gap=2).convert("L")
            levels = np.asarray(small, dtype=float).ravel()
    return list(levels - levels.mean())
