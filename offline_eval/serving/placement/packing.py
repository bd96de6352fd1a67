"""Fits models into cards, or into nodes' RAM, and says in figures why they do not fit."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from offline_eval.serving.hardware import Card, Node
from offline_eval.serving.placement.deployments import Deployment
from offline_eval.util.formats import gib

_MOST_ATTEMPTS = 20_000  # so that a hopeless plan is refused at once


class Bin(NamedTuple):
    node_number: int
    node: Node
    card: Card | None  # None for the node's RAM

    @property
    def room(self) -> float:
        return self.card.usable if self.card else self.node.ram


def bins_of(nodes: Sequence[Node], on_gpu: bool) -> list[Bin]:
    return [
        Bin(number, node, card)
        for number, node in enumerate(nodes)
        for card in (node.cards if on_gpu else [None])
    ]


def takes(deployment: Deployment, span: int, place: Bin) -> float:
    """The bytes that it takes of a bin: the user's `gpus` if set, and otherwise the estimate.

    It takes all of a card that admits only one process.
    """
    need = deployment.need(span)
    amount = need.total
    if deployment.spec.gpus and place.card:
        stated = min(deployment.spec.gpus, 1) * place.room
        amount = stated if need.weights < stated else math.inf
    return max(amount, place.room) if place.card and place.card.is_exclusive else amount


def pack(deployments: Sequence[Deployment], bins: Sequence[Bin]) -> list[list[Bin]] | None:
    """Choose each deployment's bins, spreading models out and spanning as few GPUs as possible.

    A tensor-parallel model gets its GPUs to itself if the rest fit elsewhere. They work in step, so
    another model on one of them would slow all, and would cap its cache on all.
    """
    if not bins:
        return None if deployments else []
    return _pack(deployments, bins, spans_alone=True) or _pack(deployments, bins, spans_alone=False)


def _pack(
    deployments: Sequence[Deployment], bins: Sequence[Bin], *, spans_alone: bool
) -> list[list[Bin]] | None:
    """Place the largest model first, and backtrack when the rest do not fit."""
    free = [place.room for place in bins]
    least = [min(s * takes(d, s, place) for s in d.spans for place in bins) for d in deployments]
    order = sorted(range(len(deployments)), key=lambda number: -least[number])
    chosen: dict[int, Sequence[int]] = {}
    attempts = 0

    def place_from(depth: int) -> bool:
        nonlocal attempts
        if depth == len(order):
            return True
        if sum(least[number] for number in order[depth:]) > sum(free) + len(order):
            return False
        deployment = deployments[order[depth]]
        for option in _options(deployment, bins, free):
            attempts += 1
            if attempts > _MOST_ATTEMPTS:
                return False
            before, alone = free[:], spans_alone and len(option) > 1
            if alone and any(free[index] < bins[index].room for index in option):
                continue
            for index in option:
                free[index] -= free[index] if alone else takes(deployment, len(option), bins[index])
            chosen[order[depth]] = option
            if place_from(depth + 1):
                return True
            free[:] = before
        return False

    if not place_from(0):
        return None
    return [[bins[index] for index in sorted(chosen[n])] for n in range(len(deployments))]


def _options(
    deployment: Deployment, bins: Sequence[Bin], free: Sequence[float]
) -> Iterator[list[int]]:
    """The sets of bins to try: fewest GPUs first, then emptiest. Equivalent sets come once."""
    for span in deployment.spans:
        alike: dict[tuple[int, float], list[int]] = defaultdict(list)  # by node and size of card
        for index in sorted(range(len(bins)), key=lambda index: -free[index]):
            place = bins[index]
            if takes(deployment, span, place) <= free[index] + 1:  # shares of 1/3 leave a rounding
                alike[place.node_number, place.card.memory if place.card else 0].append(index)
        options: dict[tuple[tuple[float, ...], ...], list[int]] = {}
        for group in alike.values():
            neighbours = tuple(free[index] for index in group)
            for start in range(len(group) - span + 1):
                run = group[start : start + span]
                options.setdefault((neighbours[start : start + span], neighbours), run)
        yield from (options[key] for key in sorted(options, reverse=True))


def sum_of(deployment: Deployment, cards: int = 1) -> str:
    """Write out the memory that a model needs on each card, as a sum of its parts."""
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
        wanted = deployment.spans[0]
        if cards and wanted > most:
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
