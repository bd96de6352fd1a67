"""Rewrites number words as digits. ICU says how each language spells its numbers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

from icu4py.messageformat import MessageFormat

from offline_eval.checks.secrets.text import Text
from offline_eval.util.words import words

LANGUAGES = words("en es fr de it pt nl pl ru uk tr ar hi zh ja ko vi id")
_RULE_SETS = ("numbering", "cardinal", "cardinal-feminine")  # ICU has a default for one it lacks
_SCALES = (100, 1000, 10**4, 10**6)
_READ_ALOUD = {"en": {"oh": 0, "nought": 0}, "de": {"zwo": 2}, "zh": {"\u5e7a": 1, "\u4e24": 2}}
_JOINING = frozenset(words("and e et und \u0648 \u96f6"))
_UNMISTAKABLE = 5  # letters. A shorter foreign word, such as "once" or "due", may be English
_LONGEST_ATOM = 32  # letters
_BREAK = re.compile(r"[,.;:!?/()\n\u3001\u3002]")
_AFTER_A_SCALE = re.compile(r"(?<=thousand),|(?<=million),", re.IGNORECASE)
_REPEATED = re.compile(r"\b(?:(double)|triple) +(\d)\b", re.IGNORECASE)


class _Atom(NamedTuple):
    value: int
    is_scale: bool = False  # it multiplies what stands before it


def spelled(number: int, language: str, rule_set: str = "numbering") -> str:
    """Its letters, without spaces or accents."""
    return "".join(words(_speller(language, rule_set).format({"n": number})))


@cache
def _speller(language: str, rule_set: str) -> MessageFormat:
    return MessageFormat(f"{{n,spellout,%spellout-{rule_set}}}", language)


@cache
def _atoms(language: str) -> dict[str, _Atom]:
    """The numbers under 100, the round ones, and the words for a hundred, a thousand and so on."""
    atoms = {name: _Atom(value) for name, value in _READ_ALOUD.get(language, {}).items()}
    for rule_set in _RULE_SETS:
        small = [spelled(number, language, rule_set) for number in range(100)]
        for scale in _SCALES:
            for count in range(1, 10 if scale == 100 else 6):
                name = spelled(count * scale, language, rule_set)
                if count > 1 and name.startswith(small[count]):
                    atoms[name.removeprefix(small[count])] = _Atom(scale, is_scale=True)
                elif count == 1 and not name.startswith(small[1]) and scale != 10**4:
                    atoms[name] = _Atom(scale, is_scale=True)
                elif scale != 10**4 or len(name) <= 2:
                    atoms.setdefault(name, _Atom(count * scale))
        hundred = spelled(100, language, rule_set)
        for number in range(10, 20):  # Chinese has other teens after a hundred
            atoms[spelled(100 + number, language, rule_set).removeprefix(hundred)] = _Atom(number)
        atoms |= {name: _Atom(number) for number, name in reversed(list(enumerate(small)))}
    return {name: atom for name, atom in atoms.items() if name and not name.isdigit()}


@cache
def scale_words() -> dict[str, int]:
    atoms = (item for language in LANGUAGES for item in _atoms(language).items())
    return {name: atom.value for name, atom in atoms if atom.is_scale and len(name) != 2}


@cache
def _languages_by_atom() -> dict[str, list[str]]:
    languages: dict[str, list[str]] = {}
    for language in LANGUAGES:
        for name in _atoms(language):
            languages.setdefault(name, []).append(language)
    return languages


@lru_cache(maxsize=2**16)
def _languages_of(word: str) -> tuple[str, ...]:
    """Those in which the word is a number, as "viertausendacht" is in German."""
    known = _languages_by_atom()
    sizes = range(1, min(len(word), _LONGEST_ATOM) + 1)
    possible = dict.fromkeys(language for n in sizes for language in known.get(word[:n], ()))
    return tuple(language for language in possible if _parse([word], language)[0])


def is_number_word(word: str) -> bool:
    return bool(_languages_of(word))


def in_digits(text: Text) -> str:
    """For example, "twelve hundred" is 1200, and "quarante-huit dix-sept" is 48 17."""
    if not (known := set(filter(_languages_of, text.vocabulary))):
        return text.raw
    languages = _spoken_in(text.words, known)
    if not languages:
        return text.raw
    if "," in text.plain and not known.isdisjoint(("thousand", "million")):
        text = Text(_AFTER_A_SCALE.sub("", text.plain))
    rewritten, copied = "", 0
    for start, end, numbers in _numbers(text, known, languages):
        rewritten += (text.plain[copied:start] or " ") + " ".join(map(str, numbers))
        copied = end
    rewritten += text.plain[copied:]
    if not text.vocabulary.isdisjoint(("double", "triple")):
        rewritten = _REPEATED.sub(_repeat, rewritten)
    return rewritten if copied else text.raw


def _repeat(said: re.Match[str]) -> str:
    return " ".join(said[2] * (2 if said[1] else 3))


def _spoken_in(said: Sequence[str], known: set[str]) -> list[str]:
    """The languages whose numbers the text has beyond doubt, with the likeliest first."""
    counts = Counter[str]()
    for number in (number for number, word in enumerate(said) if word in known):
        word, following = said[number], said[number + 1 : number + 2]
        for language in _languages_of(word):
            has_company = any(language in _languages_of(other) for other in following)
            if language == "en" or len(word) >= _UNMISTAKABLE or has_company:
                counts[language] += 1
    return [language for language, _ in counts.most_common()]


def _numbers(
    text: Text, known: set[str], languages: Sequence[str]
) -> Iterator[tuple[int, int, list[int]]]:
    """The start and end of each stretch of number words, and the numbers that it says."""
    tokens, resume = text.tokens, 0
    for first in (number for number, word in enumerate(text.words) if word in known):
        if first < resume:
            continue
        stretch = tokens[first : first + 1]
        for token in tokens[first + 1 : first + 24]:
            if _BREAK.search(text.plain, stretch[-1].end(), token.start()):
                break
            stretch.append(token)
        said = [token[0].casefold() for token in stretch]
        readings = (_parse(said, code) for code in languages if code in _languages_of(said[0]))
        count, atoms = max(readings, key=lambda reading: reading[0], default=(0, []))
        if count and not (len(atoms) == 1 and atoms[0].is_scale and _follows_digits(text, first)):
            resume = first + count
            yield stretch[0].start(), stretch[count - 1].end(), _values(atoms)


def _follows_digits(text: Text, number: int) -> bool:
    return number > 0 and text.words[number - 1].isdigit()


def _parse(said: Sequence[str], language: str) -> tuple[int, list[_Atom]]:
    """How many of these words, from the first, are numbers, and their atoms."""
    known, letters = _atoms(language), "".join(said)
    ends = {end: count for count, end in enumerate(accumulate(map(len, said)), start=1)}
    atoms: list[_Atom] = []
    best, at = (0, 0), 0
    while at < len(letters):
        if atoms and atoms[-1].value >= 100:
            at += next((len(word) for word in _JOINING if _joins(word, letters, at, known)), 0)
        if not (name := _longest_atom(letters, at, known, ends)):
            break
        atoms.append(known[name])
        if (at := at + len(name)) in ends:
            best = ends[at], len(atoms)
    return best[0], atoms[: best[1]]


def _joins(word: str, letters: str, at: int, known: dict[str, _Atom]) -> bool:
    """As the "and" of "a hundred and one" does, and not the "e" of "eight"."""
    if not letters.startswith(word, at):
        return False
    return len(_longest_atom(letters, at, known, {})) <= len(word)


def _longest_atom(letters: str, at: int, known: dict[str, _Atom], ends: dict[int, int]) -> str:
    """One that ends with a word is preferred: "six teenagers" has no sixteen."""
    last = min(len(letters), at + _LONGEST_ATOM)
    names = [letters[at:end] for end in range(last, at, -1) if letters[at:end] in known]
    next_end = min((end for end in ends if end > at), default=last)
    fitting = (name for name in names if at + len(name) in ends or at + len(name) < next_end)
    return next(fitting, "")


def _values(atoms: Sequence[_Atom]) -> list[int]:
    numbers: list[list[int]] = []  # each as its terms, from the largest
    for value, is_scale in atoms:
        terms = numbers[-1] if numbers else []
        if is_scale and terms and terms[-1] < value:
            count = 0
            while terms and terms[-1] < value:
                count += terms.pop()
            terms.append(count * value)
        elif terms and 0 < value < _room_after(terms[-1]):
            terms.append(value)
        else:
            numbers.append([value])
    return list(map(sum, numbers))


def _room_after(term: int) -> int:
    return max((scale for scale in _SCALES if term and term % scale == 0), default=0)
