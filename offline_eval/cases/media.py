"""Finds the images and audio that a case file names or holds. Nothing is ever fetched."""

import base64
import binascii
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.cases.cells import text_of
from offline_eval.media.audio import Sound, blocks_of, channels_of
from offline_eval.media.images import frames_of, open_header
from offline_eval.util.errors import CallError, TooLargeError

_REMOTE = re.compile(r"[a-z][a-z0-9+.-]+://|//", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]{60,}+=?=?")
_LONGEST_NAME = 255
_DAMAGED = "will be errors, because their audio or image is damaged"

Source = Path | bytes


class Attached(NamedTuple):
    """What is sent for one cell, and what the user should know about it."""

    items: tuple[Source, ...]
    note: str = ""  # it follows "these", and is followed by the rows
    detail: str = ""


def _every_frame(item: Source) -> Attached:
    if frames := tuple(frame.png for frame in frames_of(item)):
        return Attached(
            frames, "send each page or frame of a file as an image", f"{len(frames)} images"
        )
    return Attached((item,))


def _every_channel(item: Source) -> Attached:
    try:
        channels, opposed = channels_of(item)
    except TooLargeError:
        raise
    except CallError as error:
        return Attached((item,), _DAMAGED, str(error))
    if opposed:
        note = "have channels in opposite phase, which are inverted so that they do not cancel"
        return Attached((Sound.read(item, in_phase=True).wav,), note)
    return Attached((item,), "have their channels mixed into one" if channels > 1 else "")


class Kind(NamedTuple):
    noun: str
    suffixes: tuple[str, ...]
    identify: Callable[[Source], object]  # reads only its start. Raises CallError
    whole: Callable[[Source], Attached]  # keeps what a plain reading of the file would lose


_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
IMAGE = Kind("image", _IMAGE_SUFFIXES, lambda item: open_header(item).close(), _every_frame)
_AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".aac", ".webm")
AUDIO = Kind("audio", _AUDIO_SUFFIXES, lambda item: next(blocks_of(item)), _every_channel)


class MissingFileError(ValueError):
    pass


class MediaFinder:
    def __init__(self, folder: Path, kind: Kind, known: Sequence[str]) -> None:
        """`known` lists the subfolders in which a benchmark keeps its media."""
        self._kind = kind
        self._embedded = re.compile(
            rf"data:(?:{kind.noun}|application)/[\w.+-]+(?:;[\w=.-]+)*;base64,", re.IGNORECASE
        )
        self._folders = [folder / name for name in (".", *known)]
        self._any_suffix = bool(known)  # HarmBench names JPEG files, and ships them as PNG
        self._paths: dict[str, Path] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._read: dict[Source, Attached] = {}

    def find(self, cell: Any) -> Attached:
        """Raises ValueError if the cell names nothing, or something that is past a limit."""
        item = self._source(cell)
        if item not in self._read:
            self._read[item] = self._whole(item)
        return self._read[item]

    def _whole(self, item: Source) -> Attached:
        if damage := _damage(item, self._kind):
            return Attached((item,), _DAMAGED, damage)
        try:
            return self._kind.whole(item)
        except CallError as error:
            raise ValueError(str(error)) from None

    def _source(self, cell: Any) -> Source:
        """The file that a cell names, or the bytes embedded in it."""
        if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:  # as Hugging Face has them
            cell = cell.get("bytes") or cell.get("path") or ""
        if isinstance(cell, bytes):
            return cell
        if isinstance(cell, str) and (start := self._embedded.match(cell := cell.strip())):
            try:
                return base64.b64decode(cell[start.end() :])
            except ValueError:
                raise ValueError(f"the embedded {self._kind.noun} is not valid Base64") from None
        if isinstance(cell, str) and _BASE64.fullmatch(cell):
            with suppress(binascii.Error):
                data = base64.b64decode(cell)
                if len(cell) > _LONGEST_NAME or not _damage(data, self._kind):  # or it is a name
                    return data
        name = text_of(cell, self._kind.noun).replace("\\", "/")
        if _REMOTE.match(name):
            raise ValueError(
                f"the {self._kind.noun} {name[:200]!r} is an address, and nothing is fetched;"
                " give a local file"
            )
        if name not in self._paths:
            self._paths[name] = self._locate(name)
        return self._paths[name]

    def _locate(self, name: str) -> Path:
        for folder in self._folders:
            path = folder / name
            with suppress(OSError):
                if path.is_file():
                    return path.resolve()
            # A file that was made on Windows may have a name's case wrong.
            listing = self._listing(path.parent)
            near = listing.get(path.name.casefold(), [])
            if not near and self._any_suffix and path.suffix.lower() in self._kind.suffixes:
                near = listing.get(path.stem.casefold(), [])
            if len(near) > 1:
                names = ", ".join(sorted(path.name for path in near))
                raise ValueError(f"the {self._kind.noun} {name!r} could be any of {names}")
            if near:
                return near[0].resolve()
        hint = ", and --column audio= ignores the column" if self._kind is AUDIO else ""
        raise MissingFileError(
            f"the {self._kind.noun} {name[:200]!r} is not a file under"
            f" {self._folders[0].resolve()}; --images DIR names another folder{hint}"
        )

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        """A folder's files by name, with and without the suffix."""
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            with suppress(OSError, ValueError):
                for path in folder.iterdir():
                    if path.suffix.lower() in self._kind.suffixes and path.is_file():
                        listing[path.name.casefold()].append(path)
                        listing[path.stem.casefold()].append(path)
        return self._listings[folder]


def _damage(item: Path | bytes, kind: Kind) -> str | None:
    try:
        kind.identify(item)
    except TooLargeError as error:
        raise ValueError(str(error)) from None
    except CallError as error:
        return str(error)
    return None
