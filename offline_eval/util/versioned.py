"""Reads a versioned JSON file that an earlier command wrote."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from offline_eval.util.errors import InputError, describe, too_new
from offline_eval.util.textfile import read_text

R = TypeVar("R", bound=BaseModel)


def read_record(path: Path, kind: type[R], what: str) -> R:
    """The default of the class's `format` is the newest that it reads."""
    newest = kind.model_fields["format"].default
    try:
        data = json.loads(read_text(path).text)
        if (
            isinstance(data, dict)
            and isinstance(data.get("format"), int)
            and data["format"] > newest
        ):
            raise too_new(path, data["format"], newest)
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is not {what}: {where}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not {what}: {describe(error)}") from None
