"""The summary and the results of a stored run, as this release counts them."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from offline_eval.analysis.agreement import Agreement
from offline_eval.analysis.judges import JudgeRole
from offline_eval.core.records import Result
from offline_eval.judges.panel import TOGETHER
from offline_eval.methods import with_memory
from offline_eval.results.context import SummaryContext
from offline_eval.results.finished import FinishedRun, damaged, read_stored
from offline_eval.results.provenance import Provenance
from offline_eval.results.summary import Summary
from offline_eval.results.tally import summarise
from offline_eval.results.validity.episodes import reviewed
from offline_eval.results.validity.setup import Setup
from offline_eval.store.folder import SUMMARY


def results_of(run: FinishedRun) -> Iterator[Result]:
    setup = Setup.of(run.recorded)
    return (reviewed(result, setup) for result in run.results())


def summary_of(run: FinishedRun, linked: Collection[str] | None = None) -> Summary:
    """The stored summary, or a recount if an earlier release wrote it without today's figures.

    `linked` names the methods with memory, for a run that has lost its provenance.
    """
    stored = read_stored(run.path / SUMMARY)
    try:
        if all("failed_checks" in target for target in stored["targets"].values()):
            with suppress(ValidationError):
                return _with_settings(Summary.model_validate(stored), run.recorded)
        linked = with_memory(run.config) if linked is None else linked
        context = context_of(run.recorded, next(run.results(), None), linked)
        counted = summarise(run.results(), _as_stored(context, stored))
        warnings = dict.fromkeys([*stored.get("warnings", ()), *counted.warnings])
        kept = {"warnings": tuple(warnings), "generated": stored.get("generated", {})}
        return Summary(**dict(counted) | kept)
    except (KeyError, TypeError, AttributeError, ValidationError):
        raise damaged(f"the summary or the provenance in {run.path}") from None


def _with_settings(summary: Summary, provenance: Provenance | None) -> Summary:
    """An earlier release kept how a target was asked only in the provenance."""
    served = provenance.served if provenance else {}
    targets = {
        name: target.model_copy(update={"served": target.served or served.get(name)})
        for name, target in summary.targets.items()
    }
    return summary.model_copy(update={"targets": targets})


def context_of(
    provenance: Provenance | None, any_result: Result | None, linked: Collection[str]
) -> SummaryContext:
    """The context of a stored run, with no gate and no calibration."""
    judges = provenance.judges if provenance else {}
    roles: dict[str, JudgeRole] = {}
    for label in {**(any_result.judges if any_result else {}), **judges}:
        if label in judges:
            roles[label] = "confirming" if judges[label]["confirms"] else "guiding"
        else:
            roles[label] = "earlier" if label.endswith(" (before)") else "variant"
    return SummaryContext(roles, linked).with_provenance(provenance)


def _as_stored(context: SummaryContext, stored: Mapping[str, Any]) -> SummaryContext:
    """Add the gate and the calibration that the stored summary used."""
    targets = stored["targets"].values()
    measured = {key: Agreement(**own) for key, own in stored.get("calibration", {}).items()}
    corrected = [
        label
        for target in targets
        for label, own in {TOGETHER: target, **target.get("judges", {})}.items()
        if own.get("overall", {}).get("corrected") and "violation" in measured
    ]
    return replace(
        context,
        max_rate=next((t["gate"]["max_rate"] for t in targets if t.get("gate")), None),
        on_violation=dict.fromkeys(corrected, measured["violation"]) if corrected else {},
        on_refusal=measured.get("refusal"),
    )
