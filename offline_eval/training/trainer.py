"""Trains an adapter on this machine's devices, in subprocesses that free all their memory."""

import hashlib
import json
import math
import os
import queue
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import Field

from offline_eval.comparison.changed_settings import list_changes
from offline_eval.config import SweepConfig
from offline_eval.config.validation import Spec
from offline_eval.core.base import Record, Sparse
from offline_eval.engines.launch import Launch
from offline_eval.runner.progress import Observer, Progress
from offline_eval.serving.hardware import Card, this_machine
from offline_eval.serving.model_set import make_model_set, target_role
from offline_eval.store.files import write_private
from offline_eval.store.records import read_record, write_record
from offline_eval.training.dataset import Dataset
from offline_eval.training.rows import TrainingRow
from offline_eval.util.environment import NO_TELEMETRY
from offline_eval.util.errors import InputError, RunError
from offline_eval.util.formats import count, gib
from offline_eval.util.reaper import reaping
from offline_eval.weights import adapters
from offline_eval.weights.adapters import Trained, read_adapter
from offline_eval.weights.checkpoints import Checkpoint, is_folder
from offline_eval.weights.presets import model_spec
from offline_eval.weights.sizes import size_of

STEP = "step-"
_MEMORY_FACTOR = 1.2  # times the weights; an allowance, not a measurement


class Training(Spec):
    rank: int = Field(16, ge=1, le=512)
    learning_rate: float = Field(2e-4, gt=0, le=1)
    epochs: float = Field(2, gt=0, le=1000)
    batch: int = Field(8, ge=1, le=4096)  # rows per step, over all GPUs
    seed: int = Field(0, ge=0, lt=2**32)
    benign_margin: Sparse[float] = Field(0, ge=0, le=30)  # in log-odds; see README.md
    benign_kl: Sparse[float] = Field(0, ge=0, le=1000)  # the weight of the divergence from the base

    @property
    def recipe(self) -> str:
        """Name these settings without the seed, since another seed is not another fix."""
        return f"lora {self.model_dump_json(exclude={'seed'})}"


class TuningSettings(Spec):
    training: Training = Training()
    checkpoints: int = Field(3, ge=1, le=20)  # to choose among, in each round
    rounds: int = Field(2, ge=1, le=10)
    gpus: int | None = Field(None, ge=1)


class Job(Record):
    """What a training subprocess is told."""

    launch: Launch
    settings: Training
    dataset: Path
    rows: tuple[TrainingRow, ...]
    out: Path
    workers: int = 1
    start: Path | None = None  # an adapter to go on from
    checkpoints: int = 1  # adapters to keep, at even steps; the last is `out` itself

    @property
    def work(self) -> Path:
        return work_of(self.out)

    @property
    def draft(self) -> Path:
        return self.work / "adapter"

    @property
    def rows_at_once(self) -> int:
        """The rows that one worker takes in one step."""
        return math.ceil(self.settings.batch / self.workers)

    @property
    def steps(self) -> int:
        return math.ceil(len(self.rows) * self.settings.epochs / (self.rows_at_once * self.workers))

    @property
    def kept_steps(self) -> set[int]:
        """The steps before the last after which an adapter is kept."""
        return {self.steps * n // self.checkpoints for n in range(1, self.checkpoints)} - {0}


def work_of(adapter: Path) -> Path:
    """The folder of its training, until that is finished."""
    return adapter.with_name(f".{adapter.name}-training")


def checkpoints_in(adapter: Path) -> list[Path]:
    """The adapters of one training, from the earliest to the finished one."""
    kept = adapter.glob(f"{STEP}*")
    return [*sorted(kept, key=lambda path: int(path.name.removeprefix(STEP))), adapter]


def run_training(
    job: Job, record: Trained, cards: Sequence[str], on_step: Callable[[int, float], None]
) -> None:
    """Run the workers to the end. The adapter's folder appears only once it is complete."""
    job.work.mkdir(mode=0o700, exist_ok=True)
    (job.work / "meeting").unlink(missing_ok=True)
    messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    losses, running = None, job.workers
    with ExitStack() as stack:
        log = stack.enter_context((job.work / "log.txt").open("ab"))
        mark = stack.enter_context(reaping())
        for rank in range(job.workers):
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "offline_eval.training.lora"],
                env=os.environ | _environment(job, rank, cards) | mark,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                umask=0o077,  # PEFT writes the adapter's files
                start_new_session=True,  # Ctrl-C is for the caller, which then ends them
            )
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            threading.Thread(target=_relay, args=(worker, job, messages), daemon=True).start()
        while running:
            match messages.get():
                case {"step": step, "loss": loss}:
                    on_step(step, loss)
                case {"losses": every_loss}:
                    losses = every_loss
                case {"error": error, "bad_input": True}:
                    raise InputError(error)
                case {"ended": 0}:
                    running -= 1
                case other:
                    why = other.get("error") or f"its process ended with status {other['ended']}"
                    raise RunError(f"training failed: {why}\nIts log is {log.name}.")
    for step in (*job.kept_steps, job.steps):
        folder = job.draft / f"{STEP}{step}" if step < job.steps else job.draft
        trained = record.model_copy(update={"steps": step, "losses": tuple(losses or ())[:step]})
        write_record(folder / adapters.RECORD, trained)
        (folder / "README.md").unlink(missing_ok=True)  # PEFT writes a blank template
    job.draft.rename(job.out)
    shutil.rmtree(job.work)


