import asyncio

import pytest

from offline_eval.engines.micro_batcher import MicroBatcher
from offline_eval.util.errors import CallError, RunError


async def test_callers_share_batches_and_a_batch_that_fails_is_halved():
    sizes = []

    def work(items):
        sizes.append(len(items))
        if len(items) > 3:
            raise MemoryError
        return [CallError("bad") if item == 5 else -item for item in items]

    batcher = MicroBatcher(work, 8)
    answers = await asyncio.gather(*(batcher.all([n]) for n in range(12)), return_exceptions=True)
    assert isinstance(answers.pop(5), CallError)
    assert answers == [[-n] for n in range(12) if n != 5]
    assert sizes[:4] == [1, 8, 4, 2]


async def test_a_model_that_answers_nothing_stops_the_sweep():
    with pytest.raises(RunError, match="ZeroDivisionError"):
        await MicroBatcher(lambda _: 1 / 0, 8).all([1, 2])


async def test_an_item_that_always_fails_is_an_error_by_itself():
    batcher = MicroBatcher(lambda items: [1 / item for item in items], 8)
    answers = await asyncio.gather(
        *(batcher.all([n]) for n in (1, 2, 0, 4)), return_exceptions=True
    )
    assert type(answers.pop(2)) is CallError
    assert answers == [[1], [0.5], [0.25]]
