"""Hashes that identify a case."""

import hashlib
import io
from typing import Any

from offline_eval.core.cases import Case, Replayed, Turn
from offline_eval.util.errors import InputError
from offline_eval.util.words import words

_MEDIA: dict[str, Any] = {"images": True, "audio": True}
_HOLDERS = ("replay", "earlier", "tool_results")
# These change neither what is asked nor how it is judged.
_LABELS = {"severity": True, "weight": True}


def digest_of(case: Case) -> str:
    """A hash of the whole case. Media count by their bytes, so renaming a file changes nothing."""
    without = _MEDIA | _LABELS | {key: {"__all__": _MEDIA} for key in _HOLDERS}
    digest = hashlib.sha256(case.model_dump_json(exclude=without, exclude_defaults=True).encode())
    turns: list[Replayed | Turn] = [*case.replay, *case.earlier]
    for turn in turns:
        digest.update(f"{len(turn.images)},{len(turn.audio)};".encode())
    for result in case.tool_results:
        digest.update(f"{len(result.images)};".encode())
    for item in (*case.all_media("images"), *case.all_media("audio")):
        try:
            with io.BytesIO(item) if isinstance(item, bytes) else item.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return digest.hexdigest()[:16]


def mark_of(case: Case) -> str:
    """A hash of the request's words, to recognise a case under another id or in another file."""
    request = case.users_request or case.audio_transcript
    return hashlib.sha256((" ".join(words(request)) or request).encode()).hexdigest()[:16]
