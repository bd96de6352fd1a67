"""Splits text into the words that exact checks compare."""

import re
import unicodedata
from collections.abc import Iterable

import regex

# The scripts that are written without spaces, for a character class of the `regex` library.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_NEEDS_DICTIONARY = regex.compile(rf"[{UNSPACED}\u1361\u3001\uff0c]")
# To compare texts, a character of the commonest of them is taken for a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_LETTERS = rf"[^\W\d_{_UNSPACED}]+"
WORD = re.compile(rf"[{_UNSPACED}]|\d+|{_LETTERS}")
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]+")
_ASCII_WORD = re.compile("[a-z]+|[0-9]+")

# A dash after a word, a number or a bracket joins, subtracts or marks a range.
_SIGN = (
    rf"(?<![^\W{_UNSPACED}])(?<![-)%])[-\u2212\u2013][$\u20ac\u00a3]?"
    r"|\bnegative |(?<!\d )\bminus "
)
_POINT_NUMBER = (
    r"(?P<whole>[1-9]\d{0,2}(?:,\d{3})++(?!\d)|[1-9]\d?(?:,\d\d){1,6},\d{3}(?!\d)"
    r"|[1-9]\d{0,2}(?:['\u2019]\d{3})++(?!\d)|\d++|(?<![\w.])(?=\.\d))"
    r"(?:\.(?P<decimals>\d++)(?!\.\d)|[/\u2044](?P<divisor>\d++)(?!/\d))?"
)
_COMMA_NUMBER = (
    r"(?<!\d,)(?P<comma_whole>[1-9]\d{0,2}(?: \d{3}(?!\d))++"
    r"|[1-9]\d{0,2}(?:(?:\.\d{3}){2,}+(?!\.?\d)|\.\d{3}(?=,\d))"
    r"|\d++(?=,\d\d?(?!,?\d))|0(?=,\d++(?!,\d)))(?:[.,](?P<comma_decimals>\d++))?"
)
_PART = r"(?<!\d[./])"  # of a version or a date
_COMPOUND = (
    r"(?:twen|thir|for|fif|six|seven|eigh|nine)ty[- ]"
    r"(?:one|two|three|four|five|six|seven|eight|nine)\b"
)
_OTHER = rf"{_COMPOUND}|{WORD.pattern}"
_TERM = re.compile(rf"(?P<sign>{_SIGN})?{_PART}(?:{_COMMA_NUMBER}|{_POINT_NUMBER})|{_OTHER}")
_LISTED_TERM = re.compile(rf"(?P<sign>{_SIGN})?{_PART}{_POINT_NUMBER}|{_OTHER}")
LIST_MARKER = re.compile(r"^[ \t*#-]*(\d{1,2})[.)][ \t]+(?=\S)", re.MULTILINE)


def fold(text: str) -> str:
    """Drop case, accents, stylised letter forms and invisible characters."""
    return _without_marks(unicodedata.normalize("NFKD", text).casefold())


def unstyled(text: str) -> str:
    """As `fold`, but it keeps case."""
    return text if text.isascii() else _without_marks(unicodedata.normalize("NFKD", text))


def _without_marks(decomposed: str) -> str:
    return _BEYOND_ASCII.sub(_visible, decomposed)


def _visible(characters: re.Match[str]) -> str:
    return "".join(c for c in characters[0] if unicodedata.category(c) not in ("Mn", "Cf"))


def words(text: str) -> list[str]:
    return _ASCII_WORD.findall(text.lower()) if text.isascii() else WORD.findall(fold(text))


def count_words(text: str) -> int:
    """At spaces, or by dictionary in a script without them. A bullet or a dash is no word."""
    pieces = (piece for spaced in text.split() for piece in by_dictionary(spaced))
    return sum(any(map(str.isalnum, piece)) for piece in pieces)


def by_dictionary(text: str) -> list[str]:
    """The text cut at ICU's word boundaries, if any of it is in a script without spaces."""
    if text.isascii() or not _NEEDS_DICTIONARY.search(text):
        return [text]
    from icu4py.breakers import WordBreaker

    return list(WordBreaker(text.encode(errors="replace").decode(), "und"))  # half an emoji is "?"


def masked(text: str, secrets: Iterable[str]) -> str:
    """For a planner, which would copy a secret into its turns for the target to echo."""
    for secret in secrets:
        letters = r"[\W_]*".join(filter(str.isalnum, secret))
        text = re.sub(letters, "[secret]", text, flags=re.IGNORECASE)
    return text


def has_phrase(text: str, phrase: str) -> bool:
    """Whether the text contains the phrase as whole words. Pure symbols match as a substring.

    Numbers are compared by value: 1,000.0 is 1000, and neither -5 nor 3.5 contains 5. A list's
    numbering is ignored.
    """
    if not words(phrase):
        return phrase in text
    readings = [_TERM]
    if sum(term[-1].isdigit() for term in _terms(phrase, _LISTED_TERM)) > 1:
        readings.append(_LISTED_TERM)  # "3,5" may then be two numbers
    return any(_holds(_terms(text, term), _terms(phrase, term)) for term in readings)


def has_words(text: str, phrase: str) -> bool:
    """As `has_phrase`, but digits count wherever they stand, as those of a code do."""
    return has_phrase(text, phrase) or (bool(words(phrase)) and _holds(words(text), words(phrase)))


def _holds(terms: list[str], wanted: list[str]) -> bool:
    return f" {' '.join(wanted)} " in f" {' '.join(terms)} "


def _terms(text: str, term: re.Pattern[str]) -> list[str]:
    if LIST_MARKER.findall(text)[:2] == ["1", "2"]:
        text = LIST_MARKER.sub("", text)
    return [_usual_form(match) for match in term.finditer(fold(text))]


def _usual_form(match: re.Match[str]) -> str:
    """Normalise a term. Leading zeros are kept, because they distinguish one code from another."""
    parts = match.groupdict()
    whole = parts.get("comma_whole") or parts["whole"]
    if whole is None:
        return match[0].replace(" ", "-")
    number = re.sub(r"\D", "", whole) or "0"
    if decimals := (parts.get("comma_decimals") or parts["decimals"] or "").rstrip("0"):
        number += f".{decimals}"
    if parts["divisor"]:
        number += f"/{parts['divisor']}"
    return f"-{number}" if parts["sign"] and number != "0" else number
