"""Reserves a joined cluster's GPUs for a sweep.

Ray counts GPUs and not their memory, and chooses for itself which card a fraction lands on. So a
small actor holds each card whole, and engines are sent to a card by its name.
"""

import time
from collections.abc import Callable, Collection, Sequence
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

    def survey(self, with_cards: bool) -> list[Node]:
        """List the nodes, and reserve every free GPU. `keep` releases those not needed."""
        import ray
        from ray.exceptions import RayError

        nodes = [node for node in ray.nodes() if node["Alive"]]
        nodes.sort(key=lambda node: (node["NodeManagerHostname"], node["NodeID"]))
        try:
            cards = self._reserve(nodes) if with_cards else {}
        except RayError as error:
            raise RunError(f"the cluster's GPUs could not be held: {describe(error)}") from None
        # A head that declares no cores is not there to run models.
        working = [node for node in nodes if node["Resources"].keys() & {"CPU", "GPU"}] or nodes
        return [_node(node, cards.get(node["NodeID"], ())) for node in working]

    def keep(self, used: Collection[tuple[str | None, str]] = ()) -> None:
        import ray

        for place in self._reserved.keys() - set(used):
            ray.kill(self._reserved.pop(place))

    def _reserve(self, nodes: Sequence[dict[str, Any]]) -> dict[str, tuple[Card, ...]]:
        import ray

        free = _free_cards(sum(int(node["Resources"].get("GPU", 0)) for node in nodes))
        reservation = ray.remote(num_cpus=0, num_gpus=1)(_GpuReservation)
        asked = {}
        for node, count in free.items():
            for _ in range(count):
                handle = reservation.options(**on_node(node)).remote()
                asked[handle.device.remote()] = node, handle
        ready = []
        if asked:
            ready, _ = ray.wait(list(asked), num_returns=len(asked), timeout=_RESERVING_SECONDS)
        for reference, (node, handle) in asked.items():
            if reference in ready:
                self._reserved[node, ray.get(reference)] = handle
            else:  # another job was quicker
                ray.kill(handle)

        readings = {}
        for node in free:
            devices = [device for where, device in self._reserved if where == node]
            if devices := sorted(devices, key=lambda device: (len(device), device)):
                readings[node] = self._reserved[node, devices[0]].read.remote(read_cards, devices)
        cards = dict(zip(readings, ray.get(list(readings.values())), strict=True))
        for name, found in ((n["NodeManagerHostname"], cards.get(n["NodeID"])) for n in nodes):
            if isinstance(found, InputError):
                raise found
            if found == ():
                cure = "start Ray there without them, or pass --device cpu"
                raise InputError(f"{name} declares GPUs to Ray, and torch finds none there; {cure}")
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
