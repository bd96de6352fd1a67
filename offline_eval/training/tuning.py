"""Chooses the devices that train an adapter, and refuses to resume if the settings changed."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from offline_eval.comparison.changed_settings import list_changes
from offline_eval.engines.launch import Launch
from offline_eval.fixing.settings import HardenSettings
from offline_eval.runner.progress import Observer, Progress
from offline_eval.serving.hardware import Card, this_machine
from offline_eval.serving.model_set import ModelSet
from offline_eval.store.files import write_private
from offline_eval.store.records import read_record
from offline_eval.training.dataset import Dataset, digest_of_rows
from offline_eval.training.rows import Row
from offline_eval.training.trainer import Job, run_training, work_of
from offline_eval.util.errors import InputError
from offline_eval.util.units import gib
from offline_eval.weights.adapters import Trained, read_adapter
from offline_eval.weights.checkpoints import Checkpoint, is_folder
from offline_eval.weights.sizes import size_of

_MEMORY_FACTOR = 1.2  # times the weights; an allowance, not a measurement


def train(
    out: Path,
    rows: Sequence[Row],
    dataset: Dataset,
    model_set: ModelSet,
    checkpoint: Checkpoint,
    settings: HardenSettings,
    observer: Observer,
    start: Path | None = None,
    checkpoints: int = 1,
) -> None:
    """With `start`, it goes on from that adapter."""
    earlier = read_adapter(str(start)) if start else None
    (spec,) = model_set.models.values()
    of_prompts = spec.model_dump(include={"max_context", "processor", "template_options"})
    pinned = None if is_folder(checkpoint.source) else checkpoint.revision
    record = Trained(
        base={"source": spec.source, "revision": pinned, **of_prompts},
        base_revision=checkpoint.revision,
        dataset=digest_of_rows(rows),
        settings=settings.training.model_dump()
        | ({"checkpoints": checkpoints} if checkpoints > 1 else {})
        | ({"start": earlier.digest} if earlier else {}),
        rows=len(rows),
        trained_on=sorted({row.mark for row in rows}.union(earlier.trained_on if earlier else ())),
    )
    if out.exists():
        _check_unchanged(read_adapter(str(out)).trained, record, out)
        shutil.rmtree(work_of(out), ignore_errors=True)  # a kill can leave it
        observer.say(f"{out.name} is trained already")
        return
    cards = _cards(str(spec.device), settings.gpus, checkpoint)
    launch = Launch(
        checkpoint=checkpoint,
        engine="transformers",
        device="cuda" if cards else "cpu",
        dtype=spec.dtype if cards else "float32",
        trust_remote_code=spec.trust_remote_code,
        template_date=model_set.hosting.prompt_date,
        **of_prompts,
    )
    job = Job(
        launch=launch,
        settings=settings.training,
        dataset=dataset.path.resolve(),
        rows=rows,
        out=out,
        workers=len(cards) or 1,
        start=start,
        checkpoints=checkpoints,
    )
    # The order of the rows depends on the number of workers, so that may not change part-way.
    begun = record.model_copy(update={"settings": record.settings | {"cards": len(cards)}})
    if (path := job.work / "begun.json").exists() and any(job.work.glob("checkpoint-*")):
        _check_unchanged(read_record(path, Trained, "a record of training"), begun, out)
    job.work.mkdir(mode=0o700, exist_ok=True)
    write_private(path, [begun.model_dump_json().encode()])

    where = ", ".join(card.name for card in cards) or "the CPU"
    observer.say(f"Training {out.name} on {len(rows):,} rows, on {where}")
    observer.watch(progress := Progress(job.steps, 0, job.steps, noun="steps"))

    def on_step(step: int, loss: float) -> None:
        progress.actions_left, progress.finished = job.steps - step, step
        progress.actions_done += 1
        progress.noun = f"steps, loss {loss:.2f}"

    run_training(job, record, [card.device for card in cards], on_step)


def _check_unchanged(before: Trained | None, now: Trained, out: Path) -> None:
    keys = {"base", "base_revision", "dataset", "settings"}
    free = {"base": {"max_batch"}}  # it concerns only generation
    was = before.model_dump(mode="json", include=keys, exclude=free) if before else {}
    if changes := list_changes(was, now.model_dump(mode="json", include=keys, exclude=free)):
        raise InputError(f"{out} was begun otherwise; choose another --out:{changes}")


def _cards(device: str, wanted: int | None, checkpoint: Checkpoint) -> Sequence[Card]:
    (node,) = this_machine(device != "cpu")
    if len(node.cards) < (least := wanted or int(device == "cuda")):
        raise InputError(f"training is to use {least} GPUs, and there are {len(node.cards)} here")
    cards, size = node.cards[:wanted], size_of(checkpoint)
    need = _MEMORY_FACTOR * (size.stored if cards else 4 * size.parameters)
    if need > (room := min((card.free for card in cards), default=node.ram)):
        raise InputError(
            f"training {checkpoint.source} needs about {gib(need)} in one place, and there is"
            f" {gib(room)}; train on the dataset with a trainer that shards, and verify the result"
            " with --adapter"
        )
    return cards
