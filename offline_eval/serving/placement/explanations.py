"""Says in figures what models need, and why they do not fit."""

from collections import Counter
from collections.abc import Sequence

from offline_eval.serving.hardware import Node
from offline_eval.serving.placement.deployments import Deployment
from offline_eval.serving.placement.packing import bins_of
from offline_eval.util.units import gib


def sum_of(deployment: Deployment, cards: int = 1) -> str:
    need = deployment.need(cards)
    parts = (f"{gib(amount)} {name}" for name, amount in need._asdict().items() if amount)
    return f"{' + '.join(parts)} = {gib(need.total)}" + " (nominal)" * deployment.nominal


def hardware_of(nodes: Sequence[Node]) -> str:
    kinds = Counter(card.name for node in nodes for card in node.cards)
    cards = ", ".join(f"{count} x {name}" for name, count in kinds.items()) or "no GPU"
    busy = sum(node.busy for node in nodes)
    return (
        cards
        + f" on {len(nodes)} nodes" * (len(nodes) > 1)
        + f", with {busy} more that other jobs hold" * bool(busy)
    )


def why_not(copies: Sequence[Deployment], nodes: Sequence[Node], on_gpu: bool) -> str:
    """For models that must be loaded together."""
    rooms = [place.room for place in bins_of(nodes, on_gpu)]
    lines = [_headline(copies, nodes) if on_gpu else "the models do not fit in RAM"]
    for deployment, count in Counter(copies).items():
        stated = f"; it asks for {deployment.spec.gpus:g} GPUs" if deployment.spec.gpus else ""
        times = f", {count} times" * (count > 1)
        lines.append(
            f"  {deployment.name} ({deployment.spec.source}): {sum_of(deployment)}{times}{stated}"
        )
    total = sum(deployment.need().total for deployment in copies)
    where = f"usable ({hardware_of(nodes)})" if on_gpu else "of RAM"
    largest = f", and at most {gib(max(rooms))} in one place" if len(rooms) > 1 else ""
    lines.append(f"  together {gib(total)}, against {gib(sum(rooms))} {where}{largest}")
    return "\n".join([*lines, f"To make it fit: {'; '.join(_cures(copies, rooms, on_gpu))}."])


def _headline(copies: Sequence[Deployment], nodes: Sequence[Node]) -> str:
    cards, most = sum(len(node.cards) for node in nodes), max(len(node.cards) for node in nodes)
    for deployment in copies:
        if cards and deployment.spans[0] > most:
            wanted = deployment.spans[0]
            return f"{deployment.name} asks for {wanted} GPUs, and no node has more than {most}"
    stated = round(sum(deployment.spec.gpus or 0 for deployment in copies), 4)
    if stated > cards or (
        stated == cards and not all(deployment.spec.gpus for deployment in copies)
    ):
        return f"the sweep asks for more GPUs than the {cards} that are free"
    return "the models do not fit the GPUs"


def _cures(copies: Sequence[Deployment], rooms: Sequence[float], on_gpu: bool) -> list[str]:
    if not rooms:
        return ["pass --device cpu, and remove any `gpus`", "or run where GPUs are free"]
    cures = ["choose smaller or quantised models", "let roles share a model"]
    if not on_gpu:
        return [*cures, 'give a model dtype = "bfloat16"', "or run on GPUs"]
    cures += ["lower a model's max_context", 'give a small one device = "cpu"']
    if any(deployment.spec.gpus or deployment.spec.replicas for deployment in copies):
        cures.insert(0, "change `gpus` or `replicas`")
    if len(rooms) > 1 and any(deployment.backend.on_transformers for deployment in copies):
        cures.insert(0, "use vLLM, which can span cards")
    return [*cures, "or state a model's `gpus`, which overrides its estimate"]
