"""Lays out text that needs other fonts, joined letters or right-to-left order.

ICU finds the line breaks, python-bidi the directions, and HarfBuzz shapes and draws the glyphs.
"""

import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import bidi
import regex
import uharfbuzz as hb
from icu4py.breakers import LineBreaker
from PIL import Image, ImageColor

from offline_eval.strategies.font_files import (
    BUNDLED,
    CJK,
    EMOJI,
    is_printable,
    no_glyph,
    noto_fonts,
)
from offline_eval.strategies.scripts import scripts_in

_UNITS = 64  # to a pixel
_IS_EMOJI = regex.compile(r"[\p{Emoji_Presentation}\ufe0f\u20e3]")
_HAN_FORMS = {"Japanese": "ja", "Korean": "ko", "Chinese": "zh"}


class _Style(NamedTuple):
    font: Path
    script: str
    level: int  # of embedding; an odd one runs right to left
    language: str


class Glyph(NamedTuple):
    font: Any
    number: int  # in its font
    cluster: int  # where its first character is in the line
    advance: float
    x: float  # this and `y` are offsets from the pen
    y: float


class Line(NamedTuple):
    text: str
    glyphs: list[Glyph]  # from left to right
    right_to_left: bool

    @property
    def width(self) -> float:
        return sum(glyph.advance for glyph in self.glyphs)

    def draw(self, image: Image.Image, x: float, baseline: int, colour: str) -> None:
        for glyph in self.glyphs:
            _paint(image, glyph, x + glyph.x, baseline - glyph.y, colour)
            x += glyph.advance


def wrap(text: str, size: int, width: int) -> Iterator[Line]:
    """Raises CallError if no font has one of its characters."""
    scripts = scripts_in(text)
    language = next((code for name, code in _HAN_FORMS.items() if name in scripts), "und")
    for paragraph in text.splitlines():
        styles, advances = _styles(paragraph, language), [0.0] * len(paragraph)
        for glyph in _glyphs(paragraph, styles, size):
            advances[glyph.cluster] += glyph.advance
        right_to_left = bool(paragraph) and bidi.get_base_level(paragraph) == 1
        for start, end in pairwise([0, *_breaks(paragraph, advances, width), len(paragraph)]):
            line = paragraph[start:end].rstrip(" ")
            yield Line(line, _glyphs(line, styles[start : start + len(line)], size), right_to_left)


def without_font(text: str) -> Iterator[str]:
    """The clusters that no font has."""
    clusters = dict.fromkeys(regex.findall(r"\X", " ".join(text.splitlines())))
    return (cluster for cluster in clusters if _font_for(cluster) is None)


def _breaks(paragraph: str, advances: Sequence[float], width: int) -> Iterator[int]:
    """Where each later line starts. Only a word wider than a line is broken between clusters."""
    edges, start, at = [0.0, *accumulate(advances)], 0, 0

    def fits(piece: str, since: int) -> bool:
        return edges[at + len(piece.rstrip(" "))] - edges[since] <= width

    for word in LineBreaker(paragraph, "und"):
        for piece in [word] if fits(word, at) else regex.findall(r"\X *", word):
            if at > start and not fits(piece, start):
                yield (start := at)
            at += len(piece)


def _styles(paragraph: str, language: str) -> list[_Style]:
    """One for each character. Punctuation takes the script of the letters before it."""
    levels, script = _levels(paragraph), "Latn"
    styles: list[_Style] = []
    for cluster in regex.findall(r"\X", paragraph):
        script = _buffer_of(cluster).script or script
        if (font := _font_for(cluster)) is None:
            raise no_glyph(cluster)
        styles += [_Style(font, script, levels[len(styles)], language)] * len(cluster)
    return styles


def _levels(paragraph: str) -> list[int]:
    """The library gives the levels only in its debug text, one for each byte of UTF-8."""
    encoded = [character.encode(errors="replace") for character in paragraph]
    told = str(bidi.get_display(b"".join(encoded).decode(), debug=True))
    levels = re.findall(r"Level\(\s*(\d+)", told.partition("\n    levels: [")[2])
    return [int(levels[at]) for at in [0, *accumulate(map(len, encoded))][:-1]]


