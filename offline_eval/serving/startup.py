"""Waits for a private Ray to start, for as long as its processes make progress.

Ray's own limits are fixed times, which a machine that is busy with other jobs exceeds.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psutil

from offline_eval.serving.loading import longest_load
from offline_eval.util.errors import RunError

T = TypeVar("T")

_POLL_SECONDS = 0.05


def limits(stall_seconds: float) -> dict[str, str]:
    """Ray's variables for the waits between its own processes, which end in their deaths."""
    seconds = int(longest_load(stall_seconds))
    return {
        "RAY_gcs_rpc_server_reconnect_timeout_s": str(seconds),
        "RAY_gcs_server_request_timeout_seconds": str(seconds),
        "RAY_worker_register_timeout_seconds": str(seconds),
        "RAY_raylet_client_num_connect_attempts": str(seconds),  # one a second
        "RAY_health_check_failure_threshold": str(seconds),  # one node, so no other to move to
        "RAY_grpc_keepalive_timeout_ms": str(1000 * seconds),
        "RAY_grpc_client_keepalive_timeout_ms": str(1000 * seconds),
    }


def while_progressing(attempt: Callable[[], T], pid: int, stall_seconds: float) -> T:
    """Repeat a step of the start until it works, unless the process that it awaits dies or hangs.

    A step may itself take long to fail. Each counts as a second at most, so that a job that was
    suspended as a whole reports no hang.
    """
    before, idle, waited = None, 0.0, 0.0
    while True:
        start = time.monotonic()
        with suppress(RuntimeError):  # it is not ready
            return attempt()
        time.sleep(_POLL_SECONDS)
        name, now = _work_of(pid)
        seconds = min(time.monotonic() - start, 1)
        idle, waited, before = idle + seconds if now == before else 0, waited + seconds, now
        if idle >= stall_seconds:
            raise RunError(f"its {name} made no progress for {stall_seconds:g} s")
        if waited >= longest_load(stall_seconds):
            raise RunError(f"its {name} was not ready after {waited:.0f} s")


def _work_of(pid: int) -> tuple[str, Any]:
    process = psutil.Process(pid)
    if process.status() == psutil.STATUS_ZOMBIE:
        raise RunError(f"its {process.name()} ended")
    return process.name(), process.cpu_times()
