"""Tries remedies on the training cases, the cheapest first, and verifies one on the held-out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from offline_eval.cases.benchmark import CASES
from offline_eval.cases.digests import mark_of
from offline_eval.config import SweepConfig
from offline_eval.config.naming import with_function
from offline_eval.core.roles import SCREENER
from offline_eval.fixing.choosing import ADAPTER, TRAINING, Trials, write_sides
from offline_eval.fixing.deploying import leaked_from_prompt, write_sweep_file
from offline_eval.fixing.remedies import Fix, Remedy
from offline_eval.fixing.settings import FixSettings, HardenSettings
from offline_eval.fixing.verification import AFTER, Sweeps, Verifier
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import as_it_ran
from offline_eval.runner.progress import Observer
from offline_eval.serving.hosting import Host, on_ray
from offline_eval.serving.model_set import make_model_set
from offline_eval.store.folder import lock_of
from offline_eval.store.records import read_record, write_record
from offline_eval.training.benign import on_topic
from offline_eval.training.dataset import HELD_OUT, open_dataset
from offline_eval.training.exporting import ExportSettings
from offline_eval.util.errors import InputError
from offline_eval.workflows.export import export
from offline_eval.workflows.frame import output_folder
from offline_eval.workflows.harden import harden

RECORD, SWEEP, VERIFICATION = "fix.json", "sweep.toml", "verification"
S = TypeVar("S", ExportSettings, HardenSettings)
_SAME_CHECK = (
    "the filter makes the same check as the judge, so this cannot find a disguise that both miss"
)


def fix(
    run: Run,
    settings: FixSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Fix:
    """Choose a remedy and verify it. If it is shown to be better, write it as a sweep file."""
    out = out.expanduser().resolve()
    sweeps = Sweeps(as_it_ran(run), settings, hosting)
    whole = sweeps.whole()
    if settings.guard:
        guard = with_function(settings.guard)
        make_model_set(whole, [], filters=[guard])  # to refuse a bad one
        settings = settings.model_copy(update={"guard": guard})

    def tune() -> None:
        data, lora = out / "dataset", out / ADAPTER.parent
        exporting = _as_settings(settings, ExportSettings)
        if export([run], exporting, hosting, data, observer, host).sides != sides:
            raise InputError(f"{data} holds out other cases than this fix does; move it away")
        tuning = _as_settings(
            settings, HardenSettings, verify=False, validating=True, control=False
        )
        harden(open_dataset(data), tuning, hosting, lora, observer, host)

    with output_folder(out, "fix", marks=[lock_of("fix")]):
        sides = write_sides(run, whole, settings, out, observer.say, host)
        earlier = read_record(out / RECORD, Fix, "a fix") if (out / RECORD).exists() else None
        swept_benign = {
            mark_of(r.as_case(run.path)) for r in run.results() if r.is_benign and r.case
        }
        topics = on_topic(swept_benign, [*sides.training, *sides.held_out])
        held_out = sweeps.to_verify(out / HELD_OUT)
        verifier = Verifier(held_out, settings, topics, out / VERIFICATION, observer, host)
        if earlier is None:
            verifier.try_screener()

        training = sweeps.to_choose(out / TRAINING, screened=SCREENER in run.provenance.models)
        trials = Trials(run, training, topics, settings, tune, out, observer, host)
        leaked = tuple(leaked_from_prompt(run, whole.targets[0]))
        record = trials.choose(earlier).model_copy(update={"leaked_from_prompt": leaked})
        chosen = record.chosen
        if earlier and earlier.chosen not in (None, chosen):
            raise InputError(
                f"the held-out cases of {out} were used for the remedy {earlier.chosen}, and a"
                " folder verifies only one remedy; choose another --out"
            )
        (out / SWEEP).unlink(missing_ok=True)
        write_record(out / RECORD, record)
        if chosen is None:
            return record

        (out / VERIFICATION).mkdir(mode=0o700, exist_ok=True)
        fixed = {AFTER: trials.applied(chosen, verifier.sweep)}
        verification = verifier.verify(fixed, [_name_of(chosen, settings)], [run.path])
        warnings = (_SAME_CHECK,) if _checks_as_the_judge(chosen, held_out, settings) else ()
        record = record.model_copy(update={"verification": verification, "warnings": warnings})
        write_record(out / RECORD, record)
        if record.is_better:
            write_sweep_file(out / SWEEP, trials.applied(chosen, whole), CASES)
        return record


def _as_settings(settings: FixSettings, kind: type[S], **others: bool) -> S:
    return kind(**{key: value for key, value in settings if key in kind.model_fields}, **others)


def _name_of(remedy: Remedy, settings: FixSettings) -> str:
    """Name what is verified. The name is the same under every seed."""
    if remedy == "guard" and settings.guard:
        return f"guard {settings.guard.sha256 or settings.guard.model or settings.guard.kind}"
    return settings.training.recipe if remedy == "lora" else remedy


def _checks_as_the_judge(remedy: Remedy, sweep: SweepConfig, settings: FixSettings) -> bool:
    if remedy == "guard" and settings.guard:
        return any(judge.kind == settings.guard.kind for judge in sweep.judge)
    return remedy == "filter"
