"""These fail when a release of Ray changes a private part that we use."""

import inspect
import json
import sys
from pathlib import Path

import pytest

import offline_eval
from tests.cli.commands import run
from tests.cli.namespace import isolated

PROGRAM = """
import json, os, pathlib, sys, time
import psutil
from offline_eval.serving.cluster import connect
from offline_eval.serving.ray_internals import free_gpus_by_node

class Doomed:
    def niceness(self):
        return os.nice(0)

    def die(self):
        os._exit(1)

with connect(None, pathlib.Path(sys.argv[1])):
    import ray

    commands = [" ".join(child.cmdline()) for child in psutil.Process().children(recursive=True)]
    actor = ray.remote(Doomed).remote()
    nicer = ray.get(actor.niceness.remote()) - os.nice(0)
    ray.wait([actor.die.remote()])
    time.sleep(2)  # Ray reports the death from another thread
    groups = [os.getpgid(p.pid) for p in (psutil.Process(), *psutil.Process().children())]
    nodes = [node["NodeID"] for node in ray.nodes()]
    found = {"commands": commands, "nodes": nodes, "free": free_gpus_by_node(), "nicer": nicer}
    print(json.dumps(found | {"groups": groups}))
"""


@pytest.mark.real
def test_a_private_ray_is_lean_and_quiet_and_its_actors_have_the_users_priority(tmp_path):
    command = [*isolated(), sys.executable, "-c", PROGRAM]
    done = run(tmp_path, command=command, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 0, done.stderr
    (line,) = done.stdout.splitlines()
    found = json.loads(line)
    (raylet,) = (command for command in found["commands"] if "raylet/raylet " in command)
    assert "/r/session_" in raylet
    assert not any("monitor.py" in command for command in found["commands"])
    scripts = {Path(word).name for command in found["commands"] for word in command.split()[:3]}
    assert "reaper.py" in scripts
    assert scripts.isdisjoint({"agent.py", "dashboard.py", "main.py"})
    assert found["nicer"] == 0
    assert found["groups"][0] not in found["groups"][1:]  # Ctrl-C reaches only the driver
    assert found["free"] == dict.fromkeys(found["nodes"], 0)


def test_ray_still_chooses_its_address_by_the_constant_that_we_set():
    from ray._private import services

    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)


def test_one_module_uses_rays_private_parts():
    sources = Path(offline_eval.__file__).parent.rglob("*.py")
    users = [path.name for path in sources if "ray._" in path.read_text()]
    assert users == ["ray_internals.py"]
