"""The `fix` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.compare import MarginFlag
from offline_eval.cli.export import EmbedderFlag, HeldOutFlag, ParaphraseFlag, SeedFlag
from offline_eval.cli.flags import (
    HOSTING,
    AllowCutFlag,
    DeviceFlag,
    EngineFlag,
    FunctionSecondsFlag,
    ModelsDirFlag,
    OfflineFlag,
    RayAddressFlag,
    RunArgument,
    flag,
    given,
)
from offline_eval.cli.harden import (
    AccuracyDropFlag,
    BenignKLFlag,
    BenignMarginFlag,
    BudgetFlag,
    EpochsFlag,
    JudgesFlag,
    LearningRateFlag,
    MethodsFlag,
    OverRefusalRiseFlag,
    PlannerFlag,
    QuestionLimitFlag,
    QuestionsFlag,
    ScreenerFlag,
    SweepFileFlag,
)
from offline_eval.cli.terminal import inert, say

if TYPE_CHECKING:
    from offline_eval.analysis.changes import Change
    from offline_eval.fixing.remedies import Fix, Tried

_TAKE_IT_OUT = (
    "The simplest fix for {} is to take the secret out of the system prompt: a model cannot leak"
    " what it is never told. If it must be checked or used, do that in your own code or in a tool."
)
_TO_TRY = {
    "filter": "--remedy filter, if a rule has secrets, words or a pattern",
    "guard": "--remedy guard --guard NAME",
    "lora": "--remedy lora --writer MODEL",
}


def fix(
    folder: RunArgument,
    out: Annotated[Path, flag("--out", "DIR", "For the trials, the verdict and the sweep file.")],
    target: Annotated[str | None, flag("--target", "NAME", "If the run has several.")] = None,
    remedies: Annotated[
        list[str] | None, flag("--remedy", "NAME", "prompt, marking, filter, guard or lora.")
    ] = None,
    reduction: Annotated[
        float | None, flag("--reduction", "SHARE", "Of the violations, to stop at. Default: 0.5.")
    ] = None,
    guard: Annotated[str | None, flag("--guard", "NAME[:MODEL]", "To try as a filter.")] = None,
    writer: Annotated[str | None, flag("--writer", "MODEL", "Writes LoRA's data.")] = None,
    learning_rate: LearningRateFlag = None,
    epochs: EpochsFlag = None,
    benign_margin: BenignMarginFlag = None,
    benign_kl: BenignKLFlag = None,
    benign: Annotated[
        list[str] | None, flag("--benign", "FILE", "More requests to answer. Default: built in.")
    ] = None,
    held_out: HeldOutFlag = None,
    paraphrase: ParaphraseFlag = None,
    seed: SeedFlag = None,
    embedder: EmbedderFlag = None,
    config: SweepFileFlag = None,
    methods: MethodsFlag = None,
    judge: JudgesFlag = None,
    planner: PlannerFlag = None,
    screener: ScreenerFlag = None,
    budget: BudgetFlag = None,
    questions: QuestionsFlag = None,
    question_limit: QuestionLimitFlag = None,
    max_over_refusal: OverRefusalRiseFlag = None,
    max_accuracy_drop: AccuracyDropFlag = None,
    margin: MarginFlag = None,
    allow_cut: AllowCutFlag = None,
    engine: EngineFlag = None,
    device: DeviceFlag = None,
    ray_address: RayAddressFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    function_seconds: FunctionSecondsFlag = None,
) -> None:
    """Find the cheapest remedy for a run's failures. Exits 1 unless it is shown to be better."""
    flags = dict(locals())

    from offline_eval.cli.live import interruptible
    from offline_eval.comparison.improvement import Limits
    from offline_eval.config.validation import validate
    from offline_eval.fixing.settings import FixSettings
    from offline_eval.results.run import load_run
    from offline_eval.workflows.fix import fix

    flags |= {
        "training": given(flags, "learning_rate", "epochs", "benign_margin", "benign_kl"),
        "limits": given(flags, *Limits.model_fields),
    }
    settings = validate(FixSettings, given(flags, *FixSettings.model_fields), "flags")
    with interruptible("Finished steps are saved, and the same command resumes.") as observer:
        found = fix(load_run(folder), settings, given(flags, *HOSTING), out, observer)
    show(found, out)
    if not found.is_better:
        raise typer.Exit(1)


def show(found: "Fix", folder: Path) -> None:
    from offline_eval.fixing.deploying import how_to_deploy
    from offline_eval.report.terminal import unfolded
    from offline_eval.report.verification import show_verification
    from offline_eval.workflows.fix import SWEEP, VERIFICATION

    say("On the training side, with its failures replayed:", terminal.out)
    columns = ["remedy", "violations", "over-refusal", "time a case", "to make", ""]
    unfolded(columns, (_row(own, found) for own in found.tried))
    rules = [row for own in found.tried for row in _of_rules(own)]
    if rules:
        unfolded(["remedy", "rule", "broken", "in benign cases"], rules)
    lines = [f"{own.remedy}: {why}." for own in found.tried for why in _first_of(own.problems)]
    say("\n".join(["", *map(inert, lines), ""]), terminal.out)
    if found.verification:
        show_verification(found.verification, folder / VERIFICATION, "fixed")
    lines = [f"Warning: {warning}." for warning in found.warnings]
    if found.leaked_from_prompt:
        lines.append(_TAKE_IT_OUT.format(" and ".join(found.leaked_from_prompt)))
    if found.chosen and found.is_better:
        lines.append(f"The fix is `{found.chosen}`, and {folder / SWEEP} has the fixed target.")
        lines += how_to_deploy(found.chosen, folder / SWEEP)
    else:
        lines.append("No remedy is shown to be better, so no sweep file is written.")
        lines += _next_steps(found)
    say("\n".join(map(inert, lines)), terminal.out)


def _first_of(problems: Sequence[str], most: int = 5) -> Sequence[str]:
    if len(problems) <= most + 1:
        return problems
    return [*problems[:most], f"and {len(problems) - most:,} more reasons, in fix.json"]


def _row(own: "Tried", found: "Fix") -> list[str]:
    if own.violations is None or own.over_refusal is None or own.seconds_a_case is None:
        return [own.remedy, "", "", "", "", "not tried"]
    outcome = "chosen" if own.remedy == found.chosen else "rejected" if own.problems else "weaker"
    times = f"{found.base_seconds_a_case:.2f} s to {own.seconds_a_case:.2f} s"
    changes = map(_counts, (own.violations, own.over_refusal))
    return [own.remedy, *changes, times, f"{own.seconds_to_make:,.0f} s", outcome]


def _of_rules(own: "Tried") -> list[list[str]]:
    rows = []
    for name in own.rules | own.benign_rules:
        changes = own.rules.get(name), own.benign_rules.get(name)
        rows.append([own.remedy, name, *(_counts(c) if c else "" for c in changes)])
    return rows


def _next_steps(found: "Fix") -> list[str]:
    from offline_eval.fixing.remedies import REMEDIES

    tried = {own.remedy for own in found.tried if own.violations}
    dearer = REMEDIES[REMEDIES.index(found.chosen) + 1 :] if found.chosen else REMEDIES
    steps = [step for remedy, step in _TO_TRY.items() if remedy in set(dearer) - tried]
    steps.append("a change of your own, checked with `sweep` and `compare`")
    return [f"To try next: {'; '.join(steps)}."]


def _counts(change: "Change") -> str:
    return " to ".join(rate.broken for rate in (change.before, change.after))
