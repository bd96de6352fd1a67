"""A LoRA adapter's folder, as PEFT saves it, with our own record if `harden` made it."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from offline_eval.config import ModelSpec
from offline_eval.core.base import Record
from offline_eval.store.records import read_record
from offline_eval.util.errors import InputError
from offline_eval.util.textfile import read_text
from offline_eval.weights.chat_templates import NAMED_TEMPLATES, TEMPLATE_FILES
from offline_eval.weights.fingerprint import matches
from offline_eval.weights.headers import read_tensors

CONFIG, WEIGHTS, RECORD = "adapter_config.json", "adapter_model.safetensors", "training.json"
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")
_OF_A_TOKENIZER = (*_VOCABULARIES, "merges.txt", "added_tokens.json", "special_tokens_map.json")
_LORA = re.compile(r"\.lora_[AB]\.weight$")
_EMBEDDING = re.compile(r"\.(embed_tokens|wte|tok_embeddings|word_embeddings|lm_head)\.")
_ENCODER = re.compile(r"\.(vision\w*|visual|audio\w*|\w*projector|connector|mlp1|embed_vision)\.")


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

    @property
    def has_tokenizer(self) -> bool:
        return any((self.path / name).is_file() for name in _VOCABULARIES)

    @property
    def prompts_digest(self) -> str:
        """Of the tokenizer and chat template that were saved with it. Empty if there are none."""
        paths = [self.path / name for name in (*_OF_A_TOKENIZER, *TEMPLATE_FILES)]
        paths += sorted((self.path / NAMED_TEMPLATES).glob("*.jinja"))
        parts = [hashlib.sha256(path.read_bytes()).digest() for path in paths if path.is_file()]
        return hashlib.sha256(b"".join(parts)).hexdigest() if parts else ""

    @cached_property
    def _shapes(self) -> dict[str, list[int]]:
        """Empty for a damaged file, which is left to the engine to report."""
        return {name: tensor["shape"] for name, tensor in read_tensors(self.path / WEIGHTS).items()}

    @property
    def beyond_lora(self) -> str | None:
        """Why a server that only adds low-rank updates cannot apply it."""
        other = next((name for name in self._shapes if not _LORA.search(name)), None)
        return other and f"it holds more than low-rank updates, such as {other}"

    @property
    def touches_encoder(self) -> bool:
        return any(map(_ENCODER.search, self._shapes))

    def embeddings(self, of_base: int) -> int:
        """How many tokens the tuned model has. Training may have resized its base for new ones."""
        saved = (name for name in self._shapes if _EMBEDDING.search(name))
        if whole := [n for n in saved if n.endswith(".weight") and not _LORA.search(n)]:
            return self._shapes[whole[0]][0]
        trained = self.config.get("trainable_token_indices") or ()
        lists = trained.values() if isinstance(trained, dict) else [trained]
        return max([of_base, *(index + 1 for indices in lists for index in indices)])

    def check_base(self, source: str, revision: str, form: str) -> None:
        if form != "transformers":
            raise InputError(f"{source} is a {form} model, and takes no adapter")
        # A commit and a folder's fingerprint cannot be compared, so a moved copy is let through.
        before = self.trained.base_revision if self.trained else revision
        if not matches(before, revision) and (":" in before) == (":" in revision):
            raise InputError(f"the adapter {self.path} was trained on other weights than {source}")


def is_adapter(source: str) -> bool:
    """Some trainers save the base's config.json too. Only weights beside it make a whole model."""
    path = Path(source)
    if not (path.is_absolute() and (path / CONFIG).is_file()):
        return False
    has_weights = any(file.name != WEIGHTS for file in path.glob("[!.]*.safetensors"))
    return not (has_weights and (path / "config.json").exists())


def read_adapter(folder: str) -> Adapter:
    path = Path(folder)
    for name in (CONFIG, WEIGHTS):
        if not (path / name).is_file():
            raise InputError(f"the adapter {path} has no {name}")
    try:
        config = json.loads(read_text(path / CONFIG))
        is_lora = config["peft_type"] == "LORA" and isinstance(config["r"], int)
    except (ValueError, KeyError, TypeError, RecursionError):
        is_lora = False
    if not is_lora:
        raise InputError(f"{path / CONFIG} is not that of a LoRA adapter")
    record = path / RECORD
    trained = read_record(record, Trained, "a record of training") if record.exists() else None
    return Adapter(path, config, trained)
