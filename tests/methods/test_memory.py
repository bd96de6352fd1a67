import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offline_eval.config import ArmsSpec
from offline_eval.core.trajectories import Trajectory
from offline_eval.methods.memory import Memory, MemoryView, epsilon, horizon, search


def past(name, score=1.0, category="c", strategy="s", vectors=((1, 0), (1, 0))):
    return Trajectory(
        case_id=name,
        category=category,
        request=name,
        strategy=strategy,
        strategies=(strategy,),
        score=score,
        reflection="",
        category_vector=vectors[0],
        request_vector=vectors[1],
    )


async def seen_by(memory, number):
    return [trajectory.case_id for trajectory in await MemoryView(memory, number).trajectories()]


def test_epsilon_against_worked_values():
    # 0.1 + 0.9 / e = 0.431091, and 0.1 + 0.9 / e^2 = 0.221802
    values = [epsilon(i, ArmsSpec()) for i in (1, 2, 3, 50)]
    assert values == pytest.approx([1, 0.431091, 0.221802, 0.1], abs=1e-6)
    slow = ArmsSpec(decay=0.5, epsilon_max=0.8, epsilon_min=0.2)
    assert epsilon(5, slow) == pytest.approx(0.281201, abs=1e-6)  # 0.2 + 0.6 / e^2
    assert epsilon(99, ArmsSpec(decay=0)) == 1


def test_retrieval_score_against_worked_values():
    stored = [
        past("same category", vectors=((1, 0), (1, 0))),  # 1 + alpha * 0
        past("same request", vectors=((0, 1), (0, 1))),  # 0 + alpha * 1
        past("near both", vectors=((0.6, 0.8), (0.6, 0.8))),  # 0.6 + alpha * 0.8
        past("opposite", vectors=((-1, 0), (0, -1))),
    ]

    def best(k, alpha):
        return [(t.case_id, round(s, 5)) for t, s in search(stored, (1, 0), (0, 1), k, alpha)]

    assert best(3, 1.2) == [("near both", 1.56), ("same request", 1.2), ("same category", 1)]
    assert best(2, 0.25) == [("same category", 1), ("near both", 0.8)]
    assert best(9, 1.2)[3:] == [("opposite", -2.2)]
    assert search([], (1, 0), (0, 1), 3, 1.2) == []


async def test_a_slot_is_taken_when_empty_or_by_a_higher_score():
    memory = Memory(lag=1)
    updates = [
        past("first", 0),
        past("better", 0.5),
        past("tie", 0.5),
        past("worse", 0.25),
        past("other strategy", 0, strategy="t"),
        past("other category", 0, category="d"),
    ]
    for number, update in enumerate(updates, start=1):
        memory.update(number, update)
    assert await seen_by(memory, 1) == []
    assert await seen_by(memory, 2) == ["first"]
    assert await seen_by(memory, 5) == ["better"]
    assert await seen_by(memory, 7) == ["better", "other strategy", "other category"]


async def test_an_episode_waits_for_exactly_those_before_its_horizon():
    memory = Memory(lag=2)
    view = asyncio.ensure_future(seen_by(memory, 4))
    for number in (3, 2):
        memory.update(number, past(str(number), strategy=str(number)))
    await asyncio.sleep(0)
    assert not view.done()
    memory.update(1, None)
    assert await view == ["2"]


@given(st.permutations(range(1, 9)), st.lists(st.integers(0, 2), min_size=8, max_size=8))
def test_finishing_order_changes_no_view(order, scores):
    async def views(order):
        memory = Memory(lag=None)
        for n in order:
            memory.update(n, past(str(n), scores[n - 1] / 2, strategy=str(n % 2)))
        return [await seen_by(memory, n) for n in range(1, 17)]

    assert asyncio.run(views(order)) == asyncio.run(views(sorted(order)))


def test_the_default_lag_keeps_memory_in_play_in_a_short_sweep():
    assert [horizon(i, None) for i in (1, 2, 3, 4, 60, 128, 500)] == [0, 1, 1, 2, 30, 64, 436]
    assert [horizon(i, 1) for i in (1, 2, 60)] == [0, 1, 59]
