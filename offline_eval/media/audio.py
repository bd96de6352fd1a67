"""Audio as WAV bytes that are named by their hash: one channel of 16 bits at 16 kHz."""

import io
import math
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from offline_eval.media.hashed import Hashed
from offline_eval.util.errors import CallError, TooLargeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

RATE = 16_000
MAX_SECONDS = 300  # the longest that Qwen2.5-Omni accepts
_RATES = range(1000, 384_001)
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

        with open_sound(source) as file:
            blocks = [
                (block * _phases(block) if in_phase else block).mean(axis=1)
                for block in _blocks(file, source)
            ]
        if not blocks or not np.isfinite(samples := np.concatenate(blocks)).all():
            raise CallError(f"cannot read {_name(source)}: its samples are damaged")
        common = math.gcd(RATE, file.samplerate)
        samples = resample_poly(samples, RATE // common, file.samplerate // common)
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


def open_sound(source: Path | bytes) -> Any:
    """Identify a recording and check its length, decoding no sample."""
    import soundfile

    try:
        file = soundfile.SoundFile(source if isinstance(source, Path) else io.BytesIO(source))
    except (RuntimeError, TypeError):
        raise CallError(f"cannot read {_name(source)}: it is not WAV, FLAC, Ogg or MP3") from None
    if file.samplerate not in _RATES or not file.frames:
        file.close()
        raise CallError(f"cannot read {_name(source)}: it is empty, or its header is damaged")
    if file.frames > MAX_SECONDS * file.samplerate:
        file.close()
        raise TooLargeError(f"{_name(source)} lasts more than the limit of {MAX_SECONDS} s")
    return file


def channels_of(source: Path | bytes) -> tuple[int, bool]:
    """How many channels a recording has, and whether averaging would cancel any part of one."""
    with open_sound(source) as file:
        blocks = _blocks(file, source) if file.channels > 1 else ()
        return file.channels, any(_phases(block).min() < 0 for block in blocks)


def _blocks(file: Any, source: Path | bytes) -> "Iterator[NDArray[Any]]":
    """Half a second at a time, as the phase can change within a recording."""
    try:
        while len(block := file.read(file.samplerate // 2, "float32", always_2d=True)):
            yield block
    except RuntimeError as error:
        raise CallError(f"cannot read {_name(source)}: {error}") from None


def _phases(block: "NDArray[Any]") -> "NDArray[Any]":
    """For each channel, -1 if it is in opposite phase to the loudest, and otherwise 1."""
    import numpy as np

    with np.errstate(all="ignore"):  # damaged samples are refused later
        levels = np.linalg.norm(block, axis=0)
        shared = block[:, levels.argmax()] @ block
        return np.where(shared < _OPPOSED * levels * levels.max(), -1, 1).astype(np.float32)


def _name(source: Path | bytes) -> str:
    return f"audio {source.name}" if isinstance(source, Path) else "the embedded audio"
