"""Audio as WAV bytes that are named by their hash: one channel of 16 bits at 16 kHz.

PyAV decodes a recording: all of it, or none.
"""

import io
import math
import re
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self

from pydantic import Field

from offline_eval.media.hashed import Hashed
from offline_eval.util.errors import CallError, TooLargeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

if TYPE_CHECKING:
    from numpy.typing import NDArray

RATE = 16_000
_FULL_SCALE = 2**15
_OPPOSED = -0.5  # the correlation under which averaging would cancel most of two channels
MAX_SECONDS = 300  # the longest that Qwen2.5-Omni accepts
_RATES = range(1000, 384_001)
# FFmpeg would also follow a playlist, to other files and to the network.
_OPTIONS = {
    "format_whitelist": "wav,w64,aiff,caf,au,flac,ogg,mp3,aac,mov,matroska",
    "protocol_whitelist": "none",
}
_TAGS = (b"ID3", b"TAG", b"APETAGEX")  # of a later part, where MP3 files were joined
_LONGEST_GAP = 0.1  # seconds
_OPENINGS = {"wav": b"WAVEfmt ", "mov": b"ftyp"}  # FFmpeg ends at the first of several such files
_MP3_SIZE = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
_UNKNOWN_SIZE = 2**30  # a WAV file that was streamed states more than this
_NEARBY = 2**20  # bytes
_kind_of = attrgetter("sample_rate", "layout.nb_channels", "format.name")  # of a frame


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
            mono = [(part * _phases(part) if in_phase else part).mean(axis=1) for part in channels]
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


class Block(NamedTuple):
    rate: int
    samples: "NDArray[Any]"  # float32, with a column for each channel


class _NotWholeError(ValueError):
    pass


def name_of(source: Path | bytes) -> str:
    return f"audio {source.name}" if isinstance(source, Path) else "the embedded audio"


def blocks_of(source: Path | bytes) -> Iterator[Block]:
    """Half a second at a time. A header may be wrong about the length, so this counts it."""
    import av

    with _opened(source) as container:
        seconds = 0.0
        for (rate, channels, _), frames in groupby(_frames(container, source), _kind_of):
            if rate not in _RATES:
                raise _NotWholeError("its header is damaged")
            to_floats = av.AudioResampler("flt", frame_size=rate // 2)
            for frame in chain(frames, [None]):  # None makes it give what it holds back
                for block in to_floats.resample(frame):
                    if (seconds := seconds + block.samples / rate) > MAX_SECONDS:
                        limit = f"the limit of {MAX_SECONDS} s"
                        raise TooLargeError(f"{name_of(source)} lasts more than {limit}")
                    yield Block(rate, block.to_ndarray().reshape(-1, channels))
        if not seconds:
            raise _NotWholeError("it is empty")


def _file_of(source: Path | bytes) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Any]:
    import av

    problem = "it is not WAV, FLAC, Ogg, MP3, M4A or WebM"
    try:
        with _file_of(source) as file, av.open(file, "r", options=_OPTIONS) as container:
            if (tracks := len(container.streams.audio)) != 1:
                raise _NotWholeError(f"it has {tracks} sound tracks, and must have one")
            problem = "a part of it is damaged, or in another format than the rest"
            yield container
    except _NotWholeError as error:
        raise CallError(f"cannot read {name_of(source)}: {error}") from None
    except (av.FFmpegError, OSError, ValueError):
        raise CallError(f"cannot read {name_of(source)}: {problem}") from None


def _frames(container: Any, source: Path | bytes) -> Iterator[Any]:
    """FFmpeg passes over damage where it can, so look for what it has left out."""
    first = last = due = None
    for packet in container.demux(audio=0):
        if packet.pos is not None:
            first, last = first or packet.pos, packet.pos + packet.size
        if container.format.name == "mp3" and bytes(packet).startswith(_TAGS):
            due = None
            continue
        for frame in packet.decode():
            if frame.time is not None:
                if due is not None and frame.time > due + _LONGEST_GAP:
                    raise _NotWholeError(f"a part is missing after {due:.1f} s")
                due = frame.time + frame.samples / frame.sample_rate
            yield frame
    with _file_of(source) as file:
        _check_size(file, container.format.name.partition(",")[0], first or 0, last or 0)


def _check_size(file: BinaryIO, kind: str, start: int, end: int) -> None:
    """The sound that was read lies between these two places of the file."""
    file.seek(max(0, start - _NEARBY))
    head = file.read(min(start, _NEARBY))
    file.seek(end)
    if kind in _OPENINGS and _OPENINGS[kind] in file.read(_NEARBY):
        raise _NotWholeError("it is several files in a row; join them in a sound editor")
    stated = 0
    if kind == "wav" and head.startswith(b"RIFF"):
        stated = int.from_bytes(head[4:8], "little")
    elif kind == "mp3" and (size := _MP3_SIZE.search(head)):
        stated = int.from_bytes(size[1], "big")
    if file.seek(0, io.SEEK_END) < 0.99 * stated and stated < _UNKNOWN_SIZE:
        raise _NotWholeError("its end is cut off")
