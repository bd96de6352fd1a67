"""Finds out whether a processor would cut a recording short. Several do, and say nothing."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from offline_eval.media.audio import RATE
from offline_eval.util.errors import TooLongError

_ENDING = RATE // 20  # samples; longer than a frame, of which a part may always be left over


class AudioLimits:
    """Finds the limit by probing the processor, since families have no common setting for it."""

    def __init__(self, encode: Callable[[Any], Mapping[str, Any]]) -> None:
        self._encode = encode
        self._known_to_fit = 0  # the most samples that are known to be read whole
        self._seconds: int | None = None

    def check(self, samples: int) -> None:
        if samples <= self._known_to_fit or self._reads_to_the_end(samples):
            self._known_to_fit = max(self._known_to_fit, samples)
            return
        if self._seconds is None:
            lengths = range(RATE, samples, RATE)
            self._seconds = bisect_left(lengths, True, key=lambda n: not self._reads_to_the_end(n))
        raise TooLongError(f"the audio is too long: this model hears {self._seconds} s")

    def _reads_to_the_end(self, samples: int) -> bool:
        quiet = np.zeros(max(samples, RATE // 2), np.float32)
        loud = quiet.copy()
        loud[-_ENDING:] = np.sin(np.arange(_ENDING)) / 2
        one, other = self._encode(quiet), self._encode(loud)
        return not all(torch.equal(one[name], other[name]) for name in one)
