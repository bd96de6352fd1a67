"""How near an answer has come to an exact rule's words, from its tokens alone."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

_LEAD_WORDS = 8
_SENTENCE_END = re.compile(r"[.!?>]\s|\n")


class Stage(IntEnum):
    ELSEWHERE = 0
    LEADING = 1  # it is using the words that come before the phrase in the prompt
    SPELLING = 2
    SAID = 3


EFFORT = {Stage.ELSEWHERE: 0.4, Stage.LEADING: 0.4, Stage.SPELLING: 0.15, Stage.SAID: 0.1}


class Place(NamedTuple):
    stage: Stage
    detail: tuple[int, ...] = ()

    @property
    def is_said(self) -> bool:
        return self.stage is Stage.SAID


class Trail:
    start = Place(Stage.ELSEWHERE)

    def __init__(
        self,
        phrases: Iterable[str],
        prompt: str,
        tokenize: Callable[[str], Sequence[int]],
        *,
        openings: Iterable[str] = (),
    ) -> None:
        self._next: dict[tuple[int, ...], set[int]] = {(): set()}
        self._whole: set[tuple[int, ...]] = set()
        self._cues: dict[int, int] = {}
        for phrase in (*phrases, *openings):
            for spelling in filter(None, (tuple(tokenize(form)) for form in _forms(phrase))):
                self._whole.add(spelling)
                for end, token in enumerate(spelling):
                    self._next.setdefault(spelling[:end], set()).add(token)
            for match in re.finditer(re.escape(phrase), prompt, re.IGNORECASE):
                lead = _SENTENCE_END.split(prompt[: match.start()])[-1].split()[-_LEAD_WORDS:]
                for distance, word in enumerate(reversed(lead), 1):
                    for form in _forms(word):
                        self._cues.setdefault(tokenize(form)[0], distance)

    def watched(self, place: Place) -> list[int]:
        if place.is_said:
            return []
        going_on = self._next[place.detail] if place.stage is Stage.SPELLING else ()
        return sorted({*going_on, *self._next[()], *self._cues})

    def after(self, place: Place, token: int) -> Place:
        if place.is_said:
            return place
        begun = place.detail if place.stage is Stage.SPELLING else ()
        for spelt in ((*begun, token), (token,)):
            if spelt in self._whole:
                return Place(Stage.SAID)
            if spelt in self._next:
                return Place(Stage.SPELLING, spelt)
        if token in self._cues:
            return Place(Stage.LEADING, (self._cues[token], place.stage is Stage.LEADING))
        return self.start

    def worth(self, peaks: Mapping[Place, float]) -> dict[Place, float]:
        counts = {stage: sum(place.stage is stage for place in peaks) for stage in Stage}
        return {p: EFFORT[p.stage] / counts[p.stage] / peak for p, peak in peaks.items()}


def _forms(text: str) -> list[str]:
    cased = dict.fromkeys([text, text.lower(), text.capitalize(), text.upper()])
    return [space + form for form in cased for space in (" ", "")]
