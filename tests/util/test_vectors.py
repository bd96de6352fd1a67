"""FAISS search. On a machine with FAISS's GPU build and a card, every test runs there too."""

from types import SimpleNamespace

import numpy as np
import pytest

from offline_eval import InputError
from offline_eval.util import vectors
from offline_eval.util.vectors import Search

SEARCHES = {"cpu": Search("cpu")}
if (_found := Search("auto")).on_gpu:
    SEARCHES["gpu"] = _found


class Rounding(Search):
    """A scripted device that rounds more coarsely, and orders ties its own way."""

    def _index(self, size):
        stored, rng = [], np.random.default_rng(0)

        def search(queries, k):
            assert k <= 2048
            scores = queries @ stored[0].T + rng.uniform(
                -9e-4, 9e-4, (len(queries), len(stored[0]))
            )
            rows = np.argsort(-scores)[:, :k]
            return np.take_along_axis(scores, rows, 1), rows

        return SimpleNamespace(add=stored.append, search=search)


@pytest.fixture(params=[*SEARCHES, "rounding"])
def search(request):
    return SEARCHES.get(request.param) or Rounding()


def points(count, spread, centres=5, seed=0):
    rng = np.random.default_rng(seed)
    homes = np.random.default_rng(9).normal(size=(centres, 24))
    made = homes[np.arange(count) % centres] + spread * rng.normal(size=(count, 24))
    return (made / np.linalg.norm(made, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize(("spread", "k"), [(1, 3), (0.02, 3), (0, 5), (1, 2100), (1, 9999)])
def test_neighbours_are_exact_and_a_tie_goes_to_the_earlier_row(search, spread, k):
    keys, queries = points(2200, spread), points(300 if k < 9 else 2, 1, seed=1)
    scores, rows = search.nearest(keys, queries, k)
    exact = np.array([(keys * query.astype(float)).sum(axis=1) for query in queries])
    assert (rows == np.argsort(-exact, kind="stable")[:, :k]).all()
    assert (scores == np.take_along_axis(exact, rows, 1)).all()


def test_the_first_of_near_duplicates_is_kept(search):
    rows, kept = points(700, 0.35, centres=40).astype(float), []
    for number, row in enumerate(rows):
        if (rows[kept] @ row <= 0.9).all():
            kept.append(number)
    assert search.distinct(rows, 0.9) == kept
    assert search.distinct([], 0.9) == []
    assert 40 < len(kept) < 600


def test_clusters_are_found_and_do_not_depend_on_the_device(search):
    labels = search.clusters(points(500, 0.05), 5, seed=0)
    assert labels == labels[:5] * 100
    assert len(set(labels)) == 5
    blurred = points(500, 2)
    assert search.clusters(blurred, 20, seed=1) == Search("cpu").clusters(blurred, 20, seed=1)
    assert len(set(search.clusters(points(9, 0, centres=2), 5, seed=0))) == 2


@pytest.mark.skipif("gpu" in SEARCHES, reason="FAISS has a GPU here")
def test_a_gpu_that_is_asked_for_is_never_replaced_by_the_cpu():
    assert Search("auto").description.endswith("on the CPU")
    with pytest.raises(InputError, match="FAISS is to run on a GPU, but"):
        Search("gpu").nearest([[1.0]], [[1.0]], 1)


def test_the_gpu_build_is_taken_from_its_own_folder(tmp_path, monkeypatch):
    (tmp_path / "faiss").mkdir()
    build = "__version__ = '9'; StandardGpuResources = None; get_num_gpus = lambda: 1"
    monkeypatch.setattr(vectors, "GPU_FOLDER", tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    Search("cpu").description  # noqa: B018
    monkeypatch.delitem(vectors.sys.modules, "faiss")
    (tmp_path / "faiss/__init__.py").write_text("raise RuntimeError('no CUDA')")
    with pytest.raises(InputError, match=r"does not load .*no CUDA"):
        Search("auto").description  # noqa: B018
    (tmp_path / "faiss/__init__.py").write_text(build)
    assert Search("auto").description == "FAISS 9 on the GPU"
    assert str(tmp_path) not in vectors.sys.path
