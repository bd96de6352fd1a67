"""Shows where a plan's models would run."""

from collections.abc import Iterator, Mapping, Sequence

from offline_eval.cli.terminal import inert
from offline_eval.serving.hardware import Node, described, this_machine
from offline_eval.serving.model_set import Cast
from offline_eval.serving.placement.explanations import hardware_of, sum_of
from offline_eval.serving.placement.waves import Seat, may_use_gpus, place, unsized
from offline_eval.util.errors import InputError
from offline_eval.util.units import gib
from offline_eval.weights.checkpoints import Checkpoint


def describe_placement(cast: Cast, found: Mapping[str, Checkpoint], cluster: str | None) -> str:
    """A described cluster is taken to have vLLM. What does not fit it is an error.

    What does not fit this machine is not, for a plan is often made on another than it runs on.
    """
    if cluster:
        return _text(_lines(cast, found, described(cluster), has_vllm=True))
    if cast.hosting.ray_address:
        return (
            "Placement is decided on joining the cluster; --cluster shows it for a described one."
        )
    try:
        return _text(_lines(cast, found, this_machine(may_use_gpus(cast)), has_vllm=None))
    except InputError as error:
        return (
            f"This machine would refuse it: {error}\n--cluster shows the plan for other hardware."
        )


def _text(lines: Iterator[str]) -> str:
    return "\n".join(map(inert, lines))


def _lines(
    cast: Cast, found: Mapping[str, Checkpoint], nodes: Sequence[Node], has_vllm: bool | None
) -> Iterator[str]:
    turns = place(cast, found, nodes, has_vllm)
    yield f"Placement ({hardware_of(nodes)}):"
    for number, turn in enumerate(turns, start=1):
        if len(turns) > 1:
            yield f"Turn {number} of {len(turns)}:"
        for tenant in dict.fromkeys(seat.tenant for seat in turn):
            seats = [seat for seat in turn if seat.tenant is tenant]
            cards = len(seats[0].cards) or 1
            copies = f", {len(seats)} copies" * (len(seats) > 1)
            yield f"  {tenant.name}: {tenant.engine}" + ", tensor parallel" * (cards > 1) + copies
            yield f"    needs {sum_of(tenant, cards)}" + f" on each of {cards} cards" * (cards > 1)
            yield from (f"    {_where(seat, named=len(nodes) > 1)}" for seat in seats)
    for role in unsized(cast.models, found):
        yield f"  {role}: not counted, because its size is unknown until it is downloaded"


def _where(seat: Seat, named: bool) -> str:
    node = f" of {seat.node.name}" * named
    if not seat.cards:
        return f"runs on the CPU{node}"
    devices = ", ".join(card.device for card in seat.cards)
    return f"gets {gib(seat.memory)} on GPU {devices}{node}"
