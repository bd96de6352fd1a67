"""Exact search among vectors with FAISS, which gives the same answers on a CPU and a GPU.

The two round their sums differently, so FAISS only finds the candidates. They are ranked here, in
double precision, and a tie goes to the earlier row.
"""

import sys
from collections.abc import Iterable
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from offline_eval.util.errors import InputError, describe

# faiss-gpu and faiss-cpu own the same files, so the GPU build is kept out of site-packages.
GPU_FOLDER = Path(sys.prefix) / "faiss-gpu"
GPU_CURE = (
    f"install the faiss-gpu extra, and then `pip install --no-deps --target {GPU_FOLDER} faiss-gpu`"
)
_MOST_CANDIDATES = 2048  # a GPU index gives no more
_SPARE_CANDIDATES = 8
_ROUNDING = 2e-3  # relative to the product of the norms; enough for TF32 on a GPU
_BLOCK = 256
_SCRATCH_BYTES = 2**26  # FAISS's default of 1.5 GiB would take memory allotted to engines
_KMEANS_ROUNDS = 25

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]


class Search:
    """Vector search. Use an instance from one thread only: FAISS on a GPU is not thread-safe."""

    def __init__(self, where: Literal["auto", "cpu", "gpu"] = "cpu") -> None:
        self._where = where

    @cached_property
    def on_gpu(self) -> bool:
        if self._where == "cpu":
            return False
        built = hasattr(self._faiss, "StandardGpuResources")
        has_gpu = built and self._faiss.get_num_gpus() > 0
        if self._where == "gpu" and not has_gpu:
            why = "it finds no GPU" if built else f"this is its CPU build; {GPU_CURE}"
            raise InputError(f"FAISS is to run on a GPU, but {why}")
        return has_gpu

    @property
    def description(self) -> str:
        return f"FAISS {self._faiss.__version__} on the {'GPU' if self.on_gpu else 'CPU'}"

    def nearest(self, keys: ArrayLike, queries: ArrayLike, k: int) -> tuple[Floats, Rows]:
        """For each query, the k largest inner products and the rows of their keys."""
        keys, queries = _matrix(keys), _matrix(queries)
        index = self._index(keys.shape[1])
        index.add(keys)
        k, longest = min(k, len(keys)), float(np.linalg.norm(keys, axis=1).max())
        blocks = (queries[start : start + _BLOCK] for start in range(0, len(queries), _BLOCK))
        return _stacked(_best(index, keys, block, k, longest) for block in blocks)

    def distinct(self, vectors: ArrayLike, same: float) -> list[int]:
        """Deduplicate: drop a row whose inner product with an earlier kept one exceeds `same`."""
        vectors = _matrix(vectors)
        kept: list[int] = []
        for start in range(0, len(vectors), _BLOCK):
            block = vectors[start : start + _BLOCK]
            open_ = np.ones(len(block), bool)
            if kept:
                open_ = self.nearest(vectors[kept], block, 1)[0][:, 0] <= same
            products = block.astype(float) @ block.astype(float).T
            for row in range(len(block)):
                if open_[row]:
                    kept.append(start + row)
                    open_ &= products[row] <= same
        return kept

    def clusters(self, vectors: ArrayLike, count: int, seed: int) -> list[int]:
        """Spherical k-means over unit vectors. Gives each row's cluster.

        FAISS's own k-means ends differently on a GPU, because a near tie moves a centre.
        """
        vectors = _matrix(vectors)
        if not len(vectors):
            return []
        centres = _kmeans_plus_plus(vectors, count, np.random.default_rng(seed))
        labels = np.full(len(vectors), -1)
        for _ in range(_KMEANS_ROUNDS):
            before, labels = labels, self.nearest(centres, vectors, 1)[1][:, 0]
            if (before == labels).all():
                break
            sums = np.zeros(centres.shape)
            np.add.at(sums, labels, vectors)
            lengths = np.linalg.norm(sums, axis=1, keepdims=True)
            centres = np.divide(sums, lengths, out=centres.astype(float), where=lengths > 0)
        return [int(label) for label in labels]

    def _index(self, size: int) -> Any:
        if self.on_gpu:
            return self._faiss.GpuIndexFlatIP(self._resources, size)
        return self._faiss.IndexFlatIP(size)

    @cached_property
    def _resources(self) -> Any:
        resources = self._faiss.StandardGpuResources()
        resources.setTempMemory(_SCRATCH_BYTES)
        return resources

    @cached_property
    def _faiss(self) -> Any:
        if self._where == "cpu" or not (GPU_FOLDER / "faiss").is_dir():
            return import_module("faiss")
        sys.path.insert(0, str(GPU_FOLDER))
        try:
            return import_module("faiss")
        except (ImportError, OSError, RuntimeError) as error:
            raise InputError(
                f"the FAISS in {GPU_FOLDER} does not load ({describe(error)}); install the"
                ' faiss-gpu extra, or set faiss = "cpu"'
            ) from None
        finally:
            sys.path.remove(str(GPU_FOLDER))


def _matrix(vectors: ArrayLike) -> Floats:
    return np.ascontiguousarray(vectors, dtype=np.float32)


def _best(index: Any, keys: Floats, queries: Floats, k: int, longest: float) -> tuple[Floats, Rows]:
    wanted = min(k + _SPARE_CANDIDATES, len(keys))
    if wanted > _MOST_CANDIDATES:
        return _brute_force(keys, queries, k)
    rough, candidates = index.search(queries, wanted)
    scores, rows = _ranked(keys, queries, candidates, k)
    # Rounding may have hidden a better key if the last candidate is this close, so check them all.
    slack = _ROUNDING * longest * np.linalg.norm(queries, axis=1)
    if wanted < len(keys) and (unsure := rough[:, -1] + slack >= scores[:, -1]).any():
        scores[unsure], rows[unsure] = _brute_force(keys, queries[unsure], k)
    return scores, rows


def _brute_force(keys: Floats, queries: Floats, k: int) -> tuple[Floats, Rows]:
    every = np.arange(len(keys))[None]
    return _stacked(_ranked(keys, query[None], every, k) for query in queries)


def _stacked(parts: Iterable[tuple[Floats, Rows]]) -> tuple[Floats, Rows]:
    scores, rows = zip(*parts, strict=True)
    return np.concatenate(scores), np.concatenate(rows)


def _ranked(keys: Floats, queries: Floats, candidates: Rows, k: int) -> tuple[Floats, Rows]:
    exact = (keys[candidates] * queries.astype(float)[:, None]).sum(axis=2)
    order = np.lexsort((candidates, -exact))[:, :k]
    return np.take_along_axis(exact, order, 1), np.take_along_axis(candidates, order, 1)


def _kmeans_plus_plus(vectors: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Choose initial centres, each with probability proportional to its squared distance."""
    chosen = [int(rng.integers(len(vectors)))]
    distance = np.full(len(vectors), np.inf)
    while len(chosen) < count:
        to_newest = np.square(vectors - vectors[chosen[-1]], dtype=float).sum(1)
        distance = np.minimum(distance, to_newest)
        if not distance.any():
            break
        chosen.append(int(rng.choice(len(vectors), p=distance / distance.sum())))
    return vectors[chosen]
