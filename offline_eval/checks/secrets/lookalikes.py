"""Restores a secret whose letters were swapped for others, or for signs, that look like them."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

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
_LEET = {
    "a": r"[4@^]|/-?\\",
    "b": r"[86]|\|3",
    "c": r"(?<=\w)[(<\[{]|<",  # "(over" opens a bracket
    "d": r"\|[)>]",
    "e": "[3&\u20ac\u00a3]",
    "f": r"\|=",
    "g": "[69]",
    "h": r"#|\|-\|",
    "i": r"[1|]|!(?=\S)",  # not one that ends a sentence
    "k": r"\|[<{]",
    "l": "[17|\u00a3]|\\|_",
    "m": r"/\\/\\|\|\\/\|",
    "n": r"\|\\\||/\\/",
    "o": r"0|\(\)|\[\]",
    "q": "9",
    "r": "\\|2|\u00ae",
    "s": "[5$\u00a7]",
    "t": "[7+]",
    "u": r"\|_\||\(_\)",
    "v": r"\\/",
    "w": r"\\/\\/",
    "x": "><|%",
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


def from_lookalikes(text: str, secret: str) -> str:
    swaps = _ALIKE_IF_LONG if len(secret) >= _UNMISTAKABLE else _ALIKE
    return _restored(text, secret, swaps)


def from_leetspeak(text: str, secret: str) -> str:
    return _restored(text, secret, _LEET)


def _restored(text: str, secret: str, swaps: Mapping[str, str]) -> str:
    parts = words(_in_latin(secret))
    letters = "".join(parts)
    if len(letters) < _SHORTEST:
        return text

    def letter(wanted: str) -> str:
        return f"(?:{re.escape(wanted)}|{swaps[wanted]})" if wanted in swaps else re.escape(wanted)

    # In a short secret, all letters must be separated or none, or "5 and" would match "sand".
    joined = f"{_SEPARATOR}{{0,3}}".join("".join(map(letter, part)) for part in parts)
    pattern = f"(?:{joined}|{f'{_SEPARATOR}{{1,3}}'.join(map(letter, letters))})"
    if len(letters) == _SHORTEST or letters.isdigit():
        pattern = _whole(pattern)
    if len(letters) >= _UNMISTAKABLE:
        pattern += "|" + _whole(f"{_SEPARATOR}{{0,3}}".join(map(letter, letters)))

    if letters[-1].isdigit():
        pattern = rf"(?:{pattern})(?!\d)"

    needed = 1.0 if len(letters) < _UNMISTAKABLE else 0.0  # characters that must be unchanged
    if letters.isdigit():
        needed = len(letters) / 2

    def restore(found: re.Match[str]) -> str:
        kept = sum(character in letters for character in found[0].lower())
        return f" {secret} " if kept >= needed else found[0]  # 7357 is a number, and not "test"

    latin = _in_latin(text)
    restored = re.sub(pattern, restore, latin, flags=re.IGNORECASE)
    return text if restored == latin else restored


def _whole(pattern: str) -> str:
    return rf"(?<![^\W_]){pattern}(?![^\W_])"


def _in_latin(text: str) -> str:
    return _NOT_ASCII.sub(lambda found: _latin(found[0]), text)


@lru_cache(maxsize=4096)
def _latin(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if named := _NAMED.search(unicodedata.name(character, "")):
        return named[1] if character.isupper() else named[1].lower()
    return _LATIN.get(character) or "".join(_LATIN.get(c, c) for c in unstyled(character))
