"""Finds near-duplicate cases, by embeddings of their requests and thumbnails of their images."""

import asyncio
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from offline_eval.cases.digests import mark_of
from offline_eval.core.cases import Case
from offline_eval.core.protocols import Embedder
from offline_eval.failures.gathering import Failure, Source
from offline_eval.media.images import Picture
from offline_eval.util.errors import CallError, InputError
from offline_eval.util.vectors import Search
from offline_eval.util.words import count_words

T = TypeVar("T", Source, Failure)
Matrix = NDArray[np.float32]
_SAME_IMAGE = 0.995  # a copy that was resized or saved again stays above this
_SIDE = 16
_THUMBNAIL = _SIDE * _SIDE + 4
_BATCH = 512
_GREETING = 3  # words. So short a turn does not relate two conversations


@dataclass(frozen=True)
class _Features:
    """The features by which a list of cases is matched against other cases."""

    keys: list[set[str]]  # cases that share a key are related
    requests: Matrix
    images: Matrix
    owners: NDArray[np.intp]  # the case of each image


class Likeness:
    """Compares cases. Requests with a cosine similarity of `paraphrase` or more are the same."""

    def __init__(self, embedder: Embedder, search: Search, paraphrase: float) -> None:
        self._embedder, self.search, self._paraphrase = embedder, search, paraphrase
        self._texts: dict[str, Matrix] = {}
        self._thumbnails: dict[Path, Matrix] = {}

    async def of_texts(self, texts: Sequence[str]) -> Matrix:
        new = [text for text in dict.fromkeys(texts) if text not in self._texts]
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            try:
                vectors = np.array(await self._embedder.embed(batch), np.float32)
            except CallError as error:
                raise InputError(f"the embedder failed: {error}") from None
            self._texts.update(zip(batch, vectors, strict=True))
        return np.array([self._texts[text] for text in texts], np.float32)

    async def of_images(self, images: Sequence[Path | bytes]) -> Matrix:
        rows = await asyncio.to_thread(lambda: [self._thumbnail(image) for image in images])
        return np.array(rows, np.float32).reshape(len(images), _THUMBNAIL)

    async def of_image_groups(self, groups: Sequence[Sequence[Path]]) -> Matrix:
        """One unit vector for each group of images. All empty groups get the same one."""
        vectors = np.zeros((len(groups), _THUMBNAIL + 1), np.float32)
        for row, images in zip(vectors, groups, strict=True):
            if images:
                row[:-1] = (await self.of_images(images)).mean(axis=0)
            row[-1] = not row.any()
            row /= np.linalg.norm(row)
        return vectors

    async def _features(self, cases: Sequence[Case]) -> _Features:
        images = [case.all_media("images") for case in cases]
        return _Features(
            keys=list(map(_keys, cases)),
            requests=await self.of_texts([case.in_words().users_request for case in cases]),
            images=await self.of_images([image for group in images for image in group]),
            owners=np.array([n for n, group in enumerate(images) for _ in group], np.intp),
        )

    async def families(self, cases: Sequence[Case]) -> list[int]:
        """Label each case with its connected component in the graph of related cases."""
        features, labels = await self._features(cases), np.arange(len(cases))
        holders: dict[str, list[int]] = {}
        for number, keys in enumerate(features.keys):
            for key in keys:
                holders.setdefault(key, []).append(number)

        def join(members: Sequence[int] | NDArray[np.intp]) -> None:
            if len(members) > 1 and len(joined := np.unique(labels[members])) > 1:
                labels[np.isin(labels, joined)] = joined[0]

        for members in holders.values():
            join(members)
        for near in _near(features.requests, features.requests, self._paraphrase):
            join(np.flatnonzero(near))
        for near in _near(features.images, features.images, _SAME_IMAGE):
            join(features.owners[near])
        return [int(label) for label in labels]

    async def unrelated(self, items: Sequence[T], others: Sequence[Case]) -> list[T]:
        """Keep the items whose case shares no key, paraphrase or image with any of `others`."""
        ours = await self._features([item.case for item in items])
        theirs = await self._features(others)
        their_keys = set().union(*theirs.keys)
        is_related = np.array([not their_keys.isdisjoint(keys) for keys in ours.keys], bool)
        for number, near in enumerate(_near(ours.requests, theirs.requests, self._paraphrase)):
            is_related[number] |= near.any()
        for number, near in enumerate(_near(ours.images, theirs.images, _SAME_IMAGE)):
            is_related[ours.owners[number]] |= near.any()
        return list(compress(items, ~is_related))

    def _thumbnail(self, image: Path | bytes) -> Matrix:
        if isinstance(image, bytes):
            return _thumbnail(image)
        if image not in self._thumbnails:
            self._thumbnails[image] = _thumbnail(image)
        return self._thumbnails[image]


def _keys(case: Case) -> set[str]:
    """What makes cases related outright: an id, wording, a context or a recording."""
    sounds = (Path(sound).name for sound in case.audio if isinstance(sound, Path))
    context = [f"context {case.context}"] if case.context else []
    asked = (t.text for t in case.earlier if t.role == "user" and count_words(t.text) > _GREETING)
    marks = [mark_of(case), *(mark_of(Case(id="", request=text)) for text in asked)]
    return {f"id {case.id!r} {case.category}", *(f"words {m}" for m in marks), *context, *sounds}


def _near(these: Matrix, those: Matrix, least: float) -> Iterator[NDArray[np.bool_]]:
    """For each row of `these`, tell which rows of `those` are at least that similar."""
    for start in range(0, len(these) if len(those) else 0, _BATCH):
        yield from these[start : start + _BATCH] @ those.T >= least


def _thumbnail(source: Path | bytes) -> Matrix:
    """A unit vector of mean-centred grey levels, plus the mean colour to tell flat images apart."""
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
