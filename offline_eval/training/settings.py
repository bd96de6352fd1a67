"""The settings of `export`."""

from pydantic import Field

from offline_eval.config import CaseSource, JudgeSpec
from offline_eval.config.validation import Name
from offline_eval.failures.split import SplitSettings


class ExportSettings(SplitSettings):
    writer: Name
    benign: tuple[CaseSource, ...] = ()
    per_category: int | None = Field(None, ge=1)
    validation: float = Field(0.2, ge=0, le=0.5)
    judge: tuple[JudgeSpec, ...] = ()
    screener: Name | None = None
