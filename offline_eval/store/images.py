"""A run's images and audio, each stored once under the hash of its bytes."""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from offline_eval.media.audio import Sound
from offline_eval.media.hashed import Hashed
from offline_eval.media.images import Picture
from offline_eval.store.files import write_private
from offline_eval.store.pictures import stored_at
from offline_eval.util.errors import RunError

_LARGE_BYTES = 2**20  # from which a picture stays on disk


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
        own = kind.path_of(Path(name).stem)
        self._keep(own, (other_run / own).read_bytes)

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
