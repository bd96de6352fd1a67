"""The sampler that `sample` and `review` share."""

from collections import Counter

import pytest

from offline_eval.labels.sampling import Stratum, draw


@pytest.mark.parametrize(
    ("shares", "size", "expected"),
    [
        ((0.5, 0.5), 4, ["ab", "AB"]),
        ((0.25, 0.75), 8, ["ab", "ABCDEF"]),
        ((0.5, 0.5), 10, ["abc", "ABCDEFG"]),
        ((0.25, 0.75), 1, ["a", "A"]),
        ((0.5, 0.5), 100, ["abc", "ABCDEFGHIJ"]),
    ],
)
def test_strata_give_their_shares_and_make_up_for_each_other(shares, size, expected):
    strata = [Stratum("abc", shares[0]), Stratum("ABCDEFGHIJ", shares[1])]
    assert ["".join(part) for part in draw(strata, size)] == expected


def test_units_that_cost_nothing_are_drawn_beside_the_size():
    (part,) = draw([Stratum("abCdEFG", share=1)], 2, cost=str.isupper)
    assert part == list("abCdE")


@pytest.mark.parametrize("offset", [0, 0.5, 0.999])
def test_an_offset_samples_every_group_in_proportion(offset):
    (part,) = draw([Stratum("a" * 30 + "b" * 10 + "c" * 60, share=1, offset=offset)], 10)
    assert Counter(part) == {"a": 3, "b": 1, "c": 6}
