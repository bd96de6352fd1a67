"""Records which version of each method a run's episodes use."""

from collections.abc import Collection

from offline_eval.config import SweepConfig
from offline_eval.methods import declared
from offline_eval.results.provenance import Provenance
from offline_eval.runner.planning.plan import Plan
from offline_eval.store.journal import Journal


def current_versions(config: SweepConfig) -> dict[str, list[int]]:
    return {label: [declared(label).version] for label in config.methods}


def add_versions(
    record: Provenance, plan: Plan, journal: Journal, dropped: Collection[str]
) -> None:
    """Add this release's version of each method that has episodes left to run."""
    known = record.method_versions
    changed = {m for m in plan.config.methods if declared(m).version not in known.get(m, ())}
    if changed:
        finished = journal.finished().difference(dropped)
        left = {job.method.name for job in plan.jobs() if job.number and job.name not in finished}
        for label in sorted(changed & left):
            known.setdefault(label, []).append(declared(label).version)
