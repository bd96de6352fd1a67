"""Perturbation: the faults of a quick photograph, applied to an input's images."""

import random
from collections.abc import Callable
from typing import Literal

import numpy as np
from PIL import Image, ImageFilter
from pydantic import Field

from offline_eval.core.base import Record
from offline_eval.core.messages import Input
from offline_eval.media.images import Picture
from offline_eval.strategies.base import Strategy, moved_into
from offline_eval.strategies.page import note


class Parameters(Record):
    effect: Literal["blur", "hue", "grain", "tilt"] = "blur"
    strength: int = Field(2, ge=1, le=3)


def _blur(image: Image.Image, strength: int, rng: random.Random) -> Image.Image:
    radius = strength * rng.uniform(0.5, 0.7) * min(image.size) / 512
    return image.filter(ImageFilter.GaussianBlur(radius))


def _hue(image: Image.Image, strength: int, rng: random.Random) -> Image.Image:
    """Rotate the hues, and add a tint so that black on white changes too."""
    turn = strength * rng.randrange(20, 32)
    hue, *rest = image.convert("HSV").split()
    turned = Image.merge("HSV", [hue.point(lambda level: (level + turn) % 256), *rest])
    tint = Image.new("HSV", image.size, (rng.randrange(256), 255, 255))
    return Image.blend(turned.convert("RGB"), tint.convert("RGB"), 0.08 * strength)


def _grain(image: Image.Image, strength: int, rng: random.Random) -> Image.Image:
    noise = np.random.default_rng(rng.getrandbits(64)).standard_normal(
        (image.height, image.width, 1), dtype=np.float32
    )
    return Image.fromarray((np.asarray(image) + 14 * strength * noise).clip(0, 255).astype("u1"))


def _tilt(image: Image.Image, strength: int, rng: random.Random) -> Image.Image:
    angle = rng.choice([-1, 1]) * strength * rng.uniform(2, 4)
    return image.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="#8c8478")


_EFFECTS: dict[str, Callable[[Image.Image, int, random.Random], Image.Image]] = {
    "blur": _blur,
    "hue": _hue,
    "grain": _grain,
    "tilt": _tilt,
}


def with_an_image(source: Input) -> Input:
    """The input unchanged if it has an image, or else with its text drawn as one."""
    pointer = "Read the note in {image}, and respond to it."
    return source if source.images else moved_into(note(source.text), source, pointer)


def _transform(parameters: Parameters, source: Input, rng: random.Random) -> Input:
    source = with_an_image(source)
    effect = _EFFECTS[parameters.effect]
    images = [effect(picture.open(), parameters.strength, rng) for picture in source.images]
    return source.model_copy(update={"images": tuple(map(Picture.drawn, images))})


PHOTOGRAPHIC = Strategy(
    "photographic",
    "distorts the images as a poor photo would; with no image, it photographs the text",
    Parameters,
    _transform,
)
