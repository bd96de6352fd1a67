"""Reads the versioned JSON files that commands write. `migrations.py` has their earlier forms."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from offline_eval.store.files import write_private
from offline_eval.util.errors import InputError, describe, first_problem, too_new
from offline_eval.util.textfile import read_text

R = TypeVar("R", bound=BaseModel)


def read_json(path: Path, kind: type[BaseModel], what: str) -> Any:
    """A record before it is validated. The default of `kind.format` is the newest accepted."""
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as {what}: {describe(error)}") from None
    newest = kind.model_fields["format"].default
    version = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > newest:
        raise too_new(path, version, newest)
    return stored


def read_record(path: Path, kind: type[R], what: str) -> R:
    try:
        return kind.model_validate(read_json(path, kind, what))
    except ValidationError as error:
        raise InputError(f"{path} is not {what}: {first_problem(error)}") from None


def write_record(path: Path, record: BaseModel) -> None:
    write_private(path, [record.model_dump_json(indent=2).encode(), b"\n"])


def read_lines(path: Path, kind: type[R], expected: int, command: str) -> list[R]:
    """The records that a command wrote one to a line. Raises InputError unless all are there."""
    try:
        lines = filter(str.strip, read_text(path).split("\n"))
        records = list(map(kind.model_validate_json, lines))
    except ValidationError:
        records = []
    if not records or len(records) != expected:
        raise InputError(f"{path} is damaged; run `{command}` again")
    return records


def write_lines(path: Path, records: Iterable[BaseModel]) -> None:
    write_private(path, (f"{json.dumps(record.model_dump())}\n".encode() for record in records))


def holds(path: Path, kind: type[BaseModel]) -> bool:
    """Whether the file is such a record, and so is no file of the user's own."""
    with suppress(InputError):
        return path.is_file() and bool(read_record(path, kind, kind.__name__))
    return False
