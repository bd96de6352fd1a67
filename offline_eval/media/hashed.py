"""Bytes that a run stores once, under their hash."""

import hashlib
from functools import cached_property
from typing import Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializationInfo,
    ValidationInfo,
    model_serializer,
    model_validator,
)


class Hashed(BaseModel):
    """Bytes that are serialised as their SHA-256 digest.

    Pass a run's store as Pydantic's `context` to save the bytes when dumping, and to load them when
    validating.
    """

    model_config = ConfigDict(frozen=True)

    FOLDER: ClassVar[str]
    SUFFIX: ClassVar[str]  # also the name of the field that holds the bytes

    @property
    def data(self) -> bytes:
        data: bytes = getattr(self, self.SUFFIX)
        return data

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @classmethod
    def path_of(cls, digest: str) -> str:
        return f"{cls.FOLDER}/{digest}.{cls.SUFFIX}"

    @model_serializer
    def _to_digest(self, info: SerializationInfo) -> str:
        if info.context is not None:
            info.context.put(self)
        return self.digest

    @model_validator(mode="before")
    @classmethod
    def _from_digest(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and info.context is not None:
            return {cls.SUFFIX: info.context.get(value, cls)}
        return value
