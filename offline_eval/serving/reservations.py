"""Reserves a joined cluster's GPUs for a sweep.

Ray counts GPUs and not their memory, and chooses for itself which card a fraction lands on. So a
small actor holds each card whole, and engines are sent to a card by its name.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from offline_eval.serving.actor import on_node
from offline_eval.serving.hardware import Card, Node, read_cards
from offline_eval.serving.ray_internals import free_gpus_by_node
from offline_eval.util.errors import InputError, RunError, describe

_RESERVING_SECONDS = 60
_FREEING_SECONDS = 5  # a job that has just ended gives its cards back a moment later


class _GpuReservation:
    def device(self) -> str:
        import ray

        return str(ray.get_gpu_ids()[0])

    def read(
        self, probe: Callable[[Sequence[str]], tuple[Card, ...]], devices: Sequence[str]
    ) -> tuple[Card, ...] | InputError:
        try:
            return probe(devices)
        except InputError as error:
            return error


class Reservations:
    def __init__(self) -> None:
        self._reserved: dict[tuple[str | None, str], Any] = {}  # by node and device

    def survey(self, *, with_cards: bool) -> list[Node]:
        """List the nodes, and reserve every free GPU. `keep_only` releases those not needed."""
        import ray
        from ray.exceptions import RayError

        nodes = [node for node in ray.nodes() if node["Alive"]]
        nodes.sort(key=lambda node: (node["NodeManagerHostname"], node["NodeID"]))
        try:
            if with_cards:
                self._reserve(nodes)
            cards = self._read_cards({n["NodeID"]: n["NodeManagerHostname"] for n in nodes})
        except RayError as error:
            raise RunError(f"the cluster's GPUs could not be reserved: {describe(error)}") from None
        # A head that declares no cores is not there to run models.
        working = [node for node in nodes if node["Resources"].keys() & {"CPU", "GPU"}] or nodes
        return [_node(node, cards.get(node["NodeID"], ())) for node in working]

    def keep_only(self, used: Collection[tuple[str | None, str]]) -> None:
        """Release every card but these, which are named by node and device."""
        import ray

        for place in self._reserved.keys() - set(used):
            ray.kill(self._reserved.pop(place))

    def _reserve(self, nodes: Sequence[dict[str, Any]]) -> None:
        import ray

        free = _free_cards(sum(int(node["Resources"].get("GPU", 0)) for node in nodes))
        reservation = ray.remote(num_cpus=0, num_gpus=1)(_GpuReservation)
        pending = {}  # by the reference to the name of the card that it gets
        for node, count in free.items():
            for _ in range(count):
                handle = reservation.options(**on_node(node)).remote()
                pending[handle.device.remote()] = node, handle
        if not pending:
            return
        ready, _ = ray.wait(list(pending), num_returns=len(pending), timeout=_RESERVING_SECONDS)
        for reference, (node, handle) in pending.items():
            if reference in ready:
                self._reserved[node, ray.get(reference)] = handle
            else:  # another job was quicker
                ray.kill(handle)

    def _read_cards(self, names: Mapping[str, str]) -> dict[str, tuple[Card, ...]]:
        """Read the reserved cards of each node that has any. `names` has the nodes', by id."""
        import ray

        readings = {}
        for node in names:
            devices = [device for where, device in self._reserved if where == node]
            devices.sort(key=lambda device: (len(device), device))
            if devices:
                readings[node] = self._reserved[node, devices[0]].read.remote(read_cards, devices)
        cards = dict(zip(readings, ray.get(list(readings.values())), strict=True))
        for node, reading in cards.items():
            if isinstance(reading, InputError):
                raise reading
            if not reading:
                raise InputError(
                    f"{names[node]} declares GPUs to Ray, and torch finds none there; start Ray"
                    " there without them, or pass --device cpu"
                )
        return cards


def _free_cards(declared: int) -> dict[str, int]:
    deadline = time.monotonic() + _FREEING_SECONDS
    while True:
        free = free_gpus_by_node()
        if sum(free.values()) >= declared or time.monotonic() > deadline:
            return free
        time.sleep(0.2)


def _node(node: dict[str, Any], cards: tuple[Card, ...]) -> Node:
    resources = node["Resources"]
    return Node(
        name=node["NodeManagerHostname"],
        ram=resources.get("memory", 0) + resources.get("object_store_memory", 0),
        cards=cards,
        busy=int(resources.get("GPU", 0)) - len(cards),
        id=node["NodeID"],
    )
