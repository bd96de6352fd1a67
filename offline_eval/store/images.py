"""A run's images and audio, each stored once under the hash of its bytes."""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from offline_eval.media.audio import Sound
from offline_eval.media.hashed import Hashed
from offline_eval.media.images import Picture
from offline_eval.store.files import write_private
from offline_eval.util.errors import RunError

_on_this_machine = ContextVar("on_this_machine", default=False)
_LARGE_BYTES = 2**20  # from which a picture stays on disk


class StoredPicture(Picture):
    """Reads its bytes at each use, so that an episode that waits for a model holds none."""

    path: Path

    def __getattr__(self, name: str) -> Any:
        if name == "png":
            return self.path.read_bytes()
        raise AttributeError(name)

    @property
    def digest(self) -> str:
        return self.path.stem

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Picture) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(_whole(self.png))

    def __reduce__(self) -> tuple[Any, ...]:
        return (stored_at, (self.path,)) if _on_this_machine.get() else (_whole, (self.png,))


def stored_at(path: Path) -> Picture:
    return StoredPicture.model_construct(path=path.absolute())  # type: ignore[call-arg]


def _whole(png: bytes) -> Picture:
    return Picture(png=png)


@contextmanager
def pickling(*, for_this_machine: bool) -> Iterator[None]:
    """A process that shares the disk gets a picture's path. Any other gets its bytes."""
    token = _on_this_machine.set(for_this_machine)
    try:
        yield
    finally:
        _on_this_machine.reset(token)


class ImageStore:
    def __init__(self, run_folder: Path) -> None:
        self._root = run_folder
        self._writing = threading.Lock()  # threads with the same image would share a temporary file
        self._decoding = threading.Semaphore(os.cpu_count() or 1)  # a photo takes 200 MB meanwhile
        self._reading: dict[Path | bytes, threading.Lock] = defaultdict(threading.Lock)
        self._digests: dict[Path | bytes, str] = {}

    def read(self, source: Path | bytes) -> Picture:
        """Store a case's image and give it. It is decoded once, however many episodes ask."""
        with self._writing:
            lock = self._reading[source]
        with lock:
            if source not in self._digests:
                with self._decoding:
                    self._digests[source] = self._store(source)
        path = self._root / Picture.path_of(digest := self._digests[source])
        large = path.stat().st_size >= _LARGE_BYTES
        return stored_at(path) if large else Picture(png=self.get(digest))

    def _store(self, source: Path | bytes) -> str:
        self.put(picture := Picture.read(source))
        self.get(picture.digest)  # a copy from an earlier launch could be damaged
        return picture.digest

    def put(self, item: Hashed) -> str:
        """Store it, and give its path from the run's folder."""
        name = item.path_of(item.digest)
        self._keep(name, lambda: item.data)
        return name

    def copy(self, name: str, other_run: Path) -> None:
        kind = Sound if name.endswith(Sound.SUFFIX) else Picture
        relative = kind.path_of(Path(name).stem)
        self._keep(relative, (other_run / relative).read_bytes)

    def _keep(self, name: str, read: Callable[[], bytes]) -> None:
        path = self._root / name
        if path.exists():
            return
        with self._writing:
            if not path.exists():  # another thread may have stored it meanwhile
                path.parent.mkdir(mode=0o700, exist_ok=True)
                write_private(path, [read()])

    def get(self, digest: str, kind: type[Hashed] = Picture) -> bytes:
        path = self._root / kind.path_of(digest)
        data = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(data).hexdigest() != digest:
            raise RunError(f"{path} is missing or damaged; restore it to resume this run")
        return data
