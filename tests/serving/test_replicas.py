"""Routing among copies of a model, and the sharing of cores."""

import asyncio
from collections import Counter

import pytest

from offline_eval.serving.replicas import Replica, Replicas, homes, share_cores
from offline_eval.util.errors import CallError, EngineLostError


class Fake:
    def __init__(self, name, log):
        self.name, self.log, self.dead, self.shares = name, log, False, []

    async def call(self, method, text):
        await asyncio.sleep(0.001)
        self.dead |= text.startswith("poison")
        await asyncio.sleep(0.001)
        if self.dead:
            raise EngineLostError("gone")
        self.log.append((text, self.name))
        return text

    def use_cores(self, share):
        self.shares.append(share)

    async def close(self, gently=True):
        pass


async def opened(count, log):
    async def start(name):
        return Fake(name, log)

    copies = [Replica(str(n), lambda n=n: start(n), 600, lambda _: None) for n in range(count)]
    for copy in copies:
        await copy.open()
    return copies


async def test_an_episode_stays_on_one_copy_and_episodes_are_spread():
    copies = await opened(4, log := [])
    engine = Replicas(copies, print)

    async def episode(number):
        homes.set({})
        for _ in range(5):
            await engine.render(str(number))
            await asyncio.sleep(0.0002 * (number % 3))

    await asyncio.gather(*map(episode, range(32)))
    await asyncio.gather(*(copy.close() for copy in copies))
    assert len(set(log)) <= 32 + 12  # of 160 calls; one moves only when its copy is far behind
    assert all(30 <= calls <= 50 for calls in Counter(copy for _, copy in log).values())


@pytest.mark.parametrize("poisons", [1, 3])
async def test_only_the_requests_that_kill_an_engine_fail_and_in_few_restarts(poisons):
    (copy,) = await opened(1, log := [])
    texts = [f"poison {n}" if n in (5, 130, 131)[:poisons] else str(n) for n in range(256)]
    found = await asyncio.gather(*(copy.call("render", t) for t in texts), return_exceptions=True)
    await copy.close()
    assert [type(a) if "poison" in t else a for t, a in zip(texts, found, strict=True)] == [
        CallError if "poison" in text else text for text in texts
    ]
    assert copy.restarts <= 7 * poisons
    assert len(set(log)) == 256 - poisons


async def test_a_busy_engine_gets_an_idle_ones_cores():
    first, second = copies = await opened(2, [])
    share_cores(dict.fromkeys(copies, 0.5))
    await first.call("render", "alone")
    await asyncio.gather(first.call("render", "one"), second.call("render", "two"))
    await asyncio.gather(*(copy.close() for copy in copies))
    assert first._process.actor.shares == [1, 0.5]
    assert second._process.actor.shares == [0.5, 1]
