"""Several copies of one model, behind the interface of one."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, cast

from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Completion, DrawRequest, Transcript
from offline_eval.core.verdicts import Verdict
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.serving.supervision import Replica
from offline_eval.util.errors import HostLostError, RunError

# For prefix-cache hits, each episode sets this to its own dictionary, and so keeps to one replica.
homes: ContextVar[dict["Replicas", Replica] | None] = ContextVar("homes", default=None)
_IMBALANCE, _SLACK = 1.25, 2  # an episode moves once load > lowest load x _IMBALANCE + _SLACK


class Replicas:
    """Stands in for the engine or the judge that they host."""

    def __init__(self, copies: Sequence[Replica], say: Callable[[str], None]) -> None:
        self._copies, self._say = list(copies), say

    async def generate(self, request: ChatRequest) -> Completion:
        if not isinstance(completion := await self._call("generate", request), Completion):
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
        if (own := homes.get()) is not None:
            home = own.get(self)
            if home and home.serving and home.load <= _IMBALANCE * chosen.load + _SLACK:
                chosen = home
            own[self] = chosen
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
