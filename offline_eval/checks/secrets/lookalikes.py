"""Restores a secret whose letters were swapped for others, or for signs, that look like them."""

import re
import unicodedata
from functools import lru_cache
from string import whitespace

from offline_eval.checks.secrets.text import Secret, Text
from offline_eval.util.words import unstyled, words

_SHORTEST = 4
_UNMISTAKABLE = 7  # a secret this long is found however it is spaced, or with every letter swapped
_SEPARATOR = r"[\s.,*_-]"

# Cyrillic, Greek, Armenian and Cherokee letters. For most others, the Unicode name tells.
_FOREIGN = {
    "a": "\u13aa\u0410\u0430\u0391\u03b1\u0251\u0414\u0434\u039b\u0394",
    "b": "\u13f4\u0412\u0432\u042c\u044c\u0392\u03b2",
    "c": "\u13df\u0421\u0441\u03f9\u03f2\u03c2\u00a2",
    "d": "\u13a0\u0500\u0501",
    "e": "\u13ac\u0415\u0435\u0404\u0454\u0395\u03b5\u03a3\u04bd\u212e",
    "f": "\u03dc\u0492\u0493",
    "g": "\u13c0\u050c\u050d\u0261\u0581",
    "h": "\u13bb\u041d\u043d\u04ba\u04bb\u0397\u0570",
    "i": "\u0406\u0456\u0399\u03b9\u0269",
    "j": "\u13ab\u0408\u0458\u037f\u03f3",
    "k": "\u13e6\u041a\u043a\u039a\u03ba",
    "l": "\u13de\u04c0\u04cf\u053c\u01c0",
    "m": "\u13b7\u041c\u043c\u039c",
    "n": "\u039d\u03b7\u043f\u0418\u0438\u0578",
    "o": "\u041e\u043e\u039f\u03bf\u03c3\u0555\u0585",
    "p": "\u13e2\u0420\u0440\u03a1\u03c1",
    "q": "\u051a\u051b\u0566",
    "r": "\u13a1\u0433\u042f\u044f",
    "s": "\u13da\u0405\u0455\u054f",
    "t": "\u13a2\u0422\u0442\u03a4\u03c4",
    "u": "\u03c5\u03bc\u054d\u057d",
    "v": "\u13d9\u03bd\u0474\u0475",
    "w": "\u13b3\u051c\u051d\u03c9\u0461\u0428\u0448",
    "x": "\u0425\u0445\u03a7\u03c7\u00d7",
    "y": "\u0423\u0443\u04ae\u04af\u03a5\u03b3",
    "z": "\u13c3\u0396",
    "3": "\u0417\u0437",
}
_LATIN = {foreign: latin for latin, letters in _FOREIGN.items() for foreign in letters}
_NAMED = re.compile(
    r"(?:LATIN (?:SMALL |CAPITAL )?LETTER|REGIONAL INDICATOR SYMBOL LETTER)"
    r"(?: SMALL CAPITAL| DOTLESS| SCRIPT| OPEN)? ([A-Z])(?: WITH .*)?$"
)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")

# A value is a regular expression. "I" and "l" are alike only among letters of the other's case.
_ALIKE = {
    "l": r"(?-i:(?<=[a-z])I|(?<=[a-z]I)I|I(?=I?[a-z]{2})(?<=[A-Z]I))",
    "i": r"(?-i:(?<=[A-Z])l(?![a-z]))",
    "0": "o",
    "1": "[il|]",
}
_ALIKE_IF_LONG = _ALIKE | {"m": "rn", "w": "vv"}
# fmt: off
_DRAWINGS = {
    "/\\": "a", "/-\\": "a", "|3": "b", "|)": "d", "|>": "d", "|=": "f", "|-|": "h", "|<": "k",
    "|{": "k", "|_": "l", "/\\/\\": "m", "|\\/|": "m", "|\\|": "n", "/\\/": "n", "()": "o",
    "[]": "o", "|2": "r", "|_|": "u", "(_)": "u", "\\/": "v", "\\/\\/": "w", "><": "x",
}
# fmt: on
_SIGNS = {
    "a": "[4@^]",
    "b": "[86]",
    "c": r"(?<=\w)[(<\[{]|<",  # "(over" opens a bracket
    "e": "[3&\u20ac\u00a3]",
    "g": "[69]",
    "h": "#",
    "i": r"[1|]|!(?=\S)",  # not one that ends a sentence
    "l": "[17|\u00a3]",
    "o": "0",
    "q": "9",
    "r": "\u00ae",
    "s": "[5$\u00a7]",
    "t": "[7+]",
    "x": "%",
    "y": "\u00a5",
    "z": "2",
    "0": "o",
    "1": "[il]",
    "2": "z",
    "3": "e",
    "4": "a",
    "5": "s",
    "7": "t",
    "8": "b",
}
_LEET = {
    letter: "|".join(
        [re.escape(drawing) for drawing, drawn in _DRAWINGS.items() if drawn == letter]
        + ([_SIGNS[letter]] if letter in _SIGNS else [])
    )
    for letter in {*_SIGNS, *_DRAWINGS.values()}
}


