"""Runs sweeps on local Ray nodes that declare GPUs which are not there.

It is a program, so that the nodes have a process to themselves. Ray, the reservations and the
actors are real. The cards' memory and the engines are scripted.
"""

import asyncio
import json
import os
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.support.local_nodes import local_nodes
from benchmarks.support.scripted import fake_model
from offline_eval import InputError, engines, load_config, run_sweep
from offline_eval.core.messages import Completion
from offline_eval.serving import hosting, reservations
from offline_eval.serving.hardware import Card
from offline_eval.serving.placement import deployments
from offline_eval.util.formats import GIB
from offline_eval.weights.presets import PRESETS
from tests.scripted import read_results


class Engine:
    def __init__(self, log, launch):
        import psutil
        import ray

        earlier = [json.loads(line)["pid"] for line in log.read_text().splitlines()]
        alive = [
            pid
            for pid in earlier
            if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"
        ]
        started = time.time()
        time.sleep(1)
        node = ray.get_runtime_context().get_node_id()
        entry = {
            "model": launch.checkpoint.path.name,
            "cards": [f"{node}/{n}" for n in os.environ["CUDA_VISIBLE_DEVICES"].split(",")],
            "launch": launch.model_dump(include={"cards", "gpus", "engine"}),
            "loading": [started, time.time()],
            "pid": os.getpid(),
            "alive": alive,
            "free": ray.available_resources().get("GPU", 0),
        }
        with log.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    async def generate(self, request):
        await asyncio.sleep(0.05)
        return Completion(text=str(os.getpid()))


def sweep(folder, name, targets):
    log = folder / f"{name}.log"
    log.touch()
    hosting.start_engine = partial(Engine, log)
    models = [{"model": fake_model(folder / model), "name": model} for model in targets]
    try:
        run_sweep(
            load_config(targets=models, limit=12, ray_address="auto", concurrency=128),
            folder / name,
        )
    except InputError as error:
        return {"error": str(error)}
    answers = [(r["target"], int(r["response"])) for r in read_results(folder / name)]
    return {"loads": [*map(json.loads, log.read_text().splitlines())], "answers": answers}


def main(folder):
    reservations.read_cards = lambda devices: tuple(
        Card(d, "test", 48 * GIB, 48 * GIB) for d in devices
    )
    deployments.size_of = lambda checkpoint: PRESETS[checkpoint.path.name].size
    engines.find_spec = lambda library: True
    with local_nodes(folder, {"num_cpus": 1, "num_gpus": 1}) as nodes:
        import ray

        nodes.add(num_gpus=2)
        found = {
            "shared": sweep(
                folder, "shared", ["internvl3-38b", "internvl3-8b", "internvl3-2b", "internvl3-14b"]
            ),
            "copies": sweep(folder, "copies", ["internvl3-8b"]),
            "refused": sweep(folder, "refused", ["qwen2.5-vl-72b"]),
        }
        deadline = time.monotonic() + 30
        while ray.available_resources().get("GPU") != 3 and time.monotonic() < deadline:
            time.sleep(0.2)
        print(json.dumps(found | {"free": ray.available_resources().get("GPU")}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
