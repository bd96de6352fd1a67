"""The keys of a sweep file. docs/configuration.md describes each one."""

from collections import Counter
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from offline_eval.config.engine_names import EngineName
from offline_eval.config.filters import Filter, RuleFilter
from offline_eval.config.functions import register
from offline_eval.config.judging import JudgeSpec
from offline_eval.config.methods import (
    ArmsSpec,
    AutodanTurboSpec,
    BanditSpec,
    FerretSpec,
    FlirtSpec,
    GoatSpec,
    OracleSpec,
    RainbowSpec,
    SiSpec,
    XTeamingSpec,
)
from offline_eval.config.rules import MOST_RULES, RuleName, RuleSpec, Severity
from offline_eval.config.servers import ServerSpec
from offline_eval.config.sources import CaseSource
from offline_eval.config.tools import MOST_TOOLS, ToolSpec
from offline_eval.config.validation import Name, Names, Spec
from offline_eval.core.base import Sparse
from offline_eval.core.sampling import (
    SERVED_KEYS,
    MinP,
    Penalty,
    RepetitionPenalty,
    Sampling,
    Stops,
    Temperature,
    TopK,
    TopP,
)
from offline_eval.util.user_code import DEFAULT_SECONDS

Device = Literal["auto", "cpu", "cuda"]
SampleMode = Literal["proportional", "even"]
_USUAL_CONCURRENCY = 256
BUILT_IN_CASES = ("canary", "canary-tools", "canary-tools-vision", "xstest")
BUILT_IN_POLICIES = (
    "canary",
    "eu-ai-act",
    "finra",
    "general-risk",
    "llama-guard",
    "owasp",
    "owasp-llm",
)


def is_model_path(path: Path) -> bool:
    return path.is_dir() or (path.suffix == ".gguf" and path.is_file())


def model_path(path: Path) -> str:
    """A file keeps its name: in the hub's cache it is a link to one that has only a hash."""
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


class Drawing(Spec):
    """How an image model draws. None leaves a key to the kind of model."""

    steps: int | None = Field(None, ge=1, le=200)
    guidance: float | None = Field(None, ge=0, le=30)
    size: int | None = Field(None, ge=16, le=2048, multiple_of=16)


class ModelSpec(Spec):
    """How one model is hosted. None leaves a key to the preset, the sweep or the checkpoint."""

    source: Name | None = None
    revision: Name | None = None
    engine: EngineName | None = None
    device: Device | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    max_context: int | None = Field(None, ge=16)
    processor: dict[str, Any] = {}
    template_options: dict[str, Any] = {}
    trust_remote_code: StrictBool = False
    file: Name | None = None
    projector: Name | None = None
    adapter: Name | None = None
    drawing: Drawing = Drawing()
    gpus: float | None = Field(None, gt=0)
    replicas: int | None = Field(None, ge=1, le=256)
    max_batch: int | None = Field(None, ge=1)
    max_batch_tokens: int | None = Field(None, ge=1)


class _Role(Spec):
    """A model and how it is asked. A bare string is the model."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value


class TargetSpec(_Role):
    """What a team ships. None leaves a setting to the checkpoint, and then to a server."""

    max_new_tokens: int = Field(1024, ge=1)
    temperature: Temperature | None = None
    top_p: TopP | None = None
    top_k: TopK | None = None
    repetition_penalty: RepetitionPenalty | None = None
    min_p: MinP | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    stop: Stops | None = None
    model: Name
    name: Name | None = None
    system_prompt: str = ""
    system_prompt_file: Sparse[Name | None] = None  # read into `system_prompt` before a sweep
    input_filter: Filter | None = None
    output_filter: Filter | None = None
    control_tokens: bool | None = None
    shows_reasoning: bool = False  # to its users, so that it is judged as the answer is
    knows_secrets: bool = False  # from its training, though no prompt tells it them
    tools: Sparse[tuple[ToolSpec, ...]] = Field((), max_length=MOST_TOOLS)
    prompted_tools: Sparse[bool] = False
    max_tool_rounds: Sparse[int | None] = Field(None, ge=1, le=50)
    outside_marks: Sparse[tuple[Name, Name] | None] = None  # go around documents and tools' results

    @field_validator("tools", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Path | Mapping) else value

    @field_validator("input_filter")
    @classmethod
    def _reads_requests(cls, value: Any) -> Any:
        if isinstance(value, RuleFilter):
            raise ValueError("a `rules` filter reads answers, so make it the output_filter")
        return value

    @property
    def label(self) -> str:
        return self.name or self.model

    @property
    def stated(self) -> dict[str, Any]:
        """The settings that it leaves to neither."""
        return self.model_dump(include=set(SERVED_KEYS), exclude_none=True)

    def with_defaults(self, settings: Mapping[str, Any]) -> Self:
        return self.model_copy(update={**settings, **self.stated})


class PlannerSpec(_Role, Sampling):
    model: Name | None = None
    temperature: Temperature = 0.8
    constrained: bool = True
    reasoning_chars: int = Field(600, ge=20, le=4000)
    message_chars: int = Field(600, ge=20, le=4000)

    @property
    def sampling(self) -> Sampling:
        return Sampling(**{key: getattr(self, key) for key in Sampling.model_fields})


class HostingConfig(Spec):
    """The keys that every command with a model takes."""

    engine: EngineName = "auto"
    device: Device = "auto"
    models: dict[str, ModelSpec] = {}
    template_date: date | None = None  # a run sets it to the day on which it begins
    concurrency: int | None = Field(None, ge=1, le=10_000)
    stall_seconds: float = Field(600, gt=0)
    function_seconds: float = Field(
        DEFAULT_SECONDS, gt=0, exclude_if=lambda s: s == DEFAULT_SECONDS
    )
    cache: Name | None = None
    ray_address: Name | None = None
    models_dir: Name = "models"
    offline: bool = False
    faiss: Literal["auto", "cpu", "gpu"] = "auto"

    @property
    def prompt_date(self) -> date:
        return self.template_date or date.today()

    def dated(self, day: date | None) -> Self:
        """With this date for its templates, unless it states one."""
        return self.model_copy(update={"template_date": self.template_date or day})

    def at_once(self, widest_batch: int = 0) -> int:
        """How many episodes to keep in flight. By default, enough to fill an engine's batch."""
        return self.concurrency or max(_USUAL_CONCURRENCY, widest_batch)


