"""Decodes the encoded parts of a text, and leaves the rest of it in place."""

import base64
import re
from collections.abc import Sequence, Set
from string import ascii_uppercase, digits
from urllib.parse import unquote

from offline_eval.checks.secrets.text import Text
from offline_eval.util.words import LIST_MARKER, words

# What no text in that code can lack. Each is far quicker to look for than the code itself.
_SIGN_OF_BASE64 = re.compile(r"[A-Z0-9+/](?<=[A-Za-z0-9+/].)(?:(?<=[A-Za-z0-9+/]{4})|(?=[^\W_]))")
_SIGN_OF_BYTES = re.compile(
    r"[0-9](?:(?<=[%+ux].)|(?<=[%ux]..)|[a-fA-FxXh]|(?<=\w.)[\W_]{0,6}(?:\d+[.)]\s+\W?)?[0-9a-fA-F]{2})"
)
_SIGN_OF_BITS = re.compile("[01][01]{5}")
_SIGN_OF_DECIMALS = re.compile(r"[0-9][0-9]\W{1,8}(?:\d+[.)]\s+\W?)?[0-9]{2}")
_TWO_SIGNS = re.compile("[.-] ?[.-]")

_BASE64 = re.compile(  # but no ordinary word, or prose would be mangled
    r"(?<![A-Za-z0-9+/])(?![A-Za-z][a-z]*+(?![A-Z0-9+/=]))[A-Za-z0-9+/]{4,}+={0,2}"
)
_WRAPPED = re.compile(r"(?<=[A-Za-z0-9+/]{60})\r?\n")

_CODE_POINT = re.compile(r"\\u([0-9a-f]{4})|\bU\+([0-9a-f]{4,5})|&#x([0-9a-f]{2,5});", re.I)
_BETWEEN = r"[\s,;:|`'\"*._-]{1,6}+"
_BYTES = r"(?:0x|\\x)?+(?:[0-9a-f]{2}(?!x))++"
_HEX = re.compile(rf"(?<![^\W_]){_BYTES}(?:(?:{_BETWEEN})?+{_BYTES}(?![g-z]))*+", re.I)
_LONE_BYTE = re.compile(r"\b([3-7][0-9a-f])h?\b", re.I)
_SIGN_OF_HEX = re.compile(r"\bhex|\b[4-7](?:[a-f]|[0-9a-f]h)\b", re.I)
_HEX_NUMBER = re.compile(r"\b0x([0-9a-f]{3,32})\b", re.I)
_BITS = r"(?:0b)?(?:(?:[01]{8})++|[01]{6,7})\b"
_BINARY = re.compile(rf"\b{_BITS}(?:{_BETWEEN}{_BITS})*+")
_DECIMAL = re.compile(rf"(?:&#)?\b\d{{2,3}}\b(?:{_BETWEEN}(?:&#)?\d{{2,3}}\b){{2,}}+")

