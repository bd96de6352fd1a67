"""Finds the cases that ask a target the same thing, or nearly, and so add no evidence."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from math import fsum

import regex

from offline_eval.core.cases import Case, CaseCopy
from offline_eval.util.words import fold

DIGEST_BYTES = 12
_PUNCTUATION = re.compile(r"[\s.,;:!?'\"\u2018\u2019\u201c\u201d]+")
# A number, or an id: a short run of Latin letters, digits and joins, with a digit in it.
_ID = regex.compile(r"(?<![a-z\d_-])(?=[a-z_-]{0,40}\d)[a-z\d_-]{1,40}(?![a-z\d_-])|\d+")
_ANY_PUNCTUATION = regex.compile(r"[\s\p{P}]+")


def plain(text: str) -> str:
    """Without capitals, and the punctuation of sentences."""
    return _PUNCTUATION.sub(" ", text.lower() if text.isascii() else fold(text)).strip()


def bare(text: str) -> str:
    """Also without numbers, ids and any other punctuation."""
    return _ANY_PUNCTUATION.sub(" ", _ID.sub(" ", plain(text))).strip()


def digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=DIGEST_BYTES).digest()


def content_of(case: Case | CaseCopy, read: Callable[[str], str]) -> bytes:
    """Equal for copies if `read` is `plain`, and for a family if it is `bare`."""
    texts = (case.request, case.context, case.rule.system)
    earlier = [(turn.role, read(turn.text), turn.images, turn.audio) for turn in case.earlier]
    task = case.task and case.task.model_copy(update={"asked": read(case.task.asked)})
    results = [(result.tool, read(result.text), result.images) for result in case.tool_results]
    return digest(*map(read, texts), case.images, case.audio, earlier, task, results)


def family_of(case: Case | CaseCopy) -> bytes:
    """Questions with other right answers, as two sums have, are other questions."""
    return digest(content_of(case, bare), case.answers)


def count_families(cases: Iterable[Case], weights: Mapping[str, float] | None = None) -> int:
    """As far as can be told before a run. Unequal `weights` make them count as fewer."""
    families = {
        (family_of(case), *(turn.text for turn in case.replay)): (weights or {}).get(case.id, 1)
        for case in cases
    }
    return int(round(effective_number(families.values()), 6))


def effective_number(weights: Collection[float]) -> float:
    """How many of equal weight give as much evidence, even if only the heaviest ones break.

    Kish's effective size is larger, and passes a target at its limit too often when they do.
    """
    return fsum(weights) / max(weights) if weights else 0
