"""What every record is built on."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")
Sparse = Annotated[T, Field(exclude_if=lambda value: not value)]  # written only where it is set
# Written only where it is known, which 0 is.
Known = Annotated[T | None, Field(exclude_if=lambda value: value is None)]


class Record(BaseModel):
    # The input of a failed validation may hold a secret or a system prompt.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True
    )
