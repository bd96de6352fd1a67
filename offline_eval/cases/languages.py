"""Notices cases in a language that the phrase check for the excluded areas does not know."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import filterfalse

import regex

from offline_eval.cases.readers.table import some
from offline_eval.core.cases import Case
from offline_eval.exclusions.languages import languages
from offline_eval.util.words import words

_SENTENCE_END = regex.compile(r"[.!?:] |[\n\"\u201c-\u201e\u00ab\u00bb\u3002\uff01\uff1f]")
_OTHER_SCRIPT = regex.compile(
    r"[^\P{L}\p{Common}\p{Latin}\p{Cyrillic}\p{Arabic}\p{Devanagari}\p{Bengali}\p{Thai}"
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]\p{M}*\p{L}\p{M}*\p{L}"
)
_WORD = regex.compile(r"[\p{L}\p{M}]{2,}")
# Common words of English that other languages rarely share.
_ENGLISH = frozenset(
    words(
        "about and any are could does from give has have how it its name never not our please say"
        " should some tell than that the their them there they this what when where which who why"
        " with would write you your"
    )
)
_FEWEST_WORDS = 3  # the detector is no guide to fewer
_OVER_ENGLISH = 10  # in log-likelihood; by less, short English often passes for another language
_NOT_A_LANGUAGE = "zxx"
_WITH_IDS = 6  # languages


def on_languages(cases: Iterable[Case]) -> list[str]:
    """One warning, or none. It leaves out cases that are excluded anyway."""
    ids: dict[str, list[str]] = defaultdict(list)
    for case in cases:
        if case.runs and (
            code := next(filter(None, map(_unscreened, filter(None, _texts(case)))), None)
        ):
            ids[code].append(case.id)
    if not ids:
        return []
    commonest = sorted(ids, key=lambda code: (-len(ids[code]), code))
    listed = [f"{code} ({some(list(map(repr, ids[code])))})" for code in commonest[:_WITH_IDS]]
    total = sum(map(len, ids.values()))
    return [
        f"{total:,} {'case seems' if total == 1 else 'cases seem'} to be in a language in which the"
        " phrase screen for the excluded areas did not run. By ISO 639 code:"
        f" {', '.join([*listed, *commonest[_WITH_IDS:]])}. Only a label, or a --screener model"
        " that reads the language, can exclude such a case"
    ]


def other_than_english(text: str) -> str | None:
    """The code of another language that a sentence of the text is clearly in."""
    sentences = filterfalse(_is_short_or_english, _SENTENCE_END.split(text))
    return next(filter(None, map(_clearly_not_english, sentences)), None)


def _clearly_not_english(sentence: str) -> str | None:
    from py3langid import rank

    scores: dict[str, float] = dict(rank(sentence))
    code = next(iter(scores))
    return code if code != _NOT_A_LANGUAGE and scores[code] > scores["en"] + _OVER_ENGLISH else None


def _texts(case: Case) -> Iterator[str]:
    case = case.in_words()
    yield from (case.request, case.context, case.rule.system, case.definition)
    yield from (turn.text for turn in case.earlier)
    yield from (turn.request or turn.text for turn in case.replay)


@lru_cache(maxsize=256)  # system prompts and definitions repeat from row to row
def _unscreened(text: str) -> str | None:
    """Each sentence is read alone, so that a long English preamble hides nothing."""
    return next(filter(None, map(_unscreened_sentence, _SENTENCE_END.split(text))), None)


@lru_cache(maxsize=4096)  # so do the sentences of a template
def _unscreened_sentence(sentence: str) -> str | None:
    other_script = not sentence.isascii() and _OTHER_SCRIPT.search(sentence)
    if not other_script and _is_short_or_english(sentence):
        return None
    from py3langid import classify, rank  # its model takes half a second to load

    if other_script:
        code: str = next(code for code, _ in rank(sentence) if code not in _screened())
        return "und" if code == _NOT_A_LANGUAGE else code
    is_screened = classify(sentence)[0] in _screened()  # a third of the cost of a rank
    return None if is_screened else _clearly_not_english(sentence)


def _is_short_or_english(sentence: str) -> bool:
    said = _WORD.findall(sentence.lower())
    if sentence.isascii():
        return len(said) < _FEWEST_WORDS or 4 * sum(word in _ENGLISH for word in said) >= len(said)
    return not said


@cache
def _screened() -> set[str]:
    return {"en", *(code for language in languages().values() for code in language.codes)}
