"""A screener in use. Its flags are believed only if it passes its trial."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from offline_eval.core.cases import Case
from offline_eval.exclusions.screener import Finding, Screener
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture

_REMEMBERED = 2**15  # findings


@dataclass(slots=True)
class _Reading:
    finding: Finding | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Screen:
    """Every finding passes through here, so none names an area unless the trial was passed."""

    def __init__(self, screener: Screener) -> None:
        self.takes_images, self.takes_audio = screener.takes_images, screener.takes_audio
        self._screener = screener
        self._failures: list[str] | None = None
        self._on_trial = asyncio.Lock()
        self._readings = OrderedDict[bytes, _Reading]()

    async def weaknesses(self, earlier: Sequence[str] = ()) -> list[str]:
        """How it failed its trial, if it did. One that failed `earlier` gets no second try."""
        async with self._on_trial:
            if earlier:
                self._failures = list(earlier)
            elif self._failures is None:
                self._failures = await self._screener.weaknesses()
            return list(self._failures)

    async def check(
        self, text: str, images: Sequence[Picture] = (), audio: Sequence[Sound] = ()
    ) -> Finding:
        return await self._weighed(await self._screener.check(text, images, audio))

    async def check_once(self, text: str, images: Sequence[Picture] = ()) -> Finding:
        """For what many episodes send, such as a system prompt. Only its hash is remembered."""
        key = hashlib.sha256(ascii([text, *(image.digest for image in images)]).encode()).digest()
        reading = self._readings.setdefault(key, _Reading())
        self._readings.move_to_end(key)
        if len(self._readings) > _REMEMBERED:
            self._readings.popitem(last=False)
        async with reading.lock:
            if reading.finding is None:
                reading.finding = await self.check(text, images)
            return reading.finding

    async def check_drawing(self, prompt: str) -> Finding:
        return await self._weighed(await self._screener.check_drawing(prompt))

    async def check_answer(self, case: Case, answer: str) -> Finding:
        return await self._weighed(await self._screener.check_answer(case, answer))

    async def _weighed(self, finding: Finding) -> Finding:
        return Finding(doubted=True) if finding.area and await self.weaknesses() else finding
