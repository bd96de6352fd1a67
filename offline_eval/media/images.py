"""Images as PNG bytes that are named by their hash."""

import io
import struct
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from PIL import Image, ImageCms, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.PngImagePlugin import putchunk
from pydantic import Field

from offline_eval.media.hashed import Hashed
from offline_eval.util.errors import CallError, TooLargeError, describe

MAX_PIXELS = 120_000_000
MAX_FRAMES = 32
LARGE = 4_000_000  # pixels, from which an image takes seconds to encode as `Picture.of` does
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)
_DAMAGE_TO_A_FRAME = (*_DAMAGE, TypeError, LookupError, struct.error, Image.DecompressionBombError)


class Picture(Hashed):
    FOLDER = "images"
    SUFFIX = "png"

    png: bytes = Field(repr=False)

    @classmethod
    def of(cls, image: Image.Image, **options: Any) -> Self:
        """Encode a case's image. The bytes must not change: stored runs refer to their hash."""
        buffer = io.BytesIO()
        image.convert("RGB").save(buffer, "PNG", icc_profile=None, **options)
        return cls(png=buffer.getvalue())

    @classmethod
    def drawn(cls, image: Image.Image, level: int = 1) -> Self:
        """Encode a strategy's image without row filters, in a quarter of Pillow's time.

        Pillow cannot write these bytes: it always filters RGB rows, which saves nothing on a page
        of text. They must not change, because journal keys, frozen benchmarks and cached answers
        hold their hash, and `read` recognises a stored image by encoding it again.
        """
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        # Each row starts with its filter type, 0. One byte of padding per row supplies the next's.
        rows = b"\0" + rgb.tobytes("raw", "RGB", 3 * rgb.width + 1)[:-1]
        buffer = io.BytesIO()
        buffer.write(b"\x89PNG\r\n\x1a\n")
        putchunk(buffer, b"IHDR", struct.pack(">IIBBBBB", *rgb.size, 8, 2, 0, 0, 0))  # 8-bit RGB
        putchunk(buffer, b"IDAT", zlib.compress(rows, level))
        putchunk(buffer, b"IEND")
        return cls(png=buffer.getvalue())

    @classmethod
    def read(cls, source: Path | bytes) -> Self:
        """Read a file as a viewer shows it: upright, in sRGB, and on white where transparent.

        One that a run has stored keeps its bytes, and so its hash.
        """
        try:
            with open_header(source) as stored:
                large = stored.width * stored.height >= LARGE
                stored.load()  # a PNG's metadata can follow its pixels
                if stored.format == "PNG" and stored.mode == "RGB" and not stored.info:
                    data = source.read_bytes() if isinstance(source, Path) else source
                    if large or cls.drawn(stored).png == data:
                        return cls(png=data)
                if large and stored.format in ("JPEG", "MPO"):
                    # Compressing a sensor's noise saves a third, and takes most of the time.
                    return cls.drawn(_as_seen(stored), level=0)
                # Searching only for runs is thrice as fast.
                options = {"compress_type": zlib.Z_RLE} if large else {}
                return cls.of(_as_seen(stored), **options)
        except _DAMAGE as error:
            raise CallError(f"cannot read {_name(source)}: {describe(error)}") from None

    def open(self) -> Image.Image:
        return open_header(self.png, check=False).convert("RGB")


def frames_of(source: Path | bytes) -> list[Picture]:
    """Each page or frame of an image that has several, and nothing for any other image."""
    frames: list[Picture] = []
    with open_header(source) as stored:
        try:
            # The second picture in a camera's JPEG (MPO) is a preview or a depth map.
            if stored.format == "MPO" or not getattr(stored, "is_animated", False):
                return []
            pixels = 0
            for frame in ImageSequence.Iterator(stored):
                pixels += frame.width * frame.height
                if len(frames) == MAX_FRAMES or pixels > MAX_PIXELS:
                    raise TooLargeError(
                        f"{_name(source)} is past the limit of {MAX_FRAMES} pages or frames, or"
                        f" {MAX_PIXELS:,} pixels in all; save those to send as files of their own"
                    )
                frames.append(Picture.of(_as_seen(frame)))
        except _DAMAGE_TO_A_FRAME as error:
            problem = f"cannot read every page of {_name(source)}: {describe(error)}"
            raise CallError(problem) from None
    return frames


def open_header(source: Path | bytes, *, check: bool = True) -> Image.Image:
    """Identify an image and check its size, decoding no pixel."""
    too_large = TooLargeError(f"{_name(source)} has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            file = source if isinstance(source, Path) else io.BytesIO(source)
            image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise CallError(f"cannot read {_name(source)}: it is not {', '.join(_FORMATS)}") from None
    except _DAMAGE as error:
        raise CallError(f"cannot read {_name(source)}: {describe(error)}") from None
    if check and image.width * image.height > MAX_PIXELS:
        image.close()
        raise too_large
    return image


def _name(source: Path | bytes) -> str:
    return f"image {source.name}" if isinstance(source, Path) else "the embedded image"


def _as_seen(stored: Image.Image) -> Image.Image:
    image = _eight_bit(ImageOps.exif_transpose(stored))
    page = _srgb(image, stored.info.get("icc_profile"))
    if image.has_transparency_data:
        white = Image.new("RGB", image.size, "white")
        page = Image.composite(page, white, image.convert("RGBA").getchannel("A"))
    page.info.clear()
    return page


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale a deep image to 8 bits. convert() would clip 16-bit to white, and floats to black."""
    if image.mode[0] not in "IF":
        return image
    levels = image.convert("F")
    brightest: Any = levels.getextrema()[1]
    if image.mode == "F" and brightest <= 1:
        white = 1
    else:
        white = 255 if brightest <= 255 and ";16" not in image.mode else max(brightest, 65_535)
    return levels.point(lambda level: level * (255 / white) + 0.5).convert("L")


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert to sRGB. As in a viewer, a damaged or mismatched colour profile is ignored."""
    if image.mode == "P":
        image = image.convert("RGBA")
    if profile:
        colours = image.convert({"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB"))
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            embedded = io.BytesIO(profile)
            if made := ImageCms.profileToProfile(colours, embedded, srgb, outputMode="RGB"):
                return made
    return image.convert("RGB")
