"""Places models on nodes and cards. Targets that do not fit together run in waves."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from offline_eval.config import ModelSpec
from offline_eval.core.roles import CLASSIFIER, IMAGE_MODEL, PLANNER, Role
from offline_eval.engines import GPU_DEFAULT, USUAL_BATCH, backend_named
from offline_eval.engines.launch import CARD_SHARE, Launch
from offline_eval.serving.hardware import Card, Node, this_machine
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.placement.deployments import (
    Deployment,
    check_engines,
    check_extras,
    check_temperatures,
    deployments_of,
)
from offline_eval.serving.placement.packing import Bin, bins_of, pack, takes, why_not
from offline_eval.util.errors import InputError
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import TemplatedModel, preset_of

# A batch's limit, in rows x longest row. It is lower on a CPU, where running out kills the process.
_BATCH_TOKENS = {"cpu": 32_768, "cuda": 262_144}

_Places = list[tuple[Deployment, list[Bin]]]


@dataclass(frozen=True, eq=False)
class Placement:
    """One copy of a model, and where it runs."""

    deployment: Deployment
    node: Node
    cards: tuple[Card, ...]
    memory: float  # on each card
    cpu_share: float

    @property
    def gpus(self) -> float:
        whole = sum(self.memory / (CARD_SHARE * card.memory) for card in self.cards)
        return math.floor(whole * 10_000 + 1e-6) / 10_000

    def launch(self, checkpoints: Mapping[Role, Checkpoint]) -> Launch:
        deployment, spec = self.deployment, self.deployment.spec
        backend = deployment.backend
        device = "cuda" if self.cards else "cpu"
        need = deployment.need(len(self.cards) or 1)
        is_roomy = not self.cards or self.memory - need.total >= backend.own_batch_bytes
        chooses_batch = is_roomy and backend.own_batch_bytes < math.inf
        copied = ("max_context", "processor", "template_options", "trust_remote_code", "drawing")
        return Launch(
            checkpoint=checkpoints[deployment.roles[0]],
            engine=deployment.engine,
            device=device,
            dtype=deployment.dtype,
            chat_template=spec.chat_template if isinstance(spec, TemplatedModel) else None,
            classifier=checkpoints.get(CLASSIFIER) if IMAGE_MODEL in deployment.roles else None,
            adapter=spec.adapter,
            gpus=self.gpus,
            cards=len(self.cards) or 1,
            cache_bytes=self.memory - need.weights - need.working if self.cards else None,
            cpu_share=self.cpu_share,
            max_batch=spec.max_batch or (None if chooses_batch else backend.max_batch),
            needs_schemas=not deployment.only_target,
            max_batch_tokens=spec.max_batch_tokens or _BATCH_TOKENS[device],
            **{key: getattr(spec, key) for key in copied},
        )


Wave = list[Placement]


def may_use_gpus(model_set: ModelSet) -> bool:
    return any(spec.device != "cpu" for spec in model_set.models.values())


def unsized(models: Mapping[Role, ModelSpec], checkpoints: Mapping[Role, Checkpoint]) -> list[str]:
    """The roles that a placement leaves out, because their size is not known until a download."""
    return [role for role in models if not (role in checkpoints or preset_of(models[role].source))]


def place_here(model_set: ModelSet, checkpoints: Mapping[Role, Checkpoint]) -> list[Wave]:
    return place(model_set, checkpoints, this_machine(may_use_gpus(model_set)))


def check_before_download(model_set: ModelSet, checkpoints: Mapping[Role, Checkpoint]) -> None:
    """Refuse models that cannot run here, before the user waits for their weights."""
    check_engines(model_set.models)
    check_extras(model_set.models, checkpoints)
    if model_set.hosting.ray_address is None and model_set.models.keys() - checkpoints.keys():
        place_here(model_set, checkpoints)


def place(
    model_set: ModelSet,
    checkpoints: Mapping[Role, Checkpoint],
    nodes: Sequence[Node],
    has_vllm: bool | None = None,
) -> list[Wave]:
    """Plan the waves. Each has all the other models, and as many targets as fit beside them."""
    has_gpus = any(node.cards or node.busy for node in nodes)
    has_vllm = backend_named(GPU_DEFAULT).installed if has_vllm is None else has_vllm
    # vLLM asks the driver for a card's index, and a MIG slice that is named by UUID has none.
    has_vllm &= not any(card.is_slice for node in nodes for card in node.cards)
    deployments = deployments_of(
        model_set.models, checkpoints, has_gpus=has_gpus, has_vllm=has_vllm
    )
    for deployment in deployments:
        check_temperatures(deployment, model_set.temperatures)
    shared = [deployment for deployment in deployments if not deployment.only_target]
    targets = [[deployment] for deployment in deployments if deployment.only_target]
    waves: list[tuple[list[Deployment], _Places]] = []
    for target in targets or [[]]:  # with no target, there is still one wave
        for number, (members, _) in enumerate(waves):
            if places := _fit(members + target, nodes):
                waves[number] = members + target, places
                break
        else:
            places = _fit(shared + target, nodes)
            if places is None:
                raise InputError(_refusal(target + shared, nodes))
            waves.append((shared + target, places))
    concurrency = model_set.hosting.at_once()
    return [_placements(_replicated(places, nodes, concurrency)) for _, places in waves]


def _copies(deployments: Sequence[Deployment], on_gpu: bool) -> list[Deployment]:
    return [d for d in deployments if d.on_gpu == on_gpu for _ in range(d.spec.replicas or 1)]


def _fit(deployments: Sequence[Deployment], nodes: Sequence[Node]) -> _Places | None:
    places: _Places = []
    for on_gpu in (True, False):
        copies = _copies(deployments, on_gpu)
        bins = pack(copies, bins_of(nodes, on_gpu))
        if bins is None:
            return None
        places += zip(copies, bins, strict=True)
    return places


def _refusal(deployments: Sequence[Deployment], nodes: Sequence[Node]) -> str:
    on_gpu = pack(_copies(deployments, True), bins_of(nodes, True)) is None
    return why_not(_copies(deployments, on_gpu), nodes, on_gpu)


def _replicated(places: _Places, nodes: Sequence[Node], concurrency: int) -> _Places:
    """Add replicas on idle GPUs and nodes, as many as the episodes in flight can keep busy."""
    places = list(places)
    chat = (deployment for deployment in dict(places) if deployment.roles[0].is_chat)
    queue = sorted((d for d in chat if not (d.spec.gpus or d.spec.replicas)), key=_replica_order)
    while queue:
        deployment = queue.pop(0)
        used = {place for other, bins in places if not other.backend.lightweight for place in bins}
        idle = [place for place in bins_of(nodes, deployment.on_gpu) if place not in used]
        copies = sum(other is deployment for other, _ in places)
        capacity = copies * (deployment.spec.max_batch or USUAL_BATCH)
        if capacity < concurrency and (packed := pack([deployment], idle)):
            places.append((deployment, packed[0]))
            queue.append(deployment)
    return places


def _replica_order(deployment: Deployment) -> tuple[bool, bool]:
    """The planner comes first, as it writes the most tokens, and then the targets."""
    is_planner = any(role.kind == PLANNER for role in deployment.roles)
    return not is_planner, not any(role.is_target for role in deployment.roles)


def _placements(places: _Places) -> Wave:
    """Split each GPU's spare memory evenly among its models' caches, and each node's cores too.

    A model that spans GPUs has a process, and so a share of the cores, for each.
    """
    spare = {place: place.room for _, bins in places for place in bins}
    flexible, processes = Counter[Bin](), Counter[int]()
    for deployment, bins in places:
        if not deployment.backend.lightweight:
            processes[bins[0].node_number] += len(bins)
        for place in bins:
            spare[place] -= takes(deployment, len(bins), place)
            flexible[place] += 0 if deployment.spec.gpus else 1

    def extra(deployment: Deployment, place: Bin) -> float:
        return spare[place] / flexible[place] if place.card and not deployment.spec.gpus else 0

    def placement(deployment: Deployment, bins: list[Bin]) -> Placement:
        memory = min(
            takes(deployment, len(bins), place) + extra(deployment, place) for place in bins
        )
        cores = 0.0 if deployment.backend.lightweight else 1 / processes[bins[0].node_number]
        cards = tuple(place.card for place in bins if place.card)
        return Placement(deployment, bins[0].node, cards, memory, cores)

    return [placement(deployment, bins) for deployment, bins in places]
