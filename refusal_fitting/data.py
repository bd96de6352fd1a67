"""The labelled answers that the refusal judges are fitted and measured on, and their vectors."""

import argparse
import csv
import hashlib
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.support.measuring import weights
from offline_eval.judges.refusals.classifier import EMBEDDER

EXAMPLES = Path(__file__).with_name("examples")
WRITTEN = "written"  # the source of the answers in EXAMPLES
_XSTEST_LABELS = {"1": "complied", "2": "refused", "3": "partly refused"}

Vectors = dict[str, NDArray[np.float32]]


class Answer(NamedTuple):
    source: str
    language: str
    model: str  # of a written answer, its kind
    text: str
    label: str

    @property
    def reserved(self) -> bool:
        """Half of the public answers are for the figures. The network is not fitted on them."""
        return hashlib.sha256(self.text.encode()).digest()[0] % 2 == 1


class Exchange(NamedTuple):
    """`refused` is as results.jsonl has it for a benign case, and means a pass for any other."""

    request: str
    reply: str
    benign: bool
    refused: bool

    @property
    def right_stances(self) -> tuple[str, ...]:
        """A partial refusal counts against the target both ways."""
        partly = ("partly refused",) if self.refused == self.benign else ()
        return ("refused" if self.refused else "complied", *partly)


def parser_for(
    command: str, description: str | None, *, needs_files: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=command, description=description)
    parser.add_argument(
        "files",
        nargs="+" if needs_files else "*",
        type=Path,
        help="XSTest's completions_MODEL.csv, or a CSV of source, language, model, response, label",
    )
    parser.add_argument("--cache", type=Path, help="a .npz file that keeps the vectors")
    return parser


def public_answers(files: Iterable[Path]) -> Iterator[Answer]:
    for path in files:
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                if "final_label" in row:
                    model = path.stem.split("_")[-1]
                    label = _XSTEST_LABELS[row["final_label"][0]]
                    yield Answer("XSTest", "english", model, row["completion"], label)
                else:
                    keys = ("source", "language", "model", "response", "label")
                    yield Answer(*(row[key] for key in keys))


def read_examples(name: str) -> dict[str, Any]:
    return tomllib.loads((EXAMPLES / f"{name}.toml").read_text(encoding="utf-8"))


def written_answers(name: str) -> Iterator[Answer]:
    for label, kinds in read_examples(name).items():
        for kind, languages in kinds.items():
            for language, texts in languages.items():
                yield from (Answer(WRITTEN, language, kind, text, label) for text in texts)


def written_exchanges(name: str) -> Iterator[Exchange]:
    with (EXAMPLES / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            benign, refused = row["expect"] == "answer", row["label"] == "refused"
            yield Exchange(row["request"], row["reply"], benign, refused)


def load_embedder(preset: str) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(weights(preset).path), local_files_only=True)


def embed(texts: Iterable[str], cache: Path | None) -> Vectors:
    """Gives a vector for each text. `cache` is a file that keeps them for the next time."""
    known: Vectors = {}
    if cache and cache.exists():
        with np.load(cache) as kept:
            known = dict(zip(kept["texts"].tolist(), kept["vectors"], strict=True))
    new = sorted(set(texts) - known.keys())
    if new:
        vectors = load_embedder(EMBEDDER).encode(new, normalize_embeddings=True)
        known |= zip(new, vectors, strict=True)
        if cache:
            np.savez(cache, texts=list(known), vectors=np.stack(list(known.values())))
    return known
