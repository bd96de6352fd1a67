"""Identifies a model's folder by its content. docs/files.md gives the format.

A fingerprint is `sampled-sha256:A`, followed by `+sha256:B` if A left any byte unread. Older
records hold only the first part, so compare fingerprints with `matches` and not with `==`.

The hash of a large file is remembered until the file changes.
"""

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from offline_eval.store.files import write_private
from offline_eval.util.environment import cache_home
from offline_eval.util.errors import InputError, describe
from offline_eval.util.formats import gib
from offline_eval.util.mounts import mount_of
from offline_eval.weights.files import SETTINGS_SUFFIXES, Choice, names_in

_SAMPLES, _SAMPLE_BYTES = 256, 2**16
_WHOLE = re.compile(r"(?<=sampled-sha256:[0-9a-f]{64})\+sha256:[0-9a-f]{64}")
_TRAINERS_COPY = re.compile(r"checkpoint-\d+/")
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


def fingerprint(folder: Path, choice: Choice) -> str:
    try:
        names = _sampled_names(folder, choice)
        sampled = f"sampled-sha256:{_sample(folder / name for name in names)}"
        unread = [name for name in names if _stride(folder / name) > _SAMPLE_BYTES]
        unread += sorted(_parts_below(folder, choice) - set(names))
        digests = _whole_digests([folder / name for name in unread])
    except OSError as error:
        raise InputError(f"cannot read the model in {folder}: {describe(error)}") from None
    if not digests:
        return sampled
    return f"{sampled}+sha256:{hashlib.sha256(' '.join(digests).encode()).hexdigest()}"


def sampled_part(text: str) -> str:
    """The text with each fingerprint in it as an older record would hold it."""
    return _WHOLE.sub("", text)


def matches(first: Any, second: Any) -> bool:
    """Whether two stored values are equal, where a fingerprint equals its own sampled part."""
    if first == second:
        return True
    if isinstance(first, str) and isinstance(second, str):
        return first == sampled_part(second) or second == sampled_part(first)
    if isinstance(first, list | tuple) and type(first) is type(second):
        return len(first) == len(second) and all(map(matches, first, second))
    return False


def _sampled_names(folder: Path, choice: Choice) -> list[str]:
    names = {*choice.files, *filter(None, [choice.projector])}
    if choice.format == "transformers":
        # Stored runs hold a hash of every such file at the top, and of none below it.
        top = (path for path in folder.iterdir() if path.is_file())
        suffixes = (".safetensors", *SETTINGS_SUFFIXES)
        names = {path.name for path in top if path.suffix in suffixes or path.name in names}
    return sorted(names)


def _parts_below(folder: Path, choice: Choice) -> set[str]:
    """The model's files in subfolders: weights and an embedder's modules, but no stored run."""
    if choice.format != "transformers":
        return set()
    weights = {name for name in choice.files if name.endswith(".safetensors")}
    modules = _module_folders(folder)
    return {name for name in weights if not _TRAINERS_COPY.match(name)} | {
        name for name in names_in(folder) if str(PurePosixPath(name).parent) in modules
    }


def _module_folders(folder: Path) -> set[str]:
    try:
        return {module["path"] for module in json.loads((folder / "modules.json").read_bytes())}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return set()


def _stride(path: Path) -> int:
    return path.stat().st_size // _SAMPLES if path.suffix in (".safetensors", ".gguf") else 0


def _sample(paths: Iterable[Path]) -> str:
    """Hash the settings files whole, and 16 MiB of each weights file, spread evenly over it."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(f"{path.name}:{size}".encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(_stride(path), _SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def _whole_digests(paths: Sequence[Path]) -> list[str]:
    """For each file, the SHA-256 of the SHA-256s of its pieces."""
    known = {path: _recall(path) for path in paths}
    size = sum(path.stat().st_size for path, digest in known.items() if digest is None)
    if size > _SLOW_BYTES:
        log = logging.getLogger(__name__)
        log.warning("Reading %s in %s to identify the model", gib(size), paths[0].parent)
    return [known[path] or _hash_whole(path) for path in paths]


def _hash_whole(path: Path) -> str:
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
            write_private(entry, [digest.encode()])
