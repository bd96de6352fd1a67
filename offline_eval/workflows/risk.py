"""Estimates each case's chance of breaking each rule, and writes what it finds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offline_eval.analysis.risks import samples_needed
from offline_eval.report.destination import check_free, kind_of
from offline_eval.report.page import write_page
from offline_eval.results.risks import RECORD, SAMPLES, Risks
from offline_eval.results.run import Run
from offline_eval.risk.concluding import conclude
from offline_eval.risk.measuring import Measuring
from offline_eval.risk.planning import (
    RiskSettings,
    Survey,
    check_served,
    plan_samples,
    survey_of,
)
from offline_eval.runner.planning.asking_again import ready_to_ask
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.progress import Observer
from offline_eval.serving.hosting import Host, on_ray, run_in_waves
from offline_eval.store.folder import REPORT, open_run
from offline_eval.util.formats import count, odds
from offline_eval.util.tasks import run_to_end
from offline_eval.workflows.frame import output_folder


def measure_risk(
    source: Run,
    settings: RiskSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Risks:
    """Measure a run, which is only read. A later call with more samples repeats none."""
    out = out.expanduser()
    survey = survey_of(source, settings)
    plan = plan_samples(survey, hosting)

    with output_folder(out, "risk", marks=[SAMPLES]):
        check_free(out / REPORT, [], kind=kind_of())
        with open_run(out / SAMPLES) as samples:
            ready = ready_to_ask(source, plan, samples, observer)
            check_served(source, ready.plan)
            measuring = Measuring(survey, ready, samples, observer)
            run_to_end(measuring.replay())
            if measuring.has_more:
                for name in (RECORD, REPORT):  # an earlier gate's pass must not outlive a failure
                    (out / name).unlink(missing_ok=True)
                _say_what_is_planned(survey, ready.plan, observer)
                run_in_waves(
                    plan.model_set,
                    ready.checkpoints,
                    measuring.run_wave,
                    has_more=lambda: measuring.has_more,
                    folder=samples.path,
                    say=observer.say,
                    host=host,
                )
        risks = conclude(survey, measuring, ready.plan.served, out)
        risks.write()
        write_page([source], out / REPORT, risks=risks)
        return risks


def _say_what_is_planned(survey: Survey, plan: Plan, observer: Observer) -> None:
    settings, served = survey.settings, plan.served.values()
    most = sum(survey.sizes(case, how)[-1] for case in survey.cases for how in served)
    observer.say(f"Plan: up to {count(most, 'sample')} of {count(len(survey.cases), 'case')}")
    if settings.max_risk is None or not any(how.varies for how in served):
        return
    needed = samples_needed(settings.max_risk)
    if needed is None:
        observer.say("Warning: no number of samples can show so low a risk, so it cannot pass")
    elif needed > settings.samples:
        observer.say(
            f"Warning: to show a risk of at most {odds(settings.max_risk)} takes --samples {needed}"
            " or more, so with fewer the gate can fail, but cannot pass"
        )
