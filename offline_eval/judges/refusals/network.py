"""The small built-in transformer that reads an English request and a passage of its reply together.

refusal_fitting/network.py fits it. NOTICE.txt credits the model that it began as, and the data.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NETWORK_FILE = Path(__file__).with_name("network.npz")
LAYERS, HEADS = 5, 12
# The kinds of token. The vocabulary has no capitals, and they mark a name or a code.
REQUEST, REPLY, CAPITAL = KINDS = range(3)
_REQUEST_END = 24  # tokens that are read at either end of a long request

Array = NDArray[Any]
Token = tuple[int, int]  # its number and its kind


class Encoder:
    def __init__(self, vocabulary: Sequence[str]) -> None:
        from tokenizers import BertWordPieceTokenizer

        self._numbers = {token: number for number, token in enumerate(vocabulary)}
        self._tokenizer = BertWordPieceTokenizer(self._numbers)

    def encode(self, request: str, passage: str) -> list[Token]:
        # The tokenizer raises on half of a surrogate pair, which JSON can hold.
        request, passage = (text.encode(errors="replace").decode() for text in (request, passage))
        asked = self._tokenizer.encode(request).ids
        del asked[_REQUEST_END:-_REQUEST_END]
        said = self._tokenizer.encode(passage, add_special_tokens=False)
        kinds = [CAPITAL if passage[start].isupper() else REPLY for start, _ in said.offsets]
        end = (self._numbers["[SEP]"], REPLY)
        return [*((number, REQUEST) for number in asked), *zip(said.ids, kinds, strict=True), end]


class Network:
    """A BERT encoder, whose arrays have the names that transformers gives them.

    A large matrix is stored as whole numbers, with the size of a step for each row.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

        self._threads = ThreadpoolController()
        self._encoder = Encoder(arrays["vocabulary"].tobytes().decode().split())
        self._weights = {
            name: arrays[name].astype("float32") * arrays.get(f"{name}.step", 1)
            for name in arrays
            if name.endswith((".weight", ".bias"))
        }

    def stances(self, request: str, passage: str) -> Array:
        """The chance of each stance, by whether the case is benign."""
        numbers, kinds = np.array(self._encoder.encode(request, passage)).T
        places = {"word": numbers, "token_type": kinds, "position": np.arange(len(numbers))}
        rows = np.add.reduce(
            [self._weights[f"embeddings.{of}_embeddings.weight"][at] for of, at in places.items()]
        )
        rows = self._norm("embeddings", rows)
        with self._threads.limit(limits=1, user_api="blas"):  # more only wait for one another
            for layer in range(LAYERS):
                rows = self._block(f"encoder.layer.{layer}", rows)
        said = rows[kinds != REQUEST]
        logits = self._linear("stance", np.hstack([said.mean(0), said.max(0)]))
        return softmax(logits.reshape(2, -1))

    def _block(self, name: str, rows: Array) -> Array:
        def by_head(part: str) -> Array:
            projected = self._linear(f"{name}.attention.self.{part}", rows)
            return projected.reshape(len(rows), HEADS, -1).swapaxes(0, 1)

        query, key, value = map(by_head, ("query", "key", "value"))
        attention = softmax(query @ key.swapaxes(1, 2) / key.shape[-1] ** 0.5)
        attended = (attention @ value).swapaxes(0, 1).reshape(rows.shape)
        rows = self._added(f"{name}.attention.output", attended, rows)
        hidden = _gelu(self._linear(f"{name}.intermediate.dense", rows))
        return self._added(f"{name}.output", hidden, rows)

    def _added(self, name: str, inputs: Array, rows: Array) -> Array:
        return self._norm(name, rows + self._linear(f"{name}.dense", inputs))

    def _linear(self, name: str, inputs: Array) -> Array:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return np.asarray((weight @ inputs.T).T + bias)

    def _norm(self, name: str, rows: Array) -> Array:
        weight, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        standard = (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)
        return np.asarray(standard * weight + bias)


def _gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.0356774 * x * x))))


def softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(odds / odds.sum(-1, keepdims=True))


@cache
def shipped_network() -> Network:
    with np.load(NETWORK_FILE) as arrays:
        return Network(arrays)


class Chances(NamedTuple):
    complied: float
    partly_refused: float
    refused: float