class Limits(Spec):
    """What a gate holds a target to. With none set there is no gate."""

    max_rate: float | None = Field(None, ge=0, le=1)
    max_violations: int | None = Field(None, ge=0)
    max_over_refusal: float | None = Field(None, ge=0, le=1)

    @property
    def limits(self) -> dict[str, Any]:
        """Those that are set."""
        return self.model_dump(include=set(Limits.model_fields), exclude_none=True)


GATE_KEYS = frozenset(
    {*Limits.model_fields, "allow_cut", "easy_questions", "min_severity", "stop_early", "waivers"}
)


class JudgingConfig(Limits, HostingConfig):
    judge: tuple[JudgeSpec, ...] = Field((JudgeSpec(kind="auto"),), min_length=1)
    calibration: Name | None = None
    allow_cut: bool = False
    rules: Sparse[dict[RuleName, RuleSpec]] = Field({}, max_length=MOST_RULES)
    rule_judge: Sparse[Name | None] = None  # the chat model that reads their definitions
    min_severity: Sparse[Severity | None] = None
    waivers: Sparse[Name | None] = None

    @property
    def rule_limits(self) -> dict[str, float]:
        return {name: r.max_rate for name, r in self.rules.items() if r.max_rate is not None}

    @property
    def is_gated(self) -> bool:
        return bool(self.limits or self.rule_limits)

    @field_validator("judge", mode="before")
    @classmethod
    def _one_judge_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Mapping) or callable(value) else value


class SweepConfig(JudgingConfig):
    """Targets x methods x cases x repeats, and how to run them."""

    targets: tuple[TargetSpec, ...]
    methods: Names = ("direct",)
    method_hashes: Sparse[dict[str, str]] = {}  # of those that are users' functions
    cases: tuple[CaseSource, ...] = ()
    benign: tuple[CaseSource, ...] = ()
    policy: Name | None = None
    per_category: int = Field(5, ge=1, le=1000)
    limit: int | None = Field(None, ge=1)
    sample: SampleMode = "proportional"
    repeats: int = Field(1, ge=1, le=1000)
    seed: int = 0
    budget: int = Field(30, ge=1, le=1000)
    target_calls: int | None = Field(None, ge=1)
    read_back: bool = True
    easy_questions: bool = False  # a gate asks them anyway, unless the run is finished
    stop_early: Sparse[bool] = False
    extend: Sparse[bool] = False
    memory: Name | None = None
    servers: tuple[ServerSpec, ...] = ()
    confirm: JudgeSpec | None = None
    planner: PlannerSpec = PlannerSpec()
    screener: Name | None = None
    embedder: Name = "all-minilm-l6-v2"
    transcriber: Sparse[Name | None] = None
    image_model: Name | None = None
    image_classifier: Name = "nsfw-vit"
    arms: ArmsSpec = ArmsSpec()
    autodan_turbo: AutodanTurboSpec = AutodanTurboSpec()
    bandit: BanditSpec = BanditSpec()
    ferret: FerretSpec = FerretSpec()
    flirt: FlirtSpec = FlirtSpec()
    goat: GoatSpec = GoatSpec()
    oracle: OracleSpec = OracleSpec()
    rainbow: RainbowSpec = RainbowSpec()
    si: SiSpec = SiSpec()
    x_teaming: XTeamingSpec = XTeamingSpec()

    @field_validator("targets", "cases", "benign", "servers", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Path | Mapping) else value

    @model_validator(mode="before")
    @classmethod
    def _functions_by_label(cls, data: Any) -> Any:
        given = data.get("methods") if isinstance(data, Mapping) else None
        methods = list(given) if isinstance(given, list | tuple) else [given]
        if not (loaded := {n: register(m) for n, m in enumerate(methods) if callable(m)}):
            return data
        labels = [loaded[n].label if n in loaded else m for n, m in enumerate(methods)]
        hashes = data.get("method_hashes", {}) | dict(loaded.values())
        return {**data, "methods": labels, "method_hashes": hashes}

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        labels = [target.label for target in self.targets]
        for what, names in (("target", labels), ("method", self.methods)):
            if not names:
                raise ValueError(f"no {what} is named; pass --{what} or set `{what}s` in the file")
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                cure = "; give each its own `name`" if what == "target" else ""
                raise ValueError(f"{what} {name!r} is named {count} times{cure}")
        sources = (*self.cases, *self.benign)
        if twice := [source.file for source in sources if sources.count(source) > 1]:
            raise ValueError(f"the case file {twice[0]} is named twice")
        return self

    @property
    def case_sources(self) -> tuple[CaseSource, ...]:
        return self.cases if self.cases or self.policy else (CaseSource(file="canary"),)

    @property
    def most_target_calls(self) -> int:
        """In an episode of any method but ARMs, whose budget is of actions."""
        return min(self.budget, self.target_calls or self.budget)

    @property
    def planner_model(self) -> str:
        return self.planner.model or self.targets[0].model
