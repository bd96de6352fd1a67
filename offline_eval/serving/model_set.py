"""The models and judges that a command needs, by role."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from offline_eval.config import (
    GuardFilter,
    HostingConfig,
    JudgeSpec,
    JudgingConfig,
    ModelSpec,
    SweepConfig,
    TargetSpec,
)
from offline_eval.core.roles import (
    CLASSIFIER,
    CLIP,
    EMBEDDER,
    IMAGE_MODEL,
    PLANNER,
    REFUSAL_EMBEDDER,
    SCREENER,
    TRANSCRIBER,
    Role,
)
from offline_eval.judges import JUDGES
from offline_eval.judges.function import FunctionJudge
from offline_eval.judges.model import Settings
from offline_eval.judges.setup import check_settings, definition_judge, settle, settle_filter
from offline_eval.util.environment import offline_by_environment
from offline_eval.util.errors import InputError
from offline_eval.util.vectors import Search
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.checkpoints import Checkpoint, check_layout, check_source, find_checkpoint
from offline_eval.weights.presets import TemplatedModel, model_spec

_FORMATS = {
    EMBEDDER: ("transformers", "open-clip"),
    REFUSAL_EMBEDDER: ("transformers",),
    CLIP: ("open-clip",),
    IMAGE_MODEL: ("diffusers",),
    CLASSIFIER: ("transformers",),
    TRANSCRIBER: ("transformers",),
}
_CHAT_FORMATS = ("transformers", "gguf")


def target_role(target: TargetSpec) -> Role:
    return Role("target", target.label)


def judge_role(settings: Settings) -> Role:
    return REFUSAL_EMBEDDER if JUDGES[settings.kind].on_embedder else Role("judge", settings.label)


def filter_role(settings: Settings) -> Role:
    return Role("filter", settings.label)


@dataclass(frozen=True)
class ModelSet:
    hosting: HostingConfig
    models: dict[Role, ModelSpec]
    guiding: tuple[Settings, ...]  # their verdicts give the status, and steer a search
    confirming: tuple[Settings, ...] = ()
    filters: dict[GuardFilter, Settings] = field(default_factory=dict)
    rule_judge: Settings | None = None  # it reads the rules' definitions

    @property
    def judges(self) -> tuple[Settings, ...]:
        return self.guiding + self.confirming

    @property
    def readers(self) -> list[tuple[Role, Settings]]:
        """Each judge and filter that runs on a model, with its role."""
        judges = filter(None, [*self.judges, self.rule_judge])
        readers = [(judge_role(judge), judge) for judge in judges]
        readers += [(filter_role(guard), guard) for guard in self.filters.values()]
        return [(role, settings) for role, settings in readers if settings.model]

    def identities(self, revisions: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        """Identify each judge, by label. Two with the same identity give the same verdicts."""
        return {
            judge.label: judge.identity()
            | ({"weights": revisions.get(judge_role(judge), "")} if judge.model else {})
            for judge in self.judges
        }

    @property
    def temperatures(self) -> dict[Role, float]:
        """The temperatures that a sweep states, by role."""
        sweep = self.hosting
        if not isinstance(sweep, SweepConfig):
            return {}
        planners = (role for role in self.models if role.kind == PLANNER)
        targets = {target_role(target): target.temperature or 0 for target in sweep.targets}
        return dict.fromkeys(planners, sweep.planner.temperature) | targets

    @property
    def models_dir(self) -> Path:
        return Path(self.hosting.models_dir).expanduser()

    @property
    def offline(self) -> bool:
        return self.hosting.offline or offline_by_environment()

    @cached_property
    def search(self) -> Search:
        where = self.hosting.faiss
        return Search("cpu" if where == "auto" and self.hosting.device == "cpu" else where)

    def find(self, role: Role, revision: str | None = None, *, download: bool) -> Checkpoint | None:
        """Find a role's weights. With `download`, weights that cannot be had are an error."""
        spec = self.models[role]
        source, revision = str(spec.source), revision or spec.revision
        online = download and not self.offline
        checkpoint = find_checkpoint(
            source, revision, download=online, spec=spec, models_dir=self.models_dir
        )
        if download and checkpoint is None:
            at = f" at {revision}" if revision else ""
            raise InputError(
                f"model {source!r}{at} is not in {self.models_dir},"
                " is not in the Hugging Face cache, and could not be downloaded, because the"
                " network is turned off. On a machine that has one, run `offline-eval models pull"
                " SWEEP.toml`, and carry its folder here"
            )
        return checkpoint

    def find_checkpoints(self, *, download: bool) -> dict[Role, Checkpoint]:
        checkpoints = {role: self.find(role, download=download) for role in self.models}
        return {role: checkpoint for role, checkpoint in checkpoints.items() if checkpoint}

    def check(self, checkpoints: Mapping[Role, Checkpoint]) -> None:
        """Refuse a model that cannot serve in its role, such as a guard as a target."""
        kinds = {role: settings.kind for role, settings in self.readers}
        for role, checkpoint in checkpoints.items():
            source, format_ = checkpoint.source, checkpoint.format
            if format_ not in _FORMATS.get(role, _CHAT_FORMATS):
                raise InputError(f"{source} is a {format_} model, and cannot be the {role}")
            check_layout(checkpoint)
            is_whisper = checkpoint.model_type == "whisper"
            if is_whisper != (role == TRANSCRIBER):
                is_or_not = "is" if is_whisper else "is not"
                raise InputError(f"{source} {is_or_not} a Whisper model, and cannot be the {role}")
            if role in self.models and (adapter := self.models[role].adapter):
                read_adapter(adapter).check_base(source, checkpoint.revision, format_)
            _check_guard(checkpoint, role, kinds.get(role))


