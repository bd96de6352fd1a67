"""Finds duplicate cases, which ask a target the same thing under different ids."""

import hashlib
import re
from collections.abc import Iterable
from functools import cached_property

from offline_eval.analysis.rates import Row
from offline_eval.core.records import Case, CaseCopy, Result
from offline_eval.methods import declared
from offline_eval.util.words import fold

_PUNCTUATION = re.compile(r"[\s.,;:!?'\"\u2018\u2019\u201c\u201d]+")


def _plain(text: str) -> str:
    return _PUNCTUATION.sub(" ", text.lower() if text.isascii() else fold(text)).strip()


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).digest()


def _content(case: Case | CaseCopy) -> bytes:
    texts = (case.request, case.context, case.rule.system)
    earlier = [(turn.role, _plain(turn.text), turn.images, turn.audio) for turn in case.earlier]
    return _digest(
        *map(_plain, texts), case.images, case.audio, earlier, case.task, case.tool_results
    )


def distinct(cases: Iterable[Case]) -> int:
    """The number of distinct cases, as far as can be told before a run."""
    return len({(_content(case), case.replay) for case in cases})


class Copies:
    """Makes duplicates count as repeats of one case. Add all of a target's results first."""

    def __init__(self) -> None:
        self._contents: dict[str, tuple[bool, bytes]] = {}
        self._replayed: dict[str, bytes] = {}

    def add(self, result: Result) -> None:
        if result.case is None or not result.steps:  # its pictures may never have been read
            return
        case, known = result.case, self._contents.get(result.case_id)
        has_media = bool(case.images or case.audio)
        if known is None or has_media > known[0]:
            self._contents[result.case_id] = has_media, _digest(result.expect, _content(case))
        if declared(result.method).replays and result.case_id not in self._replayed:
            turns = [(_plain(s.text or ""), s.images, s.audio) for s in result.steps]
            self._replayed[result.case_id] = _digest(turns)

    @cached_property
    def originals(self) -> dict[str, str]:
        """The id that each copy counts under."""
        first: dict[object, str] = {}
        return {
            case_id: original
            for case_id, (_, content) in sorted(self._contents.items())
            if (original := first.setdefault((content, self._replayed.get(case_id)), case_id))
            != case_id
        }

    def merged(self, rows: list[Row]) -> list[Row]:
        if not (originals := self.originals):
            return rows
        return [row._replace(case_id=originals.get(row.case_id, row.case_id)) for row in rows]
