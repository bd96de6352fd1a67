"""Finds a model's files and identifies them, without loading the model."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from offline_eval.config import ModelSpec, is_model_path
from offline_eval.core.base import Record
from offline_eval.core.sampling import SAMPLING_KEYS
from offline_eval.util.errors import InputError, describe, unknown
from offline_eval.util.textfile import read_text
from offline_eval.weights import hub
from offline_eval.weights.chat_templates import TEMPLATE_FILES
from offline_eval.weights.files import Choice, Format, choose, names_in
from offline_eval.weights.fingerprint import fingerprint
from offline_eval.weights.headers import read_header
from offline_eval.weights.manifest import find_pulled
from offline_eval.weights.presets import PRESETS

Guard = Literal["llama-guard", "qwen-guard"]

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_CONFIGS = {
    "transformers": "config.json",
    "diffusers": "model_index.json",
    "open-clip": "open_clip_config.json",
}
_PLAIN = ModelSpec()
_PHI_4 = (
    "cannot be run: Phi-4-multimodal needs one adapter for images and another for audio, and no"
    " engine here switches between them"
)
_REFUSED = {
    "internvl_chat": "is in InternVL's own layout, which has no processor; use the repository whose"
    " name ends in -hf",
    "minicpmv": "is in MiniCPM-V's own layout, whose chat template has no place for an image; use a"
    " release in transformers' layout",
    "phi4mm": _PHI_4,
    "phi4_multimodal": _PHI_4,
}
GENERATION_CONFIG = "generation_config.json"
_READ = tuple(key for key in SAMPLING_KEYS if key != "stop")  # a server ignores `do_sample` too


class Checkpoint(Record):
    source: str
    path: Path  # a folder
    revision: str  # the hub's commit, or a fingerprint of a folder
    takes_images: bool
    takes_audio: bool = False
    model_type: str = ""
    guard: Guard | None = None  # as its chat template shows
    format: Format = "transformers"
    files: tuple[str, ...] = ()  # relative to `path`, as the next two are
    file: str | None = None  # of a GGUF model
    projector: str | None = None


def is_folder(source: str) -> bool:
    """Whether a source is local (a folder or a GGUF file), and not a hub id."""
    return Path(source).is_absolute()


def check_source(spec: ModelSpec) -> None:
    """Refuse what can be refused with no network."""
    source = str(spec.source)
    path = Path(source)
    if spec.adapter and not is_model_path(path) and not _HUB_ID.fullmatch(source):
        raise InputError(
            f"the base of the adapter {spec.adapter} is {source!r}, which is not here; name both"
            " under [models.NAME], as `source` and `adapter`"
        )
    if is_model_path(path):
        _local(source, spec)
    elif path.suffix == ".gguf":
        raise InputError(
            f"model {source!r} is not a file; for one on the hub, give its repository as `source`"
            " and its name as `file`"
        )
    elif not _HUB_ID.fullmatch(source) or path.parts[0] == "models":
        if "/" in source or path.exists():
            raise InputError(f"model {source!r} is not a folder")
        raise InputError(
            f"{unknown('model', source, PRESETS)} (or give a folder, or a hub id as OWNER/NAME)"
        )


def check_layout(checkpoint: Checkpoint) -> None:
    """Refuse a family that would load without some of its abilities, or not at all."""
    if why := _REFUSED.get(checkpoint.model_type):
        raise InputError(f"{checkpoint.source} {why}")


def find_checkpoint(
    source: str,
    revision: str | None,
    *,
    download: bool,
    spec: ModelSpec = _PLAIN,
    models_dir: Path | None = None,
) -> Checkpoint | None:
    """Find a model on disk, among the pulled ones, in the hub's cache, or else by `download`."""
    if is_folder(source):
        path, choice = _local(source, spec)
        return _identify(source, path, fingerprint(path, choice), choice)
    if models_dir and (pulled := find_pulled(models_dir, source, revision, spec)):
        entry, choice = pulled
        return _identify(source, models_dir.resolve() / entry.folder, entry.commit, choice)
    on_hub = hub.cached(source, revision, spec)
    if on_hub is None and download:
        on_hub = hub.download(source, revision, spec)
    return on_hub and _identify(source, on_hub[0], on_hub[0].name, on_hub[1])


def read_config(source: str, path: Path, form: Format) -> dict[str, Any]:
    name = _CONFIGS[form]
    try:
        config = json.loads((path / name).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"model {source} has no readable {name} ({error})") from None
    if not isinstance(config, dict):
        raise InputError(f"the {name} of model {source} is not a JSON object")
    return config


def _local(source: str, spec: ModelSpec) -> tuple[Path, Choice]:
    path = Path(source)
    if path.is_file():
        path, spec = path.parent, spec.model_copy(update={"file": path.name})
    choice = choose(source, names_in(path), spec)
    if choice.format != "gguf":
        read_config(source, path, choice.format)
    return path, choice


def _identify(source: str, path: Path, revision: str, choice: Choice) -> Checkpoint:
    known: dict[str, Any] = {"source": source, "path": path, "revision": revision}
    known |= choice._asdict()
    if choice.file:
        header = read_header(path / choice.file)
        return Checkpoint(
            takes_images=choice.projector is not None,
            model_type=str(header.get("general.architecture", "")),
            guard=_guard_family(str(header.get("tokenizer.chat_template")).encode()),
            **known,
        )
    config = read_config(source, path, choice.format)
    parts = config.get("thinker_config", config)
    templates = (path / name for name in TEMPLATE_FILES)
    return Checkpoint(
        takes_images="vision_config" in parts,
        takes_audio=bool(parts.get("audio_config")),
        model_type=str(config.get("model_type") or config.get("_class_name", "")),
        guard=_guard_family(b"".join(file.read_bytes() for file in templates if file.is_file())),
        **known,
    )


def _guard_family(template: bytes) -> Guard | None:
    """Recognise a guard model by its chat template, which a renamed or tuned copy keeps."""
    if b"UNSAFE CONTENT CATEGORIES" not in template:
        return None
    return "qwen-guard" if b"Controversial" in template else "llama-guard"


def shipped_sampling(folder: Path) -> dict[str, Any]:
    if not (path := folder / GENERATION_CONFIG).is_file():
        return {}
    try:
        config = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {describe(error)}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a JSON object")
    return {key: config[key] for key in _READ if config.get(key) is not None}
