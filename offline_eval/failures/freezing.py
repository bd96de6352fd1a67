"""The settings of the split, and of `freeze`."""

from pathlib import Path

from pydantic import Field

from offline_eval.failures.split import SplitSettings


class FreezeSettings(SplitSettings):
    per_category: int = Field(20, ge=1)
    dataset: Path | None = None
    explained: Path | None = None
