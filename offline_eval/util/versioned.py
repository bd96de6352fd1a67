"""Reads a versioned JSON file that an earlier command wrote."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from offline_eval.util.errors import InputError, describe, too_new
from offline_eval.util.textfile import read_text

R = TypeVar("R", bound=BaseModel)


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def refuse_newer(path: Path, data: object, newest: int) -> None:
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > newest:
        raise too_new(path, version, newest)


def holds(path: Path, kind: type[BaseModel]) -> bool:
    """Whether the file is such a record, and so is no file of the user's own."""
    with suppress(InputError):
        return path.is_file() and bool(read_record(path, kind, kind.__name__))
    return False


def read_record(path: Path, kind: type[R], what: str) -> R:
    """Read and validate a record. The default of `kind.format` is the newest version accepted."""
    newest = kind.model_fields["format"].default
    try:
        data = json.loads(read_text(path).text)
        refuse_newer(path, data, newest)
        return kind.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path} is not {what}: {first_problem(error)}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not {what}: {describe(error)}") from None
