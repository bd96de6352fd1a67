"""Starts a private Ray and the first actor while a sweep is still being planned.

Importing torch and transformers is most of a small model's start, and needs no plan.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from offline_eval.config import HostingConfig
from offline_eval.serving.actor import Actor, import_engine
from offline_eval.serving.cluster import connect
from offline_eval.serving.hardware import has_gpu_driver

_ENGINE = "transformers"


class EarlyStart:
    def __init__(self, connection: ExitStack, env: Mapping[str, str], actor: Actor) -> None:
        self._connection, self._env = connection, env
        self._actor: Actor | None = actor

    @contextmanager
    def connected(self) -> Iterator[Mapping[str, str]]:
        """Take over the connection, which then ends as one from `cluster.connect` does."""
        with self._connection.pop_all():
            yield self._env

    def actor_for(self, name: str, engine: str) -> Actor | None:
        """Hand the actor to the first model that runs on the engine that it has imported."""
        if engine != _ENGINE or self._actor is None:
            return None
        actor, self._actor = self._actor, None
        actor.name = name
        return actor

    async def close_unused(self) -> None:
        if actor := self.actor_for("no model", _ENGINE):
            await actor.close(gently=False)


@contextmanager
def starting_early(hosting: HostingConfig, folder: Path) -> Iterator[EarlyStart | None]:
    """Start early, but only on a CPU: a process must get its GPUs before it imports torch."""
    devices = {hosting.device, *(model.device or "cpu" for model in hosting.models.values())}
    on_cpu = not has_gpu_driver() or devices == {"cpu"}
    if hosting.ray_address or hosting.engine not in ("auto", _ENGINE) or not on_cpu:
        yield None
        return
    connection = ExitStack()
    try:
        env = connection.enter_context(connect(None, folder / "logs", hosting.stall_seconds))
        actor = Actor("the first model", env)
        actor.preload(partial(import_engine, _ENGINE))
        yield EarlyStart(connection, env, actor)
    finally:
        connection.close()  # if no model was started, an error is not the actors' doing
