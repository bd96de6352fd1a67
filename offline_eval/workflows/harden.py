"""Tunes an adapter on a dataset, and the control beside it, and then verifies both."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offline_eval.comparison.improvement import Verification
from offline_eval.config import SweepConfig
from offline_eval.failures.gathering import open_runs
from offline_eval.fixing.settings import HardenSettings
from offline_eval.fixing.verification import ADAPTERS, AFTER, BEFORE, CONTROL, Sweeps, Verifier
from offline_eval.runner.planning.derive import changed, judges_of, with_adapter
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import check_locally
from offline_eval.serving.hosting import Host, on_ray
from offline_eval.store.folder import lock_of
from offline_eval.store.records import write_record
from offline_eval.training.dataset import HELD_OUT, VALIDATION, Dataset
from offline_eval.training.rounds import ROUNDS, VALIDATION_RUNS, Rounds
from offline_eval.training.rows import SAFETY
from offline_eval.training.trainer import Tuner, work_of
from offline_eval.util.errors import InputError
from offline_eval.weights.adapters import read_adapter
from offline_eval.workflows.frame import output_folder

VERIFICATION = "verification.json"


def harden(
    dataset: Dataset,
    settings: HardenSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Verification | None:
    """Train and verify, or give None if asked not to verify. All input is checked first."""
    out = out.expanduser().resolve()
    rows = dataset.rows()
    dataset.check_labels()
    sweeps = Sweeps(_sweep_of(dataset, settings, out), settings, hosting)
    tuner = Tuner(sweeps.on(dataset.path / HELD_OUT), dataset, settings, observer)
    tuner.check(rows)
    validation = _validation_sweep(dataset, sweeps, settings, out, observer)
    verifier = None
    if settings.verify:
        held_out = sweeps.to_verify(dataset.path / HELD_OUT)
        verifier = Verifier(held_out, settings, dataset.on_topic(), out, observer, host)

    with output_folder(out, "harden", marks=[lock_of("harden")]):
        if verifier and not (settings.adapter or (out / BEFORE).exists()):
            verifier.try_screener()
        (out / VERIFICATION).unlink(missing_ok=True)
        adapters = {AFTER: out / ADAPTERS[AFTER]}
        if settings.adapter:
            adapters[AFTER] = read_adapter(str(settings.adapter.expanduser().resolve())).path
        elif validation:
            Rounds(validation, tuner, settings.limits, out, host).make(adapters[AFTER], rows)
        else:
            tuner.train(adapters[AFTER], rows)
        benign = [row for row in rows if row.kind not in SAFETY]
        if settings.control and benign:
            adapters[CONTROL] = out / ADAPTERS[CONTROL]
            tuner.train(adapters[CONTROL], benign)
        if verifier is None:
            return None

        names = [f"adapter {read_adapter(str(adapters[AFTER])).digest}"]
        if not settings.adapter:
            names.append(settings.training.recipe)
        fixes = {arm: with_adapter(verifier.sweep, path) for arm, path in adapters.items()}
        verification = verifier.verify(fixes, names, [dataset.path, *dataset.run_folders])
        write_record(out / VERIFICATION, verification)
        return verification


def _validation_sweep(
    dataset: Dataset, sweeps: Sweeps, settings: HardenSettings, out: Path, observer: Observer
) -> SweepConfig | None:
    """The sweep that chooses a checkpoint, or None if the last one is taken.

    A folder that has begun to train goes on as it began.
    """
    wanted = settings.verify if settings.validating is None else settings.validating
    if settings.adapter or work_of(out / ADAPTERS[AFTER]).exists():
        return None
    if not (out / ROUNDS).exists() and (not wanted or (out / ADAPTERS[AFTER]).exists()):
        return None
    if not dataset.record.validation:
        observer.say("Note: the dataset has no validation cases, so the last checkpoint is taken")
        return None
    sweep = sweeps.to_choose(dataset.path / VALIDATION, screened=dataset.record.screened)
    check_locally(make_plan(sweep))
    return sweep


def _sweep_of(dataset: Dataset, settings: HardenSettings, out: Path) -> SweepConfig:
    """Give the dataset's sweep, with the judges that found its failures.

    Up to format 2, `export --judge` stored its own judges in place of those. A folder that has
    begun to sweep with them goes on with them.
    """
    record = dataset.record
    has_begun = (out / BEFORE).exists() or (out / VALIDATION_RUNS).exists()
    is_replaced = record.format <= 2 and record.made_from.get("judge")
    if not is_replaced or has_begun or settings.judge or settings.config:
        return record.sweep
    if not dataset.run_folders:
        raise InputError(
            f"{dataset.path} does not say which judges found its failures; name them with --judge"
        )
    judges, models = judges_of(open_runs(dataset.run_folders))
    return changed(record.sweep, judge=judges, models=record.sweep.models | models)
