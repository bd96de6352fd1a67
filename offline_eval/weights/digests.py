"""Hashes every byte of large files, and remembers the result until a file changes."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from offline_eval.store.files import private_file
from offline_eval.util.environment import cache_home
from offline_eval.util.errors import InputError
from offline_eval.util.formats import gib
from offline_eval.util.mounts import mount_of

PIECE_BYTES = 2**24  # part of the stored format
_THREADS = 8
_SLOW_BYTES = 2**32
# File times have a coarse clock, so a second edit soon after the first may not move them.
_SETTLED_NS = 2 * 10**9
# On FAT, SMB and object stores the change time is missing, or is the modification time again.
_WITH_CHANGE_TIME = {
    *("apfs", "beegfs", "btrfs", "ceph", "ext3", "ext4", "f2fs", "gpfs", "lustre"),
    *("nfs", "nfs4", "overlay", "panfs", "tmpfs", "wekafs", "xfs", "zfs"),
}
_DIGEST = re.compile(rb"[0-9a-f]{64}")
_in_this_process: dict[str, str] = {}


def digests_of(paths: Sequence[Path]) -> list[str]:
    """For each file, the SHA-256 of the SHA-256s of its pieces."""
    known = {path: _recall(path) for path in paths}
    size = sum(path.stat().st_size for path, digest in known.items() if digest is None)
    if size > _SLOW_BYTES:
        log = logging.getLogger(__name__)
        log.warning("Reading %s in %s to identify the model", gib(size), paths[0].parent)
    return [known[path] or _read(path) for path in paths]


def _read(path: Path) -> str:
    status, state = path.stat(), _state(path)
    settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
    # A write to a mapped page moves the change time only if that page has been flushed.
    with suppress(OSError), path.open("rb") as file:
        os.fsync(file.fileno())
    with ThreadPoolExecutor(_THREADS) as pool:
        pieces = pool.map(partial(_piece, path), range(0, status.st_size, PIECE_BYTES))
        digest = hashlib.sha256(b"".join(pieces)).hexdigest()
    if settled and _state(path) == state:
        _remember(path, state, digest)
    return digest


def _piece(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return hashlib.sha256(file.read(PIECE_BYTES)).digest()


def _state(path: Path) -> str:
    """A key that changes with the file. Unlike mtime, ctime cannot be set back by a program."""
    status = path.stat()
    facts = path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _entry(state: str) -> Path:
    return cache_home() / "offline-eval" / "digests-1" / state


def _recall(path: Path) -> str | None:
    state = _state(path)
    with suppress(OSError, InputError):  # the latter, if there is no home folder
        if _DIGEST.fullmatch(stored := _entry(state).read_bytes()):
            return stored.decode()
    return _in_this_process.get(state)


def _remember(path: Path, state: str, digest: str) -> None:
    _in_this_process[state] = digest
    if mount_of(path).kind in _WITH_CHANGE_TIME:
        with suppress(OSError, InputError):
            entry = _entry(state)
            entry.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            entry.parent.mkdir(mode=0o700, exist_ok=True)
            with private_file(entry) as file:
                file.write(digest.encode())
