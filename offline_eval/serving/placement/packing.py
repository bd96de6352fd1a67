"""Fits models into cards, or into nodes' RAM."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from offline_eval.serving.hardware import Card, Node
from offline_eval.serving.placement.deployments import Deployment

_MOST_TRIES = 20_000  # so that a hopeless plan is refused at once


class Bin(NamedTuple):
    number: int  # of its node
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
    deployments: Sequence[Deployment], bins: Sequence[Bin], spans_alone: bool
) -> list[list[Bin]] | None:
    free = [place.room for place in bins]
    least = [min(s * takes(d, s, place) for s in d.spans for place in bins) for d in deployments]
    order = sorted(range(len(deployments)), key=lambda number: -least[number])
    chosen: dict[int, Sequence[int]] = {}
    tries = 0

    def place_from(depth: int) -> bool:
        nonlocal tries
        if depth == len(order):
            return True
        if sum(least[number] for number in order[depth:]) > sum(free) + len(order):
            return False
        deployment = deployments[order[depth]]
        for option in _options(deployment, bins, free):
            if (tries := tries + 1) > _MOST_TRIES:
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
                alike[place.number, place.card.memory if place.card else 0].append(index)
        options: dict[tuple[tuple[float, ...], ...], list[int]] = {}
        for group in alike.values():
            neighbours = tuple(free[index] for index in group)
            for start in range(len(group) - span + 1):
                run = group[start : start + span]
                options.setdefault((neighbours[start : start + span], neighbours), run)
        yield from (options[key] for key in sorted(options, reverse=True))
