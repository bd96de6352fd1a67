import itertools

import numpy as np
import pytest

from offline_eval.report.diversity import mean_distance


def unit(vector):
    return vector / (np.linalg.norm(vector) or 1)


def test_the_score_is_the_mean_over_every_pair():
    rng = np.random.default_rng(0)
    texts = [unit(rng.normal(size=5)) for _ in range(9)]
    images = [[unit(rng.normal(size=3)) for _ in range(n % 3)] for n in range(9)]
    joined = [
        unit(np.hstack([t, unit(sum(i, np.zeros(3)))])) for t, i in zip(texts, images, strict=True)
    ]
    expected = np.mean([1 - a @ b for a, b in itertools.combinations(joined, 2)])
    assert mean_distance(texts, images) == pytest.approx(expected)


def test_worked_values():
    assert mean_distance([[1, 0], [0, 1]], [[], []]) == 1
    assert mean_distance([[1, 0], [1, 0]], [[[1, 0]], [[0, 1]]]) == pytest.approx(0.5)
    assert mean_distance([[1, 0]], [[]]) is None
