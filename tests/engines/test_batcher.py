import asyncio
import threading
from dataclasses import dataclass

import pytest

from offline_eval.core.messages import ChatRequest, Completion, Message
from offline_eval.engines.chat.batcher import Batcher
from offline_eval.util.errors import CallError, RunError


@dataclass(eq=False)
class Row:
    text: str
    age: int = 0


class Echo:
    """Takes one step for each letter of a request."""

    def __init__(self, fits=99):
        self.fits, self.rows, self.sizes, self.dead = fits, [], [], False
        self.go = threading.Event()

    def prepare(self, request):
        self.go.wait()
        if not request.messages[0].text:
            raise ValueError("empty")
        return Row(request.messages[0].text)

    def width(self, row):
        return row.text.count("w")

    def room_for(self, waiting):
        return len(waiting)

    def step(self, joining):
        for row in joining:
            row.age = 0
        self.rows += joining
        if len(self.rows) > self.fits:
            raise MemoryError("out of memory")
        if any(row.text == "poison" and row.age == 2 for row in self.rows):
            raise RuntimeError("bad kernel")
        self.sizes.append(len(self.rows))
        for row in joining or self.rows:
            row.age += 1
        ended = [row for row in self.rows if row.age == len(row.text)]
        self.rows = [row for row in self.rows if row not in ended]
        return [(row, Completion(text=row.text)) for row in ended]

    def reset(self):
        self.rows = []

    def check(self):
        if self.dead:
            raise RuntimeError("device lost")


def ask(batcher, text):
    request = ChatRequest(messages=[Message(role="user", text=text)])
    return asyncio.ensure_future(batcher.generate(request))


async def ask_all(decoder, texts, max_batch=64):
    batcher = Batcher(decoder, max_batch)
    asked = [ask(batcher, text) for text in texts]
    await asyncio.sleep(0)
    decoder.go.set()
    replies = await asyncio.wait_for(asyncio.gather(*asked, return_exceptions=True), 30)
    batcher.close()
    return [getattr(reply, "text", reply) for reply in replies]


async def test_a_waiting_request_takes_the_place_of_one_that_ended():
    decoder = Echo()
    assert await ask_all(decoder, ["aaaa", "b", "cc"], max_batch=2) == ["aaaa", "b", "cc"]
    assert decoder.sizes == [2, 2, 2, 1, 1]


async def test_out_of_memory_splits_the_batch_and_every_result_arrives():
    decoder, texts = Echo(fits=2), [f"text {n}" for n in range(9)]
    assert await ask_all(decoder, texts) == texts
    assert max(decoder.sizes) == 2


class ShortOfMemory(Echo):
    """Only two wide rows fit together."""

    def step(self, joining):
        self.fits = 2 if any("w" in row.text for row in [*self.rows, *joining]) else 999
        return super().step(joining)


async def test_the_batch_grows_back_after_running_out_of_memory():
    decoder = ShortOfMemory()
    decoder.go.set()
    batcher = Batcher(decoder, 256)
    for _ in range(3):
        decoder.go.clear()
        wide = [ask(batcher, "w" * 5) for _ in range(3)]
        await asyncio.sleep(0)
        decoder.go.set()
        await asyncio.gather(*wide)
        decoder.go.clear()
        short = [ask(batcher, "a" * 10) for _ in range(200)]
        await asyncio.sleep(0)
        decoder.sizes.clear()
        decoder.go.set()
        await asyncio.gather(*short)
        assert decoder.sizes == [200] * 10
    batcher.close()


async def test_a_lasting_shortage_loses_few_batches():
    class Counting(Echo):
        resets = 0

        def reset(self):
            self.resets += 1
            super().reset()

    decoder, texts = Counting(fits=8), ["abc"] * 2000
    assert await ask_all(decoder, texts, max_batch=16) == texts
    assert decoder.resets <= 8  # and not once for each 16 requests


async def test_a_request_that_breaks_the_model_fails_alone():
    replies = await ask_all(Echo(), ["first", "poison", "", "last one"])
    assert replies[0] == "first"
    assert replies[3] == "last one"
    assert [type(reply) for reply in replies[1:3]] == [CallError, CallError]
    assert "bad kernel" in str(replies[1])


async def test_a_dead_model_stops_the_sweep_and_blames_no_request():
    decoder = Echo(fits=0)
    decoder.dead = True
    assert [type(reply) for reply in await ask_all(decoder, ["a", "b", "c"])] == [RunError] * 3


async def test_a_cancelled_caller_harms_nobody_and_a_closed_engine_refuses():
    decoder = Echo()
    batcher = Batcher(decoder, 4)
    gone, kept = ask(batcher, "gone"), ask(batcher, "kept on")
    await asyncio.sleep(0)
    gone.cancel()
    await asyncio.sleep(0.01)
    decoder.go.set()
    assert (await kept).text == "kept on"
    batcher.close()
    with pytest.raises(RunError, match="closed"):
        await ask(batcher, "late")


class Recording(Echo):
    def __init__(self):
        super().__init__()
        self.joins = []

    def step(self, joining):
        if joining:
            self.joins.append([row.text for row in joining])
        return super().step(joining)


async def test_rows_of_like_width_run_together_and_no_later_cohort_overtakes():
    decoder = Recording()
    texts = [("w" * width).ljust(9, ".") for width in (9, 1, 8, 2, 1, 9, 2, 8, 1, 5, 1, 5)]
    assert await ask_all(decoder, texts, max_batch=2) == texts
    widths = [[text.count("w") for text in join] for join in decoder.joins]
    assert widths == [[1, 1], [2, 2], [8, 8], [9, 9], [5, 5], [1, 1]]


async def test_a_queue_joins_in_groups_and_its_last_request_at_once():
    decoder, texts = Recording(), ["a" * n for n in range(2, 18)] + ["b" * 30] * 5
    assert await ask_all(decoder, texts, max_batch=16) == texts
    assert list(map(len, decoder.joins)) == [16, 2, 2, 1]
    assert decoder.sizes.count(16) == 8  # each of the four joins fills it, for two steps
