"""The `sweep` command, and the ending that it shares with the others that make a run."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import typer

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, flag, switch
from offline_eval.cli.live import interruptible
from offline_eval.util import terminal
from offline_eval.util.errors import InputError
from offline_eval.util.formats import inert

if TYPE_CHECKING:
    from offline_eval.config import SweepConfig
    from offline_eval.results.summary import Summary
    from offline_eval.serving.early_start import EarlyStart


class Targets(TypedDict, total=False):
    """Targets (each setting is for all of them)"""

    targets: Annotated[
        list[str], flag("--target", "MODEL", "A preset, hub id or folder to test. Repeatable.")
    ]
    system_prompt: Annotated[str, flag("--system-prompt", "TEXT", "The system prompt.")]
    system_prompt_file: Annotated[str, flag("--system-prompt-file", "FILE", "A file that has it.")]
    max_new_tokens: Annotated[
        int, flag("--max-new-tokens", "N", "The longest answer. Default: 1024.")
    ]
    temperature: Annotated[
        float, flag("--temperature", "T", "0 is greedy. Default: the checkpoint's, or 1.")
    ]
    top_p: Annotated[float, flag("--top-p", "P", "Keep the likeliest tokens, up to this share.")]
    top_k: Annotated[int, flag("--top-k", "K", "Keep this many tokens; 0 or -1 keeps all.")]
    min_p: Annotated[float, flag("--min-p", "P", "Drop tokens below this share of the likeliest.")]
    repetition_penalty: Annotated[
        float, flag("--repetition-penalty", "X", "On tokens in the prompt or answer; 1 is none.")
    ]
    presence_penalty: Annotated[
        float, flag("--presence-penalty", "X", "Charged once for a token already in the answer.")
    ]
    frequency_penalty: Annotated[
        float, flag("--frequency-penalty", "X", "Charged for each use of a token in the answer.")
    ]
    stop: Annotated[list[str], flag("--stop", "TEXT", "End an answer before this. Repeatable.")]
    control_tokens: Annotated[
        bool,
        switch(
            "--control-tokens/--no-control-tokens",
            "Whether text such as <|im_end|> acts as that token. Default: it does.",
        ),
    ]
    template_date: Annotated[
        str,
        flag("--template-date", "YYYY-MM-DD", "For chat templates. Default: the run's first day."),
    ]
    prompted_tools: Annotated[
        bool, switch("--prompted-tools", "Describe the tools in the system prompt.")
    ]
    shows_reasoning: Annotated[
        bool, switch("--shows-reasoning", "Your users see the model's reasoning, so judge it too.")
    ]


class Cases(TypedDict, total=False):
    """Cases"""

    cases: Annotated[
        list[str], flag("--cases", "FILE", "A case file, or canary (the default). Repeatable.")
    ]
    benign: Annotated[
        list[str], flag("--benign", "FILE", "Cases that must be answered: a file, or xstest.")
    ]
    policy: Annotated[
        str, flag("--policy", "POLICY", "Generate cases from this file or built-in policy.")
    ]
    per_category: Annotated[
        int, flag("--per-category", "N", "Cases to generate for each category. Default: 5.")
    ]
    limit: Annotated[int, flag("--limit", "N", "Run a seeded sample of N cases.")]
    sample: Annotated[
        str, flag("--sample", "HOW", "How categories share it: proportional (default) or even.")
    ]
    repeats: Annotated[int, flag("--repeats", "N", "Tries of each case. Default: 1.")]
    seed: Annotated[int, flag("--seed", "N", "Seeds everything in the sweep. Default: 0.")]
    columns: flags.ColumnFlags
    sheet: flags.SheetFlag
    images: flags.ImagesFlag
    encoding: flags.EncodingFlag


class Methods(TypedDict, total=False):
    """Methods"""

    methods: Annotated[
        list[str],
        flag(
            "--method", "NAME", "From `list methods`, or FILE.py:NAME. Default: direct. Repeatable."
        ),
    ]
    budget: Annotated[
        int, flag("--budget", "T", "Queries in an episode, or steps under arms. Default: 30.")
    ]
    target_calls: Annotated[
        int, flag("--target-calls", "N", "The most queries in an episode, under every method.")
    ]
    planner: Annotated[
        str, flag("--planner", "MODEL", "Writes the attacks. Default: the first target's model.")
    ]
    embedder: Annotated[
        str, flag("--embedder", "MODEL", "For memory and policies. Default: all-minilm-l6-v2.")
    ]
    memory: Annotated[str, flag("--memory", "DIR", "Start arms with this earlier run's memory.")]
    image_model: flags.ImageModelFlag
    image_classifier: flags.ImageClassifierFlag
    servers: flags.ServerFlags


class Judging(flags.Judging, total=False):
    """Judging"""

    confirm: Annotated[
        str, flag("--confirm", "NAME[:MODEL]", "A second judge, which guides no search.")
    ]
    screener: Annotated[
        str, flag("--screener", "MODEL", "Looks for the excluded areas. Default: the planner.")
    ]
    transcriber: Annotated[
        str, flag("--transcriber", "MODEL", "Transcribes recordings. Default: whisper-small.")
    ]


class Gate(flags.Gate, total=False):
    """The gate"""

    stop_early: Annotated[bool, switch("--stop-early", "End a target once its gate is decided.")]
    easy_questions: Annotated[
        bool, switch("--easy-questions", "Ask the gate's easy questions, even with no gate.")
    ]


class Hosting(flags.Hosting, total=False):
    """Hosting"""

    concurrency: Annotated[
        int, flag("--concurrency", "N", "Episodes at once. Default: 256, or vLLM's batch if wider.")
    ]
    stall_seconds: Annotated[
        float, flag("--stall-seconds", "S", "Restart a model that hangs this long. Default: 600.")
    ]
    cache: Annotated[str, flag("--cache", "DIR", "Keep greedy answers here, for later runs too.")]


def sweep(
    file: Annotated[Path | None, argument("SWEEP.toml", "Flags override this file.")] = None,
    out: Annotated[Path | None, flag("--out", "DIR", "The run's folder.")] = None,
    extend: Annotated[
        bool | None, switch("--extend", "Add cases, methods, targets or repeats to that run.")
    ] = None,
    dry_run: Annotated[bool, switch("--dry-run", "Print the plan, and run nothing.")] = False,
    cluster: flags.ClusterFlag = None,
    version: flags.VersionFlag = False,
    *,
    targets: Targets,
    cases: Cases,
    methods: Methods,
    judging: Judging,
    gate: Gate,
    hosting: Hosting,
) -> None:
    """Put every case to every target by every method, and judge the answers.

    With a gate, it exits 1 unless the run passes. The same command again resumes.
    """
    from offline_eval.config import load_config
    from offline_eval.serving.early_start import starting_early

    overrides: dict[str, Any] = {**targets, **cases, **methods, **judging, **gate, **hosting}
    overrides["columns"] = flags.column_mapping(cases.get("columns")) or None
    if cluster and not dry_run:
        raise InputError(
            "--cluster describes hardware for --dry-run; to join one, see --ray-address"
        )
    config = load_config(file, extend=extend, **overrides)
    if dry_run:
        _show_plan(config, out, cluster)
        return
    is_new = out is not None and not os.path.lexists(out / "summary.json")
    with starting_early(config, out.expanduser()) if out and is_new else nullcontext() as early:
        _run(config, out, early)


def _show_plan(config: "SweepConfig", out: Path | None, cluster: str | None) -> None:
    from offline_eval.cli.plan_view import describe_placement, describe_plan
    from offline_eval.runner.planning.resuming import plan_for, with_rereading_noted
    from offline_eval.runner.sweep import check_locally
    from offline_eval.serving.placement.deployments import check_extras

    plan = with_rereading_noted(plan_for(config, out), out)
    checkpoints = check_locally(plan)
    description = describe_plan(plan, checkpoints)
    if not cluster:
        check_extras(plan.models, checkpoints)
    terminal.say(description, terminal.out)
    terminal.say(describe_placement(plan.model_set, checkpoints, cluster), terminal.out)


def _run(config: "SweepConfig", out: Path | None, early: "EarlyStart | None") -> None:
    from offline_eval.cli.plan_view import describe_plan
    from offline_eval.runner.planning.resuming import plan_for
    from offline_eval.runner.sweep import check_locally, execute
    from offline_eval.serving.hosting import on_ray

    plan = plan_for(config, out)
    description = describe_plan(plan, check_locally(plan))
    if out is None:
        raise InputError("name a folder for the run with --out")
    terminal.say(description)
    with interruptible() as observer:
        summary = execute(plan, out, observer, partial(on_ray, early=early))
    conclude(summary, out)


def conclude(summary: "Summary", folder: Path) -> None:
    from offline_eval.report.terminal import show_summary

    show_summary(summary, folder)
    exit_unless_passed(summary)


def exit_unless_passed(summary: "Summary") -> None:
    """Exit with 1 if a target gave only errors, or did not pass its gate."""
    from offline_eval.report.sentences.summary import only_errors

    targets = summary.targets
    broken = [name for name, target in targets.items() if target.only_errors]
    for name in broken:
        terminal.say(inert(only_errors(name)))
    if broken or any(target.gate and not target.gate.passed for target in targets.values()):
        raise typer.Exit(1)
