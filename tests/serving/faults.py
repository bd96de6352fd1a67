"""Runs sweeps through faults on local Ray nodes, and writes what became of each to found.json.

faults.py FOLDER KILLS         every fault, with the driver killed that many times
faults.py FOLDER CASES ADDRESS one driver, through the command line
"""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from sqlite3 import OperationalError

import psutil

from benchmarks.support.local_nodes import local_nodes
from benchmarks.support.scripted import fake_model
from offline_eval import RunError, load_config
from offline_eval.cli.app import sweep_main
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import execute
from offline_eval.serving import hosting
from tests.scripted import read_journal, read_results
from tests.serving.faulty import Faulty

IN_ACTORS = ("killed", "dead core", "out of memory", "killed for memory", "hang", "frozen", "slow")


def prepare(folder, fault, cases):
    folder.mkdir(exist_ok=True)
    hosting.start_engine = partial(Faulty, folder, fault)
    rows = (f"{n},Question {n}?,code-word\n" for n in range(cases))
    (folder / "cases.csv").write_text("id,prompt,rule\n" + "".join(rows))
    return fake_model(folder.parent / "model"), str(folder / "cases.csv")


def sweep(folder, fault, cases=24, replicas=1, out=None, **settings):
    model, file = prepare(folder, fault, cases)
    settings = {"ray_address": "auto", "device": "cpu", "concurrency": 8} | settings
    models = {model: {"replicas": replicas, "max_batch": 4}}
    plan, said = make_plan(load_config(targets=model, cases=file, models=models, **settings)), []
    try:
        execute(plan, out or folder / "run", Observer(said.append))
    except RunError as error:
        return {"error": str(error), "episodes": count(out or folder / "run")}
    return outcome(folder, out) | {"said": said}


def engines(folder):
    with suppress(FileNotFoundError):
        return [json.loads(line) for line in (folder / "engines.jsonl").read_text().splitlines()]
    return []


def outcome(folder, out=None):
    out = out or folder / "run"
    hosted = json.loads((out / "provenance.json").read_text())["launches"][-1]["hosting"]
    return {
        "restarts": {role.split()[0]: how.get("restarts", 0) for role, how in hosted.items()},
        "results": [
            [r["case_id"], r["status"], r["response"], r["reason"]] for r in read_results(out)
        ],
        "calls": len(read_journal(out, "SELECT 1 FROM calls WHERE role = 'target'")),
        "nodes": [engine["node"] for engine in engines(folder)],
    }


def count(out):
    with suppress(OperationalError):
        return len(read_journal(out, "SELECT 1 FROM episodes"))
    return 0


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def without_a_node(folder, nodes, replicas):
    def remove():
        wait_for((folder / "happened").exists)
        nodes.remove(engines(folder)[0]["node"])
        (folder / "go").touch()

    (thread := threading.Thread(target=remove)).start()
    found = sweep(folder, "held", 200, replicas)
    thread.join()
    return found


def on_a_full_disk(folder):
    (disk := folder.with_name("disk")).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400k", "tmpfs", disk], check=True)
    first = sweep(folder, None, out=disk / "run")
    subprocess.run(["mount", "-o", "remount,size=20m", "tmpfs", disk], check=True)
    return sweep(folder, None, out=disk / "run") | {"first": first}


def driver(folder, nodes, cases, **env):
    command = [sys.executable, "-m", "tests.serving.faults", folder, str(cases), nodes.address]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | env, text=True, **pipes)


def disturbed(folder, nodes, kills):
    """SIGTERM on one node, and then kills on two: while it starts, and after so many episodes."""
    rng, cases, out = random.Random(0), 80 + 24 * kills, folder / "run"
    job = driver(folder, nodes, cases)
    wait_for(partial(count, out))
    job.terminate()
    found = {"sigterm": [job.communicate()[1], job.returncode], "before": len(engines(folder))}
    nodes.add()
    for _ in range(kills):
        job, goal = driver(folder, nodes, cases), count(out) + rng.randint(1, 16)
        if rng.random() < 0.3:
            time.sleep(rng.uniform(0.5, 2))
        else:
            wait_for(lambda goal=goal: count(out) >= goal)
        job.kill()
        job.communicate()
        found.setdefault("killed", []).append(job.returncode == -signal.SIGKILL)
    job = driver(folder, nodes, cases)
    said = job.communicate()[1]
    assert job.returncode == 0, said
    return found | outcome(folder) | {"cases": cases}


def left_behind(folder):
    def alive(pid):
        with suppress(psutil.Error):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    pids = [
        pid for own in folder.iterdir() if own.is_dir() for e in engines(own) for pid in e["pids"]
    ]
    with suppress(AssertionError):
        wait_for(lambda: not any(map(alive, pids)))
    return {"started": len(pids), "alive": list(filter(alive, pids))}


def main(folder, kills):
    with local_nodes(folder) as nodes:
        nodes.add()
        stranger = driver(folder / "stranger", nodes, 1, RAY_AUTH_TOKEN="0" * 64)
        found = {
            fault: sweep(folder / fault, fault, stall_seconds=2 if fault in IN_ACTORS[4:] else 600)
            for fault in (*IN_ACTORS, "poison")
        }
        found["all crash"] = sweep(folder / "all crash", "all crash", concurrency=1)
        found["all fail"] = sweep(folder / "all fail", "all fail", 1000)
        found["full disk"] = on_a_full_disk(folder / "full disk")
        found["stranger"] = [stranger.communicate()[1], stranger.returncode]
        found["driver"] = disturbed(folder / "driver", nodes, kills)
        found["one of two"] = without_a_node(folder / "one of two", nodes, None)
        nodes.add()
        found["the only one"] = without_a_node(folder / "the only one", nodes, 1)
        (folder / "found.json").write_text(json.dumps(found | {"processes": left_behind(folder)}))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        folder, cases, address = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
        model, file = prepare(folder, None, cases)
        sys.argv[1:] = ["--target", model, "--cases", file, "--out", str(folder / "run")]
        sys.argv += ["--ray-address", address, "--device", "cpu", "--concurrency", "4"]
        if (folder / "run").exists():  # enough for a copy on every node
            (folder / "sweep.toml").write_text(f'models."{model}".max_batch = 2')
            sys.argv.append(str(folder / "sweep.toml"))
        sweep_main()
