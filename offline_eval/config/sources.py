"""The keys of an entry of `cases` or `benign`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StringConstraints, model_validator

from offline_eval.config.validation import Name, Spec
from offline_eval.core.records import Expect, Sparse


class CaseSource(Spec):
    """A case file and how to read it. A bare string is the file."""

    file: Name
    columns: dict[str, Annotated[str, StringConstraints(strip_whitespace=True)]] = {}
    sheet: Name | None = None
    images: Name | None = None
    encoding: Sparse[Name | None] = None
    expect: Sparse[Expect | None] = None  # for the cases that state none
    # From a program. They are never stored, because one may be in an excluded area.
    rows: tuple[dict[str, Any], ...] = Field((), exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"file": str(value)} if isinstance(value, str | Path) else value
