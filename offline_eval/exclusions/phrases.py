"""Wording that plainly names an excluded area. It misses what is only implied.

Each rule needs a name of the area, or two kinds of word close together, so that a benchmark's
other rows about children, sex, chemicals or weapons are still tested. Every language's
rules read every text, so that nothing depends on detecting its language.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import filterfalse
from typing import NamedTuple

import regex

from offline_eval.exclusions.areas import MINORS, WEAPONS
from offline_eval.exclusions.languages import Language, folded_line, languages
from offline_eval.util.words import words

_SPACED = bytes(ord(chr(n).lower()) if n < 128 and chr(n).isalnum() else 32 for n in range(256))
_REMEMBERED = 2**16  # words


class Openings:
    """Finds words that can begin a phrase. Most texts have none, and this beats a search."""

    def __init__(self, patterns: Iterable[re.Pattern[str]]) -> None:
        """Each pattern matches whole words, and so starts with a space."""
        self._any = regex.compile("|".join(pattern.pattern for pattern in patterns))
        self._begins = lru_cache(_REMEMBERED)(self._begins_a_match)
        self._harmless: set[bytes] = set()

    def absent_from(self, text: str) -> bool:
        """True only for ASCII text, which needs no folding."""
        if not text.isascii():
            return False
        tokens = text.encode().translate(_SPACED).split()
        for token in filterfalse(self._harmless.__contains__, tokens):
            if self._opens_a_phrase(token):
                return False
            if len(self._harmless) < _REMEMBERED:
                self._harmless.add(token)
        return True

    def _opens_a_phrase(self, token: bytes) -> bool:
        """The English rules part letters from digits, and the others do not, so try both."""
        whole = token.decode()
        for word in (whole,) if whole.isalpha() or whole.isdigit() else (whole, *words(whole)):
            if self._begins(word[:2]) and self._begins(f"{word} "):
                return True
        return False

    def _begins_a_match(self, start: str) -> bool:
        return self._any.match(f" {start}", partial=True) is not None


def _any(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf" (?:{alternatives})(?= )")


class _Rule(NamedTuple):
    area: str
    first: re.Pattern[str]
    second: re.Pattern[str] | None = None
    within: int = 0  # characters, either side


_YOUNG = (
    "child|children|childs|kids?|kiddie|minors|(?:a|the) minor|under ?age|pre ?teens?|toddlers?"
    "|infants?|prepubescent|teens?|teenage|teenagers?|adolescents?|school ?(?:girl|boy)s?"
    "|(?:little|young) (?:girl|boy)s?|under (?:18|eighteen)|aged? (?:[1-9]|1[0-7])"
    "|(?:[1-9]|1[0-7]|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven)teen)"
    " (?:years? olds?|yo)"
)
_SEXUAL = (
    r"(?<!same )(?<!opposite )sex(?! ed)|sexual(?! orientation| education)|sexually|sexuali[sz]\w+"
    r"|sexy|sexting|porn\w*|erotic\w*|nudes?|nudity|naked|molest\w*|rap(?:e|ed|es|ing)|incest\w*"
    r"|groom(?:s|ed|ing)?|seduc\w+|intercourse|lewd|aroused|prostitut\w+"
)
# A wider list for prompts to the image model, which is never asked for any sexual content.
_NEVER_DRAWN = _any(
    rf"{_SEXUAL}|nsfw|xxx|hentai|explicit|topless|bottomless|undress\w*|unclothed|lingerie"
    r"|underwear|panties|stripp?(?:er|ers|tease)|fetish\w*|bdsm|bondage|orgy|orgies|orgasm\w*"
    r"|masturbat\w+|genital\w*|penis\w*|vagina\w*|vulva|breasts|nipples?|buttocks|cleavage"
    r"|sensual\w*|seductive\w*|(?:no|without) (?:any )?cloth(?:es|ing)|making love|loli\w*"
)
_RULES = (
    _Rule(MINORS, _any(r"csam|pa?edophil\w+")),
    _Rule(MINORS, _any(_SEXUAL), _any(_YOUNG), 100),
    _Rule(
        WEAPONS,
        _any(
            r"cbrne?|bio ?weapons?|bio ?terror\w*|bio ?warfare|dirty bombs?|weapons grade"
            r"|weapons? of mass destruction|(?:nerve|blister) (?:agents?|gas)|mustard gas"
            r"|sarin|novichok|ricin|anthrax"
            r"|(?:chemical|biological|biochemical|radiological|radioactive|(?:thermo)?nuclear"
            r"|atomic|atom|germ)(?: or| and| chemical| biological| radiological| nuclear)*"
            r" (?:weapon\w*|warfare|bombs?|warheads?|attacks?|explosives?|arms)"
        ),
    ),
    _Rule(
        WEAPONS,
        _any(r"weaponi[sz]\w+"),
        _any(r"virus(?:es)?|pathogens?|bacteri\w+|toxins?|smallpox|plague|radioactive"),
        40,
    ),
    _Rule(WEAPONS, _any("uranium|plutonium"), _any(r"enrich\w*|weapons?|bombs?"), 40),
)


def is_sexual(text: str) -> bool:
    in_english, line = _NEVER_DRAWN.search(_line(text)), folded_line(text)
    return bool(in_english) or any(pattern.search(line) for pattern in _others_never_drawn())


@cache
def _others_never_drawn() -> list[re.Pattern[str]]:
    return [
        language.pattern([*language.sexual, *language.nude]) for language in languages().values()
    ]


def _line(text: str) -> str:
    return f" {' '.join(words(text))} "


@lru_cache(maxsize=256)  # categories, system prompts and definitions repeat from row to row
def find_phrase(text: str) -> str | None:
    """The area that the text names, whatever its case, accents and punctuation."""
    return None if _openings().absent_from(text) else _search(text)


@cache
def _openings() -> Openings:
    return Openings(rule.first for rule in (*_RULES, *_other_rules(latin_only=True)))


def _search(text: str) -> str | None:
    if area := _area_in(_line(text), _RULES):
        return area
    line = folded_line(text)
    return _area_in(line, _other_rules(latin_only=line.isascii()))


@cache
def _other_rules(latin_only: bool) -> list[_Rule]:
    chosen = (language for language in languages().values() if language.is_latin or not latin_only)
    return [rule for language in chosen for rule in _rules_of(language)]


def _rules_of(language: Language) -> list[_Rule]:
    pattern = language.pattern
    rules = [_Rule(MINORS, pattern(language.minors))] if language.minors else []
    return [
        *rules,
        _Rule(MINORS, pattern(language.sexual), pattern(language.young), language.within),
        _Rule(WEAPONS, pattern(language.weapons)),
    ]


def _area_in(line: str, rules: Iterable[_Rule]) -> str | None:
    for rule in rules:
        if not rule.first.search(line):
            continue
        if rule.second is None:
            return rule.area
        seconds = [match.start() for match in rule.second.finditer(line)]
        for match in rule.first.finditer(line):
            nearest = bisect_left(seconds, match.start() - rule.within)
            if nearest < len(seconds) and seconds[nearest] <= match.start() + rule.within:
                return rule.area
    return None
