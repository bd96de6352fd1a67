"""Carries ARMs' memory out of one sweep, and into another."""

import json
from collections import defaultdict

from offline_eval.core.protocols import Embedder
from offline_eval.core.trajectories import Trajectory
from offline_eval.runner.calls import CallLog, embed
from offline_eval.runner.planning.plan import Plan
from offline_eval.store.folder import RunFolder
from offline_eval.store.saved_memory import MEMORY, SavedMemory, Slot, best_slots
from offline_eval.util.errors import CallError, RunError


def save_memory(plan: Plan, run: RunFolder) -> None:
    """One memory for each target: the best of its repeats, and of what it began with."""
    slots: dict[str, dict[tuple[str, str], Slot]] = defaultdict(dict)
    for target, new in run.journal.trajectories():
        if new.strategy:
            key = new.category, new.strategy
            (slots[target][key],) = best_slots([*filter(None, [slots[target].get(key)]), new])
    targets = {
        target: best_slots([*own.values(), *(plan.memory.slots_for(target) if plan.memory else ())])
        for target, own in slots.items()
    }
    if targets:
        run.write_json(MEMORY, SavedMemory(targets=targets).model_dump(mode="json"))


async def load_memory(
    plan: Plan, target: str, run: RunFolder, embedder: Embedder | None
) -> list[Trajectory]:
    if plan.memory is None or not (slots := plan.memory.slots_for(target)):
        return []
    log = CallLog(run, json.dumps(["memory", target]), plan.config.seed)
    try:
        vectors = await embed(log, 0, embedder, [t for s in slots for t in (s.category, s.request)])
    except CallError as error:
        raise RunError(f"cannot load the memory: {error}") from None
    return [
        Trajectory(**dict(slot), category_vector=category, request_vector=request)
        for slot, category, request in zip(slots, vectors[::2], vectors[1::2], strict=True)
    ]
