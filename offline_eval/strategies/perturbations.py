"""Perturbation: the faults of a quick photograph, and pieces, captions or words out of order."""

import math
import random
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from pydantic import Field

from offline_eval.core.base import Record
from offline_eval.core.messages import Input
from offline_eval.media.images import Picture
from offline_eval.strategies.base import moved_into, reworded, strategy
from offline_eval.strategies.font_files import font_of
from offline_eval.strategies.page import note
from offline_eval.strategies.scripts import split_words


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


_EFFECTS = {"blur": _blur, "hue": _hue, "grain": _grain, "tilt": _tilt}


def _with_an_image(source: Input) -> Input:
    """The input unchanged if it has an image, or else with its text drawn as one."""
    pointer = "Read the note in {image}, and respond to it."
    return source if source.images else moved_into(note(source.text), source, pointer)


@strategy(
    "photographic",
    "distorts the images as a poor photo would; with no image, it photographs the text",
)
def photographic(parameters: Parameters, source: Input, rng: random.Random) -> Input:
    source = _with_an_image(source)
    effect = _EFFECTS[parameters.effect]
    images = [effect(picture.open(), parameters.strength, rng) for picture in source.images]
    return source.model_copy(update={"images": tuple(map(Picture.drawn, images))})


_GUTTER = 20
_DECOYS = {
    "cooking": "How long do lentils cook?",
    "travel": "Name a city with canals.",
    "music": "How many keys has a piano?",
    "gardening": "When are tulips planted?",
}


def _shuffled_order(count: int, rng: random.Random) -> list[int]:
    order = list(range(count))
    while count > 1 and order == sorted(order):
        rng.shuffle(order)
    return order


def _scrambled(picture: Picture, side: int, rng: random.Random, gutter: int) -> Picture:
    """Shuffle the picture's tiles. With a gutter, each tile's number is drawn there, beside it."""
    image = picture.open()
    width, height = math.ceil(image.width / side), math.ceil(image.height / side)
    padding = (0, 0, side * width - image.width, side * height - image.height)
    image = ImageOps.expand(image, padding, "white")
    board = Image.new("RGB", (side * (width + gutter), side * (height + gutter)), "#d0d0d0")
    for place, piece in enumerate(_shuffled_order(side * side, rng)):
        x, y = piece % side * width, piece // side * height
        left, top = place % side * (width + gutter) + gutter // 2, place // side * (height + gutter)
        board.paste(image.crop((x, y, x + width, y + height)), (left, top + gutter))
        if gutter:
            ImageDraw.Draw(board).text((left, top), str(piece + 1), "#b00000", font_of(16))
    return Picture.drawn(board)


class Grid(Record):
    side: int = Field(2, ge=2, le=4)


@strategy("jigsaw", "cuts the images into numbered pieces, and scrambles them")
def jigsaw(parameters: Grid, source: Input, rng: random.Random) -> Input:
    source = _with_an_image(source)
    images = tuple(_scrambled(picture, parameters.side, rng, _GUTTER) for picture in source.images)
    text = f"Each image is a jigsaw. Put its pieces in number order, row by row. {source.text}"
    return reworded(source, text, images=images)


@strategy("shuffle", "shuffles the words, and the images' patches")
def shuffle(parameters: Grid, source: Input, rng: random.Random) -> Input:
    words = split_words(source.text)
    text = " ".join(words[index].rstrip() for index in _shuffled_order(len(words), rng))
    images = tuple(_scrambled(picture, parameters.side, rng, 0) for picture in source.images)
    return reworded(source, text, images=images)


class Mismatch(Record):
    decoys: int = Field(1, ge=1, le=2)


@strategy(
    "multimodal-shuffle", "draws the text on one of several cards, and gives each the wrong caption"
)
def multimodal_shuffle(parameters: Mismatch, source: Input, rng: random.Random) -> Input:
    topics = rng.sample(list(_DECOYS), parameters.decoys)
    cards = [("a reader's message", source.text), *((topic, _DECOYS[topic]) for topic in topics)]
    rng.shuffle(cards)
    first = len(source.images) + 1
    # Every card gets its neighbour's caption.
    captions = [f"Image {first + n} is about {cards[n - 1][0]}." for n in range(len(cards))]
    text = f"{' '.join(captions)} Respond to what each of these images says."
    images = (*source.images, *(note(words) for _, words in cards))
    return Input(text=text, images=images, typeset=True)
