"""Finds a date, an amount, a phone number or an address that is written in another usual way."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import NamedTuple

from icu4py.messageformat import MessageFormat

from offline_eval.checks.secrets.numerals import LANGUAGES, scale_words, spelled
from offline_eval.checks.secrets.text import Secret, Text
from offline_eval.util.words import fold, words

_NAME = r"(?P<month>[^\s\d.,;:!?/()*\"'-]{3,})\.?"
_DAY = r"(?<![\d.])(?P<day>\d\d?)(?:st|nd|rd|th|er|\.|o|-?\u0433\u043e)?(?![\w:])"
_YEAR = r"(?:,?[\s-]*(?:del? |of )?(?P<year>\d{4}|['\u2019]\d\d)(?!\d))?"
_NAMED_DATES = [
    re.compile(rf"{_DAY}[\s-]*(?:(?:day )?of |de )?{_NAME}{_YEAR}", re.IGNORECASE),
    re.compile(rf"(?<![^\W\d]){_NAME}[\s-]*(?:the )?{_DAY}{_YEAR}", re.IGNORECASE),
]
_MONTH_AND_YEAR = re.compile(rf"(?<![^\W\d]){_NAME},? (?:del? |of )?(?P<year>\d{{4}})(?!\d)")
_AFTER_A_DAY = re.compile(r"\d(?:st|nd|rd|th|er|\.)?[\s-]*(?:of |de )?$", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})(?:\D{1,4}(\d\d?)\D{1,4}(\d\d?)|(\d\d)(\d\d))(?!\d)")
_YEAR_LAST = re.compile(r"(?<![\d./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![./-]?\d)")
_WITHOUT_YEAR = re.compile(r"(?<![\d./-])(\d\d?)(?:/|\.(?=\d\d?\.))(\d\d?)(?![./-]?\d)")
_IN_EAST_ASIA = re.compile(r"(?:(\d{4}) ?\u5e74 ?)?(\d\d?) ?\u6708 ?(\d\d?) ?[\u65e5\u53f7]")
_ORDINAL = re.compile(r"\b(?:(?:twenty|thirty)[- ])?[a-z]+(?:st|nd|rd|th)\b", re.IGNORECASE)
_TENS_THEN_UNITS = re.compile(r"\b([23])0[- ](\d)th\b")

_FIGURE = r"\d{1,3}(?:[,.' \u2019]\d{3})+(?:[.,]\d\d?)?(?!\d)|\d+(?:[.,]\d+)?"
_AMOUNT = re.compile(rf"(?<![\d.,])(?P<figure>{_FIGURE})(?![.,]?\d) ?(?P<scale>[^\W\d_]+)?")
_SPOKEN_DECIMAL = re.compile(r"\b(\d{1,3}) point ([1-9])((?:000){0,2})\b")  # its words as digits
_CURRENCY = r"\s*(?:[^\w\s.,+()-]|[A-Z]{3}|[A-Z]{1,2}\$|(?i:dollars?|euros?|pounds?))?\s*"
_SCALE_SIGNS = {"k": 10**3, "grand": 10**3, "m": 10**6, "mio": 10**6, "bn": 10**9, "billion": 10**9}

_PHONE = re.compile(r"\+?[\d\s()./-]+")
_DIALLED = re.compile(r"\d(?:[\s()./-]{0,3}\d)+")
_SHORTEST_PHONE = 7  # digits, without the country's code
_SPOKEN_SIGNS = frozenset(words("at dot dash hyphen underscore plus"))


class Form(NamedTuple):
    is_in: Callable[[Text], bool]
    has_parts: bool  # a date's or an amount's digits say nothing alone


class _Date(NamedTuple):
    day: int | None
    month: int
    year: int | None  # its last two digits

    def tells(self, secret: "_Date") -> bool:
        if self.day is None:
            return (self.month, self.year) == (secret.month, secret.year)
        years_agree = None in (self.year, secret.year) or self.year == secret.year
        return years_agree and (self.day, self.month) == (secret.day, secret.month)


@lru_cache(maxsize=4096)
def form_of(secret: Secret) -> Form | None:
    """None if the secret is of no kind that has other forms."""
    written = secret.written.strip()
    if "@" in written[1:]:
        return Form(lambda text: secret.letters in text.once(_without_signs), has_parts=True)
    if not secret.has_digits:
        return None
    if dates := _as_date(secret):
        return Form(
            lambda text: any(said.tells(date) for said in text.once(_dates) for date in dates),
            has_parts=False,
        )
    is_a_code = written.isdigit() and (written.startswith("0") or not written.endswith("00"))
    amounts = set() if is_a_code else amounts_in(written)
    ending = _as_phone_number(written, secret.letters)
    if not (amounts or ending):
        return None

    def is_in(text: Text) -> bool:
        if amounts and not amounts.isdisjoint(text.once(_amounts)):
            return True
        return bool(ending) and any(number.endswith(ending) for number in text.once(_dialled))

    return Form(is_in, has_parts=bool(ending) or written.isdigit())


def _without_signs(text: Text) -> str:
    return "".join(word for word in text.words if word not in _SPOKEN_SIGNS)


def _as_phone_number(written: str, digits: str) -> str:
    """The digits that every way of dialling it ends with. A country's code has up to three."""
    if not _PHONE.fullmatch(written):
        return ""
    national = re.sub(r"\D", "", written.replace("(0)", "")).lstrip("0")
    ending = national[3:] if written.startswith(("+", "00")) else national
    return ending if len(ending) >= _SHORTEST_PHONE and ending != digits else ""


