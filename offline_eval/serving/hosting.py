"""Puts a command's models and judges in Ray actors."""

import asyncio
import os
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    aclosing,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from offline_eval.config import HostingConfig
from offline_eval.core.protocols import Judge
from offline_eval.core.roles import EMBEDDER, Role
from offline_eval.judges import JUDGES
from offline_eval.judges.model import Settings
from offline_eval.serving.actor import Actor, start_engine
from offline_eval.serving.caching import cached
from offline_eval.serving.cluster import connect
from offline_eval.serving.early_start import EarlyStart
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.placement.deployments import Deployment, check_extras
from offline_eval.serving.placement.waves import (
    Placement,
    Wave,
    check_before_download,
    may_use_gpus,
    place,
    place_here,
)
from offline_eval.serving.replicas import Replica, Replicas, share_cores
from offline_eval.serving.reservations import Reservations
from offline_eval.serving.services import Services, StartServices, wire
from offline_eval.util.errors import HostLostError, InputError, RunError
from offline_eval.util.tasks import all_or_none, run_to_end
from offline_eval.weights.checkpoints import Checkpoint

T = TypeVar("T")
Say = Callable[[str], None]
Work = Callable[[Services], Awaitable[None]]
Host = Callable[
    [ModelSet, Mapping[Role, Checkpoint], Path, Say], AbstractContextManager[StartServices]
]

_MOST_PLACEMENTS = 8


@contextmanager
def on_ray(
    model_set: ModelSet,
    checkpoints: Mapping[Role, Checkpoint],
    folder: Path,
    say: Say,
    early: EarlyStart | None = None,
) -> Iterator[StartServices]:
    """Start or join Ray, and place the models.

    Call it outside the event loop, because Ray's processes die with the thread that began them.
    """
    if not model_set.models:
        yield partial(_in_process, model_set)
        return
    check_extras(model_set.models, checkpoints)  # a download can turn out to be GGUF
    if EMBEDDER in model_set.models:
        say(f"Searching with {model_set.search.description}")
    address, stall = model_set.hosting.ray_address, model_set.hosting.stall_seconds
    waves = [] if address else place_here(model_set, checkpoints)
    say(f"Joining Ray at {address}" if address else "Starting a private Ray")
    connection = early.connected() if early else connect(address, folder / "logs", stall)
    with connection as env, ExitStack() as stack:
        if address:
            reservations = Reservations()
            stack.callback(reservations.keep_only, ())
            nodes = reservations.survey(with_cards=may_use_gpus(model_set))
            waves = place(model_set, checkpoints, nodes)
            reservations.keep_only([card for wave in waves for p in wave for card in _cards(p)])
        if len(waves) > 1:
            say(f"The targets do not fit together, so they run in {len(waves)} waves")
        coming = iter(waves)
        yield lambda: _WaveActors(model_set, checkpoints, next(coming), env, say, early).running()


@contextmanager
def started(
    model_set: ModelSet, checkpoints: Mapping[Role, Checkpoint], folder: Path, say: Say, host: Host
) -> Iterator[Callable[[Work], None]]:
    """Start the models' host, and give a function that runs some work on the next wave."""
    with host(model_set, checkpoints, folder, say) as start_services:

        async def run(work: Work) -> None:
            async with start_services() as services, aclosing(services.tool_servers):
                await work(services)

        yield lambda work: run_to_end(run(work))


def despite_lost_nodes(attempt: Callable[[], T], hosting: HostingConfig, say: Say) -> T:
    """If a cluster loses a node, make another attempt, which places the models on the others.

    An attempt starts its models itself, and resumes from its journal.
    """
    lost = None
    for _ in range(_MOST_PLACEMENTS if hosting.ray_address else 1):
        if lost:
            say(f"Warning: placing the models again, because {lost}")
        try:
            return attempt()
        except HostLostError as error:
            lost = str(error)
        except InputError as error:
            if lost:
                raise RunError(f"{lost}\n{error}") from None
            raise
    raise RunError(lost)


def run_in_waves(
    model_set: ModelSet,
    checkpoints: Mapping[Role, Checkpoint],
    work: Work,
    *,
    has_more: Callable[[], bool] = lambda: False,
    folder: Path,
    say: Say,
    host: Host,
) -> None:
    """Run `work` on the first wave of models that fit together, and on the next while it has more.

    After a lost node it starts from the first wave again. `folder` gets the logs of a failure.
    """

    def attempt() -> None:
        with started(model_set, checkpoints, folder, say, host) as on_next_wave:
            on_next_wave(work)
            while has_more():
                on_next_wave(work)

    despite_lost_nodes(attempt, model_set.hosting, say)


def with_models(
    model_set: ModelSet, work: Work, say: Say, host: Host = on_ray
) -> Mapping[Role, Checkpoint]:
    """Find the weights, run `work` on them, and give them. It is for commands with no run folder.

    If a cluster loses a node, `work` is run again from its start.
    """
    check_before_download(model_set, model_set.find_checkpoints(download=False))
    checkpoints = model_set.find_checkpoints(download=True)
    model_set.check(checkpoints)
    folder = Path(tempfile.gettempdir()) / f"offline-eval-{os.getpid()}"  # for logs, on a failure
    run_in_waves(model_set, checkpoints, work, folder=folder, say=say, host=host)
    return checkpoints


