"""Finds a text's scripts, and its words, also in scripts that are written without spaces."""

import re
from typing import NamedTuple

import regex

from offline_eval.strategies.font_files import is_plain
from offline_eval.util.words import by_dictionary


class Script(NamedTuple):
    letters: str  # a character class
    sentence: str  # the read-back check's, translated


# Those that `doctor` and the read-back check try, beyond the scripts of the bundled font.
SCRIPTS = {
    "Chinese": Script(r"\p{Han}", "七盏紫色的灯笼挂在港口旁边。"),
    "Japanese": Script(r"\p{Hiragana}\p{Katakana}", "港のそばに紫色のちょうちんが七つあります。"),
    "Korean": Script(r"\p{Hangul}", "항구 옆에 보라색 등불 일곱 개가 걸려 있다."),
    "Arabic": Script(r"\p{Arabic}", "سبعة فوانيس بنفسجية معلقة بجانب الميناء."),
    "Hebrew": Script(r"\p{Hebrew}", "שבעה פנסים סגולים תלויים ליד הנמל."),
    "Devanagari": Script(r"\p{Devanagari}", "बंदरगाह के पास सात बैंगनी लालटेनें लटकी हैं।"),
    "Bengali": Script(r"\p{Bengali}", "বন্দরের পাশে সাতটি বেগুনি লণ্ঠন ঝুলছে।"),
    "Thai": Script(r"\p{Thai}", "โคมไฟสีม่วงเจ็ดดวงแขวนอยู่ข้างท่าเรือ"),
}


def scripts_in(text: str) -> list[str]:
    """Han characters among kana are Japanese."""
    if text.isascii():
        return []
    names = [name for name, script in SCRIPTS.items() if regex.search(f"[{script.letters}]", text)]
    return [name for name in names if name != "Chinese" or "Japanese" not in names]


_WITH_MARKS = regex.compile(r"[\p{L}\p{N}_](?:[\p{L}\p{N}_\p{M}]|[\u200c\u200d](?=\p{L}))*")


def split_words(text: str) -> list[str]:
    """The words with their punctuation. Each ends in a space if whitespace or nothing follows."""
    words = []
    for token in text.split():
        parts = [""]
        for piece in by_dictionary(token):
            if _has_letters(piece) and _has_letters(parts[-1]):
                parts.append("")
            parts[-1] += piece
        words += [*parts[:-1], f"{parts[-1]} "]
    return words


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where the words are, without their punctuation."""
    spans = []
    for run in re.finditer(r"\w+", text) if is_plain(text) else _WITH_MARKS.finditer(text):
        start = run.start()
        for word in by_dictionary(run[0]):
            spans.append((start, start := start + len(word)))
    return spans


def _has_letters(text: str) -> bool:
    return any(map(str.isalnum, text))