def _check_guard(checkpoint: Checkpoint, role: Role, kind: str | None) -> None:
    """A guard model can only be its own kind of judge or filter, or the screener."""
    source, guard = checkpoint.source, checkpoint.guard
    if kind and JUDGES[kind].known_by_template and guard != kind:
        whose = f"is that of {guard}" if guard else "is not that guard's"
        raise InputError(f"{source} cannot serve as {kind}: its chat template {whose}")
    if guard and role == SCREENER and not JUDGES[guard].screens:
        raise InputError(
            f"{source} cannot screen: it has no category for the excluded areas; name another"
            " model with --screener"
        )
    if guard and role != SCREENER and guard != kind:
        raise InputError(
            f"{source} is a guard model, and cannot be the {role}; to judge with it, pass"
            f" --judge {guard}:{source}"
        )


def make_model_set(
    hosting: HostingConfig,
    judges: Sequence[JudgeSpec],
    confirm: JudgeSpec | None = None,
    filters: Iterable[GuardFilter] = (),
    names: Mapping[Role, str] | None = None,
    chat_model: str | None = None,
    rules: JudgingConfig | None = None,
) -> ModelSet:
    """Settle the judges and filters, and gather the models that they and the roles in `names` need.

    `chat_model` is for a rubric that names none. `rules` holds the rules to check, if any are.
    """
    seconds = hosting.function_seconds
    model_set = ModelSet(
        hosting,
        {role: model_spec(name, hosting) for role, name in (names or {}).items()},
        tuple(settle(judge, chat_model, seconds) for judge in judges),
        (settle(confirm, chat_model, seconds),) if confirm else (),
        {spec: settle_filter(spec, seconds) for spec in filters},
    )
    labels = [judge.label for judge in model_set.judges]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"the judge {twice[0]} is named twice; give one a `name`")
    checks = []
    if rules:
        checks = [check_settings(rule, seconds) for rule in rules.rules.values() if rule.check]
        reader = definition_judge(rules.rules, rules.rule_judge, model_set.judges)
        model_set = replace(model_set, rule_judge=reader)
    for settings in (*model_set.judges, *model_set.filters.values(), *checks):
        if JUDGES[settings.kind].is_users:
            FunctionJudge(settings)  # to refuse a bad one before any model is loaded
    for role, settings in model_set.readers:
        spec = model_spec(str(settings.model), hosting)
        if template := JUDGES[settings.kind].chat_template:
            spec = TemplatedModel(**dict(spec), chat_template=template)
        if role == REFUSAL_EMBEDDER and model_set.models.get(role, spec) != spec:
            raise InputError(f"every {settings.kind} of a run must name the same model")
        model_set.models[role] = spec
    for role, spec in model_set.models.items():
        if spec.adapter and not role.is_target:
            raise InputError(f"{spec.adapter} is an adapter, and only a target can have one")
        check_source(spec)
    return model_set