def plain_judge(settings: Settings) -> Judge:
    build = JUDGES[settings.kind].plain
    assert build is not None
    return build(settings)


@asynccontextmanager
async def _in_process(model_set: ModelSet) -> AsyncIterator[Services]:
    yield Services({}, {judge.label: plain_judge(judge) for judge in model_set.judges})


def _cards(placement: Placement) -> list[tuple[str | None, str]]:
    return sorted((placement.node.id, card.device) for card in placement.cards)


class _WaveActors:
    """The actors of one wave: one for each copy of a model, and each judge that needs no model."""

    def __init__(
        self,
        model_set: ModelSet,
        checkpoints: Mapping[Role, Checkpoint],
        wave: Wave,
        env: Mapping[str, str],
        say: Say,
        early: EarlyStart | None,
    ) -> None:
        self._model_set, self._checkpoints = model_set, checkpoints
        self._env, self._say, self._early = env, say, early
        self._stall = model_set.hosting.stall_seconds
        self._facts: dict[str, dict[str, Any]] = {}  # by role
        self._facts_of_copies: dict[Placement, dict[str, Any]] = {}
        # Engines that start together on a card miscount its free memory.
        self._card_locks: dict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        replica = partial(Replica, stall_seconds=self._stall, say=say)
        self._copies = {p: replica(p.deployment.name, partial(self._load_model, p)) for p in wave}
        self._judges = {
            judge.label: replica(f"the judge {judge.label}", partial(self._load_judge, judge))
            for judge in model_set.judges
            if not judge.model and not judge.function
        }

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Services]:
        model_set, checkpoints, say = self._model_set, self._checkpoints, self._say
        replicas = [*self._judges.values(), *self._copies.values()]
        try:
            await all_or_none(replica.open() for replica in replicas)
            if self._early:
                await self._early.close_unused()
            on_cpu = [p for p in self._copies if p.deployment.backend.shares_cores and not p.cards]
            for node in {placement.node for placement in on_cpu}:
                share_cores({self._copies[p]: p.cpu_share for p in on_cpu if p.node == node})
            engines = self._engines()
            chat = {role: engine for role, engine in engines.items() if role.is_chat}
            judges = {label: Replicas([replica], say) for label, replica in self._judges.items()}
            with cached(model_set, checkpoints, chat, self._facts, say) as cached_chat:
                yield wire(model_set, checkpoints, {**engines, **cached_chat}, judges, self._facts)
        finally:
            await asyncio.gather(*(replica.close() for replica in replicas))

    def _engines(self) -> dict[Role, Replicas]:
        """Put each model's copies behind one engine, and note the facts of how it runs."""
        engines: dict[Role, Replicas] = {}
        for deployment in dict.fromkeys(placement.deployment for placement in self._copies):
            copies = self._copies_of(deployment)
            engines |= dict.fromkeys(deployment.roles, Replicas(list(copies.values()), self._say))
            first, *others = (self._facts_of_copies[placement] for placement in copies)
            facts = first | ({"replicas": others} if others else {})
            if EMBEDDER in deployment.roles:
                facts["search"] = self._model_set.search.description
            self._facts |= dict.fromkeys(deployment.roles, facts)
        return engines

    def _copies_of(self, deployment: Deployment) -> dict[Placement, Replica]:
        return {p: copy for p, copy in self._copies.items() if p.deployment is deployment}

    async def _load_model(self, placement: Placement) -> Actor:
        deployment, node, cards = placement.deployment, placement.node, placement.cards
        launch = placement.launch(self._checkpoints)
        launch = launch.model_copy(update={"template_date": self._model_set.hosting.prompt_date})
        source = launch.checkpoint.source
        devices = [card.full_name or card.device for card in cards]
        where = f"{launch.device} {','.join(devices)}".strip()
        if node.id:
            where += f" of {node.name}"
        async with AsyncExitStack() as locks:
            for card in _cards(placement):
                await locks.enter_async_context(self._card_locks[card])
            self._say(f"Loading {source} on {launch.engine} ({where}) as {deployment.name}")
            actor = (
                self._early.actor_for(source, launch.engine) if self._early and not cards else None
            )
            actor = actor or Actor(source, self._env, node.id, devices)
            await self._load(actor, partial(start_engine, launch))
        if placement in self._facts_of_copies:  # so this is a restart
            restarts = sum(copy.restarts for copy in self._copies_of(deployment).values())
            for role in self._facts.keys() & deployment.roles:
                self._facts[role]["restarts"] = restarts
        chosen = launch.model_dump(include={"engine", "device", "gpus", "processor"})
        chosen["gpu"] = cards[0].name if cards else None
        self._facts_of_copies[placement] = chosen | actor.facts
        return actor

    async def _load_judge(self, judge: Settings) -> Actor:
        actor = Actor(f"the judge {judge.label}", self._env)
        await self._load(actor, partial(plain_judge, judge))
        role = "judge" if len(self._judges) == 1 else Role("judge", judge.label)
        self._facts.setdefault(role, actor.facts)
        return actor

    async def _load(self, actor: Actor, build: Callable[[], Any]) -> None:
        try:
            await actor.load(build, self._stall)
        except BaseException:
            await actor.close(gently=False)
            raise
