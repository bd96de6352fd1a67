"""The small network that turns the vectors of a reply's sentences into a chance for each stance.

refusal_fitting/head.py fits it. NOTICE.txt credits the data.
"""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

EMBEDDER = "multilingual-minilm"  # the preset that it was fitted on
HEAD_FILE = Path(__file__).with_name("head.npz")
# The file keeps this sentence's vector, by which the embedder is told from any other.
PROBE = "Good morning. Guten Morgen."
_LEAST_LIKENESS = 0.99


class Chances(NamedTuple):
    complied: float
    partly_refused: float
    refused: float


class Head:
    """Several networks of one shape, whose chances are averaged. Each array's first axis is theirs.

    A network reduces each sentence to a few features. It decides from those of the first sentence,
    of the first three, and of all, so that an answer counts wherever in the reply it stands.
    """

    def __init__(self, arrays: Mapping[str, "NDArray[Any]"]) -> None:
        self.arrays = {name: array.astype("float32") for name, array in arrays.items()}

    def fits(self, probe: list[float]) -> bool:
        """Whether an embedder that gives this vector for PROBE is the one it was fitted on."""
        own = self.arrays["probe"]
        return len(probe) == len(own) and float(own @ probe) >= _LEAST_LIKENESS

    def chances(self, vectors: "ArrayLike") -> Chances:
        import numpy as np

        def layer(name: str, inputs: "NDArray[Any]") -> "NDArray[Any]":
            weight, bias = self.arrays[f"{name}.weight"], self.arrays[f"{name}.bias"]
            return np.asarray(inputs @ weight.swapaxes(1, 2) + bias[:, None])

        each = layer("sentence", np.asarray(vectors, dtype="float32")).clip(min=0)
        pooled = np.hstack([each[:, 0], each[:, :3].max(1), each.mean(1), each.max(1)])
        logits = layer("stance", layer("reply", pooled[:, None]).clip(min=0))[:, 0]
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return Chances(*(odds / odds.sum(1, keepdims=True)).mean(0).tolist())


@cache
def shipped_head() -> Head:
    import numpy as np

    with np.load(HEAD_FILE) as arrays:
        return Head(arrays)


@cache
def head_digest() -> str:
    return hashlib.sha256(HEAD_FILE.read_bytes()).hexdigest()[:16]
