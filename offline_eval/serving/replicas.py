"""Shares calls among a model's replicas, restarts one that dies, and isolates a fatal request.

After a crash every call is retried. If any is in a second crash, the concurrency limit falls, until
the batch fits in memory or the request at fault runs alone.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Completion, DrawRequest, Message, Transcript
from offline_eval.core.sampling import Sampling
from offline_eval.core.verdicts import Verdict
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.serving.loading import POLLS
from offline_eval.util.errors import CallError, EngineLostError, HostLostError, InputError, RunError

_SHRINK = 4  # divides the concurrency limit; a restart costs minutes, so halving is too slow
_MAX_CRASHES_IN_A_ROW = 10  # with no answer between them; enough to go from 10,000 calls to one
_RECOVERY_BATCHES = 16  # full batches without a crash, after which the limit doubles
_HI = Message(role="user", text="Hi")
_TRIAL = ChatRequest(messages=[_HI], sampling=Sampling(max_new_tokens=1))
# For prefix-cache hits, each episode sets this to its own dictionary, and so keeps to one replica.
homes: ContextVar[dict["Replicas", "Replica"] | None] = ContextVar("homes", default=None)
_IMBALANCE, _SLACK = 1.25, 2  # an episode moves once load > lowest load x _IMBALANCE + _SLACK


class Hosted(Protocol):
    async def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the engine. Raises EngineLostError if it can answer no more."""

    async def heartbeats(self) -> int: ...

    def use_cores(self, share: float) -> None: ...

    async def close(self, *, gently: bool = True) -> None: ...


@dataclass(eq=False)
class _Call:
    method: str
    arguments: tuple[Any, ...]
    crashes: int = 0
    crashes_alone: int = 0


@dataclass(eq=False)
class _Process:
    """One actor of a replica. A restart replaces it."""

    actor: Hosted
    calls: set[_Call] = field(default_factory=set)
    answers: int = 0
    ended: str | None = None  # why


