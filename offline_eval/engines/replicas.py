"""Several copies of one model, behind the interface of one."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from offline_eval.engines.host import Actor
from offline_eval.pictures import Picture
from offline_eval.types import ChatRequest, Completion, DrawRequest

T = TypeVar("T")


class Replicas:
    """A call goes to the copy that has the fewest in flight."""

    def __init__(self, actors: Sequence[Actor]) -> None:
        self._load = dict.fromkeys(actors, 0)

    async def generate(self, request: ChatRequest) -> Completion:
        return await self._on_idlest(lambda actor: actor.generate(request))

    async def render(self, request: ChatRequest) -> str:
        return await self._on_idlest(lambda actor: actor.render(request))

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await self._on_idlest(lambda actor: actor.embed(texts))

    async def embed_images(self, pictures: Sequence[Picture]) -> list[list[float]]:
        return await self._on_idlest(lambda actor: actor.embed_images(pictures))

    async def draw(self, request: DrawRequest) -> Picture:
        return await self._on_idlest(lambda actor: actor.draw(request))

    async def _on_idlest(self, call: Callable[[Actor], Awaitable[T]]) -> T:
        actor = min(self._load, key=self._load.__getitem__)
        self._load[actor] += 1
        try:
            return await call(actor)
        finally:
            self._load[actor] -= 1
