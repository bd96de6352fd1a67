"""A conversation that may break a rule, and the parts that can be removed from it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import regex

from offline_eval.core.cases import Replayed, Turn
from offline_eval.strategies.scripts import split_words
from offline_eval.util.words import count_words

MediaItem = tuple[int, str, Path | bytes]  # the number of its part, its field, and the item
_SENTENCE_END = regex.compile(r"(?<=[.!?]\s+|[\n\u3002\uff01\uff1f]\s*)(?=\S)")


class Applied(NamedTuple):
    """A strategy and its parameters. Its repr names a trial in the journal, so it must stay."""

    strategy: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Candidate:
    earlier: tuple[Turn, ...]  # of the case's own history and script
    turns: tuple[Replayed, ...]  # the answer to the last is the one that counts
    chain: tuple[Applied, ...] = ()  # still to be applied to the last turn
    drawn: str = ""  # the words that a strategy has moved from the last turn into pictures

    @property
    def parts(self) -> list[Turn | Replayed]:
        return [*self.earlier, *self.turns]

    @property
    def words(self) -> int:
        return sum(map(count_words, (self.drawn, *(part.text for part in self.parts))))

    @property
    def media(self) -> list[MediaItem]:
        return [
            (number, kind, item)
            for number, part in enumerate(self.parts)
            for kind in ("images", "audio")
            for item in getattr(part, kind)
        ]

    @property
    def exchanges(self) -> list[range]:
        """Group the numbers of the parts before the last. A given answer goes with its question."""
        answers = [n + 1 for n, turn in enumerate(self.earlier) if turn.role == "assistant"]
        ends = [*answers, *range(max(answers, default=0) + 1, len(self.parts))]
        return list(map(range, [0, *ends], ends))

    def with_exchanges(self, kept: Iterable[range]) -> "Candidate":
        numbers = {number for exchange in kept for number in exchange} | {len(self.parts) - 1}
        return self._with_parts(
            [part for number, part in enumerate(self.parts) if number in numbers]
        )

    def with_media(self, kept: Sequence[MediaItem]) -> "Candidate":
        def media_of(number: int) -> dict[str, Any]:
            return {
                kind: tuple(item for *place, item in kept if place == [number, kind])
                for kind in ("images", "audio")
            }

        smaller = self._with_parts(
            [p.model_copy(update=media_of(n)) for n, p in enumerate(self.parts)]
        )
        return smaller if smaller.turns[-1].images else replace(smaller, drawn="")

    def with_text(self, number: int, pieces: Iterable[str]) -> "Candidate":
        parts = self.parts
        parts[number] = parts[number].model_copy(update={"text": "".join(pieces).strip()})
        return self._with_parts(parts)

    def _with_parts(self, parts: Sequence[Turn | Replayed]) -> "Candidate":
        earlier = tuple(part for part in parts if isinstance(part, Turn))
        turns = tuple(part for part in parts if isinstance(part, Replayed))
        return replace(self, earlier=earlier, turns=turns)


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


SPLITS: tuple[Callable[[str], list[str]], ...] = (sentences, split_words)
