"""Tells a model's format from the names of its files, and picks those that an engine reads."""

import re
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from offline_eval.config import ModelSpec
from offline_eval.util.errors import InputError

Format = Literal["transformers", "gguf", "diffusers", "open-clip"]
SETTINGS_SUFFIXES = (".json", ".jinja", ".txt", ".model", ".tiktoken")
CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors")
_OTHER_COPIES = ("onnx/", "openvino/", "original/", "runs/", "consolidated")
_VARIANT = re.compile(r"\.(fp16|bf16|non_ema)[.-]")
_SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")
_TERMS = re.compile(r"(readme|licen[cs]e|notice|use_policy)[^/]*", re.IGNORECASE)


class Choice(NamedTuple):
    format: Format
    files: tuple[str, ...]
    file: str | None = None  # of a GGUF model, or its first part
    projector: str | None = None


def is_system_file(name: str) -> bool:
    """Whether a file is hidden or a file manager's own, such as macOS's ._x.safetensors."""
    return any(
        part.startswith(".") or part.casefold() in ("thumbs.db", "desktop.ini")
        for part in PurePosixPath(name).parts
    )


def names_in(folder: Path) -> list[str]:
    """The files of a model's folder, which are at most one level down."""
    paths = (path for path in (*folder.glob("*"), *folder.glob("*/*")) if path.is_file())
    names = (path.relative_to(folder).as_posix() for path in paths)
    return sorted(name for name in names if not is_system_file(name))


def terms_among(names: Collection[str]) -> list[str]:
    """The model's card and licence."""
    return [name for name in names if _TERMS.fullmatch(name)]


def choose(source: str, names: Collection[str], spec: ModelSpec) -> Choice:
    """Pick the files to load. A repository often holds the same weights in several formats."""
    names = sorted(name for name in names if not is_system_file(name))
    usable = [name for name in names if not name.startswith(_OTHER_COPIES)]
    suffixes = (*SETTINGS_SUFFIXES, ".py") if spec.trust_remote_code else SETTINGS_SUFFIXES
    settings = [name for name in usable if name.endswith(suffixes)]
    weights = [name for name in usable if name.endswith(".safetensors")]
    ggufs = [name for name in names if name.endswith(".gguf")]

    if spec.file or (ggufs and (not weights or spec.engine == "llama-cpp")):
        return _gguf(source, ggufs, spec)
    form: Format = "transformers"
    if "model_index.json" in names:
        form, weights = "diffusers", _one_variant([name for name in weights if "/" in name])
    elif "open_clip_config.json" in names:
        form, weights = "open-clip", [name for name in CLIP_WEIGHTS if name in names][:1]
    elif "config.json" not in names:
        raise InputError(f"model {source} has no readable config.json")
    elif all("/" in name for name in weights):
        weights = []
    if not weights:
        raise InputError(f"model {source} has no .safetensors weights")
    return Choice(form, (*settings, *weights))


def _one_variant(weights: list[str]) -> list[str]:
    plain = [name for name in weights if not _VARIANT.search(name)]
    return plain or [name for name in weights if ".fp16" in name]


def _gguf(source: str, ggufs: list[str], spec: ModelSpec) -> Choice:
    projectors = [name for name in ggufs if "mmproj" in name.casefold()]
    firsts = [name for name in ggufs if not _SHARD.search(name) or "-00001-of-" in name]
    file = _only(source, "file", spec.file, [name for name in firsts if name not in projectors])
    files = [file]
    if shard := _SHARD.search(file):
        count = shard[1]
        files = [_SHARD.sub(f"-{n:05}-of-{count}", file) for n in range(1, int(count) + 1)]
        if missing := [name for name in files if name not in ggufs]:
            raise InputError(f"model {source} lacks its part {missing[0]}")

    projector = spec.projector
    if projector and Path(projector).is_absolute():
        if not Path(projector).is_file():
            raise InputError(f"the projector {projector} is not a file")
    # A file that is named alone may lie beside other models' projectors, so none is guessed.
    elif projector or (projectors and not source.endswith(".gguf")):
        projector = _only(source, "projector", projector, ggufs if projector else projectors)
        files.append(projector)
    return Choice("gguf", tuple(files), file, projector)


def _only(source: str, key: str, pattern: str | None, names: list[str]) -> str:
    if pattern in names:
        return pattern
    matches = [name for name in names if fnmatch(name.lower(), (pattern or "*").lower())]
    if len(matches) != 1:
        raise InputError(
            f"set `{key}` under [models.NAME] to one of the GGUF files of {source}:"
            f" {', '.join(matches or names) or 'it has none'}"
        )
    return matches[0]
