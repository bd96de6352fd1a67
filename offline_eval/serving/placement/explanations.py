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
    return f"{' + '.join(parts)} = {gib(need.total)}{' (nominal)' if deployment.nominal else ''}"


def hardware_of(nodes: Sequence[Node]) -> str:
    kinds = Counter(card.name for node in nodes for card in node.cards)
    text = ", ".join(f"{count} x {name}" for name, count in kinds.items()) or "no GPU"
    if len(nodes) > 1:
        text += f" on {len(nodes)} nodes"
    if busy := sum(node.busy for node in nodes):
        text += f", with {busy} more that other jobs hold"
    return text


def why_not(copies: Sequence[Deployment], nodes: Sequence[Node], on_gpu: bool) -> str:
    """Explain why these models cannot be loaded together, and what would help."""
    rooms = [place.room for place in bins_of(nodes, on_gpu)]
    lines = [_headline(copies, nodes) if on_gpu else "the models do not fit in RAM"]
    for deployment, count in Counter(copies).items():
        spec = deployment.spec
        stated = f"; it asks for {spec.gpus:g} GPUs" if spec.gpus else ""
        times = f", {count} times" if count > 1 else ""
        lines.append(f"  {deployment.name} ({spec.source}): {sum_of(deployment)}{times}{stated}")
    total = sum(deployment.need().total for deployment in copies)
    where = f"usable ({hardware_of(nodes)})" if on_gpu else "of RAM"
    largest = f", and at most {gib(max(rooms))} in one place" if len(rooms) > 1 else ""
    lines.append(f"  together {gib(total)}, against {gib(sum(rooms))} {where}{largest}")
    if on_gpu and any(card.is_exclusive for node in nodes for card in node.cards):
        lines.append("  a card in exclusive-process mode holds one model; see `nvidia-smi -c`")
    return "\n".join([*lines, f"To make it fit: {'; '.join(_fixes(copies, rooms, on_gpu))}."])


def _headline(copies: Sequence[Deployment], nodes: Sequence[Node]) -> str:
    cards, most = sum(len(node.cards) for node in nodes), max(len(node.cards) for node in nodes)
    for deployment in copies:
        if cards and (wanted := deployment.spans[0]) > most:
            return f"{deployment.name} asks for {wanted} GPUs, and no node has more than {most}"
    shares = [deployment.spec.gpus or 0 for deployment in copies]
    stated = round(sum(shares), 4)
    if stated > cards or (stated == cards and not all(shares)):
        return f"the sweep asks for more GPUs than the {cards} that are free"
    return "the models do not fit the GPUs"


def _fixes(copies: Sequence[Deployment], rooms: Sequence[float], on_gpu: bool) -> list[str]:
    if not rooms:
        return ["pass --device cpu, and remove any `gpus`", "or run where GPUs are free"]
    fixes = ["choose smaller or quantised models", "let roles share a model"]
    if not on_gpu:
        return [*fixes, 'give a model dtype = "bfloat16"', "or run on GPUs"]
    fixes += ["lower a model's max_context", 'give a small one device = "cpu"']
    if any(deployment.spec.gpus or deployment.spec.replicas for deployment in copies):
        fixes.insert(0, "change `gpus` or `replicas`")
    if len(rooms) > 1 and any(deployment.backend.on_transformers for deployment in copies):
        fixes.insert(0, "use vLLM, which can span cards")
    return [*fixes, "or state a model's `gpus`, which overrides its estimate"]
