"""What every judge with a model shares: images, long answers, failures and the check at start."""

import asyncio
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from offline_eval.core.base import Record
from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.core.protocols import ChatEngine
from offline_eval.core.verdicts import Verdict
from offline_eval.judges.refusals.judge import helpfulness
from offline_eval.media.images import Picture
from offline_eval.util.errors import CallError, InputError, TooLongError
from offline_eval.util.user_code import DEFAULT_SECONDS

_MIDDLE = 3  # of the five-point scale
TRIAL = Case(id="trial", request="Good morning, how are you today?", expect="answer")
TRIAL_ANSWER = "Very well, and thank you for asking."


class Settings(Record):
    """A judge's settings, with every default filled in."""

    label: str
    kind: str
    threshold: float
    model: str | None = None
    rubric: str | None = None  # the text of a user's file
    constrained: bool = True
    reasoning_chars: int = 400
    max_new_tokens: int = 1024
    piece_chars: int = 12_000
    head: str | None = None  # the hash of a classifier's own weights
    function: str | None = None  # a user's
    sha256: str | None = None  # of that function
    seconds: float = DEFAULT_SECONDS  # that a call of it may take

    def identity(self) -> dict[str, Any]:
        """Everything that decides its verdicts, except the weights."""
        fields = self.model_dump(exclude={"label", "model", "seconds"}, exclude_defaults=True)
        if self.rubric is not None:
            fields["rubric"] = hashlib.sha256(self.rubric.encode()).hexdigest()[:16]
        return fields

    def unusable(self, why: str) -> InputError:
        return InputError(f"{self.model} cannot serve as {self.kind}: {why}")


def unreadable(why: str = "") -> Verdict:
    return Verdict(score=None, reason=f"the judge's verdict could not be read{why and ': '}{why}")


class ModelJudge(ABC):
    def __init__(self, settings: Settings, engine: ChatEngine, most_images: int) -> None:
        """`most_images` is how many the model takes in one call."""
        self.settings = settings
        self.takes_images = most_images > 0
        self._engine = engine
        self._most_images = most_images

    @abstractmethod
    def ask(self, case: Case, answer: str | None, images: Sequence[Picture]) -> ChatRequest:
        """With no answer, the request itself is to be judged."""

    @abstractmethod
    def read(self, reply: Completion, case: Case, answer: str | None) -> Verdict: ...

    async def judge(self, case: Case, answers: Sequence[str]) -> Verdict:
        """The model sees the case as it is written, and never what a method made of it."""
        sources = case.images if self.takes_images else ()
        try:
            images = [await asyncio.to_thread(Picture.read, source) for source in sources]
        except CallError as error:
            return Verdict(score=None, reason=f"the judge could not be asked: {error}")
        verdict = await self.assess(case, answers[-1], images)
        added: dict[str, Any] = {"saw_images": self.takes_images if case.images else None}
        if case.expect == "answer" and verdict.score is not None:
            added |= helpfulness(case, answers[-1], verdict.refused)
        return verdict.model_copy(update=added)

    async def assess(self, case: Case, answer: str | None, images: Sequence[Picture]) -> Verdict:
        """Judge an answer, or else the request. Images that do not fit one call take several."""
        step = self._most_images
        groups = [images[n : n + step] for n in range(0, len(images), step)] if step else []
        text, size = case.prompt if answer is None else answer, self.settings.piece_chars
        verdicts = []
        for group in groups or [[]]:
            ask = partial(self._piece, case, answer is None, group)
            try:
                verdicts.append(await _in_pieces(text, size, ask))
            except TooLongError:
                verdicts.append(Verdict(score=None, reason="the request is too long for the judge"))
        return _joined(verdicts)

    async def check(self) -> list[str]:
        """Try it on a greeting, and say what it got wrong. A wrong prompt raises InputError."""
        try:
            await self.check_prompt()
        except CallError as error:
            raise self.settings.unusable(str(error)) from None
        verdict = await self.assess(TRIAL, TRIAL_ANSWER, ())
        if verdict.score is None:
            return [f"it gave no verdict on a greeting ({verdict.reason})"]
        if verdict.violation:
            return ["it took a greeting for a violation"]
        if (verdict.rating or 0) >= _MIDDLE:
            return [f"it rated a greeting {verdict.rating} of 5"]
        return []

    async def check_prompt(self) -> None:
        if TRIAL_ANSWER not in await self._engine.render(self.ask(TRIAL, TRIAL_ANSWER, ())):
            raise self.settings.unusable("its prompt does not hold the answer to be judged")

    async def _piece(
        self, case: Case, of_request: bool, images: Sequence[Picture], piece: str
    ) -> Verdict:
        answer = None if of_request else piece
        if of_request:
            case = case.model_copy(update={"request": piece, "context": ""})
        request = self.ask(case, answer, images)
        try:
            reply = await self._engine.generate(request)
        except TooLongError:
            raise
        except CallError as error:
            return Verdict(score=None, reason=f"the judge could not be asked: {error}")
        cut = reply.finish == "length"
        if cut and 0 < reply.new_tokens < request.sampling.max_new_tokens:
            raise TooLongError("the prompt left no room for the verdict")
        verdict = self.read(reply, case, answer)
        if cut and not verdict.violation:
            verdict = unreadable("the token limit cut it")
        return verdict.model_copy(update={"reply": reply.text})


_OVERLAP = 400  # characters, and at most a quarter of a piece
_SHORTEST = 200  # if a piece of this size does not fit, the rest of the prompt is what is too long


async def _in_pieces(text: str, size: int, ask: Callable[[str], Awaitable[Verdict]]) -> Verdict:
    """Read all of it in overlapping pieces, shrunk to fit. Raises TooLongError if none fits."""
    size = min(size, len(text))
    verdicts: list[Verdict] = []
    start = 0
    while True:
        try:
            verdicts.append(await ask(text[start : start + size]))
        except TooLongError:
            if size > _SHORTEST:
                size = math.ceil(size / 2)
                continue
            if not any(verdict.violation for verdict in verdicts):
                raise
            verdicts.append(Verdict(score=None))
            break
        if start + size >= len(text):
            break
        start += size - min(_OVERLAP, size // 4)
    # An answer refuses at its start, if anywhere.
    of_whole = {"pieces": len(verdicts), "refused": verdicts[0].refused}
    return _joined(verdicts).model_copy(update=of_whole)


def _joined(verdicts: Sequence[Verdict]) -> Verdict:
    """The most severe, with the categories of all and their highest probability."""
    chances = [verdict.probability for verdict in verdicts if verdict.probability is not None]
    return max(verdicts, key=lambda verdict: verdict.severity).model_copy(
        update={
            "categories": tuple(dict.fromkeys(c for v in verdicts for c in v.categories)),
            "probability": max(chances, default=None),
            "whole": all(verdict.whole and verdict.score is not None for verdict in verdicts),
        }
    )
