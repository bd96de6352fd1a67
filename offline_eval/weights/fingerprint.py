"""Identifies a model's folder by its content. docs/files.md gives the format.

A fingerprint is `sampled-sha256:A`, followed by `+sha256:B` if A left any byte unread. Older
records hold only the first part, so compare fingerprints with `matches` and not with `==`.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from offline_eval.util.errors import InputError, describe
from offline_eval.weights.digests import digests_of
from offline_eval.weights.files import SETTINGS_SUFFIXES, Choice, names_in

_SAMPLES, _SAMPLE_BYTES = 256, 2**16
_WHOLE = re.compile(r"(?<=sampled-sha256:[0-9a-f]{64})\+sha256:[0-9a-f]{64}")
_TRAINERS_COPY = re.compile(r"checkpoint-\d+/")


def fingerprint(folder: Path, choice: Choice) -> str:
    try:
        names = _sampled_names(folder, choice)
        sampled = f"sampled-sha256:{_sample(folder / name for name in names)}"
        unread = [name for name in names if _stride(folder / name) > _SAMPLE_BYTES]
        unread += sorted(_parts_below(folder, choice) - set(names))
        digests = digests_of([folder / name for name in unread])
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
