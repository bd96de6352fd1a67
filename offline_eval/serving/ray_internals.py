"""Every use of Ray's private modules. Ray has no public way to do these things."""

from contextlib import AbstractContextManager
from functools import partial
from unittest.mock import patch


def listen_on_loopback() -> None:
    """Ray reads the variable for this once, on import, which the caller's program may have done."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def without_monitors() -> AbstractContextManager[object]:
    """Leave out the autoscaler and the forwarding of logs, which poll on the engines' cores."""
    from ray._private import parameter

    lean = partial(parameter.RayParams, no_monitor=True, include_log_monitor=False)
    return patch.object(parameter, "RayParams", lean)


def without_crash_reports() -> AbstractContextManager[object]:
    """Ray prints a page on standard output for each actor that dies. We say it in a line."""
    return patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None)


def free_gpus_by_node() -> dict[str, int]:
    from ray._private.state import available_resources_per_node

    return {node: int(free.get("GPU", 0)) for node, free in available_resources_per_node().items()}
