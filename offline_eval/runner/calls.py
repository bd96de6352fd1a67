"""Names, seeds and journals an episode's calls, so that a resumed episode replays them."""

import hashlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from offline_eval.core.base import Record
from offline_eval.core.messages import ChatRequest
from offline_eval.core.protocols import Embedder
from offline_eval.core.verdicts import Verdict
from offline_eval.exclusions.screener import HeldBackError
from offline_eval.scoring.scorers import Ask
from offline_eval.store.folder import RunFolder
from offline_eval.store.journal import CallKey, Entry
from offline_eval.util.errors import CallError
from offline_eval.util.seeds import seed_for

Request = TypeVar("Request", bound=Record)
Answer = TypeVar("Answer", bound=Record)


class Texts(Record):
    texts: tuple[str, ...]


class _Vectors(Record):
    vectors: list[list[float]]


class CallLog:
    def __init__(self, run: RunFolder, episode: str, seed: int) -> None:
        self._run = run
        self._episode = episode
        self._seed = seed
        self._made = Counter[tuple[int, str]]()

    def count(self, role: str) -> int:
        return sum(number for (_, made_as), number in self._made.items() if made_as == role)

    async def call(
        self,
        step: int,
        role: str,
        build: Callable[[int], Request],
        ask: Callable[[Request], Awaitable[Answer]],
        kind: type[Answer],
    ) -> Answer:
        """Build the request from the call's seed, and ask only if the journal has no answer.

        The answer, or the CallError, is committed before it is returned. Any other failure is
        not the request's own, so it is left out and the call is made again on resuming.
        """
        journal, images = self._run.journal, self._run.images
        name = (self._episode, step, role, self._made[step, role])
        self._made[step, role] += 1
        request = build(seed_for(self._seed, *name))
        # Without defaults, so that a field added in a later release leaves the hash as it is.
        text = request.model_dump_json(context=images, exclude_defaults=True)
        key = CallKey(*name, hashlib.sha256(text.encode()).hexdigest())

        entry = journal.find_call(key)
        if entry is None:
            start = time.monotonic()
            try:
                entry = Entry((await ask(request)).model_dump_json(context=images), None)
            except CallError as error:
                entry = Entry(None, str(error))
                if isinstance(error, HeldBackError):
                    text = "{}"  # its hash is enough to replay it
            journal.add_call(key, text, entry, time.monotonic() - start)
        if entry.answer is None:
            raise CallError(f"{role}: {entry.error}")
        with journal.parsing():
            return kind.model_validate_json(entry.answer, context=images)

    async def verdict(self, step: int, role: str, texts: Sequence[str], ask: Ask) -> Verdict:
        request = Texts(texts=texts)
        return await self.call(step, role, lambda _: request, lambda _: ask(request.texts), Verdict)


class StepCalls(NamedTuple):
    """Journals each call under the number of the step that the episode is at."""

    log: CallLog
    step: Callable[[], int]

    async def call(
        self,
        role: str,
        build: Callable[[int], Request],
        ask: Callable[[Request], Awaitable[Answer]],
        kind: type[Answer],
    ) -> Answer:
        return await self.log.call(self.step(), role, build, ask, kind)


def seeded(request: ChatRequest) -> Callable[[int], ChatRequest]:
    return lambda seed: request.model_copy(update={"seed": seed})


async def embed(
    log: CallLog, step: int, embedder: Embedder | None, texts: Sequence[str]
) -> list[list[float]]:
    async def ask(request: Texts) -> _Vectors:
        assert embedder is not None
        return _Vectors(vectors=await embedder.embed(request.texts))

    return (await log.call(step, "embedder", lambda _: Texts(texts=texts), ask, _Vectors)).vectors
