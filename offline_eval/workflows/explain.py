"""Shrinks each failure of a finished run, and writes the findings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offline_eval.explaining.explanations import Explained, Explanations
from offline_eval.explaining.failures import failures_of
from offline_eval.explaining.page_section import findings_section
from offline_eval.explaining.shrinking import ExplainSettings, Shrinking, plan_trials
from offline_eval.report.destination import check_free, kind_of
from offline_eval.report.page import write_page
from offline_eval.results.run import Run, any_run, results_sha256
from offline_eval.runner.planning.asking_again import ready_to_ask
from offline_eval.runner.progress import Observer
from offline_eval.serving.hosting import Host, on_ray, run_in_waves
from offline_eval.store.folder import REPORT, open_run
from offline_eval.util.errors import InputError
from offline_eval.workflows.frame import output_folder

TRIALS = "trials"  # the folder of the journal


def explain(
    source: Run,
    settings: ExplainSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Explanations:
    """Explain a run, which is only read. A later call with a larger budget repeats no trial."""
    out = out.expanduser()
    failures, left_out = failures_of(source, settings.min_severity)
    if not failures:
        why = f": {', '.join(left_out)}" if left_out else ""
        raise InputError(f"{source.path} has no failure to explain{why}")
    plan = plan_trials(source, failures, settings, hosting)

    with output_folder(out, "explain", marks=[TRIALS]):
        check_free(out / REPORT, [], kind=kind_of())
        with open_run(out / TRIALS) as trials:
            plan, provenance, checkpoints = ready_to_ask(source, plan, trials, observer)
            shrinking = Shrinking(failures, plan, settings.budget, trials, provenance, observer)
            run_in_waves(
                plan.model_set,
                checkpoints,
                shrinking.run_wave,
                has_more=lambda: bool(shrinking.pending),
                folder=trials.path,
                say=observer.say,
                host=host,
            )
        record = Explained(
            results_sha256=results_sha256(source.path),
            budget=settings.budget,
            failures=len(failures),
            left_out=left_out,
            warnings=shrinking.warnings,
        )
        explanations = shrinking.write(out, record)
        with any_run(source.path) as run:
            write_page([run], out / REPORT, findings=findings_section(explanations))
        return explanations
