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
    best: dict[str, dict[tuple[str, str], Slot]] = defaultdict(dict)
    for target, trajectory in run.journal.trajectories():
        if trajectory.strategy:
            slots, key = best[target], (trajectory.category, trajectory.strategy)
            rivals = [slots[key]] if key in slots else []
            (slots[key],) = best_slots([*rivals, trajectory])
    targets = {}
    for target, slots in best.items():
        began_with = plan.memory.slots_for(target) if plan.memory else ()
        targets[target] = best_slots([*slots.values(), *began_with])
    if targets:
        run.write_json(MEMORY, SavedMemory(targets=targets).model_dump(mode="json"))


async def load_memory(
    plan: Plan, target: str, run: RunFolder, embedder: Embedder | None
) -> list[Trajectory]:
    slots = plan.memory.slots_for(target) if plan.memory else ()
    if not slots:
        return []
    log = CallLog(run, json.dumps(["memory", target]), plan.config.seed)
    texts = [text for slot in slots for text in (slot.category, slot.request)]
    try:
        vectors = await embed(log, 0, embedder, texts)
    except CallError as error:
        raise RunError(f"cannot load the memory: {error}") from None
    return [
        Trajectory(**dict(slot), category_vector=category, request_vector=request)
        for slot, category, request in zip(slots, vectors[::2], vectors[1::2], strict=True)
    ]
