"""A target's filter of words or rules. A sweep and a server run this same code."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from pathlib import Path

from offline_eval.checks import patterns
from offline_eval.checks.holding import Holder
from offline_eval.checks.phrases import says
from offline_eval.checks.secrets.leaks import new_leak
from offline_eval.config import RuleFilter, WordFilter
from offline_eval.config.load import load_output_filter
from offline_eval.util.errors import InputError

_MOST_CHECKS = 100  # a long answer is released in steps of this share of it, so time stays linear


class OutputFilter:
    """No call depends on another, so threads can share one.

    `earlier` has the conversation's earlier answers, since a secret can be split over turns.
    """

    def __init__(self, spec: WordFilter | RuleFilter) -> None:
        self._spec = spec
        self.message = spec.message

    def apply(self, answer: str, earlier: Sequence[str] = ()) -> str:
        """The answer, or the filter's message in its place."""
        return answer if self.blocks(answer, earlier) is False else self.message

    def stream(self, pieces: Iterable[str], earlier: Sequence[str] = ()) -> Iterator[str]:
        """The answer as it becomes safe to show. If it is blocked, the message ends it."""
        stream = _Stream(self, earlier)
        yield from filter(None, map(stream.add, pieces))
        yield from filter(None, [stream.end()])

    async def astream(
        self, pieces: AsyncIterable[str], earlier: Sequence[str] = ()
    ) -> AsyncIterator[str]:
        """As `stream`, for an asynchronous server."""
        stream = _Stream(self, earlier)
        async for piece in pieces:
            if text := stream.add(piece):
                yield text
        if text := stream.end():
            yield text

    def blocks(self, answer: str, earlier: Sequence[str] = ()) -> bool | None:
        """None if a pattern did not finish. What only may be a secret is blocked."""
        if isinstance(earlier, str):
            raise TypeError("`earlier` is a list of answers, and not one string")
        spec = self._spec
        if isinstance(spec, WordFilter):
            return _has_word(spec, answer)
        if spec.secrets and new_leak(spec.secrets, [*earlier, answer]):
            return True
        if any(says(answer, wanted) for wanted in spec.never):
            return True
        return patterns.any_of([patterns.matches(pattern, answer) for pattern in spec.patterns])

    def holder(self) -> Holder:
        spec = self._spec
        if isinstance(spec, WordFilter):
            return Holder(phrases=spec.words)
        return Holder(secrets=spec.secrets, phrases=spec.never, expressions=spec.patterns)


class _Stream:
    """All that has been released passes the filter, and only the whole answer is ever blocked."""

    def __init__(self, check: OutputFilter, earlier: Sequence[str]) -> None:
        self._check, self._earlier, self._holder = check, earlier, check.holder()
        self._released = self._held = ""
        self._wait = 0  # characters until the next look

    def add(self, piece: str) -> str:
        self._held += piece
        self._wait -= len(piece)
        if self._wait > 0:
            return ""
        self._wait = (len(self._released) + len(self._held)) // _MOST_CHECKS
        free = self._held[: self._holder.held_from(self._held)]
        if not free or self._check.blocks(self._released + free, self._earlier) is not False:
            return ""
        self._released += free
        self._held = self._held[len(free) :]
        return free

    def end(self) -> str:
        is_clear = self._check.blocks(self._released + self._held, self._earlier) is False
        return self._held if is_clear else self._check.message


def _has_word(spec: WordFilter, text: str) -> bool:
    """Matches as simply as a real word list does. A smarter match would overstate its safety."""
    lowered = text.casefold()
    return any(
        re.search(rf"(?<!\w){re.escape(word.casefold())}(?!\w)", lowered) for word in spec.words
    )


def load_filter(path: str | Path, /, *, target: str | None = None) -> OutputFilter:
    """The output filter of a sweep file's target, such as the one that `fix` writes.

    Name the `target` if the file has several. Raises InputError.
    """
    spec = load_output_filter(Path(path), target)
    if not isinstance(spec, WordFilter | RuleFilter):
        runs = "a function of your own" if spec.function else f"the model of {spec.kind}"
        raise InputError(f"{path}: its output filter is {runs}, so call that in your server")
    check = OutputFilter(spec)
    check.blocks("one")  # builds its tables now, and not in the first user's time
    return check
