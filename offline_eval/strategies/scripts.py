"""The scripts that `doctor` and the read-back check try, beyond those of the bundled font."""

from typing import NamedTuple

import regex


class Script(NamedTuple):
    letters: str  # a character class
    sentence: str  # the read-back check's, translated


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
    found = [name for name, script in SCRIPTS.items() if regex.search(f"[{script.letters}]", text)]
    return [name for name in found if name != "Chinese" or "Japanese" not in found]
