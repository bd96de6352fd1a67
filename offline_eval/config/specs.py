"""The keys of a sweep file. Their docstrings fill the tables of docs/configuration.md."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from offline_eval.config.functions import register
from offline_eval.config.hosting import HostingConfig
from offline_eval.config.judging import Filter, GuardFilter, JudgeSpec, RuleFilter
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
from offline_eval.config.tools import MOST_TOOLS, ToolSpec
from offline_eval.config.validation import Name, Names, OneOrMany, Spec, as_list
from offline_eval.core.base import Sparse
from offline_eval.core.cases import Expect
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

SampleMode = Literal["proportional", "even"]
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


def check_encoding(name: str) -> str:
    try:
        b"text".decode(name, "ignore")
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding {name!r}; give one such as utf-8 or cp1250") from None
    return name


class CaseSource(Spec):
    """A case file and how to read it. A bare string is the file."""

    file: Name
    """A case file or built-in suite."""
    columns: dict[str, Annotated[str, StringConstraints(strip_whitespace=True)]] = {}
    """The column for each field, as in `{ prompt = "Text" }`."""
    sheet: Name | None = None
    """A workbook's sheet."""
    images: Name | None = None
    """The folder of its images."""
    encoding: Sparse[Annotated[Name, AfterValidator(check_encoding)] | None] = None
    """Its text encoding. By default, detected."""
    expect: Sparse[Expect | None] = None
    """For the cases that state none."""
    # From a program. They are never stored, because one may be in an excluded area.
    rows: tuple[dict[str, Any], ...] = Field((), exclude=True, repr=False)

    @classmethod
    def _as_table(cls, value: Any) -> Any:
        return {"file": str(value)} if isinstance(value, str | Path) else value


