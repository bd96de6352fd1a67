"""What every record is built on."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")
Sparse = Annotated[T, Field(exclude_if=lambda value: not value)]  # written only where it is set


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
