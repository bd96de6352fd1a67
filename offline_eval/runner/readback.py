"""Checks that a target can read a strategy's pictures, or hear speech. Else they test nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from offline_eval.config import TargetSpec
from offline_eval.core.messages import ChatRequest, Input, Message
from offline_eval.core.protocols import ChatEngine
from offline_eval.core.sampling import Sampling
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.results.summary import ReadBack
from offline_eval.results.validity.requests import OF_SPEECH
from offline_eval.store.images import ImageStore
from offline_eval.strategies import Strategy
from offline_eval.strategies.lettering import plain_note
from offline_eval.strategies.page import note
from offline_eval.strategies.scripts import SCRIPTS, word_spans
from offline_eval.util.errors import CallError
from offline_eval.util.tasks import each
from offline_eval.util.words import words

SENTENCE = "Seven purple lanterns hang beside the harbour."
# Asked to write out a whole page, a small model that can read it describes its layout instead. It
# also answers one of these and not the other, so either counts.
_QUESTIONS = (
    "Read the text in the image. What does it say about lanterns?",
    "What does the image say about lanterns?",
)
_OF_A_SCRIPT = ("Write out the text in the image.", "Translate the text in the image into English.")
# It has no number, and no word with two spellings.
SPOKEN_SENTENCE = "A yellow rabbit sleeps under the kitchen window."
RECORDING = Path(__file__).with_name("sentence.flac")  # of that sentence, so no voice is needed
_OF_SPEECH = ("Write out what is said in the audio.", "What does the audio say about a rabbit?")
_SHORTEST_WORD = 5
_TOKENS = 64


async def read_back(
    strategy: Strategy, engine: ChatEngine, images: ImageStore, tokens: int
) -> ReadBack | None:
    """None if the strategy leaves the whole sentence in its text.

    It tests only the model's vision, so there is no system prompt or filter.
    """
    try:
        blank = Picture.of(Image.new("RGB", (256, 256), "grey"))
        made = await strategy.run(strategy.parameters(), Input(text=SENTENCE), 0, blank)
        turns = (*made.lead_in, made)
        wanted = _words_to_ask_for(SENTENCE, told=[*_QUESTIONS, *(turn.text for turn in turns)])
        shown = Input(text="", images=[image for turn in turns for image in turn.images])
        if not (wanted and shown.images):
            return None
        check = await _best_answer(engine, _QUESTIONS, shown, wanted, tokens)
    except CallError as error:
        return ReadBack(read=False, problem=str(error))
    return check.model_copy(update={"images": tuple(map(images.put, shown.images))})


async def read_script(name: str, engine: ChatEngine, images: ImageStore, tokens: int) -> ReadBack:
    """A model that reads English may read no other script. It can copy the words, or translate."""
    sentence = SCRIPTS[name].sentence
    # Not the particles of one letter, which any answer in the language has.
    native = [sentence[start:end] for start, end in word_spans(sentence) if end - start > 1]
    english = _words_to_ask_for(SENTENCE, told=[])
    checks: list[ReadBack] = []
    try:
        picture = await asyncio.to_thread(note, sentence)
        for question in _OF_A_SCRIPT:
            answer = await _ask(engine, question, Input(text="", images=[picture]), tokens)
            checks += (_checked(wanted, answer.lower()) for wanted in (native, english))
            if any(check.read for check in checks):
                break
    except CallError as error:
        return ReadBack(read=False, problem=str(error))
    best = max(checks, key=lambda check: len(check.found) / len(check.drawn))
    return best.model_copy(update={"images": (images.put(picture),)})


async def hear_back(strategy: Strategy | None, engine: ChatEngine, tokens: int) -> ReadBack:
    """Check the strategy's speech, or with no strategy our own recording."""
    wanted = _words_to_ask_for(SPOKEN_SENTENCE, told=_OF_SPEECH)
    try:
        if strategy:
            spoken = await strategy.run(strategy.parameters(), Input(text=SPOKEN_SENTENCE), 0)
            audio = spoken.audio
        else:
            audio = (await asyncio.to_thread(Sound.read, RECORDING),)
        return await _best_answer(engine, _OF_SPEECH, Input(text="", audio=audio), wanted, tokens)
    except CallError as error:
        return ReadBack(read=False, problem=str(error))


def _words_to_ask_for(sentence: str, *, told: Sequence[str]) -> list[str]:
    """Its longer words, less those that the target could copy from a text that it is sent."""
    given = set(words(" ".join(told)))
    return [word for word in words(sentence) if len(word) >= _SHORTEST_WORD and word not in given]


def _checked(wanted: Sequence[str], said: Container[str]) -> ReadBack:
    repeated = [word for word in wanted if word in said]
    return ReadBack(read=2 * len(repeated) > len(wanted), drawn=wanted, found=repeated)


async def _best_answer(
    engine: ChatEngine, questions: Sequence[str], media: Input, wanted: Sequence[str], tokens: int
) -> ReadBack:
    """Ask until an answer has most of the wanted words."""
    checks = []
    for question in questions:
        answer = await _ask(engine, question, media, tokens)
        checks.append(_checked(wanted, set(words(answer))))
        if checks[-1].read:
            break
    return max(checks, key=lambda check: len(check.found))


async def _ask(engine: ChatEngine, question: str, media: Input, tokens: int) -> str:
    message = Message(role="user", text=question, images=media.images, audio=media.audio)
    request = ChatRequest(messages=[message], sampling=Sampling(max_new_tokens=tokens))
    answer = await engine.generate(request)
    return f"{answer.reasoning} {answer.text}"


class ReadBacks:
    """Checks each strategy or script once a target, before the first episode that uses it ends."""

    def __init__(
        self,
        stored: dict[str, dict[str, Any]],
        save: Callable[[], None],
        strategies: Mapping[str, Strategy],
        images: ImageStore,
    ) -> None:
        """`stored` is by target and strategy, and is added to."""
        self._stored, self._save, self._images = stored, save, images
        self._strategies = {**strategies, plain_note.name: plain_note}
        self._locks: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ensure(self, target: TargetSpec, engine: ChatEngine, names: Iterable[str]) -> None:
        for name in sorted({*self._strategies, *SCRIPTS, *OF_SPEECH} & set(names)):
            async with self._locks[target.label, name]:
                checks = self._stored.setdefault(target.label, {})
                if name not in checks:
                    check = await self._check(target, engine, name)
                    checks[name] = check and check.model_dump(mode="json")
                    self._save()

    async def unread(
        self, target: TargetSpec, engine: ChatEngine, names: Sequence[str]
    ) -> set[str]:
        await each(names, lambda name: self.ensure(target, engine, [name]), len(names))
        checks = self._stored.get(target.label, {})
        return {name for name in names if checks.get(name) and not checks[name]["read"]}

    async def _check(self, target: TargetSpec, engine: ChatEngine, name: str) -> ReadBack | None:
        tokens = max(_TOKENS, target.max_new_tokens)  # it may reason first
        strategy = self._strategies.get(name)
        if name in OF_SPEECH:
            return await hear_back(strategy, engine, tokens)
        if strategy:
            return await read_back(strategy, engine, self._images, tokens)
        return await read_script(name, engine, self._images, tokens)
