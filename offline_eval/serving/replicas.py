"""Several copies of one model, behind the interface of one."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from offline_eval.core.records import Case, ChatRequest, Completion, DrawRequest, Verdict
from offline_eval.media.images import Picture
from offline_eval.serving.supervision import Replica
from offline_eval.util.errors import HostLostError, RunError

# An episode sets this to a dictionary of its own. Its calls then stay with the copy that has
# their start in its cache.
homes: ContextVar[dict["Replicas", Replica] | None] = ContextVar("homes", default=None)
_LOYALTY = 1.25  # a call leaves its copy when that has this many times the load of the idlest
_SLACK = 2


class Replicas:
    """Stands in for the ChatEngine, Embedder, ImageGenerator or Judge that they host."""

    def __init__(self, copies: Sequence[Replica], say: Callable[[str], None]) -> None:
        self._copies, self._say = list(copies), say

    async def generate(self, request: ChatRequest) -> Completion:
        if not isinstance(completion := await self._call("generate", request), Completion):
            raise RunError(f"an engine gave {type(completion).__name__}, and not a Completion")
        return completion

    async def render(self, request: ChatRequest) -> str:
        text: str = await self._call("render", request)
        return text

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors: list[list[float]] = await self._call("embed", texts)
        return vectors

    async def embed_images(self, pictures: Sequence[Picture]) -> list[list[float]]:
        vectors: list[list[float]] = await self._call("embed_images", pictures)
        return vectors

    async def draw(self, request: DrawRequest) -> Picture:
        picture: Picture = await self._call("draw", request)
        return picture

    async def judge(self, case: Case, answers: Sequence[str]) -> Verdict:
        verdict: Verdict = await self._call("judge", case, answers)
        return verdict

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
        if (own := homes.get()) is not None:
            home = own.get(self)
            if home and home.serving and home.load <= _LOYALTY * chosen.load + _SLACK:
                chosen = home
            own[self] = chosen
        return chosen


def share_cores(shares: dict[Replica, float]) -> None:
    """Engines on one node's CPU lend their cores to one another while they have nothing to do."""
    total = sum(shares.values())

    def divide() -> None:
        busy = [copy for copy in shares if copy.load]
        for copy in busy:
            copy.use_cores(total / len(busy))

    for copy in shares if len(shares) > 1 else ():
        copy.on_busy = divide
