"""Every use of Ray's private modules. Ray has no public way to do these things."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

_AGENTS = ("dashboard_agent_command", "runtime_env_agent_command")
_AGENTS_PORTS = (
    *("metrics-agent-port", "metrics_export_port"),
    *("runtime_env_agent_port", "dashboard_agent_listen_port"),
)
_IDLE = "/bin/sh -c cat"  # it ends when its pipe from the raylet closes


def listen_on_loopback() -> None:
    """Ray reads the variable for this once, on import, which the caller's program may have done."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def without_monitors() -> AbstractContextManager[object]:
    """Leave out the autoscaler and the forwarding of logs, which poll on the engines' cores."""
    from ray._private import parameter

    lean = partial(parameter.RayParams, no_monitor=True, include_log_monitor=False)
    return patch.object(parameter, "RayParams", lean)


@contextmanager
def starting(wait: Callable[[Callable[[], Any], int], Any], closed_port: int) -> Iterator[None]:
    """Start only Ray's two core processes, and leave the waits for them to `wait`.

    It is given a step that fails until a process is ready, and that process's id. Nothing here
    uses the dashboard's server or the agents. They take most of the start, and Ray gives up if an
    agent is 15 s late. The raylet insists on a command and a port for each, so it gets idle ones.
    """
    from ray._private import node, services

    start_process, get_node = services.start_ray_process, services.get_node
    read_port, pids = node.wait_for_persisted_port, []

    def start_without_agents(command: list[str], *others: Any, **options: Any) -> Any:
        if command[0] == services.RAYLET_EXECUTABLE:  # of two flags, the later counts
            command = [*command, *(f"--{flag}={_IDLE}" for flag in _AGENTS)]
            command += [f"--{flag}={closed_port}" for flag in _AGENTS_PORTS]
        started = start_process(command, *others, **options)
        pids.append(started.process.pid)
        return started

    def wait_for_port(*where: Any, timeout_ms: int) -> Any:
        return wait(partial(read_port, *where, timeout_ms=50), pids[-1])

    with (
        patch.object(node.Node, "start_api_server"),
        patch.object(services, "start_ray_process", start_without_agents),
        # Out of Ctrl-C's reach, because Ray exits 1 at once if they end while it connects.
        patch.object(services, "ConsolePopen", partial(services.ConsolePopen, process_group=0)),
        patch.object(node, "wait_for_persisted_port", wait_for_port),
        patch.object(services, "get_node", lambda *at: wait(partial(get_node, *at), pids[-1])),
    ):
        yield


def without_draining() -> AbstractContextManager[object]:
    """End Ray's processes at once. A private Ray has nothing to save in the second they get."""
    from ray._private.node import Node

    kill_all = Node.kill_all_processes
    return patch.object(
        Node, "kill_all_processes", lambda node, **_: kill_all(node, check_alive=False, wait=True)
    )


def without_signal_handler() -> AbstractContextManager[object]:
    """On SIGTERM, Ray's would drain the node for 30 s, and exit with a status of its own."""
    return patch("ray._private.utils.set_sigterm_handler")


def without_crash_reports() -> AbstractContextManager[object]:
    """Ray prints a page on standard output for each actor that dies. We say it in a line."""
    return patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None)


def free_gpus_by_node() -> dict[str, int]:
    from ray._private.state import available_resources_per_node

    return {node: int(free.get("GPU", 0)) for node, free in available_resources_per_node().items()}
