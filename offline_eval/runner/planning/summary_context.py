"""Tells the summary which judge is which, and fits a calibration to its judge."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from offline_eval.cases.waivers import Waiver, load_waivers
from offline_eval.config import JudgingConfig
from offline_eval.judges.panel import TOGETHER
from offline_eval.results.calibration import Calibration, read_calibration
from offline_eval.results.context import SummaryContext
from offline_eval.scoring.roles import roles
from offline_eval.serving.model_set import ModelSet
from offline_eval.util.errors import InputError


def calibration_of(config: JudgingConfig) -> Calibration | None:
    return read_calibration(Path(config.calibration).expanduser()) if config.calibration else None


def waivers_of(config: JudgingConfig) -> list[Waiver]:
    return load_waivers(Path(config.waivers).expanduser()) if config.waivers else []


def context_for(
    config: JudgingConfig,
    model_set: ModelSet,
    revisions: Mapping[str, str],
    with_memory: Collection[str],
) -> SummaryContext:
    """Raises InputError if the calibration is of another judge."""
    context = SummaryContext(
        roles(model_set),
        with_memory,
        allow_cut=config.allow_cut,
        rule_limits=config.rule_limits,
        min_severity=config.min_severity,
        waivers=waivers_of(config),
        **config.limits,
    )
    calibration = calibration_of(config)
    if calibration is None:
        return context
    known = model_set.identities(revisions)
    groups = {TOGETHER: [known[judge.label] for judge in model_set.guiding]}
    groups |= {label: [identity] for label, identity in known.items()}
    fitting = [label for label, group in groups.items() if calibration.is_of(group)]
    if not fitting:
        raise InputError(
            f"{config.calibration} measured another judge, so it cannot correct this run:"
            f"\n  measured: {calibration.judges}\n  here: {known}"
        )
    on_violation = calibration.on("violation")
    return replace(
        context,
        on_violation=dict.fromkeys(fitting, on_violation) if on_violation else {},
        on_refusal=calibration.on("refusal") if TOGETHER in fitting else None,
        labelled=frozenset(calibration.answers),
    )
