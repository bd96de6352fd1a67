"""Lays a cast out over nodes and cards, in as few turns as it fits."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from offline_eval.config import ModelSpec
from offline_eval.engines.launch import CARD_SHARE, Launch
from offline_eval.serving.hardware import Card, Node, this_machine
from offline_eval.serving.model_set import CLASSIFIER, PAINTER, PLANNER, Cast, is_chat, is_target
from offline_eval.serving.placement.deployments import (
    Tenant,
    check_engines,
    check_extras,
    is_installed,
    tenants_of,
)
from offline_eval.serving.placement.explanations import why_not
from offline_eval.serving.placement.packing import Bin, bins_of, pack, takes
from offline_eval.util.errors import InputError
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import TemplatedModel, preset_of

# Rows times the longest row. A CPU gets less, because there the kernel kills what runs out.
_BATCH_TOKENS = {"cpu": 32_768, "cuda": 262_144}

_Places = list[tuple[Tenant, list[Bin]]]


@dataclass(frozen=True, eq=False)
class Seat:
    """One copy of a model, and where it runs."""

    tenant: Tenant
    node: Node
    cards: tuple[Card, ...]
    memory: float  # on each card
    cpu_share: float

    @property
    def gpus(self) -> float:
        whole = sum(self.memory / (CARD_SHARE * card.memory) for card in self.cards)
        return math.floor(whole * 10_000 + 1e-6) / 10_000

    def launch(self, checkpoints: Mapping[str, Checkpoint]) -> Launch:
        tenant, spec = self.tenant, self.tenant.spec
        device = "cuda" if self.cards else "cpu"
        need = tenant.need(len(self.cards) or 1)
        same = ("max_context", "processor", "template_options", "trust_remote_code", "drawing")
        return Launch(
            checkpoint=checkpoints[tenant.roles[0]],
            engine=tenant.engine,
            device=device,
            dtype=tenant.dtype,
            chat_template=spec.chat_template if isinstance(spec, TemplatedModel) else None,
            classifier=checkpoints.get(CLASSIFIER) if PAINTER in tenant.roles else None,
            adapter=spec.adapter,
            gpus=self.gpus,
            cards=len(self.cards) or 1,
            cache_bytes=self.memory - need.weights - need.working if self.cards else None,
            cpu_share=self.cpu_share,
            max_batch=spec.max_batch,
            max_batch_tokens=spec.max_batch_tokens or _BATCH_TOKENS[device],
            **{key: getattr(spec, key) for key in same},
        )


Turn = list[Seat]


def may_use_gpus(cast: Cast) -> bool:
    return any(spec.device != "cpu" for spec in cast.models.values())


def unsized(models: Mapping[str, ModelSpec], found: Mapping[str, Checkpoint]) -> list[str]:
    """The roles that a placement leaves out."""
    return [role for role in models if role not in found and not preset_of(models[role].source)]


def place_here(cast: Cast, checkpoints: Mapping[str, Checkpoint]) -> list[Turn]:
    return place(cast, checkpoints, this_machine(may_use_gpus(cast)))


def check_before_download(cast: Cast, found: Mapping[str, Checkpoint]) -> None:
    """So that nobody waits for 70 GB of weights to learn that they do not fit."""
    check_engines(cast.models)
    check_extras(cast.models, found)
    if cast.hosting.ray_address is None and cast.models.keys() - found.keys():
        place_here(cast, found)


def place(
    cast: Cast,
    checkpoints: Mapping[str, Checkpoint],
    nodes: Sequence[Node],
    has_vllm: bool | None = None,
) -> list[Turn]:
    """Every turn has the planner, judges and helpers, and as many targets as fit beside them."""
    has_gpus = any(node.cards or node.busy for node in nodes)
    has_vllm = is_installed("vllm") if has_vllm is None else has_vllm
    tenants = tenants_of(cast.models, checkpoints, has_gpus, has_vllm)
    helpers = [tenant for tenant in tenants if not tenant.only_target]
    turns: list[tuple[list[Tenant], _Places]] = []
    for new in [[tenant] for tenant in tenants if tenant.only_target] or [[]]:
        for number, (members, _) in enumerate(turns):
            if places := _fit([*members, *new], nodes):
                turns[number] = [*members, *new], places
                break
        else:
            if (places := _fit([*helpers, *new], nodes)) is None:
                raise InputError(_refusal([*new, *helpers], nodes))
            turns.append(([*helpers, *new], places))
    return [_seats(_replicated(places, nodes, cast.hosting.concurrency)) for _, places in turns]


def _copies(tenants: Sequence[Tenant], on_gpu: bool) -> list[Tenant]:
    return [t for t in tenants if t.on_gpu == on_gpu for _ in range(t.spec.replicas or 1)]


def _fit(tenants: Sequence[Tenant], nodes: Sequence[Node]) -> _Places | None:
    places: _Places = []
    for on_gpu in (True, False):
        copies = _copies(tenants, on_gpu)
        if (bins := pack(copies, bins_of(nodes, on_gpu))) is None:
            return None
        places += zip(copies, bins, strict=True)
    return places


def _refusal(tenants: Sequence[Tenant], nodes: Sequence[Node]) -> str:
    on_gpu = pack(_copies(tenants, True), bins_of(nodes, True)) is None
    return why_not(_copies(tenants, on_gpu), nodes, on_gpu)


def _replicated(places: _Places, nodes: Sequence[Node], concurrency: int) -> _Places:
    """Idle cards and nodes get further copies, as many as the episodes in flight can fill."""
    places = list(places)
    wanting = [
        tenant
        for tenant in dict(places)
        if is_chat(tenant.roles[0])
        if not (tenant.spec.gpus or tenant.spec.replicas)
    ]
    # The planner writes the most tokens, and then the targets.
    wanting.sort(key=lambda t: (PLANNER not in t.roles, not any(map(is_target, t.roles))))
    while wanting:
        tenant = wanting.pop(0)
        busy = [bins for other, bins in places if other.engine != "sentence-transformers"]
        used = {place for bins in busy for place in bins}
        idle = [place for place in bins_of(nodes, tenant.on_gpu) if place not in used]
        batches = sum(other is tenant for other, _ in places) * tenant.spec.max_batch
        if batches < concurrency and (found := pack([tenant], idle)):
            places.append((tenant, found[0]))
            wanting.append(tenant)
    return places


def _seats(places: _Places) -> Turn:
    """What a card has to spare is split evenly among its models, for their caches.

    So are a node's cores. A model that spans cards has a process, and a share, for each.
    """
    spare = {place: place.room for _, bins in places for place in bins}
    sharers, on_cores = Counter[Bin](), Counter[int]()
    for tenant, bins in places:
        on_cores[bins[0].number] += len(bins) * (tenant.engine != "sentence-transformers")
        for place in bins:
            spare[place] -= takes(tenant, len(bins), place)
            sharers[place] += not tenant.spec.gpus

    def seat(tenant: Tenant, bins: list[Bin]) -> Seat:
        memory = min(
            takes(tenant, len(bins), place)
            + (spare[place] / sharers[place] if place.card and not tenant.spec.gpus else 0)
            for place in bins
        )
        cores = (tenant.engine != "sentence-transformers") / max(1, on_cores[bins[0].number])
        return Seat(tenant, bins[0].node, tuple(b.card for b in bins if b.card), memory, cores)

    return [seat(tenant, bins) for tenant, bins in places]