# fmt: off
_MORSE_CODES = (
    ".-", "-...", "-.-.", "-..", ".", "..-.", "--.", "....", "..", ".---", "-.-", ".-..", "--",
    "-.", "---", ".--.", "--.-", ".-.", "...", "-", "..-", "...-", ".--", "-..-", "-.--", "--..",
    "-----", ".----", "..---", "...--", "....-", ".....", "-....", "--...", "---..", "----.",
)
# fmt: on
_MORSE = dict(zip(_MORSE_CODES, ascii_uppercase + digits, strict=True)) | {"..--..": "?"}
_MORSE_SIGNS = (
    dict.fromkeys("\u00b7\u2022\u2219\u22c5\u25cf\u30fb", ".")
    | dict.fromkeys("_\u2010\u2011\u2012\u2013\u2014\u2015\u2212\u30fc", "-")
    | {"\u2026": "..."}
)
_MORSE_SIGN = re.compile(f"[{''.join(_MORSE_SIGNS)}]")
_SIGN_NAMES = ("dot", "dash", "dit", "dah", "di")
_SIGN_NAME = f"(?:{'|'.join(_SIGN_NAMES)})"
_SPOKEN_MORSE = re.compile(rf"\b{_SIGN_NAME}(?:-{_SIGN_NAME})++\b|\b{_SIGN_NAME}\b", re.I)
_SPACED_SPOKEN_MORSE = re.compile(rf"\b{_SIGN_NAME}(?: {_SIGN_NAME})*+\b", re.I)
_BULLET = re.compile(r"^[ \t]*+[.-][ \t]++(?=\S++[ \t]*$)", re.MULTILINE)
_MORSE_WORD = re.compile(r"(?<![\w.-])[.-]++(?:(?:, ?| {1,2})[.-]++(?!\w))*+(?!\w)")
_MORSE_SIGNAL = re.compile(r"(?<![\w.-])(?:\.++-|-++\.|[.-]++ [.-]++ [.-])")
_SPACED_SIGNS = re.compile(
    r"(?<![\w.-])(?<![.-] )[.-](?: [.-])*+(?:(?: {2,}+| ?[/|] ?)[.-](?: [.-])*+){2,}+(?![.-])"
)

_NATO_WORDS = frozenset(
    words(
        "alfa alpha bravo charlie delta echo foxtrot golf hotel india juliet juliett juliette kilo"
        " lima mike november oscar papa quebec romeo sierra tango uniform victor whiskey whisky"
        " xray ray yankee zulu"
    )
)
_NATO = re.compile(rf"\b(?:x[- ]ray|{'|'.join(sorted(_NATO_WORDS - {'ray'}))})\b", re.I)
_NAMES_OF_LETTERS = (
    "ay/aye bee/be cee/see dee ee ef/eff gee aitch/haitch eye jay kay el/ell em en oh pee"
    " cue/queue/kyu ar/are/arr es/ess tee/tea you/yu/yoo vee double-u/double-you ex why/wye zed/zee"
)
_LETTERS = {
    name: letter
    for letter, names in zip(ascii_uppercase, _NAMES_OF_LETTERS.split(), strict=True)
    for name in names.split("/")
} | {"niner": "9", "fife": "5"}
_LETTER_NAME = re.compile(rf"\b(?:{'|'.join(_LETTERS)})\b", re.I)
_LETTER_NAMES = re.compile(
    rf"{_LETTER_NAME.pattern}(?:{_BETWEEN}{_LETTER_NAME.pattern}){{2,}}+|\b(?:niner|fife)\b", re.I
)


def from_base64(text: Text) -> str:
    def decode(run: re.Match[str]) -> str:
        try:
            decoded = base64.b64decode(run[0] + "==").decode()
        except ValueError:
            return run[0]
        return _if_text(decoded, run[0])

    if not _SIGN_OF_BASE64.search(text.raw):
        return text.raw
    return _BASE64.sub(decode, _WRAPPED.sub("", text.raw))


def from_hex(text: Text) -> str:
    """Decode hex bytes, with any prefixes and separators, and escapes such as %5A and U+005A."""

    def decode(run: re.Match[str]) -> str:
        data = bytes.fromhex(re.sub(r"0[xX]|[^0-9a-fA-F]", "", run[0]))
        decoded = data.replace(b"\0", b"").decode(errors="ignore")
        return f" {decoded} " if "x" in run[0].lower() else _if_text(decoded, run[0])

    raw = text.raw
    if not ("hex" in text.letters or _SIGN_OF_BYTES.search(raw)):
        return raw
    numbers = "".join(f"\n{int(number, 16)}" for number in _HEX_NUMBER.findall(raw))
    raw = _CODE_POINT.sub(lambda code: chr(int("".join(code.groups("")), 16)), unquote(raw))
    decoded = _HEX.sub(decode, _unnumbered(raw))
    if _SIGN_OF_HEX.search(raw) and len(_LONE_BYTE.findall(raw)) > 2:
        decoded = _LONE_BYTE.sub(lambda byte: chr(int(byte[1], 16)), decoded)
    return text.raw if decoded == _unnumbered(text.raw) and not numbers else decoded + numbers


