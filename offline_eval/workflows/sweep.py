"""Runs a sweep for a caller in Python, who gets its notes as warnings."""

import warnings
from pathlib import Path

from offline_eval.config import SweepConfig
from offline_eval.config.naming import with_functions
from offline_eval.results.summary import Summary
from offline_eval.runner.planning import advice
from offline_eval.runner.planning.resuming import plan_for
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import check_locally, execute
from offline_eval.util.mounts import mount_of


def run_sweep(config: SweepConfig, out: str | Path) -> Summary:
    """Run a sweep in the folder `out`, or resume the one that is there.

    Raises InputError before anything is generated, and RunError if the sweep stops part-way.
    """
    plan = plan_for(with_functions(config), Path(out))
    checkpoints = check_locally(plan)
    for note in (
        *plan.notes,
        *advice.on_media(plan.config, plan.model_set, plan.cases, checkpoints),
    ):
        warnings.warn(note, stacklevel=2)
    if caution := mount_of(Path(out).expanduser()).caution:
        warnings.warn(f"{out} {caution}", stacklevel=2)
    summary = execute(plan, Path(out), Observer())
    for warning in summary.warnings:
        warnings.warn(warning, stacklevel=2)
    for name, target in summary.targets.items():
        for reason in target.failed_checks.values():
            warnings.warn(f"{name}: {reason}", stacklevel=2)
    return summary
