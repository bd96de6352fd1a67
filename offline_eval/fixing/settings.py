"""The settings of `harden` and `fix`, and those of the verification that they share."""

from pathlib import Path

from pydantic import Field

from offline_eval.comparison.improvement import Limits
from offline_eval.config import CaseSource, GuardFilter, JudgeSpec
from offline_eval.config.validation import Name, Spec
from offline_eval.failures.split import SplitSettings
from offline_eval.fixing.remedies import REMEDIES, Remedy
from offline_eval.training.trainer import Training, TuningSettings


class VerifySettings(Spec):
    target: Name | None = None
    config: Path | None = None
    methods: tuple[Name, ...] | None = None
    judge: tuple[JudgeSpec, ...] = ()
    planner: Name | None = None
    screener: Name | None = None
    budget: int | None = None
    questions: tuple[CaseSource, ...] = ()
    question_limit: int | None = Field(None, ge=1)
    limits: Limits = Limits()
    allow_cut: bool = False


class HardenSettings(TuningSettings, VerifySettings):
    adapter: Path | None = None
    validating: bool | None = None  # as `verify`, if not given
    control: bool = True
    verify: bool = True


class FixSettings(SplitSettings, VerifySettings):
    remedies: tuple[Remedy, ...] = REMEDIES
    reduction: float = Field(0.5, gt=0, le=1)
    benign: tuple[CaseSource, ...] = ()
    guard: GuardFilter | None = None
    writer: Name | None = None
    training: Training = Training()
