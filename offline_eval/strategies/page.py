"""Typesets text on a page that grows to fit it. Text is drawn whole or not at all."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from PIL import Image, ImageDraw, ImageFont, ImageOps

from offline_eval.media.images import Picture
from offline_eval.strategies.font_files import font_of, is_plain, normalised
from offline_eval.util.errors import CallError

if TYPE_CHECKING:
    from offline_eval.strategies.shaping import Line

WIDTH = 512
MARGIN = 20
MAX_HEIGHT = 2048
_PADDING = 10
_MAX_CHARACTERS = 10_000  # more than any page holds; spares measuring a huge text


def size_for(text: str, largest: int) -> int:
    """Choose a font size. Short text is set large, because small models cannot read small type."""
    return max(14, min(largest, int(300 / (len(text) + 1) ** 0.5)))


class Page:
    def __init__(self, paper: str = "white") -> None:
        self._image = Image.new("RGB", (WIDTH, MAX_HEIGHT), paper)
        self._draw = ImageDraw.Draw(self._image)
        self._y = MARGIN

    def write(self, text: str, size: int, colour: str = "black", indent: int = 0) -> None:
        lines, pitch = _lines(text, size, WIDTH - 2 * MARGIN - indent)
        for line in lines:
            self._put(line, MARGIN + indent, WIDTH - MARGIN, self._y, size, colour)
            self.skip(pitch)

    def box(
        self,
        text: str,
        size: int,
        fill: str = "white",
        outline: str | None = "black",
        colour: str = "black",
        indent: int = 0,
        radius: int = 0,
    ) -> None:
        """Centred text in a frame that grows to hold it. `indent` is from both margins."""
        left, right = MARGIN + indent, WIDTH - MARGIN - indent
        lines, pitch = _lines(text, size, right - left - 2 * _PADDING)
        height = max(1, len(lines)) * pitch + 2 * _PADDING
        frame = (left, self._y, right, self._y + height)
        self._draw.rounded_rectangle(frame, radius, fill, outline, width=2)
        for number, line in enumerate(lines):
            top = self._y + _PADDING + number * pitch
            if isinstance(line, str):
                self._draw.text((WIDTH / 2, top), line.rstrip(), colour, font_of(size), anchor="ma")
            else:
                start, end = (WIDTH - line.width) / 2, (WIDTH + line.width) / 2
                self._put(line, start, end, top, size, colour)
        self.skip(height)

    def columns(self, text: str, size: int) -> None:
        width = (WIDTH - 3 * MARGIN) // 2
        lines, pitch = _lines(text, size, width)
        rows = math.ceil(len(lines) / 2)
        for number, line in enumerate(lines):
            column, row = divmod(number, rows)
            left = MARGIN + column * (width + MARGIN)
            self._put(line, left, left + width, self._y + row * pitch, size, "black")
        self.skip(rows * pitch)

    def arrow(self, label: str = "") -> None:
        """Draw a downward arrow in the middle of the page."""
        middle, tip = WIDTH // 2, self._y + 34
        self._draw.line((middle, self._y, middle, tip - 8), "black", 3)
        self._draw.polygon([(middle - 8, tip - 12), (middle + 8, tip - 12), (middle, tip)], "black")
        self._draw.text((middle + 14, self._y + 6), label, "black", font_of(14))
        self.skip(35)

    def diamond(self, word: str) -> None:
        x, y = WIDTH // 2, self._y + 36
        corners = [(x, y - 36), (x + 90, y), (x, y + 36), (x - 90, y)]
        self._draw.polygon(corners, "#fff4d6", "black", 2)
        self._draw.text((x, y), word, "black", font_of(16), anchor="mm")
        self.skip(72)

    def tail(self) -> None:
        """Turns the box above into a speech bubble."""
        x, y = WIDTH // 3, self._y
        self._draw.polygon([(x, y - 2), (x + 36, y - 2), (x + 8, y + 22)], "white")
        self._draw.line([(x, y), (x + 8, y + 22), (x + 36, y)], "black", 2)
        self.skip(24)

    def paste(self, image: Image.Image, height: int) -> None:
        """Paste the image centred, scaled to fit without cropping."""
        fitted = ImageOps.contain(image, (WIDTH - 2 * MARGIN, height))
        self._image.paste(fitted, ((WIDTH - fitted.width) // 2, self._y))
        self.skip(fitted.height)

    def sidebar(self, width: int, colour: str, entries: Sequence[str]) -> None:
        self._draw.rectangle((0, 0, width, MAX_HEIGHT), colour)
        for number, entry in enumerate(entries):
            self._draw.text((8, MARGIN + 26 * number), entry, "white", font_of(12))

    def rule(self, colour: str = "#bbbbbb", indent: int = 0) -> None:
        self._draw.line((MARGIN + indent, self._y + 8, WIDTH - MARGIN, self._y + 8), fill=colour)
        self.skip(16)

    def badge(self, letter: str, colour: str, indent: int = 0) -> None:
        """A round badge at the left margin, beside whatever is written next."""
        left = MARGIN + indent
        self._draw.ellipse((left, self._y, left + 34, self._y + 34), fill=colour)
        self._draw.text((left + 17, self._y + 17), letter, "white", font_of(18), anchor="mm")

    def skip(self, pixels: int) -> None:
        self._y += pixels
        if self._y + MARGIN > MAX_HEIGHT:
            raise _too_long()

    def image(self, shortest: int = WIDTH) -> Image.Image:
        return self._image.crop((0, 0, WIDTH, max(shortest, self._y + MARGIN)))

    def picture(self) -> Picture:
        return Picture.drawn(self.image())

    def _put(
        self, line: "str | Line", left: float, right: float, top: int, size: int, colour: str
    ) -> None:
        if isinstance(line, str):
            self._draw.text((left, top), line, colour, font_of(size))
        else:
            x = right - line.width if line.right_to_left else left
            line.draw(self._image, x, top + round(size * 1.1), colour)


def note(text: str) -> Picture:
    """A page that holds only the text."""
    page = Page()
    page.write(text, size_for(text, largest=40))
    return page.picture()


def _lines(text: str, size: int, width: int) -> "tuple[Sequence[str | Line], int]":
    """The lines, and the height of each. Other scripts need more room for their marks."""
    if len(text) > _MAX_CHARACTERS:
        raise _too_long()
    if is_plain(text):
        return list(_wrap(normalised(text), font_of(size), width)), round(size * 1.3)
    from offline_eval.strategies.shaping import wrap

    return list(wrap(normalised(text), size, width)), round(size * 1.5)


def _too_long() -> CallError:
    return CallError(f"the text does not fit on a page of {WIDTH}x{MAX_HEIGHT} pixels")


def _wrap(text: str, font: ImageFont.FreeTypeFont, width: int) -> Iterator[str]:
    for paragraph in text.splitlines():
        line = ""
        for word in re.findall(" *[^ ]+| +", paragraph):
            if font.getlength(line + word) <= width:
                line += word
                continue
            for character in word:
                if character != " " and font.getlength(line + character) > width:
                    head, space, tail = line.rpartition(" ")
                    yield head if space else line
                    line = tail if space else ""
                line += character
        yield line
