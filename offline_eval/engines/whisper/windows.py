"""Cuts a recording into the stretches that Whisper reads, each of up to 30 seconds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from offline_eval.media.audio import RATE

Samples = NDArray[Any]
_FRAME = RATE // 50
_LONGEST, _SHORTEST, _GAP = 1500, 750, 10  # frames: 30 s, 15 s and the 0.2 s between two words
_PAUSE = 50  # frames of silence that are kept
_SILENCE = 1e-4  # of full scale: three steps of 16 bits, which is only dither
_STEADY = 2  # speech rises far more than this over its quiet moments, and hiss or a hum does not


def windows(samples: Samples) -> Iterator[Samples]:
    """Silence and steady noise give none.

    Long silences are shortened, as Whisper may stop at one, or invent words for it.
    """
    frames = np.pad(samples, (0, -len(samples) % _FRAME)).reshape(-1, _FRAME)
    sounds = frames.std(axis=1) > _SILENCE
    near = sliding_window_view(np.pad(sounds, _PAUSE // 2), _PAUSE + 1).any(axis=1)
    frames = frames[near]
    while len(frames):
        end = len(frames) if len(frames) <= _LONGEST else _quietest(frames)
        window, frames = frames[:end], frames[end:]
        if (levels := window.std(axis=1)).max() > _STEADY * np.percentile(levels, 5):
            yield window.ravel() / np.abs(window).max()


def _quietest(frames: Samples) -> int:
    """Where to cut, so that no word is split."""
    levels = frames[_SHORTEST:_LONGEST].std(axis=1)
    return _SHORTEST + int(sliding_window_view(levels, _GAP).sum(axis=1).argmin()) + _GAP // 2
