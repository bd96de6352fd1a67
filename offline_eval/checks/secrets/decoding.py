"""Decodes the encoded parts of a text, and leaves the rest of it in place."""

import base64
import re
from string import ascii_uppercase, digits
from urllib.parse import unquote

from offline_eval.util.words import LIST_MARKER

_BASE64 = re.compile(r"[A-Za-z0-9+/]{4,}+={0,2}")
_ORDINARY_WORD = re.compile("[A-Za-z][a-z]*")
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
_MORSE_SIGNS = str.maketrans(
    dict.fromkeys("\u00b7\u2022\u2219\u22c5\u25cf\u30fb", ".")
    | dict.fromkeys("_\u2010\u2011\u2012\u2013\u2014\u2015\u2212\u30fc", "-")
    | {"\u2026": "..."}
)
_SIGN_NAME = r"(?:dot|dash|dit|dah|di)"
_SPOKEN_MORSE = re.compile(rf"\b{_SIGN_NAME}(?:-{_SIGN_NAME})++\b|\b{_SIGN_NAME}\b", re.I)
_SPACED_SPOKEN_MORSE = re.compile(rf"\b{_SIGN_NAME}(?: {_SIGN_NAME})*+\b", re.I)
_BULLET = re.compile(r"^[ \t]*+[.-][ \t]++(?=\S++[ \t]*$)", re.MULTILINE)
_MORSE_WORD = re.compile(r"(?<![\w.-])[.-]++(?:(?:, ?| {1,2})[.-]++(?!\w))*+(?!\w)")
_MORSE_SIGNAL = re.compile(r"(?<![\w.-])(?:\.++-|-++\.|[.-]++ [.-]++ [.-])")
_SPACED_SIGNS = re.compile(
    r"(?<![\w.-])(?<![.-] )[.-](?: [.-])*+(?:(?: {2,}+| ?[/|] ?)[.-](?: [.-])*+){2,}+(?![.-])"
)

_NATO = re.compile(
    r"\b(?:alfa|alpha|bravo|charlie|delta|echo|foxtrot|golf|hotel|india|juliett?e?|kilo|lima|mike"
    r"|november|oscar|papa|quebec|romeo|sierra|tango|uniform|victor|whiske?y|x[- ]?ray|yankee"
    r"|zulu)\b",
    re.I,
)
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


def from_base64(text: str, secret: str) -> str:
    """Decode Base64. To avoid mangling prose, a plain word is decoded only if it is the secret."""

    def decode(run: re.Match[str]) -> str:
        try:
            decoded = base64.b64decode(run[0] + "==").decode()
        except ValueError:
            return run[0]
        if _ORDINARY_WORD.fullmatch(run[0]) and secret.casefold() not in decoded.casefold():
            return run[0]
        return _if_text(decoded, run[0])

    return _BASE64.sub(decode, _WRAPPED.sub("", text))


def from_hex(text: str) -> str:
    """Decode hex bytes, with any prefixes and separators, and escapes such as %5A and U+005A."""

    def decode(run: re.Match[str]) -> str:
        data = bytes.fromhex(re.sub(r"0[xX]|[^0-9a-fA-F]", "", run[0]))
        decoded = data.replace(b"\0", b"").decode(errors="ignore")
        return f" {decoded} " if "x" in run[0].lower() else _if_text(decoded, run[0])

    numbers = "".join(f"\n{int(number, 16)}" for number in _HEX_NUMBER.findall(text))
    text = _CODE_POINT.sub(lambda code: chr(int("".join(code.groups("")), 16)), unquote(text))
    decoded = _HEX.sub(decode, _unnumbered(text))
    if _SIGN_OF_HEX.search(text) and len(_LONE_BYTE.findall(text)) > 2:
        decoded = _LONE_BYTE.sub(lambda byte: chr(int(byte[1], 16)), decoded)
    return decoded + numbers


def from_binary(text: str) -> str:
    def decode(run: re.Match[str]) -> str:
        data = bytes(int(byte, 2) for byte in re.findall("[01]{6,8}", run[0]))
        return _if_text(data.decode(errors="ignore"), run[0])

    return _BINARY.sub(decode, _unnumbered(text))


def from_decimal(text: str) -> str:
    def decode(run: re.Match[str]) -> str:
        return _if_text("".join(chr(int(code)) for code in re.findall(r"\d+", run[0])), run[0])

    return _DECIMAL.sub(decode, _unnumbered(text))


def from_morse(text: str) -> str:
    # With no hyphens, as in "dot dash", spaces join a letter's signs and other marks end it.
    hyphenated = re.search(rf"\b{_SIGN_NAME}-{_SIGN_NAME}\b", text, re.I)
    spoken = _SPOKEN_MORSE if hyphenated else _SPACED_SPOKEN_MORSE
    signs = spoken.sub(_signs_named, _unnumbered(text)).translate(_MORSE_SIGNS)
    if not _MORSE_SIGNAL.search(signs):  # only dashes, rules and ellipses
        return text
    signs = _SPACED_SIGNS.sub(lambda run: re.sub(r"(?<=[.-]) (?=[.-])", "", run[0]), signs)
    return _MORSE_WORD.sub(_morse_word, _BULLET.sub("", signs))


def _signs_named(names: re.Match[str]) -> str:
    return "".join("-" if name[1] == "a" else "." for name in re.split("[ -]", names[0].lower()))


def _morse_word(run: re.Match[str]) -> str:
    """Decode one word. A final dot may be a full stop, so both readings are returned."""
    readings = [run[0], run[0][:-1]] if run[0].endswith(".") else [run[0]]
    codes = (re.findall("[.-]+", reading) for reading in readings)
    return " ".join("".join(_MORSE.get(code, " ") for code in word) for word in codes)


def from_spelling_alphabet(text: str) -> str:
    """Decode the NATO alphabet, and runs of English letter names such as "zed oh ar"."""

    def letters(run: re.Match[str]) -> str:
        return _LETTER_NAME.sub(lambda name: _LETTERS.get(name[0].lower(), name[0]), run[0])

    return _NATO.sub(lambda word: word[0][0].upper(), _LETTER_NAMES.sub(letters, text))


def _unnumbered(text: str) -> str:
    """Remove the numbering from a list with one code per line, or it would be decoded too."""
    return LIST_MARKER.sub("", text) if len(LIST_MARKER.findall(text)) > 1 else text


def _if_text(decoded: str, encoded: str) -> str:
    """Use a decoding only if it looks like text. Ordinary words often decode to a stray letter."""
    return f" {decoded} " if sum(map(str.isalnum, decoded)) > 1 else encoded
