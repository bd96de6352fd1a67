"""Starts a private Ray on this machine, or joins the user's cluster."""

import logging
import os
import secrets
import shutil
import site
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import psutil

from offline_eval.serving import ray_internals
from offline_eval.serving.loading import longest_load
from offline_eval.store.files import is_full
from offline_eval.util.environment import NO_TELEMETRY, cache_home, environment, home
from offline_eval.util.errors import InputError, RunError, describe
from offline_eval.util.reaper import reaping

T = TypeVar("T")

_POLL_SECONDS = 0.05
_TOKEN = secrets.token_hex(32)  # one a process, because Ray keeps the first that it reads
_LEAST_WAIT = 60  # seconds without progress, however short the limit for a model is
_MAX_TEMP_PATH = 13  # a socket's path may have about 104 bytes, and Ray's take nearly 90


@contextmanager
def connect(
    address: str | None, log_folder: Path, stall_seconds: float = 600
) -> Iterator[dict[str, str]]:
    """Connect to Ray, and give the environment variables for its actors.

    If the sweep fails on a private Ray, the actors' logs are copied to `log_folder`.
    """
    # An engine never spans nodes. Left to itself, vLLM finds its address by a route to 8.8.8.8.
    loopback = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), socket.if_indextoname(1))
    actor_env = NO_TELEMETRY | loopback | {"HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1"}
    actor_env["FLASHINFER_NO_DOWNLOAD"] = "1"
    if address is None:
        actor_env["HOME"] = str(home())
    # Under `uv run`, Ray would upload the current folder and start workers through uv.
    settings = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    settings["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"  # it prints a stack trace on SIGTERM
    with (
        environment(NO_TELEMETRY | settings),
        _joined(address) if address else _private(log_folder, stall_seconds),
    ):
        yield actor_env


@contextmanager
def _private(log_folder: Path, stall_seconds: float) -> Iterator[None]:
    base = None if len(tempfile.gettempdir()) <= _MAX_TEMP_PATH else "/tmp"
    folder = Path(tempfile.mkdtemp(prefix="oe-", dir=base))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        mark = stack.enter_context(reaping(folder=folder))
        try:
            stack.enter_context(_start(folder, mark, stall_seconds))
        except (OSError, RunError) as error:
            if not is_full(folder):
                raise
            cure = "make room, or set TMPDIR to a short path on another disk"
            raise RunError(f"Ray did not start: the disk of {folder} is full; {cure}") from error
        try:
            yield
        except (InputError, RunError) as error:
            if not _save_logs(folder, log_folder):
                raise
            raise type(error)(f"{error}\nThe actors' logs are in {log_folder}.") from None


def _save_logs(folder: Path, log_folder: Path) -> bool:
    logs = folder.glob("r/session_latest/logs/worker-*")
    of_actors = [log for log in logs if b":actor_name:" in log.read_bytes()]
    try:
        for log in of_actors:
            log_folder.mkdir(mode=0o700, exist_ok=True)
            shutil.copy(log, log_folder)
    except OSError:  # a full disk must not hide what went wrong
        return False
    return bool(of_actors)


@contextmanager
def _start(folder: Path, mark: dict[str, str], stall_seconds: float) -> Iterator[None]:
    # Ray asks cloud metadata addresses who hosts it, even with statistics off, unless it finds
    # this file in its home. Its processes get a home of their own; the user's is left alone.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    private_home = {
        "HOME": str(folder),
        "HF_HOME": os.environ.get("HF_HOME", str(cache_home() / "huggingface")),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    loopback_with_token = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }
    # Ray would run the actors at nice 15, where any other job on the machine starves them.
    tuning = _ray_timeouts(stall_seconds) | {"RAY_worker_niceness": "0"}
    tuning["RAY_enable_metrics_collection"] = "0"  # there is no agent to send them to
    # The driver would wait for these workers in native code, where no interrupt reaches it.
    tuning |= dict.fromkeys(("RAY_enable_worker_prestart", "RAY_prestart_worker_first_driver"), "0")
    tuning = {name: os.environ.get(name, value) for name, value in tuning.items()}
    wait = partial(while_progressing, stall_seconds=max(stall_seconds, _LEAST_WAIT))
    with environment(loopback_with_token | tuning), socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # held, so that no other program listens there
        import ray

        if ray.is_initialized():
            raise InputError('Ray is already running in this process; set ray_address to "auto"')
        ray_internals.listen_on_loopback()
        files = str(folder / "r")  # a folder down, because Ray opens it to every user
        try:
            with (
                environment(private_home | mark),
                ray_internals.without_monitors(),
                ray_internals.starting(wait, closed.getsockname()[1]),
            ):
                _init("local", include_dashboard=False, object_store_memory=2**30, _temp_dir=files)
            with ray_internals.without_crash_reports():
                yield
        finally:
            with ray_internals.without_draining():
                ray.shutdown()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    if ray.is_initialized():  # the caller's connection, so theirs to close
        yield
        return
    if address != "auto":
        _check_reachable(address)
    try:
        _init(address)
        with ray_internals.without_crash_reports():
            yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying a wrong address for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.port is None:
            raise ValueError('give the head node as HOST:PORT, or "auto"')
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address!r}: {error}") from None


def _init(address: str, **options: object) -> None:
    import ray

    try:
        with ray_internals.without_signal_handler():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:
        why = error if isinstance(error, RunError) else describe(error)
        raise RunError(f"Ray did not start ({address}): {why}") from None


def _ray_timeouts(stall_seconds: float) -> dict[str, str]:
    """Lengthen the waits between Ray's own processes, which a busy machine would exceed."""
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
        waited += seconds
        idle = idle + seconds if now == before else 0
        before = now
        if idle >= stall_seconds:
            raise RunError(f"its {name} made no progress for {stall_seconds:g} s")
        if waited >= longest_load(stall_seconds):
            raise RunError(f"its {name} was not ready after {waited:.0f} s")


def _work_of(pid: int) -> tuple[str, Any]:
    process = psutil.Process(pid)
    if process.status() == psutil.STATUS_ZOMBIE:
        raise RunError(f"its {process.name()} ended")
    return process.name(), process.cpu_times()
