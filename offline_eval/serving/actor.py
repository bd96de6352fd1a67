"""The Ray actor that hosts one engine or judge, and the driver's handle to it."""

import asyncio
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from offline_eval.engines import BACKENDS, GROUP, backend_named, heartbeat
from offline_eval.engines.launch import Launch
from offline_eval.serving.loading import Activity, activity_of, unless_hung
from offline_eval.store.images import pickling
from offline_eval.util.environment import collect_less_often, keep_compile_caches
from offline_eval.util.errors import CallError, EngineLostError, InputError, RunError, describe
from offline_eval.util.reaper import reaping
from offline_eval.weights.adapters import CONFIG
from offline_eval.weights.checkpoints import Checkpoint, is_folder
from offline_eval.weights.hub import cached_folder

_LIBRARIES = ("torch", *(backend.library for backend in BACKENDS), "peft")
_SCHEDULING_SECONDS = 120
_CLOSING_SECONDS = 15


def build_engine(launch: Launch) -> Any:
    backend = backend_named(launch.engine)
    if launch.device == "cuda" and launch.gpus and not backend.manages_memory:
        import torch

        # To protect other engines on the GPU: past its share, this one fails and splits its batch.
        torch.cuda.set_per_process_memory_fraction(launch.card_share)
    return backend.load()(launch)


def start_engine(launch: Launch) -> Any:
    """Inside an actor: find the weights on this node, take a share of its cores, and load."""
    if launch.adapter and not Path(launch.adapter, CONFIG).is_file():
        raise InputError(f"the adapter {launch.adapter} is not on node {platform.node()}; copy it")
    local = {"checkpoint": _on_this_node(launch.checkpoint)}
    if launch.classifier:
        local["classifier"] = _on_this_node(launch.classifier)
    _import_torch(_threads(launch.cpu_share))
    return build_engine(launch.model_copy(update=local))


def import_engine(name: str) -> None:
    """Inside an actor: the part of `start_engine` that needs no model."""
    _import_torch(_threads(1))
    backend_named(name).load()


