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
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from offline_eval.config import HostingConfig
from offline_eval.core.protocols import Judge
from offline_eval.core.roles import CLIP, EMBEDDER, IMAGE_MODEL, REFUSAL_EMBEDDER, TRANSCRIBER, Role
from offline_eval.judges import JUDGES
from offline_eval.judges.model import Settings
from offline_eval.serving.actor import Actor, start_engine
from offline_eval.serving.caching import cached
from offline_eval.serving.cluster import connect
from offline_eval.serving.early_start import EarlyStart
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.placement.deployments import check_extras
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
    """Ray starts here, outside the event loop: its processes die with the thread that began it."""
    if not model_set.models:
        yield partial(_in_process, model_set)
        return
    check_extras(model_set.models, checkpoints)  # a download can turn out to be GGUF
    if EMBEDDER in model_set.models:
        say(f"Searching with {model_set.search.description}")
    address = model_set.hosting.ray_address
    waves = [] if address else place_here(model_set, checkpoints)
    say(f"Joining Ray at {address}" if address else "Starting a private Ray")
    with ExitStack() as stack:
        stall = model_set.hosting.stall_seconds
        env = stack.enter_context(
            early.connected() if early else connect(address, folder / "logs", stall)
        )
        if address:
            held = Reservations()
            stack.callback(held.keep)
            waves = place(model_set, checkpoints, held.survey(may_use_gpus(model_set)))
            held.keep([card for wave in waves for placement in wave for card in _cards(placement)])
        if len(waves) > 1:
            say(f"The targets do not fit together, so they run in {len(waves)} turns")
        coming = iter(waves)
        yield lambda: _actors(model_set, checkpoints, next(coming), env, say, early)


@contextmanager
def started(
    model_set: ModelSet, checkpoints: Mapping[Role, Checkpoint], folder: Path, say: Say, host: Host
) -> Iterator[Callable[[Work], None]]:
    """The one way to start models. It gives a function that runs some work on the next wave."""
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


def with_models(
    model_set: ModelSet, work: Work, say: Say, host: Host = on_ray
) -> Mapping[Role, Checkpoint]:
    """For a command with no run folder. It finds the weights, and gives those that it ran on.

    If a cluster loses a node, `work` is run again from its start.
    """
    check_before_download(model_set, model_set.find_checkpoints(download=False))
    checkpoints = model_set.find_checkpoints(download=True)
    model_set.check(checkpoints)
    folder = Path(tempfile.gettempdir()) / f"offline-eval-{os.getpid()}"  # for logs, on a failure

    def attempt() -> None:
        with started(model_set, checkpoints, folder, say, host) as on_models:
            on_models(work)

    despite_lost_nodes(attempt, model_set.hosting, say)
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


@asynccontextmanager
async def _actors(
    model_set: ModelSet,
    checkpoints: Mapping[Role, Checkpoint],
    wave: Wave,
    env: Mapping[str, str],
    say: Say,
    early: EarlyStart | None,
) -> AsyncIterator[Services]:
    found: dict[Placement, dict[str, Any]] = {}
    facts: dict[str, dict[str, Any]] = {}
    stall = model_set.hosting.stall_seconds
    day = model_set.hosting.prompt_date
    # Engines that start together on a card miscount its free memory.
    starting: dict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def load(placement: Placement) -> Actor:
        launch = placement.launch(checkpoints).model_copy(update={"template_date": day})
        devices = [card.full_name or card.device for card in placement.cards]
        async with AsyncExitStack() as locks:
            for card in _cards(placement):
                await locks.enter_async_context(starting[card])
            source, users = launch.checkpoint.source, placement.deployment.name
            where = f"{launch.device} {','.join(devices)}".strip()
            if placement.node.id:
                where += f" of {placement.node.name}"
            say(f"Loading {source} on {launch.engine} ({where}) as {users}")
            waiting = early.actor_for(source, launch.engine) if early and not devices else None
            actor = waiting or Actor(source, env, placement.node.id, devices)
            await _loaded(actor, partial(start_engine, launch), stall)
        chosen = launch.model_dump(include={"engine", "device", "gpus", "processor"})
        if placement in found:
            restarts = sum(
                copies[other].restarts for other in wave if other.deployment is placement.deployment
            )
            for role in facts.keys() & placement.deployment.roles:
                facts[role]["restarts"] = restarts
        found[placement] = (
            chosen | {"gpu": placement.cards[0].name if placement.cards else None} | actor.facts
        )
        return actor

    async def load_judge(judge: Settings) -> Actor:
        actor = Actor(f"the judge {judge.label}", env)
        await _loaded(actor, partial(plain_judge, judge), stall)
        facts.setdefault("judge" if len(plain) == 1 else Role("judge", judge.label), actor.facts)
        return actor

    copies = {
        placement: Replica(placement.deployment.name, partial(load, placement), stall, say)
        for placement in wave
    }
    plain = {
        judge.label: Replica(f"the judge {judge.label}", partial(load_judge, judge), stall, say)
        for judge in model_set.judges
        if not judge.model and not judge.function
    }
    everyone = [*plain.values(), *copies.values()]
    try:
        await all_or_none(replica.open() for replica in everyone)
        if early:
            await early.close_unused()
        on_cpu = [p for p in wave if p.deployment.backend.shares_cores and not p.cards]
        for node in {placement.node for placement in on_cpu}:
            share_cores({copies[p]: p.cpu_share for p in on_cpu if p.node == node})
        engines: dict[Role, Replicas] = {}
        for deployment in dict.fromkeys(placement.deployment for placement in wave):
            first, *others = own = [p for p in wave if p.deployment is deployment]
            engines |= dict.fromkeys(deployment.roles, Replicas([copies[p] for p in own], say))
            replicas = {"replicas": [found[placement] for placement in others]} if others else {}
            facts |= dict.fromkeys(deployment.roles, found[first] | replicas)
        if EMBEDDER in facts:
            facts[EMBEDDER] = facts[EMBEDDER] | {"search": model_set.search.description}
        chat = {role: engine for role, engine in engines.items() if role.is_chat}
        judges = {label: Replicas([replica], say) for label, replica in plain.items()}
        with cached(model_set, checkpoints, chat, facts, say) as chat_engines:
            embedder, image_generator = engines.get(EMBEDDER), engines.get(IMAGE_MODEL)
            for_refusals = engines.get(REFUSAL_EMBEDDER)
            services = wire(
                model_set,
                checkpoints,
                chat_engines,
                judges,
                embedder,
                facts,
                image_generator,
                for_refusals,
            )
            yield replace(services, clip=engines.get(CLIP), transcriber=engines.get(TRANSCRIBER))
    finally:
        await asyncio.gather(*(replica.close() for replica in everyone))


async def _loaded(actor: Actor, build: Callable[[], Any], stall_seconds: float) -> None:
    try:
        await actor.load(build, stall_seconds)
    except BaseException:
        await actor.close(gently=False)
        raise