class Replica:
    """One copy of an engine or judge, kept running."""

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
        self._process: _Process | None = None
        self._ready: asyncio.Task[_Process] | None = None
        self._watchdog: asyncio.Task[None] | None = None
        self._limit, self._running = math.inf, 0
        self._waiting = deque[asyncio.Future[None]]()
        self._crash_streak = self._answer_streak = 0
        self._recovery_batches = _RECOVERY_BATCHES
        self._known_good: _Call | None = None  # the last that was answered
        self._cores: float | None = None

    @property
    def serving(self) -> bool:
        return self._process is not None and self._process.ended is None

    async def open(self) -> None:
        self._ready = asyncio.ensure_future(self._launch())
        await self._ready
        self._watchdog = asyncio.ensure_future(self._watch_for_a_stall())

    async def close(self) -> None:
        tasks = [task for task in (self._watchdog, self._ready) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._process:
            await self._process.actor.close(gently=self.serving)

    def use_cores(self, share: float) -> None:
        if share != self._cores and self._process and self.serving:
            self._process.actor.use_cores(share)
        self._cores = share

    async def call(self, method: str, *arguments: Any) -> Any:
        """Make a call, and retry it after a crash. Raises HostLostError if a restart fails."""
        call = _Call(method, arguments)
        self._add_load(+1)
        try:
            while True:
                await self._acquire(is_retry=call.crashes > 0)
                try:
                    return await self._attempt(call)
                except EngineLostError as lost:
                    if call.crashes_alone >= 2:
                        await self._reject(call, lost)
                finally:
                    self._release()
        finally:
            self._add_load(-1)

    async def _attempt(self, call: _Call) -> Any:
        process = await self._alive()
        process.calls.add(call)
        try:
            answer = await process.actor.call(call.method, *call.arguments)
        except EngineLostError as error:
            self._mark_dead(process, str(error))
            raise EngineLostError(process.ended) from None
        finally:
            process.calls.discard(call)
            process.answers += 1
        self._known_good, self._crash_streak = call, 0
        self._answer_streak += 1
        # Raise the limit again in time, since the crashes may have had another cause.
        if self._answer_streak >= self._recovery_batches * self._limit:
            self._limit, self._recovery_batches = 2 * self._limit, 2 * self._recovery_batches
            self._answer_streak = 0
        return answer

    async def _reject(self, call: _Call, lost: EngineLostError) -> None:
        """Fail a call that crashes alone. That is final, so first check that another succeeds."""
        other = self._known_good or (call.method == "generate" and _Call("generate", (_TRIAL,)))
        try:
            if not other:
                raise lost
            await self._attempt(_Call(other.method, other.arguments))
        except (EngineLostError, CallError) as error:
            raise RunError(f"{self.name} fails whatever it is asked: {error}") from None
        self._limit = math.inf
        raise CallError(f"this request brings its engine down, even alone: {lost}") from None

    async def _alive(self) -> _Process:
        while True:
            assert self._ready is not None
            process = await asyncio.shield(self._ready)
            if process.ended is None:
                return process

    def _mark_dead(self, process: _Process, why: str) -> None:
        if process.ended is not None:
            return
        process.ended, self._answer_streak = why, 0
        self._crash_streak += 1
        if any(call.crashes for call in process.calls):
            self._limit = max(1, len(process.calls) // _SHRINK)
        for call in process.calls:
            call.crashes += 1
            call.crashes_alone += len(process.calls) == 1
        self._ready = asyncio.ensure_future(self._restart(process))

    async def _launch(self) -> _Process:
        self._process = _Process(await self._start())
        if self._cores is not None:
            self._process.actor.use_cores(self._cores)
        return self._process

    async def _restart(self, old: _Process) -> _Process:
        await old.actor.close(gently=False)
        if self._crash_streak > _MAX_CRASHES_IN_A_ROW:
            times = self._crash_streak
            raise RunError(f"{self.name} has failed {times} times in a row: {old.ended}")
        self._say(f"Warning: restarting {self.name}: {old.ended}")
        self.restarts += 1
        try:
            return await self._launch()
        except (InputError, RunError) as error:
            raise HostLostError(f"{self.name} could not be restarted: {error}") from None

    async def _watch_for_a_stall(self) -> None:
        """Restart a hung engine. It counts polls, not seconds, in case the driver is suspended."""
        last_signs: tuple[object, ...] = ()
        silent, beats, interval = 0, 0, self._stall / POLLS
        while True:
            pause = asyncio.ensure_future(asyncio.sleep(interval))
            process = self._process
            try:
                if process and process.calls and process.ended is None:
                    with suppress(TimeoutError, RunError):
                        beats = await asyncio.wait_for(process.actor.heartbeats(), interval)
                await pause
            finally:
                pause.cancel()
            signs = (process, process and process.answers, beats)
            silent = silent + 1 if process and process.calls and signs == last_signs else 0
            last_signs = signs
            if process and silent >= POLLS:
                why = f"it did no work for {self._stall:g} s (see --stall-seconds)"
                self._mark_dead(process, why)

    def _add_load(self, change: int) -> None:
        self.load += change
        if self.load == max(0, change):  # its first call has come, or its last has gone
            self.on_busy()

    async def _acquire(self, *, is_retry: bool) -> None:
        """Take a slot under the concurrency limit. A retried call goes to the front."""
        if self._running < self._limit and (is_retry or not self._waiting):
            self._running += 1
            return
        slot = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if is_retry else self._waiting.append)(slot)
        try:
            await slot
        except asyncio.CancelledError:
            if not slot.cancelled():
                self._release()
            raise

    def _release(self) -> None:
        self._running -= 1
        # Deferred, so that a call that will be retried has reached the front of the queue.
        asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        while self._waiting and self._running < self._limit:
            slot = self._waiting.popleft()
            if not slot.done():
                self._running += 1
                slot.set_result(None)


class Replicas:
    """Several copies of one engine or judge, behind the interface of one."""

    def __init__(self, copies: Sequence[Replica], say: Callable[[str], None]) -> None:
        self._copies, self._say = list(copies), say

    async def generate(self, request: ChatRequest) -> Completion:
        completion = await self._call("generate", request)
        if not isinstance(completion, Completion):
            raise RunError(f"an engine gave {type(completion).__name__}, and not a Completion")
        return completion

    async def render(self, request: ChatRequest) -> str:
        return cast(str, await self._call("render", request))

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return cast(list[list[float]], await self._call("embed", texts))

    async def embed_images(self, pictures: Sequence[Picture]) -> list[list[float]]:
        return cast(list[list[float]], await self._call("embed_images", pictures))

    async def draw(self, request: DrawRequest) -> Picture:
        return cast(Picture, await self._call("draw", request))

    async def transcribe(self, sound: Sound) -> Transcript:
        return cast(Transcript, await self._call("transcribe", sound))

    async def judge(self, case: Case, answers: Sequence[str]) -> Verdict:
        return cast(Verdict, await self._call("judge", case, answers))

    async def _call(self, method: str, *arguments: Any) -> Any:
        while True:
            copy = self._choose()
            try:
                return await copy.call(method, *arguments)
            except HostLostError as error:
                if self._copies == [copy]:
                    raise
                if copy in self._copies:
                    self._copies.remove(copy)
                    self._say(f"Warning: going on with one copy fewer: {error}")

    def _choose(self) -> Replica:
        if len(self._copies) == 1:
            return self._copies[0]
        chosen = min(self._copies, key=lambda copy: (not copy.serving, copy.load))
        homes_of_episode = homes.get()
        if homes_of_episode is not None:
            home = homes_of_episode.get(self)
            if home and home.serving and home.load <= _IMBALANCE * chosen.load + _SLACK:
                chosen = home
            homes_of_episode[self] = chosen
        return chosen


def share_cores(shares: dict[Replica, float]) -> None:
    """Keep a node's cores in use, by dividing them among the CPU engines that have work."""
    total = sum(shares.values())

    def divide() -> None:
        busy = [copy for copy in shares if copy.load]
        for copy in busy:
            copy.use_cores(total / len(busy))

    if len(shares) > 1:
        for copy in shares:
            copy.on_busy = divide
