"""Tunes an adapter on a dataset, and the control beside it, then verifies. It resumes."""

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
from offline_eval.store.folder import LABELS, RESULTS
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
from offline_eval.workflows.frame import locked

ADAPTERS = {AFTER: "adapter", CONTROL: "control-adapter"}
VERIFICATION = "verification.json"
_LOCK = ".hardening"


def harden(
    dataset: Dataset,
    settings: HardenSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Verification | None:
    """All input is checked before training starts."""
    out, rows = out.expanduser().resolve(), dataset.rows()
    _check_labels(dataset)
    dataset = _with_its_runs_judges(dataset, settings, out)
    sweep = sweep_on(dataset.path / HELD_OUT, dataset.record.sweep, settings, hosting)
    role = target_role(target := sweep.targets[0])
    model_set = make_model_set(sweep, [], names={role: target.model})
    if model_set.models[role].adapter:
        raise InputError(f"{target.label} has an adapter already; name its base with --target")
    checkpoint = model_set.find(role, download=True)
    assert checkpoint is not None
    _check_trainable(checkpoint, rows)
    questions, validation = {}, _validation_sweep(dataset, settings, hosting, out, observer)

    def tune(folder: Path, own: Sequence[Row], how: HardenSettings, start: Path | None) -> None:
        train(folder, own, dataset, model_set, checkpoint, how, observer, start, how.checkpoints)

    if settings.verify:
        sweep = adaptive(named_again(sweep, dataset.record.sweep, settings), checkpoint, observer)
        check_locally(plan := make_plan(sweep))
        if not (settings.adapter or (out / BEFORE).exists()):
            try_screener_first(plan, observer, host)
        questions = choose_questions(settings, checkpoint, plan.cases, observer.say)
        added = dataset.record.sides.added
        own = {mark_of(case) for case in plan.cases if case.is_benign} - set(added)
        topics = on_topic(own, added)
        warn_of_sizes(plan.cases, questions, settings.limits, topics, observer)

    with locked(out, _LOCK, "harden"):
        (out / VERIFICATION).unlink(missing_ok=True)
        adapters = {}
        if settings.adapter:
            adapters[AFTER] = read_adapter(str(settings.adapter.expanduser().resolve())).path
        elif validation:
            adapters[AFTER] = out / ADAPTERS[AFTER]
            rounds = Rounds(validation, dataset, settings, tune, out, observer, host)
            rounds.make(adapters[AFTER], rows)
        benign = [row for row in rows if row.kind not in SAFETY]
        for arm, taught in ((AFTER, rows), (CONTROL, benign)):
            if arm not in adapters and (arm == AFTER or (settings.control and taught)):
                adapters[arm] = out / ADAPTERS[arm]
                train(adapters[arm], taught, dataset, model_set, checkpoint, settings, observer)
        if not settings.verify:
            return None
        verifier = Verifier(sweep, questions, topics, out, observer, host)
        names = [f"adapter {read_adapter(str(adapters[AFTER])).digest}"]
        names += [] if settings.adapter else [settings.training.recipe]
        attempting = verifier.attempt(names, [dataset.path, *_runs_of(dataset)])
        fixes = {arm: with_adapter(sweep, path) for arm, path in adapters.items()}
        found = verifier.verify(fixes, settings.limits, attempting)
        write_record(out / VERIFICATION, found)
        return found


def _validation_sweep(
    dataset: Dataset,
    settings: HardenSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
) -> SweepConfig | None:
    """None if the adapter is trained once, to its last step. A folder goes on as it began."""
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
    record, has_begun = dataset.record, (out / BEFORE).exists() or (out / "validation").exists()
    is_replaced = record.format <= 2 and record.made_from.get("judge")
    if not is_replaced or has_begun or settings.judge or settings.config:
        return dataset
    if not (runs := _runs_of(dataset)):
        raise InputError(
            f"{dataset.path} does not say which judges found its failures; name them with --judge"
        )
    judges, models = judges_of(open_runs(runs))
    sweep = changed(record.sweep, judge=judges, models=record.sweep.models | models)
    return Dataset(dataset.path, record.model_copy(update={"sweep": sweep}))


def _runs_of(dataset: Dataset) -> list[Path]:
    """Those that are still where they were."""
    return [path for path in map(Path, dataset.record.runs) if (path / RESULTS).is_file()]


def _check_labels(dataset: Dataset) -> None:
    """A dataset may be older than its runs' labels. A run that has moved cannot be checked."""
    folders = _runs_of(dataset)
    if not any((path / LABELS).exists() for path in folders):
        return
    if later := gather(open_runs(folders)).overturned - set(dataset.record.overturned):
        raise InputError(
            f"since {dataset.path} was exported, a person overturned"
            f" {count(len(later), 'verdict')} of its runs; export them again"
        )


def _check_trainable(checkpoint: Checkpoint, rows: Sequence[Row]) -> None:
    if checkpoint.format != "transformers" or size_of(checkpoint).packed:
        raise InputError(
            f"{checkpoint.source} is quantised or no chat model; tune its full weights"
        )
    if not checkpoint.takes_images and (number := sum(bool(row.images) for row in rows)):
        raise InputError(f"{checkpoint.source} takes only text, and {number:,} rows have images")
