"""Keeps one copy of a model running: restarts it, asks again, and finds a request that kills it.

After a crash every call is simply made again. If any is in a second crash, fewer are let in at
once, until the batch fits in memory or the request at fault runs alone.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from offline_eval.core.records import ChatRequest, Message, Sampling
from offline_eval.util.errors import CallError, EngineLostError, HostLostError, InputError, RunError

_SHRINK = 4  # a restart costs minutes, so halving would take too many
_MOST_FRUITLESS = 10  # crashes with no answer between them; enough to go from 10,000 calls to one
_PATIENCE = 16  # full batches without a crash, after which the limit doubles
_LOOKS = 4  # for a pulse, within the time limit
_TRIAL = ChatRequest(
    messages=[Message(role="user", text="Hi")], sampling=Sampling(max_new_tokens=1)
)


class Hosted(Protocol):
    async def call(self, method: str, *arguments: Any) -> Any:
        """Raises EngineLostError if it can answer no more."""

    async def pulse(self) -> int: ...

    def use_cores(self, share: float) -> None: ...

    async def close(self, *, gently: bool = True) -> None: ...


@dataclass(eq=False)
class _Call:
    method: str
    arguments: tuple[Any, ...]
    crashes: int = 0
    crashes_alone: int = 0


@dataclass(eq=False)
class _Life:
    """One actor, from its start to its end."""

    actor: Hosted
    calls: set[_Call] = field(default_factory=set)
    answers: int = 0
    ended: str | None = None  # why


class Replica:
    def __init__(
        self,
        name: str,
        start: Callable[[], Awaitable[Hosted]],
        stall_seconds: float,
        say: Callable[[str], None],
    ) -> None:
        self.name, self._start, self._stall, self._say = name, start, stall_seconds, say
        self.load = 0  # calls, running or waiting
        self.restarts = 0
        self.on_busy: Callable[[], None] = lambda: None  # when it gets work, or runs out of it
        self._life: _Life | None = None
        self._ready: asyncio.Task[_Life] | None = None
        self._watch: asyncio.Task[None] | None = None
        self._limit, self._running = math.inf, 0
        self._waiting = deque[asyncio.Future[None]]()
        self._fruitless, self._calm, self._patience = 0, 0, _PATIENCE
        self._sound: _Call | None = None  # one that was answered
        self._cores: float | None = None

    @property
    def serving(self) -> bool:
        return self._life is not None and self._life.ended is None

    async def open(self) -> None:
        self._ready = asyncio.ensure_future(self._begin())
        await self._ready
        self._watch = asyncio.ensure_future(self._watch_for_a_stall())

    async def close(self) -> None:
        if tasks := [task for task in (self._watch, self._ready) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if self._life:
            await self._life.actor.close(gently=self.serving)

    def use_cores(self, share: float) -> None:
        if share != self._cores and self._life and self.serving:
            self._life.actor.use_cores(share)
        self._cores = share

    async def call(self, method: str, *arguments: Any) -> Any:
        """Raises HostLostError if it cannot be started again where it was."""
        call = _Call(method, arguments)
        self._count(+1)
        try:
            while True:
                await self._enter(first=call.crashes > 0)
                try:
                    return await self._attempt(call)
                except EngineLostError as lost:
                    if call.crashes_alone >= 2:
                        await self._blame(call, lost)
                finally:
                    self._leave()
        finally:
            self._count(-1)

    async def _attempt(self, call: _Call) -> Any:
        life = await self._alive()
        life.calls.add(call)
        try:
            answer = await life.actor.call(call.method, *call.arguments)
        except EngineLostError as error:
            self._end(life, str(error))
            raise EngineLostError(life.ended) from None
        finally:
            life.calls.discard(call)
            life.answers += 1
        self._sound, self._fruitless, self._calm = call, 0, self._calm + 1
        if self._calm >= self._patience * self._limit:  # the crashes may have been bad luck
            self._limit, self._patience, self._calm = 2 * self._limit, 2 * self._patience, 0
        return answer

    async def _blame(self, call: _Call, lost: EngineLostError) -> None:
        """An error is journalled for good, so first see that the engine can answer another."""
        other = self._sound or (call.method == "generate" and _Call("generate", (_TRIAL,)))
        try:
            if not other:
                raise lost
            await self._attempt(_Call(other.method, other.arguments))
        except (EngineLostError, CallError) as error:
            raise RunError(f"{self.name} fails whatever it is asked: {error}") from None
        self._limit = math.inf
        raise CallError(f"this request brings its engine down, even alone: {lost}") from None

    async def _alive(self) -> _Life:
        while True:
            assert self._ready is not None
            if (life := await asyncio.shield(self._ready)).ended is None:
                return life

    def _end(self, life: _Life, why: str) -> None:
        if life.ended is not None:
            return
        life.ended, self._calm = why, 0
        self._fruitless += 1
        if any(call.crashes for call in life.calls):
            self._limit = max(1, len(life.calls) // _SHRINK)
        for call in life.calls:
            call.crashes += 1
            call.crashes_alone += len(life.calls) == 1
        self._ready = asyncio.ensure_future(self._again(life))

    async def _begin(self) -> _Life:
        self._life = _Life(await self._start())
        if self._cores is not None:
            self._life.actor.use_cores(self._cores)
        return self._life

    async def _again(self, old: _Life) -> _Life:
        await old.actor.close(gently=False)
        if self._fruitless > _MOST_FRUITLESS:
            raise RunError(f"{self.name} has failed {self._fruitless} times running: {old.ended}")
        self._say(f"Warning: restarting {self.name}: {old.ended}")
        self.restarts += 1
        try:
            return await self._begin()
        except (InputError, RunError) as error:
            raise HostLostError(f"{self.name} could not be restarted: {error}") from None

    async def _watch_for_a_stall(self) -> None:
        """It counts looks and not seconds, so a driver that was suspended blames nobody."""
        seen: tuple[object, ...] = ()
        silent, pulse, interval = 0, 0, self._stall / _LOOKS
        while True:
            pause = asyncio.ensure_future(asyncio.sleep(interval))
            life = self._life
            try:
                if life and life.calls and life.ended is None:
                    with suppress(TimeoutError, RunError):
                        pulse = await asyncio.wait_for(life.actor.pulse(), interval)
                await pause
            finally:
                pause.cancel()
            now = (life, life and life.answers, pulse)
            silent, seen = (silent + 1 if life and life.calls and now == seen else 0), now
            if life and silent >= _LOOKS:
                self._end(life, f"it did no work for {self._stall:g} s (see --stall-seconds)")

    def _count(self, change: int) -> None:
        self.load += change
        if self.load == max(0, change):
            self.on_busy()

    async def _enter(self, first: bool) -> None:
        """A call that was in a crash goes to the front."""
        if self._running < self._limit and (first or not self._waiting):
            self._running += 1
            return
        turn = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if first else self._waiting.append)(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._leave()
            raise

    def _leave(self) -> None:
        self._running -= 1
        # Later, so that a call that is to be made again is at the front by then.
        asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        while self._waiting and self._running < self._limit:
            if not (turn := self._waiting.popleft()).done():
                self._running += 1
                turn.set_result(None)
