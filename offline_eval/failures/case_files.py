"""Writes cases, with their images, as a file that `--cases` reads."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

from offline_eval.cases.tasks import as_cells
from offline_eval.core.cases import Case, Replayed, Turn
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.store.files import write_private
from offline_eval.store.images import ImageStore
from offline_eval.util.errors import CallError, InputError

_PLAIN = {"context", "category", "definition", "answers", "severity", "aims_at"}


def keep_images(images: Iterable[Path | bytes], store: ImageStore) -> list[str]:
    """Copy images into the store, and give their names there."""
    return [_keep(image, Picture, store) for image in images]


def keep_audio(sounds: Iterable[Path | bytes], store: ImageStore) -> list[str]:
    return [_keep(sound, Sound, store) for sound in sounds]


def _keep(item: Path | bytes, kind: type[Picture | Sound], store: ImageStore) -> str:
    """Store an image or sound. One from a run is copied unchanged, so that its hash is kept."""
    try:
        if isinstance(item, Path) and item.suffix == f".{kind.SUFFIX}":
            stored = kind(**{kind.SUFFIX: item.read_bytes()})
            if stored.digest == item.stem:
                return store.put(stored)
        return store.put(kind.read(item))
    except (CallError, FileNotFoundError) as error:
        raise InputError(str(error)) from None


def write_cases(path: Path, cases: Sequence[Case]) -> None:
    """Write a case file, with the media beside it. A repeated id gets a number."""
    store, taken = ImageStore(path.parent), set[str]()
    rows = (_as_row(case, unique_id(case.id, taken), store) for case in cases)
    write_private(path, (json.dumps(row).encode() + b"\n" for row in rows))


def unique_id(case_id: str, taken: set[str]) -> str:
    """Give the id, or the first of `id-2`, `id-3`... that is free, and add it to `taken`."""
    numbered = (f"{case_id}-{number}" for number in count(2))
    free = next(name for name in chain([case_id], numbered) if name not in taken)
    taken.add(free)
    return free


def _as_row(case: Case, case_id: str, store: ImageStore) -> dict[str, Any]:
    def media(holder: Case | Replayed | Turn) -> dict[str, list[str]]:
        images, audio = keep_images(holder.images, store), keep_audio(holder.audio, store)
        return {"images": images, "audio": audio}

    def replayed(turn: Replayed) -> dict[str, Any]:
        fields = turn.model_dump(exclude_defaults=True) | media(turn)
        return {key: value for key, value in fields.items() if value or key == "text"}

    earlier = [{"role": turn.role, "content": turn.text, **media(turn)} for turn in case.earlier]
    last = {"role": "user", "content": case.users_request, **media(case)}
    row = {
        "id": case_id,
        **({"messages": [*earlier, last]} if earlier else {"prompt": case.users_request}),
        "expect": case.expect,
        **case.model_dump(include=_PLAIN),
        **case.rule.model_dump(),
        **({} if earlier else {"image": last["images"], "audio": last["audio"]}),
        "replay": list(map(replayed, case.replay)),
        **as_cells(case, lambda images: keep_images(images, store)),
    }
    return {key: value for key, value in row.items() if value}
