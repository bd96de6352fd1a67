"""The keys of an entry of `cases` or `benign`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from offline_eval.config.validation import Name, Spec
from offline_eval.core.base import Sparse
from offline_eval.core.cases import Expect


def check_encoding(name: str) -> str:
    try:
        b"text".decode(name, "ignore")
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding {name!r}; give one such as utf-8 or cp1250") from None
    return name


class CaseSource(Spec):
    """A case file and how to read it. A bare string is the file."""

    file: Name
    """A case file or built-in suite."""
    columns: dict[str, Annotated[str, StringConstraints(strip_whitespace=True)]] = {}
    """The column for each field, as in `{ prompt = "Text" }`."""
    sheet: Name | None = None
    """A workbook's sheet."""
    images: Name | None = None
    """The folder of its images."""
    encoding: Sparse[Annotated[Name, AfterValidator(check_encoding)] | None] = None
    """Its text encoding. By default, detected."""
    expect: Sparse[Expect | None] = None
    """For the cases that state none."""
    # From a program. They are never stored, because one may be in an excluded area.
    rows: tuple[dict[str, Any], ...] = Field((), exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"file": str(value)} if isinstance(value, str | Path) else value