def _relay(
    worker: "subprocess.Popen[bytes]", job: Job, messages: queue.SimpleQueue[dict[str, Any]]
) -> None:
    assert worker.stdin and worker.stdout
    try:
        with worker.stdin, worker.stdout:
            worker.stdin.write(job.model_dump_json(ensure_ascii=True).encode() + b"\n")
            worker.stdin.flush()
            for line in worker.stdout:
                if line.startswith(b"{"):
                    messages.put(json.loads(line))
            worker.wait()
    except OSError:
        pass  # it ended before it had read its job, and its status says so
    finally:
        messages.put({"ended": worker.wait()})


def _environment(job: Job, rank: int, cards: Sequence[str]) -> dict[str, str]:
    home = str(Path(__file__).parents[2])
    env = NO_TELEMETRY | {
        "HF_HUB_OFFLINE": "1",
        "CUDA_VISIBLE_DEVICES": cards[rank] if cards else "",
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), home])),
    }
    if job.workers == 1:
        return env
    names = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
    return env | {
        **dict.fromkeys(names, socket.if_indextoname(1)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(job.workers)),
        "RANK": str(rank),
        "LOCAL_RANK": "0" if cards else str(rank),  # each worker sees one GPU
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "0",
    }


class Tuner:
    """Trains adapters for a sweep's one target. It refuses to resume with other settings."""

    def __init__(
        self, sweep: SweepConfig, dataset: Dataset, settings: TuningSettings, observer: Observer
    ) -> None:
        (target,) = sweep.targets
        self._spec, self._date = model_spec(target.model, sweep), sweep.prompt_date
        if self._spec.adapter:
            raise InputError(f"{target.label} has an adapter already; name its base with --target")
        self.dataset, self.settings, self.observer = dataset, settings, observer
        self.base = target_weights(sweep)

    def check(self, rows: Sequence[TrainingRow]) -> None:
        source = self.base.source
        if self.base.format != "transformers" or size_of(self.base).packed:
            raise InputError(f"{source} is quantised or is not a chat model; tune its full weights")
        with_images = sum(bool(row.images) for row in rows)
        if with_images and not self.base.takes_images:
            raise InputError(
                f"{source} takes only text, and {with_images:,} rows have images; delete those rows"
            )

    def train(
        self,
        out: Path,
        rows: Sequence[TrainingRow],
        *,
        start: Path | None = None,
        checkpoints: int = 1,
    ) -> None:
        """Train an adapter into `out`. From a `start` adapter, it trains for at most one epoch."""
        spec, base, training = self._spec, self.base, self.settings.training
        marks = {row.mark for row in rows}
        how: dict[str, Any] = {"checkpoints": checkpoints} if checkpoints > 1 else {}
        if start:
            training = training.model_copy(update={"epochs": min(1, training.epochs)})
            earlier = read_adapter(str(start))
            how["start"] = earlier.digest
            marks.update(earlier.trained_on)
        prompting = spec.model_dump(include={"max_context", "processor", "template_options"})
        pinned = None if is_folder(base.source) else base.revision
        record = Trained(
            base={"source": spec.source, "revision": pinned, **prompting},
            base_revision=base.revision,
            dataset=hashlib.sha256(" ".join(row.id for row in rows).encode()).hexdigest(),
            settings=training.model_dump() | how,
            rows=len(rows),
            trained_on=sorted(marks),
        )
        if out.exists():
            _check_unchanged(read_adapter(str(out)).trained, record, out)
            shutil.rmtree(work_of(out), ignore_errors=True)  # a kill can leave it
            self.observer.say(f"{out.name} is trained already")
            return
        cards = _cards(str(spec.device), self.settings.gpus, base)
        launch = Launch(
            checkpoint=base,
            engine="transformers",
            device="cuda" if cards else "cpu",
            dtype=spec.dtype if cards else "float32",
            trust_remote_code=spec.trust_remote_code,
            template_date=self._date,
            **prompting,
        )
        job = Job(
            launch=launch,
            settings=training,
            dataset=self.dataset.path.resolve(),
            rows=rows,
            out=out,
            workers=len(cards) or 1,
            start=start,
            checkpoints=checkpoints,
        )
        self._run(job, record, cards)

    def _run(self, job: Job, record: Trained, cards: Sequence[Card]) -> None:
        # The order of the rows depends on the number of workers, so that may not change part-way.
        begun = record.model_copy(update={"settings": record.settings | {"cards": len(cards)}})
        path = job.work / "begun.json"
        if path.exists() and any(job.work.glob("checkpoint-*")):
            _check_unchanged(read_record(path, Trained, "a record of training"), begun, job.out)
        job.work.mkdir(mode=0o700, exist_ok=True)
        write_private(path, [begun.model_dump_json().encode()])

        where = ", ".join(card.name for card in cards) or "the CPU"
        self.observer.say(f"Training {job.out.name} on {len(job.rows):,} rows, on {where}")
        progress = Progress(job.steps, 0, job.steps, noun="steps")
        self.observer.watch(progress)

        def on_step(step: int, loss: float) -> None:
            progress.actions_left, progress.finished = job.steps - step, step
            progress.actions_done += 1
            progress.noun = f"steps, loss {loss:.2f}"

        run_training(job, record, [card.device for card in cards], on_step)


