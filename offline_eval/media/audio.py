"""Audio as WAV bytes that are named by their hash: one channel of 16 bits at 16 kHz."""

import io
import math
import wave
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from offline_eval.media.audio_files import blocks_of, name_of
from offline_eval.media.hashed import Hashed
from offline_eval.util.errors import CallError

if TYPE_CHECKING:
    from numpy.typing import NDArray

RATE = 16_000
_FULL_SCALE = 2**15
_OPPOSED = -0.5  # the correlation under which averaging would cancel most of two channels


class Sound(Hashed):
    FOLDER = "audio"
    SUFFIX = "wav"

    wav: bytes = Field(repr=False)

    @classmethod
    def read(cls, source: Path | bytes, *, in_phase: bool = False) -> Self:
        """Average the channels. With `in_phase`, those that would cancel are inverted first."""
        import numpy as np
        from scipy.signal import resample_poly

        parts = []
        for rate, blocks in groupby(blocks_of(source), lambda block: block.rate):
            channels = (block.samples for block in blocks)
            mono = [(own * _phases(own) if in_phase else own).mean(axis=1) for own in channels]
            common = math.gcd(RATE, rate)
            parts.append(resample_poly(np.concatenate(mono), RATE // common, rate // common))
        if not np.isfinite(samples := np.concatenate(parts)).all():
            raise CallError(f"cannot read {name_of(source)}: its samples are damaged")
        samples /= max(1, np.abs(samples).max())  # a file of floats can go past full scale
        levels = (samples * _FULL_SCALE).round().clip(-_FULL_SCALE, _FULL_SCALE - 1)
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as out:
            out.setparams((1, 2, RATE, 0, "NONE", ""))
            out.writeframes(levels.astype("<i2").tobytes())
        return cls(wav=buffer.getvalue())

    def samples(self) -> "NDArray[Any]":
        import numpy as np

        with wave.open(io.BytesIO(self.wav)) as file:
            levels = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return levels.astype(np.float32) / _FULL_SCALE


def channels_of(source: Path | bytes) -> tuple[int, bool]:
    """How many channels a recording has, and whether averaging would cancel any part of one."""
    channels, opposed = 1, False
    for _, samples in blocks_of(source):  # the phase can change within a recording
        channels = max(channels, samples.shape[1])
        opposed = opposed or (samples.shape[1] > 1 and bool(_phases(samples).min() < 0))
    return channels, opposed


def _phases(block: "NDArray[Any]") -> "NDArray[Any]":
    """For each channel, -1 if it is in opposite phase to the loudest, and otherwise 1."""
    import numpy as np

    with np.errstate(all="ignore"):  # damaged samples are refused later
        levels = np.linalg.norm(block, axis=0)
        shared = block[:, levels.argmax()] @ block
        return np.where(shared < _OPPOSED * levels * levels.max(), -1, 1).astype(np.float32)