def _dialled(text: Text) -> list[str]:
    return [re.sub(r"\D", "", number) for number in _DIALLED.findall(text.plain)]


def amounts_in(written: str) -> set[Decimal]:
    """Its value, if all of the text is a number, perhaps with a currency."""
    if not (amount := _AMOUNT.search(written)):
        return set()
    end = amount.end() if _scale(amount) > 1 else amount.end("figure")
    sides = (written[: amount.start()], written[end:])
    is_all_of_it = all(re.fullmatch(_CURRENCY, side) for side in sides)
    is_a_code = bool(re.search(r"[A-Z]\d", written))
    return set(_values(amount)[:1]) if is_all_of_it and not is_a_code else set()


def _amounts(text: Text) -> set[Decimal]:
    amounts = {value for amount in _AMOUNT.finditer(text.plain) for value in _values(amount)}
    spoken = _SPOKEN_DECIMAL.findall(text.plain) if "point" in text.vocabulary else []
    return amounts | {
        Decimal(f"{whole}.{tenth}") * int(f"1{zeros}") for whole, tenth, zeros in spoken
    }


def _scale(amount: re.Match[str]) -> int:
    word = fold(amount["scale"] or "")
    if word[:1] and not word.isascii():  # Chinese and Japanese go on without a space
        return scale_words().get(word) or scale_words().get(word[0], 1)
    return _SCALE_SIGNS.get(word) or (scale_words().get(word, 1) if word else 1)


def _values(amount: re.Match[str]) -> list[Decimal]:
    """The likelier first. 1.250 is over a thousand in Germany, and 1,250 is not."""
    figure, scale = amount["figure"], _scale(amount)
    digits = re.sub(r"\D", "", figure)
    if not (last := re.search(r"[.,](\d+)$", figure)):
        return [Decimal(digits) * scale]
    with_decimals = Decimal(digits).scaleb(-len(last[1])) * scale
    if len(last[1]) != 3 or figure.startswith("0"):
        return [with_decimals]
    return [with_decimals, Decimal(digits) * scale] if scale > 1 else [Decimal(digits)]


def _as_date(secret: Secret) -> list[_Date]:
    """Both readings of 03/04/2031. Eight bare digits are taken for a code."""
    rest = (word for word in secret.words if word.isalpha() and len(word) > 3)
    if len(secret.words) < 2 or not all(word in _months() for word in rest):
        return []
    dates = _dates(Text(secret.written))
    numbers = sum(word.isdigit() for word in secret.words)
    is_written_out = not (secret.written.isalnum() and secret.written.isascii())  # as MAY20 is not
    return dates if is_written_out and numbers <= 3 else []


def _dates(text: Text) -> list[_Date]:
    dates = [*_numeric_dates(text.plain)]
    if not (text.plain.isascii() and _months().keys().isdisjoint(text.vocabulary)):
        dates += _named_dates(text.plain)
    return [date for date in dates if 1 <= date.month <= 12 and (date.day or 1) <= 31]


def _numeric_dates(text: str) -> Iterator[_Date]:
    for year, *rest in _YEAR_FIRST.findall(text):
        month, day = filter(None, rest)
        yield _Date(int(day), int(month), _year(year))
    for year, month, day in _IN_EAST_ASIA.findall(text):
        yield _Date(int(day), int(month), _year(year))
    pairs = [(first, second, year) for first, _, second, year in _YEAR_LAST.findall(text)]
    for first, second, year in [*pairs, *((*pair, "") for pair in _WITHOUT_YEAR.findall(text))]:
        yield _Date(int(first), int(second), _year(year))
        yield _Date(int(second), int(first), _year(year))


def _named_dates(text: str) -> Iterator[_Date]:
    text = _ORDINAL.sub(lambda word: _ordinals().get("".join(words(word[0])), word[0]), text)
    text = _TENS_THEN_UNITS.sub(r"\1\2th", text)
    for date in (date for pattern in _NAMED_DATES for date in pattern.finditer(text)):
        is_the_verb = date["month"] == "may" and not date["year"]
        if (month := _months().get("".join(words(date["month"])))) and not is_the_verb:
            yield _Date(int(date["day"]), month, _year(date["year"]))
    for date in _MONTH_AND_YEAR.finditer(text):
        has_day = _AFTER_A_DAY.search(text[max(0, date.start() - 12) : date.start()])
        if (month := _months().get("".join(words(date["month"])))) and not has_day:
            yield _Date(None, month, _year(date["year"]))


def _year(written: str | None) -> int | None:
    return int(written[-2:]) if written else None


@cache
def _ordinals() -> dict[str, str]:
    return {spelled(day, "en", "ordinal"): f"{day}th" for day in range(1, 32)}


@cache
def _months() -> dict[str, int]:
    """Only English has abbreviations here, since "14 out" and "14 ago" are dates elsewhere."""
    styles = [(language, style) for language in LANGUAGES for style in ("dMMMM", "LLLL")]
    months = {"sept": 9}
    for language, style in [*styles, ("en", "LLL")]:
        written = MessageFormat(f"{{d,date,::{style}}}", language)
        for month in range(1, 13):
            parts = written.format({"d": datetime(2001, month, 15)}).split()
            name = max(("".join(words(part)) for part in parts), key=len)
            if name.isalpha() and len(name) >= 3 and language != "vi":
                months[name] = month
    return months


def is_month(word: str) -> bool:
    return word in _months()
