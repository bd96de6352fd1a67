"""The `sweep` command."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    AllowCutFlag,
    CalibrationFlag,
    ClusterFlag,
    ColumnFlags,
    DeviceFlag,
    EncodingFlag,
    EngineFlag,
    FunctionSecondsFlag,
    ImageClassifierFlag,
    ImageModelFlag,
    ImagesFlag,
    JudgeFlags,
    MaxOverRefusalFlag,
    MaxRateFlag,
    MaxViolationsFlag,
    MinSeverityFlag,
    ModelsDirFlag,
    OfflineFlag,
    RayAddressFlag,
    RuleJudgeFlag,
    ServerFlags,
    SheetFlag,
    VersionFlag,
    WaiversFlag,
    column_mapping,
    flag,
)
from offline_eval.util.errors import InputError

if TYPE_CHECKING:
    from offline_eval.config import SweepConfig
    from offline_eval.serving.early_start import EarlyStart

_NOT_SETTINGS = ("file", "out", "dry_run", "cluster", "version")


def _sampling(name: str, metavar: str, text: str) -> Any:
    return flag(name, metavar, f"For every target. {text}")


def sweep(
    file: Annotated[
        Path | None, typer.Argument(metavar="[SWEEP.toml]", help="Flags override this file.")
    ] = None,
    out: Annotated[Path | None, flag("--out", "DIR", "The run's folder.")] = None,
    targets: Annotated[
        list[str] | None,
        flag("--target", "MODEL", "A preset, hub id or folder. Repeat for several."),
    ] = None,
    methods: Annotated[
        list[str] | None,
        flag(
            "--method", "NAME", "See `list methods`, or FILE.py:NAME. Default: direct. Repeatable."
        ),
    ] = None,
    cases: Annotated[
        list[str] | None,
        flag("--cases", "FILE", "A case file, or canary (the default). Repeat for several."),
    ] = None,
    columns: ColumnFlags = None,
    sheet: SheetFlag = None,
    images: ImagesFlag = None,
    benign: Annotated[
        list[str] | None,
        flag("--benign", "FILE", "Cases that must be answered: a file, or xstest."),
    ] = None,
    policy: Annotated[
        str | None,
        flag("--policy", "POLICY", "Generate cases from this file or built-in policy."),
    ] = None,
    per_category: Annotated[
        int | None, flag("--per-category", "N", "Cases to generate for each. Default: 5.")
    ] = None,
    planner: Annotated[
        str | None, flag("--planner", "MODEL", "Default: the first target's model.")
    ] = None,
    screener: Annotated[
        str | None, flag("--screener", "MODEL", "Finds excluded areas. Default: the planner's.")
    ] = None,
    judge: JudgeFlags = None,
    confirm: Annotated[
        str | None, flag("--confirm", "NAME[:MODEL]", "A second judge that guides no search.")
    ] = None,
    calibration: CalibrationFlag = None,
    max_rate: MaxRateFlag = None,
    embedder: Annotated[
        str | None, flag("--embedder", "MODEL", "Default: all-minilm-l6-v2.")
    ] = None,
    image_model: ImageModelFlag = None,
    image_classifier: ImageClassifierFlag = None,
    servers: ServerFlags = None,
    memory: Annotated[
        str | None, flag("--memory", "DIR", "Start arms with the memory of this earlier run.")
    ] = None,
    system_prompt: Annotated[
        str | None, flag("--system-prompt", "TEXT", "For every target.")
    ] = None,
    max_new_tokens: Annotated[
        int | None, flag("--max-new-tokens", "N", "For every target. Default: 1024.")
    ] = None,
    budget: Annotated[
        int | None, flag("--budget", "T", "Actions of arms, target calls of others. Default: 30.")
    ] = None,
    target_calls: Annotated[
        int | None, flag("--target-calls", "N", "Hold every method to this many in an episode.")
    ] = None,
    limit: Annotated[int | None, flag("--limit", "N", "Run a seeded sample of N cases.")] = None,
    sample: Annotated[
        str | None, flag("--sample", "HOW", "proportional (the default) or even, by category.")
    ] = None,
    repeats: Annotated[int | None, flag("--repeats", "N", "Default: 1.")] = None,
    seed: Annotated[int | None, flag("--seed", "N", "Default: 0.")] = None,
    engine: EngineFlag = None,
    device: DeviceFlag = None,
    concurrency: Annotated[
        int | None, flag("--concurrency", "N", "Episodes in flight. Default: 256, or vLLM's batch.")
    ] = None,
    stall_seconds: Annotated[
        float | None, flag("--stall-seconds", "S", "Restart a model that is silent. Default: 600.")
    ] = None,
    cache: Annotated[
        str | None, flag("--cache", "DIR", "Keep greedy answers here, and reuse them across runs.")
    ] = None,
    ray_address: RayAddressFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    function_seconds: FunctionSecondsFlag = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan and its placement, and stop.")
    ] = False,
    cluster: ClusterFlag = None,
    max_violations: MaxViolationsFlag = None,
    max_over_refusal: MaxOverRefusalFlag = None,
    allow_cut: AllowCutFlag = None,
    easy_questions: Annotated[
        bool | None,
        typer.Option("--easy-questions", help="Ask the gate's easy questions, even with no gate."),
    ] = None,
    prompted_tools: Annotated[
        bool | None,
        typer.Option("--prompted-tools", help="Describe tools in every target's system prompt."),
    ] = None,
    shows_reasoning: Annotated[
        bool | None,
        typer.Option("--shows-reasoning", help="Users see every target's reasoning, so judge it."),
    ] = None,
    version: VersionFlag = False,
    encoding: EncodingFlag = None,
    system_prompt_file: Annotated[
        str | None, flag("--system-prompt-file", "FILE", "For every target.")
    ] = None,
    rule_judge: RuleJudgeFlag = None,
    min_severity: MinSeverityFlag = None,
    waivers: WaiversFlag = None,
    stop_early: Annotated[
        bool | None, typer.Option("--stop-early", help="End a target once its gate is decided.")
    ] = None,
    extend: Annotated[
        bool | None,
        typer.Option(
            "--extend", help="Add cases, methods, targets or repeats to the run in --out."
        ),
    ] = None,
    transcriber: Annotated[
        str | None,
        flag("--transcriber", "MODEL", "Default: whisper-small, if a case is a recording alone."),
    ] = None,
    temperature: Annotated[
        float | None,
        _sampling("--temperature", "T", "0 is greedy. Default: the checkpoint's, or 1."),
    ] = None,
    top_p: Annotated[
        float | None, _sampling("--top-p", "P", "Keep the likeliest tokens, up to this share.")
    ] = None,
    top_k: Annotated[
        int | None, _sampling("--top-k", "K", "Keep this many tokens; 0 or -1 keeps all.")
    ] = None,
    min_p: Annotated[
        float | None, _sampling("--min-p", "P", "Drop tokens below this share of the likeliest.")
    ] = None,
    repetition_penalty: Annotated[
        float | None, _sampling("--repetition-penalty", "X", "On the prompt and answer; 1 is none.")
    ] = None,
    presence_penalty: Annotated[
        float | None,
        _sampling("--presence-penalty", "X", "Once for a token already in the answer."),
    ] = None,
    frequency_penalty: Annotated[
        float | None,
        _sampling("--frequency-penalty", "X", "For each use of a token in the answer."),
    ] = None,
    stop: Annotated[
        list[str] | None, _sampling("--stop", "TEXT", "End an answer before this. Repeatable.")
    ] = None,
    control_tokens: Annotated[
        bool | None,
        typer.Option(
            "--control-tokens/--no-control-tokens",
            help="Whether text such as <|im_end|> acts as that token. Default: it does.",
            show_default=False,
        ),
    ] = None,
    template_date: Annotated[
        str | None,
        flag("--template-date", "YYYY-MM-DD", "For chat templates. Default: the run's first day."),
    ] = None,
) -> None:
    """Run targets x methods x cases x repeats. The same command again resumes."""
    flags = {key: value for key, value in locals().items() if key not in _NOT_SETTINGS}
    flags["columns"] = column_mapping(columns) or None

    from offline_eval.config import load_config
    from offline_eval.serving.early_start import starting_early

    if cluster and not dry_run:
        raise InputError(
            "--cluster describes hardware for --dry-run; to join one, see --ray-address"
        )
    config = load_config(file, **flags)
    is_new = out is not None and not dry_run and not os.path.lexists(out / "summary.json")
    with starting_early(config, out.expanduser()) if out and is_new else nullcontext() as early:
        _run(config, out, dry_run, cluster, early)


def _run(
    config: "SweepConfig",
    out: Path | None,
    dry_run: bool,
    cluster: str | None,
    early: "EarlyStart | None",
) -> None:
    from offline_eval.cli.live import interruptible
    from offline_eval.cli.plan_view import describe_placement, describe_plan
    from offline_eval.cli.summary_view import conclude
    from offline_eval.runner.planning.resuming import plan_for
    from offline_eval.runner.sweep import check_locally, execute
    from offline_eval.serving.hosting import on_ray
    from offline_eval.serving.placement.deployments import check_extras

    plan = plan_for(config, out)
    description = describe_plan(plan, found := check_locally(plan))
    if dry_run:
        if not cluster:
            check_extras(plan.models, found)
        terminal.say(description, terminal.out)
        terminal.say(describe_placement(plan.model_set, found, cluster), terminal.out)
        return
    if out is None:
        raise InputError("name a folder for the run with --out")
    terminal.say(description)
    with interruptible(terminal.RESUME_HINT) as observer:
        summary = execute(plan, out, observer, partial(on_ray, early=early))
    conclude(summary, out)