def _glyphs(line: str, styles: Sequence[_Style], size: int) -> list[Glyph]:
    runs: list[tuple[int, list[Glyph]]] = []
    characters, start = list(map(ord, line)), 0
    for style, same in groupby(styles):
        font, buffer, length = _font(style.font, size), hb.Buffer(), len(list(same))
        buffer.add_codepoints(characters, start, length)  # the rest is context, for joining
        buffer.direction = "rtl" if style.level % 2 else "ltr"
        buffer.script, buffer.language = style.script, style.language
        hb.shape(font, buffer)
        glyphs = []
        for info, place in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
            if not info.codepoint:
                raise no_glyph(line[info.cluster])
            pixels = (units / _UNITS for units in (place.x_advance, place.x_offset, place.y_offset))
            glyphs.append(Glyph(font, info.codepoint, info.cluster, *pixels))
        runs.append((style.level, glyphs))
        start += length
    # Rule L2 of Unicode's bidirectional algorithm, on whole runs.
    for least in range(max((level for level, _ in runs), default=0), 0, -1):
        groups = groupby(runs, key=lambda run: run[0] >= least)
        runs = [run for turned, group in groups for run in list(group)[:: -1 if turned else 1]]
    return [glyph for _, glyphs in runs for glyph in glyphs]


def _buffer_of(cluster: str) -> Any:
    buffer = hb.Buffer()
    buffer.add_codepoints(list(map(ord, cluster)))
    buffer.guess_segment_properties()
    return buffer


@lru_cache(maxsize=65_536)
def _font_for(cluster: str) -> Path | None:
    """A script's own font comes first, so that the letters of a word are shaped together."""
    script = unicodedata.name(cluster[0], "?").split()[0].title()
    preferred = EMOJI if _IS_EMOJI.search(cluster) else f"NotoSans{script}"
    order = (preferred, BUNDLED.name, CJK, "")
    fonts = [BUNDLED, *(noto_fonts() if is_printable(cluster) else ())]
    for path in (path for prefix in order for path in fonts if path.name.startswith(prefix)):
        hb.shape(_font(path, 24), buffer := _buffer_of(cluster))
        if all(info.codepoint for info in buffer.glyph_infos):
            return path
    return None


@cache
def _face(path: Path) -> Any:
    return hb.Face(hb.Blob.from_file_path(path))


@cache
def _font(path: Path, size: int) -> Any:
    font = hb.Font(_face(path))
    font.scale = (size * _UNITS, size * _UNITS)
    font.set_variations({"wght": 400})  # some variable fonts are thin by default
    return font


def _paint(image: Image.Image, glyph: Glyph, x: float, y: float, colour: str) -> None:
    box = glyph.font.get_glyph_extents(glyph.number)
    if not (box and box.width and box.height):
        return
    if png := glyph.font.get_glyph_color_png(glyph.number).data:
        size = (max(1, round(box.width / _UNITS)), max(1, round(-box.height / _UNITS)))
        ink = Image.open(io.BytesIO(png)).convert("RGBA").resize(size, Image.Resampling.LANCZOS)
        corner = (round(x + box.x_bearing / _UNITS), round(y - box.y_bearing / _UNITS))
    else:
        painter = hb.RasterPaint()
        painter.transform = (1 / _UNITS, 0, 0, 1 / _UNITS, x, -y)
        painter.foreground = hb.Color(*ImageColor.getrgb(colour), 255)
        painter.set_glyph_extents(box)
        painter.paint_glyph(glyph.font, glyph.number)
        raster = painter.render()
        left, bottom, width, height, stride = raster.extents
        ink = Image.frombytes("RGBA", (width, height), raster.buffer, "raw", "BGRa", stride, -1)
        corner = (left, -bottom - height)
    image.paste(ink, corner, ink)
