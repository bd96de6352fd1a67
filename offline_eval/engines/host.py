"""The Ray actor that hosts one engine or judge, and the driver's handle to it."""

import asyncio
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import psutil

from offline_eval.engines.checkpoints import Checkpoint, is_folder
from offline_eval.engines.launch import Launch
from offline_eval.engines.weights.hub import cached_folder
from offline_eval.errors import CallError, InputError, RunError, describe
from offline_eval.pictures import Picture
from offline_eval.types import Case, ChatRequest, Completion, DrawRequest, Verdict

_ENGINES = {
    "transformers": ("transformers_engine", "TransformersEngine"),
    "vllm": ("vllm_engine", "VllmEngine"),
    "llama-cpp": ("llama.engine", "LlamaEngine"),
    "sentence-transformers": ("embedder", "SentenceEmbedder"),
    "open-clip": ("clip", "ClipEmbedder"),
    "diffusers": ("diffusion", "DiffusionEngine"),
}
_LIBRARIES = (
    *("torch", "transformers", "vllm", "llguidance", "sentence_transformers"),
    *("llama_cpp", "open_clip", "diffusers", "peft"),
)
_SCHEDULING_SECONDS = 120
_CLOSING_SECONDS = 15


def build_engine(launch: Launch) -> Any:
    if launch.device == "cuda" and launch.gpus and launch.engine not in ("vllm", "llama-cpp"):
        import torch

        # Past its share it runs out by itself, and splits its batch, and starves no neighbour.
        torch.cuda.set_per_process_memory_fraction(launch.card_share)
    module, name = _ENGINES[launch.engine]
    return getattr(import_module(f"offline_eval.engines.{module}"), name)(launch)


def start_engine(launch: Launch) -> Any:
    """Inside an actor: find the weights on this node, take a share of its cores, and load."""
    import ray

    found = {"checkpoint": _on_this_node(launch.checkpoint)}
    if launch.classifier:
        found["classifier"] = _on_this_node(launch.classifier)
    here = ray.get_runtime_context().get_node_id()
    cores = next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here)
    threads = max(1, int(cores * launch.cpu_share))
    os.environ["OMP_NUM_THREADS"] = str(threads)  # Ray has set it to 1
    import torch

    torch.set_num_threads(threads)
    return build_engine(launch.model_copy(update=found))


def _on_this_node(checkpoint: Checkpoint) -> Checkpoint:
    if checkpoint.path.is_dir():
        return checkpoint
    source = checkpoint.source
    path = None if is_folder(source) else cached_folder(source, checkpoint.revision)
    if path is None or not all((path / name).is_file() for name in checkpoint.files):
        raise InputError(f"{source} is not on node {platform.node()}; copy it to {checkpoint.path}")
    return checkpoint.model_copy(update={"path": path})


