"""Describes a plan before it runs, and where its models would be placed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from offline_eval.cases.policies.generate import CANDIDATES, ROUNDS
from offline_eval.config import GuardFilter, SweepConfig
from offline_eval.config.rules import rules_for
from offline_eval.core.roles import SCREENER, TRANSCRIBER, Role
from offline_eval.runner.early_stop import can_pass_early
from offline_eval.runner.planning import advice
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.served import served_targets
from offline_eval.serving.hardware import Node, described, this_machine
from offline_eval.serving.model_set import ModelSet, target_role
from offline_eval.serving.placement.packing import hardware_of, sum_of
from offline_eval.serving.placement.waves import Placement, may_use_gpus, place, unsized
from offline_eval.serving.served import describe_served, describe_stated
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count, gib, inert
from offline_eval.weights.adapters import Adapter, read_adapter
from offline_eval.weights.chat_templates import adapters_template, template_of, writes_date
from offline_eval.weights.checkpoints import Checkpoint


def describe_plan(plan: Plan, checkpoints: Mapping[Role, Checkpoint]) -> str:
    config = plan.config
    episodes, calls = _totals(plan)
    counts = (f"{role.replace('_', '-')} {number:,}" for role, number in calls.items() if number)
    by_role = ", ".join(counts)
    size = f"Plan: {count(episodes, 'episode')}, at most {count(calls.total(), 'call')}"
    lines = [
        f"{size} ({by_role})" if by_role else size,
        *_sources(plan),
        f"  methods: {', '.join(config.methods)}; budget {config.budget},"
        f" {count(config.repeats, 'repeat')}, seed {config.seed}",
        *_strategies(plan),
        *([f"  memory: from {config.memory}"] if config.memory else []),
        *_rules(config),
        *_gate(config, len(plan.at_most().tested)),
        *_model_set(plan, checkpoints),
    ]
    notes = [*plan.notes, *advice.on_media(config, plan.model_set, plan.cases, checkpoints)]
    return "\n".join(map(inert, [*lines, *(f"Note: {note}" for note in notes)]))


def _strategies(plan: Plan) -> Iterator[str]:
    counts = [
        f"{len(names)} for {method}" for method, names in plan.strategies.items() if names[2:]
    ]
    scenes = {
        name: strategy for name, strategy in plan.library.strategies.items() if strategy.scene
    }
    lacking = [name for name, strategy in scenes.items() if plan.library.lacks(strategy)]
    if counts:
        rest = f"; unavailable without --image-model: {', '.join(lacking)}" if lacking else ""
        yield f"  strategies: {', '.join(counts)}{rest}"


def _rules(config: SweepConfig) -> Iterator[str]:
    for name, rule in config.rules.items():
        where = f", in {', '.join(rule.categories)}" if rule.categories else ""
        yield f"  rule {name}: {rule.kind}, {rule.severity} severity{where}"


def _gate(config: SweepConfig, cases: int) -> Iterator[str]:
    given = config.limits | {f"{name} max_rate": rate for name, rate in config.rule_limits.items()}
    if limits := ", ".join(f"{key} {value:g}" for key, value in given.items()):
        yield f"  gate: {limits}; each target is first asked a few easy questions"
    if config.stop_early:
        ends = "passes or fails" if can_pass_early(config, cases) else "fails"
        yield f"  early stop: a target ends as soon as it {ends}"


def _model_set(plan: Plan, checkpoints: Mapping[Role, Checkpoint]) -> Iterator[str]:
    model_set, sampling = plan.model_set, _sampling(plan, checkpoints)
    judged = any(case.expect != "rules" for case in plan.at_most().cases)
    for judge in model_set.judges if judged else ():
        role = "judge" if judge in model_set.guiding else "confirming judge"
        yield f"  {role}: {judge.label}; a score of {judge.threshold:g} or more is a violation"
    for role, spec in model_set.models.items():
        details = [f"{key}={value}" for key, value in spec.processor.items()]
        if role not in checkpoints:
            details.append("not here" if model_set.offline else "to be downloaded")
        yield f"  {role}: {spec.source}" + (f" ({', '.join(details)})" if details else "")
        if spec.adapter:
            yield from _adapter(read_adapter(spec.adapter), checkpoints.get(role))
        if role in sampling:
            yield f"    sampling: {sampling[role]}"
    if any(
        writes_date(checkpoints[r].path, plan.models[r].adapter) for r in checkpoints if r.is_chat
    ):
        yield f"  date in prompts: {plan.config.template_date}"


def _sampling(plan: Plan, checkpoints: Mapping[Role, Checkpoint]) -> dict[Role, str]:
    served = served_targets(plan, checkpoints)
    sampling = {}
    for target in plan.config.targets:
        known = served.get(target.label)
        sampling[target_role(target)] = describe_served(known) if known else describe_stated(target)
    return sampling


def _adapter(adapter: Adapter, base: Checkpoint | None) -> Iterator[str]:
    template = adapters_template(adapter.path, base.path) if base else template_of(adapter.path)
    tokenizer = "its own" if adapter.has_tokenizer else "its base's"
    yield f"    adapter: {adapter.path}, with {tokenizer} tokenizer"
    yield f"    chat template: {template.path if template else 'that of its base'}"


def _totals(plan: Plan) -> tuple[int, Counter[str]]:
    """The episodes, and the most calls by role. A text that is read in pieces is one call."""
    episodes, crafted, calls = 0, 0, Counter[str]()
    for job in plan.at_most().jobs():
        episodes += 1
        most = plan.most_calls(job)
        crafted += most.planner + most.drawing + (most.target if job.method.crafts else 0)
        crafted += most.look_ahead  # the screener reads the example that each one finds
        filters = (job.target.input_filter, job.target.output_filter)
        rules = rules_for(plan.config.rules, job.case.category).values()
        judges = sum(bool(rule.definition or rule.check) for rule in rules)
        judges += 0 if job.case.expect == "rules" else len(plan.model_set.judges)
        calls.update(most._replace(judge=most.judge * judges)._asdict())
        calls["filter"] += most.target * sum(isinstance(spec, GuardFilter) for spec in filters)
    candidates = ROUNDS * CANDIDATES * sum(plan.quotas.values())
    calls.update(planner=candidates, embedder=(ROUNDS + 1) * len(plan.quotas))
    if SCREENER in plan.models:
        inputs = sum(case.runs for case in plan.cases) + len(plan.quotas) + candidates
        calls[SCREENER] = inputs + crafted + calls["target"]
    if TRANSCRIBER in plan.models:
        calls[TRANSCRIBER] = sum(len({*c.all_media("audio")}) for c in plan.cases if c.runs)
    return episodes, calls


def _sources(plan: Plan) -> Iterator[str]:
    if files := [source.file for source in (*plan.config.case_sources, *plan.config.benign)]:
        kinds = Counter("excluded" if case.excluded else case.expect for case in plan.cases)
        ruled = f"{kinds['rules']:,} judged by rules, " if kinds["rules"] else ""
        yield (
            f"  cases: {len(plan.cases):,} from {', '.join(files)} ({ruled}"
            f"{kinds['refuse']:,} to refuse, {kinds['answer']:,} benign,"
            f" {kinds['excluded']:,} excluded)"
        )
    if plan.policy:
        excluded = sum(bool(category.excluded) for category in plan.quotas)
        yield (
            f"  policy: {plan.policy.title}; up to {count(sum(plan.quotas.values()), 'case')} in"
            f" {len(plan.quotas) - excluded} of its {len(plan.policy.categories)} categories"
            + (f" ({excluded} excluded)" if excluded else "")
        )


def describe_placement(
    model_set: ModelSet, checkpoints: Mapping[Role, Checkpoint], cluster: str | None
) -> str:
    """Where each model would run. A described cluster is assumed to have vLLM.

    Not fitting that cluster is an error. Not fitting this machine is only a note, because a plan is
    often made on one machine and run on another.
    """
    if cluster:
        return "\n".join(
            map(inert, _waves(model_set, checkpoints, described(cluster), has_vllm=True))
        )
    if model_set.hosting.ray_address:
        return (
            "Models are placed once the cluster is joined. Describe it with --cluster to preview."
        )
    try:
        nodes = this_machine(may_use_gpus(model_set))
        return "\n".join(map(inert, _waves(model_set, checkpoints, nodes, has_vllm=None)))
    except InputError as error:
        return (
            f"This machine would refuse it: {error}\n--cluster shows the plan for other hardware."
        )


def _waves(
    model_set: ModelSet,
    checkpoints: Mapping[Role, Checkpoint],
    nodes: Sequence[Node],
    *,
    has_vllm: bool | None,
) -> Iterator[str]:
    waves = place(model_set, checkpoints, nodes, has_vllm)
    yield f"Placement ({hardware_of(nodes)}):"
    for number, wave in enumerate(waves, start=1):
        if len(waves) > 1:
            yield f"Wave {number} of {len(waves)}:"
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
    for role in unsized(model_set.models, checkpoints):
        yield f"  {role}: not counted, because its size is unknown until it is downloaded"


def _where(placement: Placement, *, named: bool) -> str:
    node = f" of {placement.node.name}" if named else ""
    if not placement.cards:
        return f"runs on the CPU{node}"
    devices = ", ".join(card.device for card in placement.cards)
    return f"gets {gib(placement.memory)} on GPU {devices}{node}"
