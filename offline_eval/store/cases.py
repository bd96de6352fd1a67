"""A run's cases as they were parsed, kept so that it resumes with them whatever a reader does.

`parsed-cases/cases.jsonl` has a header on its first line, and then a case a line. Media that a
case file held in itself are beside it, each named by its hash. Other media are named by path.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from offline_eval.core.base import Record
from offline_eval.core.cases import Case
from offline_eval.store.files import private_file, remove_abandoned_drafts, write_private
from offline_eval.util.errors import InputError, too_new

FOLDER = "parsed-cases"
_FILE = "cases.jsonl"
_FORMAT = 1
_ANY_COPY = "[0-9a-f]" * 64  # a glob for the names of stored media
_PARTS_WITH_MEDIA = ("replay", "earlier", "tool_results")


class Header(Record):
    format: int = _FORMAT
    inputs: str  # a hash of the user's files, and of the settings that say how to read them
    provenance: str  # a hash of the digests that the run's provenance has of these cases
    excluded: tuple[str, ...]  # the ids of the cases that are stored without their text
    notes: tuple[str, ...]
    weights: dict[str, float]
    policy: dict[str, Any] | None


def read_header(run: Path) -> Header | None:
    """None for a run that has stored no cases. Raises InputError."""
    path = run / FOLDER / _FILE
    if not path.is_file():
        return None
    with _lines_of(path) as lines:
        stored = json.loads(next(lines, b""))
        if stored["format"] > _FORMAT:
            raise too_new(path, stored["format"], _FORMAT)
        return Header.model_validate(stored)


def read_cases(run: Path, ids: Iterable[str]) -> list[Case]:
    """Raises InputError unless the file has the cases with these ids, and no others."""
    folder = (run / FOLDER).resolve()
    with _lines_of(folder / _FILE) as lines:
        next(lines)
        rows = (_with_media(json.loads(line), folder.joinpath) for line in lines)
        cases = [Case.model_validate(row) for row in rows]
        if {case.id for case in cases} != set(ids):
            raise ValueError("cases are missing")
    return cases


def write_cases(run: Path, header: Header, cases: Iterable[Case]) -> None:
    """Replace what is stored. Of an excluded case only its id, category and reason are written."""
    folder = (run / FOLDER).resolve()
    folder.mkdir(mode=0o700, exist_ok=True)
    in_use = {folder / _FILE}

    def name_of(item: Path | bytes) -> str:
        path = _stored_copy(item, folder) if isinstance(item, bytes) else item
        in_use.add(path)
        return path.name if path.parent == folder else str(path)

    with private_file(folder / _FILE) as file:
        file.write(f"{header.model_dump_json()}\n".encode())
        for case in cases:
            allowed = case.without_text() if case.excluded else case
            row = _with_media(allowed.model_dump(exclude_defaults=True), name_of)
            file.write(f"{json.dumps(row)}\n".encode())
    remove_abandoned_drafts(folder)
    for path in set(folder.glob(_ANY_COPY)) - in_use:  # such as the picture of a case now excluded
        path.unlink()


def _stored_copy(data: bytes, folder: Path) -> Path:
    path = folder / hashlib.sha256(data).hexdigest()
    if not path.exists():
        write_private(path, [data])
    return path


def _with_media(row: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """Convert each image and recording of a dumped case, in place."""
    parts = [part for key in _PARTS_WITH_MEDIA for part in row.get(key, ())]
    for part in (row, *parts):
        for kind in part.keys() & {"images", "audio"}:
            part[kind] = [convert(item) for item in part[kind]]
    return row


@contextmanager
def _lines_of(path: Path) -> Iterator[Iterator[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{path} is damaged; restore it, or delete {path.parent} to have the run's cases read"
            " from their files again"
        ) from None
