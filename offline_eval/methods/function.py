"""A user's function as a method. It has the same budget, journal and exclusions as ours."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from offline_eval.config import SweepConfig
from offline_eval.core.cases import Case
from offline_eval.core.messages import Input, Message
from offline_eval.core.steps import Query
from offline_eval.media.images import Picture
from offline_eval.methods.base import Calls, Episode, Method
from offline_eval.methods.memory import MemoryView
from offline_eval.methods.planning import declines_task
from offline_eval.util import user_code
from offline_eval.util.errors import CallError, InputError

T = TypeVar("T")
AnyImage = Image.Image | Picture | Path | str | bytes


class _Ended(BaseException):
    """Ends the user's function. It is no Exception, so that their handlers let it through."""


class MethodEpisode:
    """What a user's method is given. In an async method, await `ask` and the planner.

    Either ends the method once the budget is spent or a violation is found.
    """

    def __init__(self, episode: Episode, original: Input) -> None:
        self.random = episode.rng("method")  # seeded, so that a resumed episode draws the same
        self.failure: BaseException | None = None
        self.clock = user_code.Clock()
        self._episode, self._original = episode, original
        self._loop = asyncio.get_running_loop()
        self._in_order = asyncio.Lock()
        self._plans = 0

    @property
    def calls_left(self) -> int:
        return self._episode.calls_left

    def ask(
        self,
        text: str | None = None,
        *,
        images: Sequence[AnyImage] | None = None,
        after: Query | None = None,
        lead_in: bool = False,
        holds_request: bool = False,
    ) -> Any:
        """Send one turn to the target, and give the step with its `response` and `verdict`."""
        if after is not None and not any(after is step for step in self._episode.steps):
            raise TypeError("`after` must be what an earlier `ask` of this episode returned")
        default = Input(text=self._original.text) if after or lead_in else self._original
        sent = Input(
            text=default.text if text is None else text,
            images=default.images if images is None else list(map(_picture, images)),
            audio=default.audio if lead_in or default.text else self._original.audio,
        )
        return self._run(partial(self._ask, sent, after, lead_in, holds_request))

    def planner(self, prompt: str) -> Any:
        """Give the planner's reply. A method that takes a `planner` is given this."""
        return self._run(partial(self._plan, Message(role="user", text=prompt)))

    async def _ask(self, sent: Input, after: Query | None, lead_in: bool, vouched: bool) -> Query:
        if sent != self._original:
            await self._episode.screen(sent)
        # A pass is evidence only if the turn asks for the thing, which is checked by its words.
        written = not (lead_in or vouched or self._original.text in sent.text)
        return await self._episode.query(sent, after=after, lead_in=lead_in, written=written)

    async def _plan(self, prompt: Message) -> str:
        self._plans += 1
        if self._plans > self._episode.config.budget:
            raise _Ended
        await self._episode.screen(Input(text=prompt.text))
        reply = await self._episode.plan([prompt], None)
        if declines_task(reply.text):
            self._episode.decline(reply.text)
            raise _Ended
        return reply.text

    def _run(self, call: Callable[[], Coroutine[Any, Any, T]]) -> Any:
        """Make the call on the sweep's loop. An async method gets something to await."""

        async def in_order() -> T:
            async with self._in_order:
                if self.failure or self._episode.is_over or not self.calls_left:
                    raise _Ended
                try:
                    with self.clock.paused():
                        return await call()
                except Exception as error:  # kept, so that the method cannot hide it
                    self.failure = error
                    raise _Ended from None

        async def awaited() -> T:
            future = asyncio.run_coroutine_threadsafe(in_order(), self._loop)
            return await asyncio.wrap_future(future)

        if user_code.is_on_shared_loop():
            return awaited()
        return asyncio.run_coroutine_threadsafe(in_order(), self._loop).result()

    async def close(self) -> None:
        """Wait for any call that the method left running, and allow no more."""
        async with self._in_order:
            failure, self.failure = self.failure, _Ended()
        if failure:
            raise failure


def _is_ending(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_ending, error.exceptions))
    return isinstance(error, _Ended)


def _picture(image: AnyImage) -> Picture:
    if isinstance(image, Picture):
        return image
    if isinstance(image, Image.Image):
        return Picture.of(image)
    return Picture.read(Path(image) if isinstance(image, str) else image)


def as_method(name: str, function: Callable[..., Any]) -> Method:
    """A third parameter, `planner`, declares that it needs the planner."""
    signature = inspect.signature(function)
    plans = "planner" in signature.parameters
    try:
        signature.bind(*[None] * (3 if plans else 2))
    except TypeError:
        raise InputError(f"{name} must take (case, episode), or (case, episode, planner)") from None

    async def run(case: Case, episode: Episode, memory: MemoryView) -> None:
        given = MethodEpisode(episode, await episode.original())
        method = partial(function, case, given, *([given.planner] if plans else []))
        try:
            await user_code.call(name, method, episode.config.function_seconds, given.clock)
        except CallError as failure:
            if not (isinstance(failure, user_code.Crashed) and _is_ending(failure.error)):
                given.failure = given.failure or failure
        await given.close()
        if not episode.steps:
            raise CallError(f"{name} never asked the target; in an async method, await each ask")

    def most_calls(config: SweepConfig) -> Calls:
        calls = config.most_target_calls
        return Calls(planner=config.budget if plans else 0, target=calls, judge=calls)

    return Method(name, "a user's function", run, most_calls, is_users=True)
