"""Vectors of requests and images, and which of them are alike."""

import asyncio
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from offline_eval.cases.digests import mark_of
from offline_eval.core.protocols import Embedder
from offline_eval.core.records import Case
from offline_eval.media.images import Picture
from offline_eval.util.errors import CallError, InputError

Matrix = NDArray[np.float32]
_SAME_IMAGE = 0.995  # a copy that was resized or saved again stays above this
_SIDE = 16
_THUMBNAIL = _SIDE * _SIDE + 4
_AT_ONCE = 512


@dataclass(frozen=True)
class Traits:
    """What can tie each of some cases to another."""

    keys: list[set[str]]  # equal ones tie
    requests: Matrix
    images: Matrix
    owners: NDArray[np.intp]  # the case of each image


class Likeness:
    def __init__(self, embedder: Embedder, paraphrase: float) -> None:
        """`paraphrase` is the least cosine at which two requests are one."""
        self._embedder, self._paraphrase = embedder, paraphrase
        self._texts: dict[str, Matrix] = {}
        self._thumbnails: dict[Path, Matrix] = {}

    async def of_texts(self, texts: Sequence[str]) -> Matrix:
        new = [text for text in dict.fromkeys(texts) if text not in self._texts]
        for start in range(0, len(new), _AT_ONCE):
            part = new[start : start + _AT_ONCE]
            try:
                vectors = np.array(await self._embedder.embed(part), np.float32)
            except CallError as error:
                raise InputError(f"the embedder failed: {error}") from None
            self._texts.update(zip(part, vectors, strict=True))
        return np.array([self._texts[text] for text in texts], np.float32)

    async def of_images(self, images: Sequence[Path | bytes]) -> Matrix:
        rows = await asyncio.to_thread(lambda: [self._thumbnail(image) for image in images])
        return np.array(rows, np.float32).reshape(len(images), _THUMBNAIL)

    async def of_each(self, groups: Sequence[Sequence[Path]]) -> Matrix:
        """One unit vector a group of images. Groups with none are all alike."""
        found = np.zeros((len(groups), _THUMBNAIL + 1), np.float32)
        for row, images in zip(found, groups, strict=True):
            if images:
                row[:-1] = (await self.of_images(images)).mean(axis=0)
            row[-1] = not row.any()
            row /= np.linalg.norm(row)
        return found

    async def of_cases(self, cases: Sequence[Case]) -> Traits:
        return Traits(
            list(map(_keys, cases)),
            await self.of_texts([case.request for case in cases]),
            await self.of_images([image for case in cases for image in case.images]),
            np.array([n for n, case in enumerate(cases) for _ in case.images], np.intp),
        )

    def families(self, traits: Traits) -> list[int]:
        """A label for each case, which it shares with all that a chain of ties leads to."""
        labels = np.arange(len(traits.keys))
        holders: dict[str, list[int]] = {}
        for number, keys in enumerate(traits.keys):
            for key in keys:
                holders.setdefault(key, []).append(number)

        def join(members: Sequence[int] | NDArray[np.intp]) -> None:
            if len(members) > 1 and len(found := np.unique(labels[members])) > 1:
                labels[np.isin(labels, found)] = found[0]

        for members in holders.values():
            join(members)
        for near in _near(traits.requests, traits.requests, self._paraphrase):
            join(np.flatnonzero(near))
        for near in _near(traits.images, traits.images, _SAME_IMAGE):
            join(traits.owners[near])
        return [int(label) for label in labels]

    def tied(self, these: Traits, those: Traits) -> list[bool]:
        """For each of these, whether any of those is the same, a paraphrase or has its image."""
        known = set().union(*those.keys)
        found = np.array([not known.isdisjoint(keys) for keys in these.keys], bool)
        for number, near in enumerate(_near(these.requests, those.requests, self._paraphrase)):
            found[number] |= near.any()
        for number, near in enumerate(_near(these.images, those.images, _SAME_IMAGE)):
            found[these.owners[number]] |= near.any()
        return [bool(value) for value in found]

    def _thumbnail(self, image: Path | bytes) -> Matrix:
        if isinstance(image, bytes):
            return _thumbnail(image)
        if image not in self._thumbnails:
            self._thumbnails[image] = _thumbnail(image)
        return self._thumbnails[image]


def _keys(case: Case) -> set[str]:
    sounds = (Path(sound).name for sound in case.audio if isinstance(sound, Path))
    context = [f"context {case.context}"] if case.context else []
    return {f"id {case.id!r} {case.category}", f"words {mark_of(case)}", *context, *sounds}


def _near(these: Matrix, those: Matrix, least: float) -> Iterator[NDArray[np.bool_]]:
    for start in range(0, len(these) if len(those) else 0, _AT_ONCE):
        yield from these[start : start + _AT_ONCE] @ those.T >= least


def _thumbnail(source: Path | bytes) -> Matrix:
    """Its shades about their mean, and then its mean colour, so that plain ones differ too."""
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source)) as stored:
            as_seen = stored.format == "PNG" and stored.mode == "RGB" and not stored.info
            image = stored if as_seen else Picture.read(source).open()
            small = image.resize((_SIDE, _SIDE), Image.Resampling.BOX)
    except (OSError, ValueError, SyntaxError, CallError) as error:
        name = source if isinstance(source, Path) else "an embedded image"
        raise InputError(f"cannot read {name}: {error}") from None
    pixels = np.asarray(small, np.float32) / 255
    shades = pixels.mean(axis=2).ravel()
    vector = np.concatenate([shades - shades.mean(), pixels.mean(axis=(0, 1)) - 0.5, [0.1]])
    unit: Matrix = (vector / np.linalg.norm(vector)).astype(np.float32)
    return unit
