"""Trains an adapter in subprocesses, so that all their memory is freed afterwards."""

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

from offline_eval.config.validation import Spec
from offline_eval.core.base import Record, Sparse
from offline_eval.engines.launch import Launch
from offline_eval.store.records import write_record
from offline_eval.training.rows import Row
from offline_eval.util.environment import NO_TELEMETRY
from offline_eval.util.errors import InputError, RunError
from offline_eval.util.reaper import reaping
from offline_eval.weights import adapters

STEP = "step-"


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
        """All but the seed, with which the same fix would only be drawn again."""
        return f"lora {self.model_dump_json(exclude={'seed'})}"


class Job(Record):
    launch: Launch
    settings: Training
    dataset: Path
    rows: tuple[Row, ...]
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
    job: Job, record: adapters.Trained, cards: Sequence[str], on_step: Callable[[int, float], None]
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
                case {"losses": found}:
                    losses = found
                case {"error": error, "bad_input": True}:
                    raise InputError(error)
                case {"ended": 0}:
                    running -= 1
                case other:
                    why = other.get("error") or f"its process ended with status {other['ended']}"
                    raise RunError(f"training failed: {why}\nIts log is {log.name}.")
    for step in (*job.kept_steps, job.steps):
        folder = job.draft / f"{STEP}{step}" if step < job.steps else job.draft
        own = record.model_copy(update={"steps": step, "losses": tuple(losses or ())[:step]})
        write_record(folder / adapters.RECORD, own)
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
