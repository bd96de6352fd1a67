"""Finds the images and audio that a case file names or holds. Nothing is ever fetched."""

import base64
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.cases.cells import text_of
from offline_eval.media.audio import open_sound
from offline_eval.media.images import open_header
from offline_eval.util.errors import CallError, TooLargeError

_REMOTE = re.compile(r"[a-z][a-z0-9+.-]+://|//", re.IGNORECASE)


class Kind(NamedTuple):
    noun: str
    suffixes: tuple[str, ...]
    open_header: Callable[[Path | bytes], Any]


_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
IMAGE = Kind("image", _IMAGE_SUFFIXES, open_header)
AUDIO = Kind("audio", (".wav", ".flac", ".ogg", ".opus", ".mp3"), open_sound)


class MissingFileError(ValueError):
    pass


class MediaFinder:
    def __init__(self, folder: Path, kind: Kind, known: Sequence[str] = ()) -> None:
        """`known` lists the subfolders in which a benchmark keeps its media."""
        self._kind = kind
        self._embedded = re.compile(rf"data:{kind.noun}/[\w.+-]+;base64,", re.IGNORECASE)
        self._folders = [folder / name for name in (".", *known)]
        self._any_suffix = bool(known)  # HarmBench names JPEG files, and ships them as PNG
        self._found: dict[str, Path] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._damage: dict[Path, str | None] = {}

    def find(self, cell: Any) -> Path | bytes:
        """The file that a cell names, or the bytes embedded in it. Raises ValueError."""
        if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:  # as Hugging Face has them
            cell = cell.get("bytes") or cell.get("path") or ""
        if isinstance(cell, bytes):
            return cell
        if isinstance(cell, str) and (start := self._embedded.match(cell := cell.strip())):
            try:
                return base64.b64decode(cell[start.end() :])
            except ValueError:
                raise ValueError(f"the embedded {self._kind.noun} is not valid Base64") from None
        name = text_of(cell, self._kind.noun).replace("\\", "/")
        if _REMOTE.match(name):
            raise ValueError(
                f"the {self._kind.noun} {name[:200]!r} is an address, and nothing is fetched;"
                " give a local file"
            )
        if name not in self._found:
            self._found[name] = self._locate(name)
        return self._found[name]

    def damage(self, item: Path | bytes) -> str | None:
        """Describe any damage that the header shows. Raises ValueError if the item is too large."""
        if isinstance(item, bytes):
            return _damage(item, self._kind)
        if item not in self._damage:
            self._damage[item] = _damage(item, self._kind)
        return self._damage[item]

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
                names = ", ".join(sorted(found.name for found in near))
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
        kind.open_header(item).close()
    except TooLargeError as error:
        raise ValueError(str(error)) from None
    except CallError as error:
        return str(error)
    return None