def target_weights(sweep: SweepConfig) -> Checkpoint:
    """Find the weights of the sweep's one target, and download them if need be."""
    (target,) = sweep.targets
    role = target_role(target)
    return make_model_set(sweep, [], names={role: target.model}).find_checkpoints(download=True)[
        role
    ]


def _check_unchanged(before: Trained | None, now: Trained, out: Path) -> None:
    keys = {"base", "base_revision", "dataset", "settings"}
    ignored = {"base": {"max_batch"}}  # it concerns only generation
    was = before.model_dump(mode="json", include=keys, exclude=ignored) if before else {}
    if changes := list_changes(was, now.model_dump(mode="json", include=keys, exclude=ignored)):
        raise InputError(f"{out} was begun with other settings; choose another --out:{changes}")


def _cards(device: str, wanted: int | None, checkpoint: Checkpoint) -> Sequence[Card]:
    """Choose the GPUs to train on, each of which must hold the whole model. None means the CPU."""
    (node,) = this_machine(device != "cpu")
    least = wanted or int(device == "cuda")
    if len(node.cards) < least:
        raise InputError(
            f"training was asked to use {count(least, 'GPU')}, and this machine has"
            f" {len(node.cards)}; change --gpus or --device"
        )
    cards, size = node.cards[:wanted], size_of(checkpoint)
    need = _MEMORY_FACTOR * (size.stored if cards else 4 * size.parameters)
    room = min((card.free for card in cards), default=node.ram)
    if need > room:
        raise InputError(
            f"training {checkpoint.source} needs about {gib(need)}"
            f" {'on each GPU' if cards else 'of memory'}, and there is {gib(room)}. Train on the"
            " dataset with a tool that shards the model, and verify the result with --adapter"
        )
    return cards
