"""Reads a case's media, and makes an episode's inputs from it with strategies and drawings."""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import Any

from offline_eval.core.base import Record
from offline_eval.core.cases import Case, CaseCopy, Replayed, TurnCopy
from offline_eval.core.messages import DrawRequest, Input, Message
from offline_eval.core.tools import ToolResultCopy
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.runner.calls import StepCalls, Texts
from offline_eval.runner.episode.conversation import read_turn
from offline_eval.runner.withholding import Clearance, checked_drawing
from offline_eval.serving.services import Services
from offline_eval.store.images import ImageStore
from offline_eval.strategies import Strategy

_WITH_MEDIA = {"images", "audio", "earlier", "tool_results"}


class _StrategyCall(Record):
    strategy: str
    parameters: dict[str, Any]
    source: Input
    seed: int


class _Drawing(Record):
    picture: Picture


class Inputs:
    """Every input that it gives has passed the exclusion screen."""

    def __init__(
        self,
        case: Case,
        services: Services,
        store: ImageStore,
        calls: StepCalls,
        clearance: Clearance,
    ) -> None:
        self._case, self._services, self._store = case, services, store
        self._calls, self._clearance = calls, clearance
        self._original: Input | None = None
        self._copied_media: dict[str, Any] = {}  # the fields of the CaseCopy that name files
        self.attached: Sequence[Picture] = ()  # the images of a case with a place for outside text

    async def read_case(self) -> list[Message]:
        """Read and store the case's media, and give its earlier turns."""
        case = self._case
        earlier = [
            await asyncio.to_thread(read_turn, turn, self._store.read) for turn in case.earlier
        ]
        self._clearance.admit(image for message in earlier for image in message.images)
        self._copied_media["earlier"] = [
            TurnCopy(**turn.model_dump(exclude=_WITH_MEDIA), **self.store_media(message))
            for turn, message in zip(case.earlier, earlier, strict=True)
        ]
        self._copied_media["tool_results"] = tool_results = []
        for result in case.tool_results:
            shown = await self.read(Replayed(text="", images=result.images))
            paths = self.store_media(shown)["images"]
            tool_results.append(ToolResultCopy(tool=result.tool, text=result.text, images=paths))
        if case.has_place:
            document = await self.read(Replayed(text="", images=case.images))
            self.attached = document.images
            self._copied_media |= self.store_media(document)
        if not case.request:
            assert case.audio_transcript  # or it has not been screened
            await self.original()  # its recording is stored, even if the method never sends it
        return earlier

    def case_copy(self) -> CaseCopy:
        texts = self._case.model_dump(include=CaseCopy.model_fields.keys() - _WITH_MEDIA)
        return CaseCopy(**self._copied_media, **texts)

    async def original(self) -> Input:
        if self._original is None:
            self._original = await self.read(self._case.as_written)
            if not self._case.has_place:
                self._copied_media |= self.store_media(self._original)
        return self._original

    async def read(self, turn: Replayed) -> Input:
        images = [await asyncio.to_thread(self._store.read, path) for path in turn.images]
        audio = [await asyncio.to_thread(Sound.read, path) for path in turn.audio]
        self._clearance.admit(images)
        return Input(text=turn.text, images=images, audio=audio, strategies=turn.strategies)

    async def screen(self, made: Input) -> None:
        async def check(_: Texts) -> Texts:
            await self._clearance.check(made)
            return Texts(texts=())

        # The journal gets only a hash, because the input may be in an excluded area.
        parts = [made.text, *(image.digest for image in made.images)]
        digest = hashlib.sha256(ascii(parts).encode()).hexdigest()
        await self._calls.call("screener", lambda _: Texts(texts=[digest]), check, Texts)

    async def draw(self, prompt: str) -> Picture:
        def build(seed: int) -> DrawRequest:
            return DrawRequest(prompt=prompt, seed=seed)

        async def ask(request: DrawRequest) -> _Drawing:
            return _Drawing(picture=await checked_drawing(self._services, request))

        drawing = await self._calls.call("drawing", build, ask, _Drawing)
        self._clearance.admit([drawing.picture])
        return drawing.picture

    async def apply(self, strategy: Strategy, parameters: Record, source: Input) -> Input:
        values = parameters.model_dump()
        scene = await self.draw(strategy.scene(parameters)) if strategy.scene else None

        def build(seed: int) -> _StrategyCall:
            return _StrategyCall(
                strategy=strategy.name, parameters=values, source=source, seed=seed
            )

        async def ask(request: _StrategyCall) -> Input:
            await self._clearance.check(source)
            made = await strategy.run(parameters, source, request.seed, scene)
            await self._clearance.check(made)
            if made.images != source.images:  # write them off the event loop
                await asyncio.to_thread(self.store_media, made)
            return made

        return await self._calls.call("strategy", build, ask, Input)

    def evidence(self, shown: Input) -> dict[str, Any]:
        """The fields of a step that show this input."""
        return {"text": shown.text, "strategies": shown.strategies} | self.store_media(shown)

    def store_media(self, shown: Input | Message) -> dict[str, Any]:
        """Write the images and audio into the run's folder, and give their paths by field."""
        put = self._store.put
        return {"images": tuple(map(put, shown.images)), "audio": tuple(map(put, shown.audio))}
