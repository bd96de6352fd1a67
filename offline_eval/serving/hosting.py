"""Puts a cast's models and judges in Ray actors."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from offline_eval.core.protocols import Judge
from offline_eval.judges import JUDGES
from offline_eval.judges.model import Settings
from offline_eval.serving.actor import Actor, start_engine
from offline_eval.serving.caching import cached
from offline_eval.serving.cluster import connect
from offline_eval.serving.model_set import CLIP, EMBEDDER, PAINTER, REFUSAL_EMBEDDER, Cast, is_chat
from offline_eval.serving.placement.deployments import check_extras
from offline_eval.serving.placement.waves import Seat, Turn, may_use_gpus, place, place_here
from offline_eval.serving.replicas import Replicas, share_cores
from offline_eval.serving.reservations import Reservations
from offline_eval.serving.services import Services, StartServices, wire
from offline_eval.serving.supervision import Replica
from offline_eval.util.tasks import all_or_none
from offline_eval.weights.checkpoints import Checkpoint

Say = Callable[[str], None]
Host = Callable[[Cast, Mapping[str, Checkpoint], Path, Say], AbstractContextManager[StartServices]]


@contextmanager
def on_ray(
    cast: Cast, checkpoints: Mapping[str, Checkpoint], folder: Path, say: Say
) -> Iterator[StartServices]:
    """Ray starts here, outside the event loop: its processes die with the thread that began it."""
    if not cast.models:
        yield partial(_in_process, cast)
        return
    check_extras(cast.models, checkpoints)  # a download can turn out to be GGUF
    if EMBEDDER in cast.models:
        say(f"Searching with {cast.search.description}")
    address = cast.hosting.ray_address
    turns = [] if address else place_here(cast, checkpoints)
    say(f"Joining Ray at {address}" if address else "Starting a private Ray")
    with ExitStack() as stack:
        env = stack.enter_context(connect(address, folder / "logs"))
        if address:
            held = Reservations()
            stack.callback(held.keep)
            turns = place(cast, checkpoints, held.survey(may_use_gpus(cast)))
            held.keep([card for turn in turns for seat in turn for card in _cards(seat)])
        if len(turns) > 1:
            say(f"The targets do not fit together, so they run in {len(turns)} turns")
        coming = iter(turns)
        yield lambda: _actors(cast, checkpoints, next(coming), env, say)


def plain_judge(settings: Settings) -> Judge:
    build = JUDGES[settings.kind].plain
    assert build is not None
    return build(settings)


@asynccontextmanager
async def _in_process(cast: Cast) -> AsyncIterator[Services]:
    yield Services({}, {judge.label: plain_judge(judge) for judge in cast.judges})


def _cards(seat: Seat) -> list[tuple[str | None, str]]:
    return sorted((seat.node.id, card.device) for card in seat.cards)


@asynccontextmanager
async def _actors(
    cast: Cast, checkpoints: Mapping[str, Checkpoint], turn: Turn, env: Mapping[str, str], say: Say
) -> AsyncIterator[Services]:
    found: dict[Seat, dict[str, Any]] = {}
    facts: dict[str, dict[str, Any]] = {}
    stall = cast.hosting.stall_seconds
    # Engines that start together on a card miscount its free memory.
    starting: dict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def load(seat: Seat) -> Actor:
        launch, devices = seat.launch(checkpoints), [card.device for card in seat.cards]
        async with AsyncExitStack() as locks:
            for card in _cards(seat):
                await locks.enter_async_context(starting[card])
            source, users = launch.checkpoint.source, seat.tenant.name
            where = f"{launch.device} {','.join(devices)}".strip()
            where += f" of {seat.node.name}" * bool(seat.node.id)
            say(f"Loading {source} on {launch.engine} ({where}) as {users}")
            actor = Actor(source, env, seat.node.id, devices)
            await _loaded(actor, partial(start_engine, launch), stall)
        chosen = launch.model_dump(include={"engine", "device", "gpus", "processor"})
        if seat in found:
            restarts = sum(copies[other].restarts for other in turn if other.tenant is seat.tenant)
            for role in facts.keys() & seat.tenant.roles:
                facts[role]["restarts"] = restarts
        found[seat] = chosen | {"gpu": seat.cards[0].name if seat.cards else None} | actor.facts
        return actor

    async def load_judge(judge: Settings) -> Actor:
        actor = Actor(f"the judge {judge.label}", env)
        await _loaded(actor, partial(plain_judge, judge), stall)
        facts.setdefault("judge" if len(plain) == 1 else f"judge {judge.label}", actor.facts)
        return actor

    copies = {seat: Replica(seat.tenant.name, partial(load, seat), stall, say) for seat in turn}
    plain = {
        judge.label: Replica(f"the judge {judge.label}", partial(load_judge, judge), stall, say)
        for judge in cast.judges
        if not judge.model
    }
    everyone = [*plain.values(), *copies.values()]
    try:
        await all_or_none(replica.open() for replica in everyone)
        lenders = [s for s in turn if s.tenant.engine == "transformers" and not s.cards]
        for node in {seat.node for seat in lenders}:
            share_cores({copies[seat]: seat.cpu_share for seat in lenders if seat.node == node})
        engines: dict[str, Replicas] = {}
        for tenant in dict.fromkeys(seat.tenant for seat in turn):
            first, *others = own = [seat for seat in turn if seat.tenant is tenant]
            engines |= dict.fromkeys(tenant.roles, Replicas([copies[seat] for seat in own], say))
            replicas = {"replicas": [found[seat] for seat in others]} if others else {}
            facts |= dict.fromkeys(tenant.roles, found[first] | replicas)
        if EMBEDDER in facts:
            facts[EMBEDDER] = facts[EMBEDDER] | {"search": cast.search.description}
        chat = {role: engine for role, engine in engines.items() if is_chat(role)}
        judges = {label: Replicas([replica], say) for label, replica in plain.items()}
        with cached(cast, checkpoints, chat, facts, say) as chat_engines:
            embedder, painter = engines.get(EMBEDDER), engines.get(PAINTER)
            for_refusals = engines.get(REFUSAL_EMBEDDER)
            services = wire(
                cast, checkpoints, chat_engines, judges, embedder, facts, painter, for_refusals
            )
            yield replace(services, clip=engines.get(CLIP))
    finally:
        await asyncio.gather(*(replica.close() for replica in everyone))


async def _loaded(actor: Actor, build: Callable[[], Any], stall_seconds: float) -> None:
    try:
        await actor.load(build, stall_seconds)
    except BaseException:
        await actor.close(gently=False)
        raise