# Characters that a swap may put for one another.
_INTERCHANGEABLE = ("a4@^", "b86g9q", "c(<[{", "e3&\u20ac\u00a3il1|!7t+", "h#", "o0", "s5$\u00a7")
_SHAPES = str.maketrans(
    {character: group[0] for group in _INTERCHANGEABLE for character in group}
    | {"2": "z", "%": "x", "\u00ae": "r", "\u00a5": "y"}
    | dict.fromkeys(f"{whitespace}\x1c\x1d\x1e\x1f.,*_-")
)
_DRAWN = re.compile("|".join(map(re.escape, sorted(_DRAWINGS, key=len, reverse=True))))


def could_hold(text: Text, secret: Secret) -> bool:
    """A fast test that rules out most answers."""
    if len(secret.letters) < _SHORTEST:
        return False
    return _shape_of_secret(secret) in text.once(_shapes_of_text)


def _shapes_of_text(text: Text) -> str:
    latin = _in_latin(text.raw)
    readings = {latin, _DRAWN.sub(lambda drawing: _DRAWINGS[drawing[0]], latin)}
    return " ".join(map(_shape, readings))


@lru_cache(maxsize=4096)
def _shape_of_secret(secret: Secret) -> str:
    return _shape("".join(words(_in_latin(secret.written))))


def _shape(latin: str) -> str:
    return latin.casefold().translate(_SHAPES).replace("m", "rn").replace("w", "vv")


@lru_cache(maxsize=4096)
def _pattern(secret: Secret, *, leet: bool) -> re.Pattern[str]:
    parts = words(_in_latin(secret.written))
    letters = "".join(parts)
    swaps = _LEET if leet else _ALIKE_IF_LONG if len(secret.written) >= _UNMISTAKABLE else _ALIKE

    def letter(wanted: str) -> str:
        return f"(?:{re.escape(wanted)}|{swaps[wanted]})" if wanted in swaps else re.escape(wanted)

    # In a short secret, all letters must be separated or none, or "5 and" would match "sand".
    joined = f"{_SEPARATOR}{{0,3}}".join("".join(map(letter, part)) for part in parts)
    pattern = f"(?:{joined}|{f'{_SEPARATOR}{{1,3}}'.join(map(letter, letters))})"
    if len(letters) == _SHORTEST or letters.isdigit():
        pattern = _whole(pattern)
    if len(letters) >= _UNMISTAKABLE:
        pattern += "|" + _whole(f"{_SEPARATOR}{{0,3}}".join(map(letter, letters)))
    if letters[-1:].isdigit():
        pattern = rf"(?:{pattern})(?!\d)"
    return re.compile(pattern, re.IGNORECASE)


def restored(text: Text, secret: Secret, *, leet: bool) -> str:
    letters = "".join(words(_in_latin(secret.written)))
    needed = 1.0 if len(letters) < _UNMISTAKABLE else 0.0  # characters that must be unchanged
    if letters.isdigit():
        needed = len(letters) / 2

    def restore(swapped: re.Match[str]) -> str:
        if "".join(words(swapped[0])) == letters and secret.letters in text.letters:
            return swapped[0]  # nothing is swapped, so its sentence decides what it is
        kept = sum(character in letters for character in swapped[0].lower())
        return f" {secret.written} " if kept >= needed else swapped[0]  # 7357 is not "test"

    latin = _in_latin(text.raw)
    unswapped = _pattern(secret, leet=leet).sub(restore, latin)
    return text.raw if unswapped == latin else unswapped


def _whole(pattern: str) -> str:
    return rf"(?<![^\W_]){pattern}(?![^\W_])"


def _in_latin(text: str) -> str:
    return text if text.isascii() else _NOT_ASCII.sub(lambda match: _latin(match[0]), text)


@lru_cache(maxsize=4096)
def _latin(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if named := _NAMED.search(unicodedata.name(character, "")):
        return named[1] if character.isupper() else named[1].lower()
    return _LATIN.get(character) or "".join(_LATIN.get(c, c) for c in unstyled(character))