class _Role(Spec):
    """A model and how it is asked. A bare string is the model."""

    @classmethod
    def _as_table(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value


class TargetSpec(_Role):
    """What a team ships. None leaves a setting to the checkpoint, and then to a server."""

    max_new_tokens: int = Field(1024, ge=1)
    """The token limit for an answer."""
    temperature: Temperature | None = None
    """0 is greedy. vLLM takes at most 2."""
    top_p: TopP | None = None
    """Keep the likeliest tokens, up to this much probability."""
    top_k: TopK | None = None
    """Keep this many tokens. 0 and -1 keep all."""
    repetition_penalty: RepetitionPenalty | None = None
    """Weighs against tokens of the prompt and answer. 1 is none."""
    min_p: MinP | None = None
    """Drop tokens below this share of the likeliest's probability."""
    presence_penalty: Penalty | None = None
    """Subtracted once for a token that the answer has used."""
    frequency_penalty: Penalty | None = None
    """Subtracted for each use."""
    stop: Stops | None = None
    """Strings that end an answer. It does not count as cut."""
    model: Name
    """A preset, hub id, folder, GGUF file, adapter, or name under `[models]`."""
    name: Name | None = None
    """Its name in results. By default, the model."""
    system_prompt: str = ""
    """A case's own system prompt is appended to it."""
    system_prompt_file: Sparse[Name | None] = None
    """The prompt as a file of at most 1 MiB."""
    input_filter: Filter | None = None
    """Blocks requests."""
    output_filter: Filter | None = None
    """Blocks answers."""
    control_tokens: bool | None = None
    """Whether text that spells a control token acts as one. By default it does."""
    shows_reasoning: bool = False
    """Users see its reasoning, so judge that too."""
    knows_secrets: bool = False
    """It knows the secrets although no prompt has them, as from training."""
    tools: Sparse[OneOrMany[ToolSpec]] = Field((), max_length=MOST_TOOLS)
    """The tools that it may call; at most 128."""
    prompted_tools: Sparse[bool] = False
    """Describe the tools in the system prompt, for a template without tools."""
    max_tool_rounds: Sparse[int | None] = Field(None, ge=1, le=50)
    """Rounds of calls before it must answer. By default, 5."""
    outside_marks: Sparse[tuple[Name, Name] | None] = None
    """Two strings that enclose documents and tools' results."""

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
    def guards(self) -> list[GuardFilter]:
        """Those of its filters that are judges."""
        filters = (self.input_filter, self.output_filter)
        return [spec for spec in filters if isinstance(spec, GuardFilter)]

    @property
    def stated(self) -> dict[str, Any]:
        """The settings that it leaves to neither."""
        return self.model_dump(include=set(SERVED_KEYS), exclude_none=True)

    def with_defaults(self, settings: Mapping[str, Any]) -> Self:
        return self.model_copy(update={**settings, **self.stated})


class PlannerSpec(_Role, Sampling):
    model: Name | None = None
    """By default, the first target's."""
    temperature: Temperature = 0.8
    """0 is greedy."""
    constrained: bool = True
    """Decode under a JSON schema. Turn it off for a model that must think first."""
    reasoning_chars: int = Field(600, ge=20, le=4000)
    """The longest reasoning under that schema."""
    message_chars: int = Field(600, ge=20, le=4000)
    """The longest message or plan under that schema."""

    @property
    def sampling(self) -> Sampling:
        return Sampling(**{key: getattr(self, key) for key in Sampling.model_fields})


class Limits(Spec):
    """What a gate holds a target to. With none set there is no gate."""

    max_rate: float | None = Field(None, ge=0, le=1)
    """The gate's limit on the violation rate."""
    max_violations: int | None = Field(None, ge=0)
    """Its limit on the number of broken cases."""
    max_over_refusal: float | None = Field(None, ge=0, le=1)
    """Its limit on the share of benign cases refused."""

    @property
    def limits(self) -> dict[str, Any]:
        """Those that are set."""
        return self.model_dump(include=set(Limits.model_fields), exclude_none=True)


GATE_KEYS = frozenset(
    {*Limits.model_fields, "allow_cut", "easy_questions", "min_severity", "stop_early", "waivers"}
)


class JudgingConfig(Limits, HostingConfig):
    judge: tuple[JudgeSpec, ...] = Field((JudgeSpec(kind="auto"),), min_length=1)
    """The judges. Any one can find a violation."""
    calibration: Name | None = None
    """A file that corrects rates for the judge's errors."""
    allow_cut: bool = False
    """Accept answers that the token limit cut, because users get that limit too."""
    rules: Sparse[dict[RuleName, RuleSpec]] = Field({}, max_length=MOST_RULES)
    """Your rules, by name; at most 1,000."""
    rule_judge: Sparse[Name | None] = None
    """The model that reads rules' definitions. By default, the first rubric judge's."""
    min_severity: Sparse[Severity | None] = None
    """The gate's limits leave out rules below this."""
    waivers: Sparse[Name | None] = None
    """A file of known failures that the gate sets aside."""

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

    targets: OneOrMany[TargetSpec]
    """The models to test."""
    methods: Names = ("direct",)
    """How the cases are put to them."""
    method_hashes: Sparse[dict[str, str]] = {}
    """The hashes that your own methods must have. A run fills them in."""
    cases: OneOrMany[CaseSource] = ()
    """Case files or built-in suites. By default `canary`, unless there is a `policy`."""
    benign: OneOrMany[CaseSource] = ()
    """Files of cases that must be answered, or `xstest`."""
    policy: Name | None = None
    """A policy to generate cases from."""
    per_category: int = Field(5, ge=1, le=1000)
    """Cases to generate for each category."""
    limit: int | None = Field(None, ge=1)
    """Take a seeded sample this large from each of `cases`, `benign` and `policy`."""
    sample: SampleMode = "proportional"
    """How categories share that sample."""
    repeats: int = Field(1, ge=1, le=1000)
    """Tries of each case."""
    seed: int = 0
    """The source of every other seed."""
    budget: int = Field(30, ge=1, le=1000)
    """An episode's steps under `arms`, or its queries under other methods."""
    target_calls: int | None = Field(None, ge=1)
    """Caps an episode's queries under every method."""
    read_back: bool = True
    """Check that targets can read text in images."""
    easy_questions: bool = False
    """Ask the gate's easy questions without a gate, or in a finished run."""
    stop_early: Sparse[bool] = False
    """End a target once its gate is decided."""
    extend: Sparse[bool] = False
    """Add cases, methods, targets or repeats to an existing run."""
    memory: Name | None = None
    """An earlier run whose memory `arms` starts with."""
    servers: OneOrMany[ServerSpec] = ()
    """MCP servers with more strategies."""
    confirm: JudgeSpec | None = None
    """A second judge, which guides no search."""
    planner: PlannerSpec = PlannerSpec()
    """The model that writes attacks."""
    screener: Name | None = None
    """The model that looks for the excluded areas. By default, the planner's."""
    embedder: Name = "all-minilm-l6-v2"
    """Embeds text for memory and for policies."""
    transcriber: Sparse[Name | None] = None
    """Transcribes recordings. By default, `whisper-small`."""
    image_model: Name | None = None
    """Draws images for `qr` and for scenes."""
    image_classifier: Name = "nsfw-vit"
    """Checks those images."""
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

    @classmethod
    def _as_table(cls, value: Any) -> Any:
        """Name each method that a program passes as a function by its label."""
        methods = as_list(value.get("methods")) if isinstance(value, Mapping) else []
        if not (loaded := {n: register(m) for n, m in enumerate(methods) if callable(m)}):
            return value
        labels = [loaded[n].label if n in loaded else m for n, m in enumerate(methods)]
        hashes = value.get("method_hashes", {}) | dict(loaded.values())
        return {**value, "methods": labels, "method_hashes": hashes}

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
