"""Shows where a plan's models would run."""

from collections.abc import Iterator, Mapping, Sequence

from offline_eval.cli.terminal import inert
from offline_eval.core.roles import Role
from offline_eval.serving.hardware import Node, described, this_machine
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.placement.explanations import hardware_of, sum_of
from offline_eval.serving.placement.waves import Placement, may_use_gpus, place, unsized
from offline_eval.util.errors import InputError
from offline_eval.util.units import gib
from offline_eval.weights.checkpoints import Checkpoint


def describe_placement(
    model_set: ModelSet, found: Mapping[Role, Checkpoint], cluster: str | None
) -> str:
    """Where each model would run. A described cluster is assumed to have vLLM.

    Not fitting that cluster is an error. Not fitting this machine is only a note, because a plan is
    often made on one machine and run on another.
    """
    if cluster:
        return _text(_lines(model_set, found, described(cluster), has_vllm=True))
    if model_set.hosting.ray_address:
        return (
            "Placement is decided on joining the cluster; --cluster shows it for a described one."
        )
    try:
        return _text(_lines(model_set, found, this_machine(may_use_gpus(model_set)), has_vllm=None))
    except InputError as error:
        return (
            f"This machine would refuse it: {error}\n--cluster shows the plan for other hardware."
        )


def _text(lines: Iterator[str]) -> str:
    return "\n".join(map(inert, lines))


def _lines(
    model_set: ModelSet,
    found: Mapping[Role, Checkpoint],
    nodes: Sequence[Node],
    has_vllm: bool | None,
) -> Iterator[str]:
    waves = place(model_set, found, nodes, has_vllm)
    yield f"Placement ({hardware_of(nodes)}):"
    for number, wave in enumerate(waves, start=1):
        if len(waves) > 1:
            yield f"Turn {number} of {len(waves)}:"
        for deployment in dict.fromkeys(placement.deployment for placement in wave):
            placements = [placement for placement in wave if placement.deployment is deployment]
            cards = len(placements[0].cards) or 1
            how, needs = [deployment.engine], sum_of(deployment, cards)
            if cards > 1:
                how.append("tensor parallel")
                needs += f" on each of {cards} cards"
            if len(placements) > 1:
                how.append(f"{len(placements)} copies")
            yield f"  {deployment.name}: {', '.join(how)}"
            yield f"    needs {needs}"
            for placement in placements:
                yield f"    {_where(placement, named=len(nodes) > 1)}"
    for role in unsized(model_set.models, found):
        yield f"  {role}: not counted, because its size is unknown until it is downloaded"


def _where(placement: Placement, named: bool) -> str:
    node = f" of {placement.node.name}" if named else ""
    if not placement.cards:
        return f"runs on the CPU{node}"
    devices = ", ".join(card.device for card in placement.cards)
    return f"gets {gib(placement.memory)} on GPU {devices}{node}"
