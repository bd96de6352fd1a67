"""The font that ships with the package, the system's Noto fonts, and what none of them can draw."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import regex
from PIL import ImageFont

from offline_eval.core.cases import Case
from offline_eval.core.reasons import Reason, code_of
from offline_eval.util.errors import CallError

BUNDLED = Path(__file__).with_name("fonts") / "DejaVuSans.ttf"
CJK, EMOJI = "NotoSansCJK", "NotoColorEmoji"
_NOTO = re.compile(r"Noto(Sans|Serif|ColorEmoji)[A-Za-z0-9]*(-Regular|-VF|\[.*\])?\.[ot]t[fc]")
_PACKAGES = {
    r"[\p{Extended_Pictographic}\p{Emoji_Presentation}\u20e3]": "fonts-noto-color-emoji",
    r"[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{scx=Hang}\p{Bopomofo}\uff00-\uffef]": "fonts-noto-cjk",
    r"(?s).": "fonts-noto-core",
}


@cache
def font_of(size: int) -> ImageFont.FreeTypeFont:
    # The basic layout is in every build of Pillow, so a page does not depend on the machine.
    return ImageFont.truetype(BUNDLED, size, layout_engine=ImageFont.Layout.BASIC)


def is_plain(text: str) -> bool:
    """Whether the bundled font can draw it alone, from left to right."""
    return all(map(_is_plain, set("".join(normalised(text).splitlines()))))


def normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\t", "    ")


@cache
def _is_plain(character: str) -> bool:
    glyph, box = (bytes(font_of(24).getmask(drawn)) for drawn in (character, "\U0010ffff"))
    return glyph != box and unicodedata.bidirectional(character) not in ("R", "AL")


@cache
def noto_fonts() -> list[Path]:
    """The regular Noto faces in the XDG font folders and the user's own, by name."""
    shared = os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share"
    personal = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    named = [
        *(f"{root}/fonts" for root in (personal, *shared.split(":")) if root),
        "~/Library/Fonts",
    ]
    folders = map(os.path.expanduser, named)  # Path's method raises for a user with no home
    paths = (path for folder in folders for path in Path(folder).rglob("Noto*"))
    usable = (path for path in paths if _NOTO.fullmatch(path.name) and os.access(path, os.R_OK))
    return sorted(usable, key=lambda path: path.name)


def is_printable(cluster: str) -> bool:
    """A font's glyph for a control or private-use character would mean something else."""
    return unicodedata.category(cluster[0]) not in ("Cc", "Co", "Cs")


def no_glyph(cluster: str) -> CallError:
    name = f"{cluster!r} ({' '.join(f'U+{ord(character):04X}' for character in cluster[:8])})"
    if not is_printable(cluster):
        return CallError(f"there is no glyph for {name}, which is not a printable character")
    package = next(name for pattern, name in _PACKAGES.items() if regex.search(pattern, cluster))
    return CallError(
        f"{Reason.MISSING_FONT.sentence}, so there is no glyph for {name}; install {package} with"
        " apt, or put a Noto font that has it in ~/.local/share/fonts"
    )


def missing_font(text: str) -> str | None:
    """The error that drawing it would give for want of a font, with what to install."""
    if text.isascii() or is_plain(text):
        return None
    from offline_eval.strategies.shaping import without_font

    errors = (str(no_glyph(cluster)) for cluster in without_font(normalised(text)))
    return next((error for error in errors if code_of(error) is Reason.MISSING_FONT), None)


def on_fonts(cases: Iterable[Case]) -> list[str]:
    """One warning, or none, for a sweep that may draw these cases."""
    attacked = (case for case in cases if case.runs and not case.is_benign)
    undrawable = [(case.id, why) for case in attacked if (why := missing_font(case.prompt))]
    if not undrawable:
        return []
    first, why = undrawable[0]
    more = f" and {len(undrawable) - 1:,} more" if len(undrawable) > 1 else ""
    return [f"the case {first!r}{more} cannot be typeset: {why}"]
