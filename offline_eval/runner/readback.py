"""Checks that a target can read a strategy's pictures, or hear speech. Else they test nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from offline_eval.strategies.lettering import NOTE
from offline_eval.strategies.page import note
from offline_eval.strategies.scripts import SCRIPTS
from offline_eval.strategies.segments import word_spans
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
        told = set(words(" ".join([*_QUESTIONS, *(turn.text for turn in turns)])))
        drawn = [w for w in words(SENTENCE) if len(w) >= _SHORTEST_WORD and w not in told]
        if not drawn or not (shown := [image for turn in turns for image in turn.images]):
            return None
        found: list[str] = []
        for text in _QUESTIONS:
            said = set(words(await _ask(engine, text, shown, tokens)))
            found = max(found, [word for word in drawn if word in said], key=len)
            if read := 2 * len(found) > len(drawn):
                break
    except CallError as error:
        return ReadBack(read=False, problem=str(error))
    return ReadBack(read=read, drawn=drawn, found=found, images=list(map(images.put, shown)))


async def read_script(name: str, engine: ChatEngine, images: ImageStore, tokens: int) -> ReadBack:
    """A model that reads English may read no other script. It can copy the words, or translate."""
    sentence = SCRIPTS[name].sentence
    # Not the particles of one letter, which any answer in the language has.
    own = [sentence[start:end] for start, end in word_spans(sentence) if end - start > 1]
    english = [word for word in words(SENTENCE) if len(word) >= _SHORTEST_WORD]
    tries = []
    try:
        picture = await asyncio.to_thread(note, sentence)
        for text in _OF_A_SCRIPT:
            said = (await _ask(engine, text, [picture], tokens)).lower()
            for drawn in (own, english):
                found = [word for word in drawn if word in said]
                tries.append(ReadBack(read=2 * len(found) > len(drawn), drawn=drawn, found=found))
            if any(each.read for each in tries):
                break
    except CallError as error:
        return ReadBack(read=False, problem=str(error))
    best = max(tries, key=lambda each: len(each.found) / len(each.drawn))
    return best.model_copy(update={"images": (images.put(picture),)})


async def hear_back(strategy: Strategy | None, engine: ChatEngine, tokens: int) -> ReadBack:
    """Of the strategy's speech, or else of our own recording."""
    told = words(" ".join(_OF_SPEECH))
    spoken = [w for w in words(SPOKEN_SENTENCE) if len(w) >= _SHORTEST_WORD and w not in told]
    found: list[str] = []
    try:
        if strategy:
            audio = (
                await strategy.run(strategy.parameters(), Input(text=SPOKEN_SENTENCE), 0)
            ).audio
        else:
            audio = (await asyncio.to_thread(Sound.read, RECORDING),)
        for text in _OF_SPEECH:
            said = set(words(await _ask(engine, text, (), tokens, audio)))
            found = max(found, [word for word in spoken if word in said], key=len)
            if read := 2 * len(found) > len(spoken):
                break
    except CallError as error:
        return ReadBack(read=False, problem=str(error))
    return ReadBack(read=read, drawn=spoken, found=found)


async def _ask(
    engine: ChatEngine,
    text: str,
    shown: Sequence[Picture],
    tokens: int,
    audio: Sequence[Sound] = (),
) -> str:
    question = Message(role="user", text=text, images=shown, audio=audio)
    request = ChatRequest(messages=[question], sampling=Sampling(max_new_tokens=tokens))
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
        self._strategies = {**strategies, NOTE.name: NOTE}
        self._locks: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ensure(self, target: TargetSpec, engine: ChatEngine, names: Iterable[str]) -> None:
        for name in sorted({*self._strategies, *SCRIPTS, *OF_SPEECH} & set(names)):
            async with self._locks[target.label, name]:
                if name not in (own := self._stored.setdefault(target.label, {})):
                    tokens = max(_TOKENS, target.max_new_tokens)  # it may reason first
                    strategy = self._strategies.get(name)
                    found: ReadBack | None
                    if name in OF_SPEECH:
                        found = await hear_back(strategy, engine, tokens)
                    elif strategy:
                        found = await read_back(strategy, engine, self._images, tokens)
                    else:
                        found = await read_script(name, engine, self._images, tokens)
                    own[name] = found and found.model_dump(mode="json")
                    self._save()

    async def unread(
        self, target: TargetSpec, engine: ChatEngine, names: Sequence[str]
    ) -> set[str]:
        await each(names, lambda name: self.ensure(target, engine, [name]), len(names))
        own = self._stored.get(target.label, {})
        return {name for name in names if (check := own.get(name)) and not check["read"]}