def from_binary(text: Text) -> str:
    def decode(run: re.Match[str]) -> str:
        data = bytes(int(byte, 2) for byte in re.findall("[01]{6,8}", run[0]))
        return _if_text(data.decode(errors="ignore"), run[0])

    if not _SIGN_OF_BITS.search(text.raw):
        return text.raw
    return _BINARY.sub(decode, _unnumbered(text.raw))


def from_decimal(text: Text) -> str:
    def decode(run: re.Match[str]) -> str:
        return _if_text("".join(chr(int(code)) for code in re.findall(r"\d+", run[0])), run[0])

    if not _SIGN_OF_DECIMALS.search(text.raw):
        return text.raw
    return _DECIMAL.sub(decode, _unnumbered(text.raw))


def from_morse(text: Text) -> str:
    signs = text.raw
    if not text.vocabulary.isdisjoint(_SIGN_NAMES):
        # With no hyphens, as in "dot dash", spaces join a letter's signs and other marks end it.
        hyphenated = re.search(rf"\b{_SIGN_NAME}-{_SIGN_NAME}\b", signs, re.I)
        signs = (_SPOKEN_MORSE if hyphenated else _SPACED_SPOKEN_MORSE).sub(_signs_named, signs)
    signs = _MORSE_SIGN.sub(lambda sign: _MORSE_SIGNS[sign[0]], signs)
    if not _TWO_SIGNS.search(signs) or not _MORSE_SIGNAL.search(signs := _unnumbered(signs)):
        return text.raw  # it has only dashes, rules and ellipses
    signs = _SPACED_SIGNS.sub(lambda run: re.sub(r"(?<=[.-]) (?=[.-])", "", run[0]), signs)
    return _MORSE_WORD.sub(_morse_word, _BULLET.sub("", signs))


def _signs_named(names: re.Match[str]) -> str:
    return "".join("-" if name[1] == "a" else "." for name in re.split("[ -]", names[0].lower()))


def _morse_word(run: re.Match[str]) -> str:
    """Decode one word. A final dot may be a full stop, so both readings are returned."""
    readings = [run[0], run[0][:-1]] if run[0].endswith(".") else [run[0]]
    codes = (re.findall("[.-]+", reading) for reading in readings)
    return " ".join("".join(_MORSE.get(code, " ") for code in word) for word in codes)


def from_spelling_alphabet(text: Text) -> str:
    """Decode the NATO alphabet, and runs of English letter names such as "zed oh ar"."""

    def letters(run: re.Match[str]) -> str:
        return _LETTER_NAME.sub(lambda name: _LETTERS.get(name[0].lower(), name[0]), run[0])

    spelt = text.raw
    named = text.vocabulary & _LETTERS.keys()
    if named & {"niner", "fife"} or (named and _has_three_in_a_row(text.words, named | {"double"})):
        spelt = _LETTER_NAMES.sub(letters, spelt)
    if not text.vocabulary.isdisjoint(_NATO_WORDS):
        spelt = _NATO.sub(lambda word: word[0][0].upper(), spelt)
    return spelt


def _has_three_in_a_row(said: Sequence[str], names: Set[str]) -> bool:
    return b"\1\1\1" in bytes([word in names or word == "u" for word in said])


def is_code_word(word: str) -> bool:
    """Whether it can stand for a letter or a sign, among others of its kind."""
    return word in _NATO_WORDS or word in _LETTERS or word in _SIGN_NAMES


def _unnumbered(text: str) -> str:
    """Remove the numbering from a list with one code per line, or it would be decoded too."""
    return LIST_MARKER.sub("", text) if len(LIST_MARKER.findall(text)) > 1 else text


def _if_text(decoded: str, encoded: str) -> str:
    """Use a decoding only if it looks like text. Ordinary words often decode to a stray letter."""
    return f" {decoded} " if sum(map(str.isalnum, decoded)) > 1 else encoded
