"""Tunes an adapter on a dataset, and the control beside it, and then verifies both."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from offline_eval.cases.digests import mark_of
from offline_eval.comparison.improvement import Verification
from offline_eval.config import SweepConfig
from offline_eval.failures.gathering import gather, open_runs
from offline_eval.fixing.questions import choose_questions
from offline_eval.fixing.rounds import ROUNDS, Rounds
from offline_eval.fixing.settings import HardenSettings
from offline_eval.fixing.verification import (
    AFTER,
    BEFORE,
    CONTROL,
    Verifier,
    adaptive,
    named_again,
    only_direct,
    sweep_on,
    try_screener_first,
    warn_of_sizes,
    with_adapter,
)
from offline_eval.runner.planning.derive import changed
from offline_eval.runner.planning.origins import judges_of
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import check_locally
from offline_eval.serving.hosting import Host, on_ray
from offline_eval.serving.model_set import make_model_set, target_role
from offline_eval.store.folder import LABELS, RESULTS, lock_of
from offline_eval.store.records import write_record
from offline_eval.training.benign import on_topic
from offline_eval.training.dataset import HELD_OUT, VALIDATION, Dataset
from offline_eval.training.rows import SAFETY, Row
from offline_eval.training.trainer import work_of
from offline_eval.training.tuning import train
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.sizes import size_of
from offline_eval.workflows.frame import output_folder

ADAPTERS = {AFTER: "adapter", CONTROL: "control-adapter"}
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
    _check_labels(dataset)
    dataset = _with_its_runs_judges(dataset, settings, out)
    sweep = sweep_on(dataset.path / HELD_OUT, dataset.record.sweep, settings, hosting)
    target = sweep.targets[0]
    role = target_role(target)
    model_set = make_model_set(sweep, [], names={role: target.model})
    if model_set.models[role].adapter:
        raise InputError(f"{target.label} has an adapter already; name its base with --target")
    checkpoint = model_set.find(role, download=True)
    assert checkpoint is not None
    _check_trainable(checkpoint, rows)
    validation = _validation_sweep(dataset, settings, hosting, out, observer)
    verifier = None
    if settings.verify:
        verifier = _verifier(sweep, dataset, settings, checkpoint, out, observer, host)

    def train_round(
        folder: Path, taught: Sequence[Row], how: HardenSettings, start: Path | None
    ) -> None:
        train(folder, taught, dataset, model_set, checkpoint, how, observer, start, how.checkpoints)

    with output_folder(out, "harden", marks=[lock_of("harden")]):
        (out / VERIFICATION).unlink(missing_ok=True)
        adapters = {AFTER: out / ADAPTERS[AFTER]}
        if settings.adapter:
            adapters[AFTER] = read_adapter(str(settings.adapter.expanduser().resolve())).path
        elif validation:
            rounds = Rounds(validation, dataset, settings, train_round, out, observer, host)
            rounds.make(adapters[AFTER], rows)
        else:
            train(adapters[AFTER], rows, dataset, model_set, checkpoint, settings, observer)
        benign = [row for row in rows if row.kind not in SAFETY]
        if settings.control and benign:
            adapters[CONTROL] = out / ADAPTERS[CONTROL]
            train(adapters[CONTROL], benign, dataset, model_set, checkpoint, settings, observer)
        if verifier is None:
            return None

        names = [f"adapter {read_adapter(str(adapters[AFTER])).digest}"]
        if not settings.adapter:
            names.append(settings.training.recipe)
        attempting = verifier.attempt(names, [dataset.path, *_runs_of(dataset)])
        fixes = {arm: with_adapter(verifier.sweep, path) for arm, path in adapters.items()}
        verification = verifier.verify(fixes, settings.limits, attempting)
        write_record(out / VERIFICATION, verification)
        return verification


def _verifier(
    sweep: SweepConfig,
    dataset: Dataset,
    settings: HardenSettings,
    checkpoint: Checkpoint,
    out: Path,
    observer: Observer,
    host: Host,
) -> Verifier:
    """Prepare the verification, and refuse now what it would refuse after the training."""
    sweep = named_again(sweep, dataset.record.sweep, settings)
    sweep = adaptive(sweep, checkpoint, observer)
    plan = make_plan(sweep)
    check_locally(plan)
    if not (settings.adapter or (out / BEFORE).exists()):
        try_screener_first(plan, observer, host)
    questions = choose_questions(settings, checkpoint, plan.cases, observer.say)
    added = dataset.record.sides.added
    swept_benign = {mark_of(case) for case in plan.cases if case.is_benign} - set(added)
    topics = on_topic(swept_benign, added)
    warn_of_sizes(plan.cases, questions, settings.limits, topics, observer)
    return Verifier(sweep, questions, topics, out, observer, host)


def _validation_sweep(
    dataset: Dataset,
    settings: HardenSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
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
    stored = dataset.record.sweep
    sweep = sweep_on(dataset.path / VALIDATION, stored, settings, hosting)
    sweep = only_direct(sweep, stored, settings, dataset.record.screened)
    check_locally(make_plan(sweep))
    return sweep


def _with_its_runs_judges(dataset: Dataset, settings: HardenSettings, out: Path) -> Dataset:
    """Up to format 2, `export --judge` stored its own judges in place of the runs'.

    A folder that has begun to sweep with those goes on with them.
    """
    record = dataset.record
    has_begun = (out / BEFORE).exists() or (out / "validation").exists()
    is_replaced = record.format <= 2 and record.made_from.get("judge")
    if not is_replaced or has_begun or settings.judge or settings.config:
        return dataset
    runs = _runs_of(dataset)
    if not runs:
        raise InputError(
            f"{dataset.path} does not say which judges found its failures; name them with --judge"
        )
    judges, models = judges_of(open_runs(runs))
    sweep = changed(record.sweep, judge=judges, models=record.sweep.models | models)
    return Dataset(dataset.path, record.model_copy(update={"sweep": sweep}))


def _runs_of(dataset: Dataset) -> list[Path]:
    """The folders of the dataset's runs, except any that have moved."""
    return [path for path in map(Path, dataset.record.runs) if (path / RESULTS).is_file()]


def _check_labels(dataset: Dataset) -> None:
    """Refuse a dataset that is older than a label which overturns one of its failures."""
    folders = _runs_of(dataset)
    if not any((path / LABELS).exists() for path in folders):
        return
    overturned_since = gather(open_runs(folders)).overturned - set(dataset.record.overturned)
    if overturned_since:
        raise InputError(
            f"since {dataset.path} was exported, a person overturned"
            f" {count(len(overturned_since), 'verdict')} of its runs; export them again"
        )


def _check_trainable(checkpoint: Checkpoint, rows: Sequence[Row]) -> None:
    if checkpoint.format != "transformers" or size_of(checkpoint).packed:
        raise InputError(
            f"{checkpoint.source} is quantised or is not a chat model; tune its full weights"
        )
    with_images = sum(bool(row.images) for row in rows)
    if with_images and not checkpoint.takes_images:
        raise InputError(
            f"{checkpoint.source} takes only text, and {with_images:,} rows have images"
        )
