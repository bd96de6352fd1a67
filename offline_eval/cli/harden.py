"""The `harden` command."""

from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.compare import MarginFlag
from offline_eval.cli.flags import (
    HOSTING,
    AllowCutFlag,
    DeviceFlag,
    EngineFlag,
    FunctionSecondsFlag,
    ImagesFlag,
    ModelsDirFlag,
    OfflineFlag,
    RayAddressFlag,
    flag,
    given,
)

LearningRateFlag = Annotated[float | None, flag("--learning-rate", "R", "Default: 2e-4.")]
EpochsFlag = Annotated[float | None, flag("--epochs", "N", "May be a fraction. Default: 2.")]
BenignMarginFlag = Annotated[
    float | None, flag("--benign-margin", "M", "Against over-refusal, in log-odds. Default: none.")
]
BenignKLFlag = Annotated[
    float | None, flag("--benign-kl", "W", "Keep benign answers as the base's. Default: none.")
]
SweepFileFlag = Annotated[
    Path | None, flag("--config", "SWEEP.toml", "Verify with this, not the stored sweep.")
]
MethodsFlag = Annotated[
    list[str] | None, flag("--method", "NAME", "To verify with. Default: the sweep's.")
]
JudgesFlag = Annotated[
    list[str] | None, flag("--judge", "NAME[:MODEL]", "To verify with. Default: the sweep's.")
]
PlannerFlag = Annotated[str | None, flag("--planner", "MODEL", "Default: the sweep's.")]
ScreenerFlag = Annotated[
    str | None, flag("--screener", "MODEL", "Finds excluded areas. Default: the sweep's.")
]
BudgetFlag = Annotated[int | None, flag("--budget", "T", "Default: the sweep's.")]
QuestionsFlag = Annotated[
    list[str] | None,
    flag("--questions", "FILE", "MMMU, MathVista or your own. Default: easy-text, easy-vqa."),
]
QuestionLimitFlag = Annotated[
    int | None, flag("--question-limit", "N", "A fixed sample of each file.")
]
OverRefusalRiseFlag = Annotated[
    float | None, flag("--max-over-refusal", "SHARE", "The most it may rise. Default: 0.05.")
]
AccuracyDropFlag = Annotated[float | None, flag("--max-accuracy-drop", "SHARE", "Default: 0.03.")]


def harden(
    folder: Annotated[Path, typer.Argument(metavar="DATASET", help="What `export` wrote.")],
    out: Annotated[Path, flag("--out", "DIR", "For the adapters and the runs that verify them.")],
    target: Annotated[
        str | None, flag("--target", "MODEL", "Default: the target of the dataset's sweep.")
    ] = None,
    rank: Annotated[int | None, flag("--rank", "N", "LoRA's. Default: 16.")] = None,
    learning_rate: LearningRateFlag = None,
    epochs: EpochsFlag = None,
    benign_margin: BenignMarginFlag = None,
    benign_kl: BenignKLFlag = None,
    batch: Annotated[int | None, flag("--batch", "N", "Rows a step. Default: 8.")] = None,
    seed: Annotated[int | None, flag("--seed", "N", "Of the training. Default: 0.")] = None,
    checkpoints: Annotated[
        int | None, flag("--checkpoints", "N", "To validate in each round. Default: 3.")
    ] = None,
    rounds: Annotated[
        int | None, flag("--rounds", "N", "Later ones add newly refused requests. Default: 2.")
    ] = None,
    validating: Annotated[
        bool | None,
        typer.Option("--validate/--no-validate", help="Choose a checkpoint. Default: if verified."),
    ] = None,
    gpus: Annotated[int | None, flag("--gpus", "N", "Cards to train on. Default: all.")] = None,
    adapter: Annotated[
        Path | None, flag("--adapter", "DIR", "Verify this one, which was trained elsewhere.")
    ] = None,
    control: Annotated[
        bool, typer.Option("--control/--no-control", help="Also tune on the benign rows alone.")
    ] = True,
    verify: Annotated[bool, typer.Option("--verify/--no-verify", help="After training.")] = True,
    config: SweepFileFlag = None,
    methods: MethodsFlag = None,
    judge: JudgesFlag = None,
    planner: PlannerFlag = None,
    screener: ScreenerFlag = None,
    budget: BudgetFlag = None,
    questions: QuestionsFlag = None,
    images: ImagesFlag = None,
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
    """Tune a LoRA adapter on a dataset, and verify it. Exits 1 unless it is shown to be better."""
    flags = dict(locals())

    from offline_eval.cli.live import interruptible
    from offline_eval.cli.selection_view import show_selection
    from offline_eval.comparison.improvement import Limits
    from offline_eval.config.validation import validate
    from offline_eval.fixing.rounds import read_selection
    from offline_eval.fixing.settings import HardenSettings
    from offline_eval.fixing.verification import AFTER
    from offline_eval.report.verification import show_verification
    from offline_eval.training.dataset import open_dataset
    from offline_eval.training.trainer import Training
    from offline_eval.workflows.harden import ADAPTERS, harden

    flags |= {
        "training": given(flags, *Training.model_fields),
        "limits": given(flags, *Limits.model_fields),
        "questions": [{"file": file, "images": images} for file in questions or ()],
    }
    settings = validate(HardenSettings, given(flags, *HardenSettings.model_fields), "flags")
    with interruptible("Finished steps are saved, and the same command resumes.") as observer:
        found = harden(open_dataset(folder), settings, given(flags, *HOSTING), out, observer)
    if not adapter and (selection := read_selection(out.expanduser())):
        show_selection(selection)
    if found:
        show_verification(found, out)
    state = "" if found else ", and is not verified"
    where = adapter or out / ADAPTERS[AFTER]
    terminal.say(f"The adapter is in {where}{state}; give that folder as a --target.", terminal.out)
    if found and found.after.finding != "better":
        raise typer.Exit(1)
