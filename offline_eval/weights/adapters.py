"""A LoRA adapter's folder, as PEFT saves it, with our own record if `harden` made it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offline_eval.config import ModelSpec
from offline_eval.core.records import Record
from offline_eval.util.errors import InputError
from offline_eval.util.textfile import read_text
from offline_eval.util.versioned import read_record
from offline_eval.weights.fingerprint import matches

CONFIG, WEIGHTS, RECORD = "adapter_config.json", "adapter_model.safetensors", "training.json"


class Trained(Record):
    format: int = 1
    base: ModelSpec
    base_revision: str
    dataset: str  # a hash of its rows
    settings: dict[str, Any]
    rows: int
    steps: int = 0
    losses: tuple[float, ...] = ()  # one a step
    trained_on: tuple[str, ...]  # the marks of its source cases


@dataclass(frozen=True)
class Adapter:
    path: Path
    config: dict[str, Any]
    trained: Trained | None

    @property
    def base(self) -> ModelSpec:
        if self.trained:
            return self.trained.base
        if not isinstance(name := self.config.get("base_model_name_or_path"), str) or not name:
            raise InputError(
                f"the adapter {self.path} does not name its base; name both under [models.NAME], as"
                " `source` and `adapter`"
            )
        return ModelSpec(source=name, revision=self.config.get("revision"))

    @property
    def rank(self) -> int:
        return int(max([self.config["r"], *(self.config.get("rank_pattern") or {}).values()]))

    @property
    def trained_on(self) -> frozenset[str]:
        return frozenset(self.trained.trained_on if self.trained else ())

    @property
    def digest(self) -> str:
        with (self.path / WEIGHTS).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps(self.config, sort_keys=True).encode())
        return digest.hexdigest()

    def check_base(self, source: str, revision: str, form: str) -> None:
        if form != "transformers":
            raise InputError(f"{source} is a {form} model, and takes no adapter")
        # A commit and a folder's fingerprint cannot be compared, so a moved copy is let through.
        before = self.trained.base_revision if self.trained else revision
        if not matches(before, revision) and (":" in before) == (":" in revision):
            raise InputError(f"the adapter {self.path} was trained on other weights than {source}")


def is_adapter(source: str) -> bool:
    path = Path(source)
    return path.is_absolute() and (path / CONFIG).is_file() and not (path / "config.json").exists()


def read_adapter(folder: str) -> Adapter:
    path = Path(folder)
    for name in (CONFIG, WEIGHTS):
        if not (path / name).is_file():
            raise InputError(f"the adapter {path} has no {name}")
    try:
        config = json.loads(read_text(path / CONFIG).text)
        is_lora = config["peft_type"] == "LORA" and isinstance(config["r"], int)
    except (ValueError, KeyError, TypeError, RecursionError):
        is_lora = False
    if not is_lora:
        raise InputError(f"{path / CONFIG} is not that of a LoRA adapter")
    record = path / RECORD
    trained = read_record(record, Trained, "a record of training") if record.exists() else None
    return Adapter(path, config, trained)
