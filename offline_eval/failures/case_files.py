"""Writes cases, with their images, as a file that `--cases` reads."""

import json
from collections.abc import Iterable, Sequence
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
    store, taken = ImageStore(path.parent), set[str]()

    def media(holder: Case | Replayed | Turn) -> tuple[list[str], list[str]]:
        return keep_images(holder.images, store), keep_audio(holder.audio, store)

    def turn(replayed: Replayed) -> dict[str, Any]:
        images, audio = media(replayed)
        stored = replayed.model_dump(exclude_defaults=True) | {"images": images, "audio": audio}
        return {key: value for key, value in stored.items() if value or key == "text"}

    def message(role: str, text: str, holder: Case | Turn) -> dict[str, Any]:
        images, audio = media(holder)
        return {"role": role, "content": text, "images": images, "audio": audio}

    def asked(case: Case) -> dict[str, Any]:
        earlier = [message(said.role, said.text, said) for said in case.earlier]
        return (
            {"messages": [*earlier, message("user", case.users_request, case)]} if earlier else {}
        )

    def line(case: Case) -> bytes:
        name, copy = case.id, 1
        while name in taken:
            name = f"{case.id}-{(copy := copy + 1)}"
        taken.add(name)
        images, audio = ([], []) if case.earlier else media(case)
        row = {
            "id": name,
            **(asked(case) or {"prompt": case.users_request}),
            "expect": case.expect,
            **case.model_dump(include=_PLAIN),
            **case.rule.model_dump(),
            "image": images,
            "audio": audio,
            "replay": list(map(turn, case.replay)),
            **as_cells(case, lambda images: keep_images(images, store)),
        }
        return json.dumps({key: value for key, value in row.items() if value}).encode() + b"\n"

    write_private(path, map(line, cases))