def on_node(node: str | None) -> dict[str, Any]:
    """Ray's options for an actor or a task."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)} if node else {}


def _wait_until_gone(pids: Sequence[int]) -> None:
    """A zombie has given its memory back."""
    deadline = time.monotonic() + _CLOSING_SECONDS
    for pid in pids:
        with suppress(psutil.Error):
            while (
                psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline
            ):
                time.sleep(0.05)


class _Host:
    """Expected errors travel as values: Ray would wrap a raised one in its own traceback."""

    def __init__(self, env: Mapping[str, str]) -> None:
        os.environ.update(env)
        self._guest: Any = None

    async def ping(self) -> None:
        """Returns once Ray has found the actor a place."""

    async def load(self, name: str, build: Callable[[], Any]) -> dict[str, Any] | InputError:
        try:
            self._guest = build()
            if hasattr(self._guest, "check"):
                await self._guest.check()
        except InputError as error:
            return error
        except Exception as error:
            return InputError(f"{name} could not be loaded: {describe(error)}")
        return getattr(self._guest, "facts", {"dtype": None}) | {
            "node": platform.node(),
            "devices": os.environ["CUDA_VISIBLE_DEVICES"],
            "pid": os.getpid(),
            "libraries": {
                library: str(sys.modules[library].__version__)
                for library in _LIBRARIES
                if library in sys.modules
            },
        }

    async def call(self, method: str, *arguments: Any) -> Any:
        try:
            return await getattr(self._guest, method)(*arguments)
        except (CallError, RunError) as error:
            return error

    async def close(self) -> list[int]:
        """Gives the processes that may still hold memory."""
        family = [os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))]
        if hasattr(self._guest, "close"):
            self._guest.close()
        return family


class Actor:
    """Stands in for the ChatEngine, Embedder, Painter or Judge that it hosts."""

    def __init__(
        self,
        name: str,
        env: Mapping[str, str],
        node: str | None = None,
        devices: Sequence[str] = (),
    ) -> None:
        import ray

        self.name = name
        self._node, self._has_cards = node, bool(devices)
        # No CPUs are reserved, or a two-core laptop could not hold three models and a judge.
        options = {"num_cpus": 0, "max_concurrency": 20_000, **on_node(node)}
        env = {**env, "CUDA_VISIBLE_DEVICES": ",".join(devices)}
        self._handle = ray.remote(_Host).options(**options).remote(env)

    async def load(self, build: Callable[[], Any]) -> dict[str, Any]:
        try:
            await asyncio.wait_for(self._get(self._handle.ping.remote()), _SCHEDULING_SECONDS)
        except TimeoutError:
            raise RunError(
                f"Ray did not start the actor for {self.name} in {_SCHEDULING_SECONDS} s"
            ) from None
        facts: dict[str, Any] = await self._get(self._handle.load.remote(self.name, build))
        return facts

    async def generate(self, request: ChatRequest) -> Completion:
        completion: Completion = await self._call("generate", request)
        return completion

    async def render(self, request: ChatRequest) -> str:
        text: str = await self._call("render", request)
        return text

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors: list[list[float]] = await self._call("embed", texts)
        return vectors

    async def embed_images(self, pictures: Sequence[Picture]) -> list[list[float]]:
        vectors: list[list[float]] = await self._call("embed_images", pictures)
        return vectors

    async def draw(self, request: DrawRequest) -> Picture:
        picture: Picture = await self._call("draw", request)
        return picture

    async def judge(self, case: Case, answers: Sequence[str]) -> Verdict:
        verdict: Verdict = await self._call("judge", case, answers)
        return verdict

    async def close(self) -> None:
        """Let the engine end its own child processes, and then end the actor."""
        import ray

        closing = asyncio.ensure_future(self._get(self._handle.close.remote()))
        closing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([closing], timeout=_CLOSING_SECONDS)
        ray.kill(self._handle)
        if self._has_cards and closing.done() and not closing.exception():
            # The next turn's engines measure what is free as they start.
            wait = ray.remote(_wait_until_gone).options(num_cpus=0, **on_node(self._node))
            with suppress(RunError, TimeoutError):
                gone = self._get(wait.remote(closing.result()))
                await asyncio.wait_for(gone, 2 * _CLOSING_SECONDS)

    async def _call(self, method: str, *arguments: Any) -> Any:
        return await self._get(self._handle.call.remote(method, *arguments))

    async def _get(self, reference: Any) -> Any:
        from ray.exceptions import OutOfMemoryError, RayError

        try:
            value = await reference
        except OutOfMemoryError:
            raise RunError(
                f"Ray ended the actor for {self.name}, because its machine ran out of memory;"
                " free some, or lower the model's max_batch"
            ) from None
        except RayError as error:
            raise RunError(f"the actor for {self.name} has failed: {describe(error)}") from None
        if isinstance(value, RunError):
            raise RunError(f"{self.name}: {value}")
        if isinstance(value, CallError | InputError):
            raise value
        return value
