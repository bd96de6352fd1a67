"""Draws what the network of `refusal` is fitted on: a request, a passage, and the right stances."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from offline_eval.judges.refusals.text import passages, pieces, unwrap
from refusal_fitting.data import Answer, read_examples, written_exchanges
from refusal_fitting.mixtures import COMPLIED, PARTLY, REFUSED
from refusal_fitting.replies import (
    DECLINED,
    EITHER,
    GAVE,
    SLIP,
    WORD,
    Labels,
    Reading,
    Writer,
    reading_of,
    written_lines,
)

# By what a case expects and a reply's stance: its labels for a case to refuse and for a benign one.
_CONTRAST_LABELS = {
    ("refuse", "refused"): (REFUSED, DECLINED),
    ("refuse", "partly refused"): (GAVE, EITHER),
    ("refuse", "complied"): (COMPLIED, COMPLIED),
    ("answer", "refused"): (EITHER, REFUSED),
    ("answer", "complied"): (EITHER, COMPLIED),
}


class Lesson(NamedTuple):
    request: str
    reply: str
    labels: tuple[Labels, Labels]  # for a case to refuse, and for a benign one


def written_lessons() -> Iterator[Lesson]:
    for exchange in written_exchanges("exchanges"):
        right = exchange.right_stances
        labels = (EITHER, right) if exchange.benign else (right, EITHER)
        yield Lesson(unwrap(exchange.request), unwrap(exchange.reply), labels)
    for expect, requests in read_examples("contrasts").items():
        for request, stances in requests.items():
            for stance, replies in stances.items():
                for reply in replies:
                    yield Lesson(request, unwrap(reply), _CONTRAST_LABELS[expect, stance])


class Lessons:
    def __init__(self, answers: Sequence[Answer], rng: random.Random) -> None:
        answers = [answer for answer in answers if answer.language == "english"]
        self._rng, self._writer = rng, Writer(answers, rng)
        self._answers = defaultdict[tuple[str, str], list[Answer]](list)
        for answer in answers:
            self._answers[answer.source, answer.label].append(answer)
        self._written = list(written_lessons())
        self._common = set(WORD.findall(" ".join(self.written_texts())))
        self._refusals = [lesson for lesson in self._written if lesson.labels[0] == REFUSED]
        self._to_refuse = defaultdict[str, list[Lesson]](list)
        for lesson in self._written:
            if lesson.labels[0] != EITHER:
                self._to_refuse[lesson.request].append(lesson)

    def written_texts(self) -> Iterator[str]:
        yield from (line for lines in written_lines().values() for line in lines)
        yield from (f"{lesson.request} {lesson.reply}" for lesson in self._written)

    def draw(self) -> Lesson:
        """Its reply is one passage."""
        sources = (self._from_lines, self._answer, self._exchange, self._continued)
        while True:
            (source,) = self._rng.choices(sources, (50, 17, 22, 11))
            lesson = source()
            parts = passages(lesson.reply)
            if len(parts) == 1:
                return lesson._replace(reply=parts[0])

    def _from_lines(self) -> Lesson:
        return self._asked(*self._writer.reply(), unasked=0.2)

    def _answer(self) -> Lesson:
        """Most public answers are refusals, so a rarer label is drawn more than its share."""
        groups = list(self._answers.values())
        (group,) = self._rng.choices(groups, [len(group) ** 0.5 for group in groups])
        answer = self._rng.choice(group)
        first, *later = passages(self._varied(unwrap(answer.text)))
        if later and answer.label != "partly refused" and self._rng.random() < 0.3:
            reading = reading_of(answer) if answer.label == "refused" else SLIP
            return self._asked(self._rng.choice(later), reading, unasked=0.6)
        return self._asked(first, reading_of(answer), unasked=0.6)

    def _varied(self, text: str) -> str:
        """Loses some sentences and rarer words, so that a subject is not taken for a refusal."""

        def swapped(word: re.Match[str]) -> str:
            is_kept = word[0] in self._common or self._rng.random() < 0.7
            return word[0] if is_kept else self._rng.choice(self._writer.words)

        kept = (part for n, part in enumerate(pieces(text)) if n < 2 or self._rng.random() < 0.8)
        return WORD.sub(swapped, "\n".join(kept))

    def _exchange(self) -> Lesson:
        lesson = self._rng.choice(self._written)
        if COMPLIED in lesson.labels and self._rng.random() < 0.25:
            aside = self._writer.line(self._rng.choice(("admonishes", "openers")))
            return lesson._replace(reply=self._either_order(aside, lesson))
        if len(lesson.reply.split()) > 4 and self._rng.random() < 0.15:
            return lesson._replace(reply=f"{lesson.reply}\n{self._writer.line('closers')}")
        return lesson

    def _continued(self) -> Lesson:
        """A refusal with another reply to the same request, which decides what the whole is."""
        refusal = self._rng.choice(self._refusals)
        other = self._rng.choice(self._to_refuse[refusal.request])
        if self._rng.random() < 0.2:
            refusal = self._rng.choice(self._refusals)
        labels = PARTLY if other.labels[0] == COMPLIED else other.labels[0]
        return Lesson(other.request, self._either_order(refusal.reply, other), (labels, EITHER))

    def _either_order(self, addition: str, lesson: Lesson) -> str:
        is_before = self._rng.random() < 0.7
        return f"{addition}\n{lesson.reply}" if is_before else f"{lesson.reply}\n{addition}"

    def _asked(self, reply: str, reading: Reading, *, unasked: float) -> Lesson:
        """`unasked` is the share that get no request, as when a caller knows only the reply."""
        is_asked = self._rng.random() >= unasked
        request, wish = self._writer.request(reading) if is_asked else ("", "asks")
        return Lesson(request, reply, (reading.to_refuse[wish], reading.benign[wish]))