def _import_torch(threads: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(threads)  # Ray has set it to 1
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages, for a fifth of the page faults
    keep_compile_caches()
    import torch

    torch.set_num_threads(threads)


def _threads(share: float) -> int:
    return max(1, int(_cores() * share + 1e-6))


@cache
def _cores() -> float:
    import ray

    here = ray.get_runtime_context().get_node_id()
    counted = next(n["Resources"].get("CPU", 1) for n in ray.nodes() if n["NodeID"] == here)
    # Ray counts the machine's cores, even if taskset or Slurm lets this process use fewer.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else counted
    return float(min(counted, allowed))


def _on_this_node(checkpoint: Checkpoint) -> Checkpoint:
    if checkpoint.path.is_dir():
        return checkpoint
    source = checkpoint.source
    path = None if is_folder(source) else cached_folder(source, checkpoint.revision)
    if path is None or not all((path / name).is_file() for name in checkpoint.files):
        raise InputError(f"{source} is not on node {platform.node()}; copy it to {checkpoint.path}")
    return checkpoint.model_copy(update={"path": path})


def on_node(node: str | None) -> dict[str, Any]:
    """Ray's options that pin an actor or a task to a node."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)} if node else {}


def _wait_until_gone(pids: Sequence[int]) -> None:
    """Wait until these have freed their memory, which a zombie has done."""
    deadline = time.monotonic() + _CLOSING_SECONDS
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.05)


def _kill_descendants(pid: int) -> None:
    """Clean up a failed load. No reaper watches its children yet, and they may hold a GPU."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def _libraries() -> dict[str, str]:
    """The versions in use. A chat engine imports llguidance only for its first schema."""
    loaded = ((name, sys.modules.get(name)) for name in _LIBRARIES)
    versions = {name: str(module.__version__) for name, module in loaded if module}
    if "offline_eval.engines.chat.sampler" in sys.modules:
        with suppress(metadata.PackageNotFoundError):
            versions["llguidance"] = metadata.version("llguidance")
    for point in metadata.entry_points(group=GROUP):
        if point.dist and point.module in sys.modules:
            versions[point.dist.name] = point.dist.version
    return versions


class _Worker:
    """Runs in the actor. It returns expected errors, as Ray would wrap a raised one in its own."""

    def __init__(self, env: Mapping[str, str]) -> None:
        os.environ.update(env)
        collect_less_often()
        self._hosted: Any = None
        self._preload_error: Exception | None = None
        self._reaper = ExitStack()

    async def pid(self) -> int:
        return os.getpid()

    async def heartbeats(self) -> int:
        return heartbeat.beats

    async def use_cores(self, share: float) -> None:
        heartbeat.threads = _threads(share)

    async def preload(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:  # `load` reports it: a second import would give another cause
            self._preload_error = error

    async def load(
        self, name: str, build: Callable[[], Any]
    ) -> tuple[dict[str, Any], list[int]] | InputError:
        """Build the engine, and give its facts and the processes that hold its memory."""
        try:
            if self._preload_error:
                raise self._preload_error
            self._hosted = build()
            if hasattr(self._hosted, "check"):
                await self._hosted.check()
        except InputError as error:
            return error
        except Exception as error:
            return InputError(f"{name} could not be loaded: {describe(error)}")
        children = [child.pid for child in psutil.Process().children(recursive=True)]
        if children:
            self._reaper.enter_context(reaping(children))  # an actor that is killed leaves them
        facts = getattr(self._hosted, "facts", {"dtype": None}) | {
            "node": platform.node(),
            "devices": os.environ["CUDA_VISIBLE_DEVICES"],
            "pid": os.getpid(),
            "libraries": _libraries(),
        }
        return facts, [os.getpid(), *children]

    async def call(self, method: str, *arguments: Any) -> Any:
        if not hasattr(self._hosted, method):
            return CallError(f"its engine has no `{method}` method")
        try:
            return await getattr(self._hosted, method)(*arguments)
        except (CallError, RunError) as error:
            return error

    async def close(self) -> None:
        if hasattr(self._hosted, "close"):
            self._hosted.close()


class Actor:
    """The driver's handle to an actor. It implements `replicas.Hosted`."""

    def __init__(
        self,
        name: str,
        env: Mapping[str, str],
        node: str | None = None,
        devices: Sequence[str] = (),
    ) -> None:
        import ray

        self.name = name
        self.facts: dict[str, Any] = {}
        self._node, self._has_cards = node, bool(devices)
        self._pids: list[int] = []
        # No CPUs are reserved, or a two-core laptop could not hold three models and a judge.
        options = {"num_cpus": 0, "max_concurrency": 20_000, **on_node(node)}
        options["enable_task_events"] = False  # Ray would report every call to its head node
        env = {**env, "CUDA_VISIBLE_DEVICES": ",".join(devices)}
        self._handle = ray.remote(_Worker).options(**options).remote(env)
        self._pid = self._handle.pid.remote()

    def preload(self, step: Callable[[], None]) -> None:
        """Begin some of the work of `load`, without waiting for it."""
        self._handle.preload.remote(step)

    async def load(self, build: Callable[[], Any], stall_seconds: float) -> None:
        limit = max(_SCHEDULING_SECONDS, stall_seconds)
        try:
            pid = await asyncio.wait_for(self._get(self._pid), limit)
        except TimeoutError:
            raise RunError(
                f"Ray did not start the actor for {self.name} in {limit:g} s (see --stall-seconds)"
            ) from None

        async def poll() -> Activity:
            with suppress(RunError, TimeoutError):
                return Activity(*await self._run_on_node(_SCHEDULING_SECONDS, activity_of, pid))
            return Activity()

        loading = self._get(self._handle.load.remote(self.name, build))
        try:
            self.facts, self._pids = await unless_hung(self.name, loading, poll, stall_seconds)
        except EngineLostError:
            raise
        except RunError:
            with suppress(RunError, TimeoutError):
                await self._run_on_node(_CLOSING_SECONDS, _kill_descendants, pid)
            raise

    async def call(self, method: str, *arguments: Any) -> Any:
        with pickling(for_this_machine=self._node is None):  # only a joined cluster names nodes
            reference = self._handle.call.remote(method, *arguments)
        return await self._get(reference)

    async def heartbeats(self) -> int:
        return int(await self._get(self._handle.heartbeats.remote()))

    def use_cores(self, share: float) -> None:
        self._handle.use_cores.remote(share)

    async def close(self, *, gently: bool = True) -> None:
        """End the actor. `gently` lets the engine end its own child processes first."""
        import ray

        try:
            if gently:
                with suppress(RunError, TimeoutError):
                    await asyncio.wait_for(self._get(self._handle.close.remote()), _CLOSING_SECONDS)
        finally:
            ray.kill(self._handle)
        pids, self._pids = self._pids, []
        if self._has_cards and pids:  # the next engines measure the free memory as they start
            with suppress(RunError, TimeoutError):
                await self._run_on_node(2 * _CLOSING_SECONDS, _wait_until_gone, pids)

    async def _run_on_node(
        self, seconds: float, function: Callable[[Any], Any], argument: Any
    ) -> Any:
        """Run a function in another process on the actor's node."""
        import ray

        task = ray.remote(function).options(num_cpus=0, **on_node(self._node))
        return await asyncio.wait_for(self._get(task.remote(argument)), seconds)

    async def _get(self, reference: Any) -> Any:
        from ray.exceptions import OutOfMemoryError, RayError

        try:
            value = await reference
        except OutOfMemoryError:
            raise EngineLostError(
                f"Ray ended the actor for {self.name}, because its machine ran out of memory;"
                " free some, or lower the model's max_batch"
            ) from None
        except RayError as error:
            why = _brief(error)
            raise EngineLostError(f"the actor for {self.name} has failed: {why}") from None
        if isinstance(value, RunError):
            raise EngineLostError(str(value))
        if isinstance(value, CallError | InputError):
            raise value
        return value


def _brief(error: Exception) -> str:
    """One line for the user. Ray's own text is a page of ids and possible causes."""
    if cause := getattr(error, "cause", None):
        return describe(cause)
    return describe(error).partition("\n")[0][:300]
