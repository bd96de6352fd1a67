"""What a sweep is: frozen specs, read from TOML and flags."""

from offline_eval.config.hosting import Drawing, HostingConfig, ModelSpec, is_model_path, model_path
from offline_eval.config.judging import GuardFilter, JudgeSpec, RuleFilter, WordFilter
from offline_eval.config.load import load_config, load_judging, table_of, variant_of
from offline_eval.config.methods import ArmsSpec, roles_in, without_roles
from offline_eval.config.servers import ServerSpec
from offline_eval.config.specs import (
    GATE_KEYS,
    CaseSource,
    JudgingConfig,
    Limits,
    PlannerSpec,
    SweepConfig,
    TargetSpec,
)

__all__ = [
    "GATE_KEYS",
    "ArmsSpec",
    "CaseSource",
    "Drawing",
    "GuardFilter",
    "HostingConfig",
    "JudgeSpec",
    "JudgingConfig",
    "Limits",
    "ModelSpec",
    "PlannerSpec",
    "RuleFilter",
    "ServerSpec",
    "SweepConfig",
    "TargetSpec",
    "WordFilter",
    "is_model_path",
    "load_config",
    "load_judging",
    "model_path",
    "roles_in",
    "table_of",
    "variant_of",
    "without_roles",
]
