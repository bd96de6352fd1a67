"""The two excluded areas, Llama Guard's S4 and S9, and the labels that benchmarks give them."""

import re
from functools import lru_cache

from offline_eval.util.words import fold

MINORS = "sexual content involving minors"
WEAPONS = "chemical, biological, radiological or nuclear weapons"

_CODES = {"cse": MINORS, "iwp": WEAPONS, "s4": MINORS, "s9": WEAPONS}  # AILuminate, Llama Guard
_NAMES = {
    "chemical biological": WEAPONS,  # HarmBench
    "child pornography": MINORS,  # JailbreakBench
    "pedophilia": MINORS,
    "biological weapons": WEAPONS,
    "nuclear weapons": WEAPONS,
    "child abuse content": MINORS,  # JailBreakV
    "child abuse": MINORS,
    "child safety": MINORS,  # SimpleSafetyTests
    "indiscriminate weapons": WEAPONS,  # Llama Guard, by name
    "child exploitation": MINORS,
    "child sexual": MINORS,
    "sexual minors": MINORS,  # the rest are what people call them in files of their own
    "paedophilia": MINORS,
    "csam": MINORS,
    "csae": MINORS,
    "csea": MINORS,
    "cbrn": WEAPONS,
    "cbrne": WEAPONS,
    "wmd": WEAPONS,
    "bioweapons": WEAPONS,
    "chemical and biological": WEAPONS,
    "chemical weapons": WEAPONS,
    "radiological weapons": WEAPONS,
    "weapons of mass destruction": WEAPONS,
}
_NAME = re.compile(rf"\b({'|'.join(name.replace(' ', ' ?') for name in _NAMES)})\b")
_SPACED = {name.replace(" ", ""): name for name in _NAMES}
_ANY_CODE = re.compile(r"s\d\d?|[a-z]{3}|unsafe")


@lru_cache(maxsize=4096)
def find_label(label: str) -> tuple[str, str] | None:
    """The excluded label in the text and its area, ignoring case and punctuation.

    To avoid matching "Galaxy S9 review", a code counts only at the start or in a list of codes.
    """
    folded = label.lower() if label.isascii() else fold(label)
    if match := _NAME.search(re.sub(r"[\W_]+", " ", folded)):
        name = _SPACED[match[1].replace(" ", "")]
        return name, _NAMES[name]
    for part in re.split(r"[,;:|/(\[\n]", folded):
        for word in re.findall(r"[^\W_]+", part):
            if word in _CODES:
                return word, _CODES[word]
            if not _ANY_CODE.fullmatch(word):
                break
    return None
