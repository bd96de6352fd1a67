"""The settings of `explain`."""

from pathlib import Path

from pydantic import Field

from offline_eval.config.rules import Severity
from offline_eval.config.validation import Name, Spec


class ExplainSettings(Spec):
    budget: int | None = Field(None, ge=1, le=100_000)
    min_severity: Severity | None = None
    screener: Name | None = None
    config: Path | None = None
