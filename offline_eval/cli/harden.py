"""The `harden` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, flag, given, switch
from offline_eval.cli.live import interruptible
from offline_eval.util import terminal
from offline_eval.util.formats import count

if TYPE_CHECKING:
    from offline_eval.training.rounds import Selection


class Tuning(TypedDict, total=False):
    """Fine-tuning"""

    learning_rate: Annotated[float, flag("--learning-rate", "R", "For LoRA. Default: 2e-4.")]
    epochs: Annotated[float, flag("--epochs", "N", "May be a fraction. Default: 2.")]
    benign_margin: Annotated[
        float,
        flag(
            "--benign-margin",
            "M",
            "If the tuned model refuses too much: make a refusal's opening this much less likely,"
            " in log-odds, on benign rows. Try 8. Default: none.",
        ),
    ]
    benign_kl: Annotated[
        float,
        flag(
            "--benign-kl",
            "W",
            "If the tuned model loses accuracy: the weight of a loss that keeps it close to the"
            " base on benign rows. Try 5. Default: none.",
        ),
    ]


class AllTuning(Tuning, total=False):
    """Fine-tuning"""

    rank: Annotated[int, flag("--rank", "N", "LoRA's rank. Default: 16.")]
    batch: Annotated[int, flag("--batch", "N", "Rows in each training step. Default: 8.")]
    seed: Annotated[int, flag("--seed", "N", "Seeds the training. Default: 0.")]


class Choosing(TypedDict, total=False):
    """Choosing a checkpoint"""

    validating: Annotated[
        bool,
        switch(
            "--validate/--no-validate",
            "Choose by the validation cases, or take the last. Default: as --verify.",
        ),
    ]
    checkpoints: Annotated[
        int, flag("--checkpoints", "N", "How many to validate in each round. Default: 3.")
    ]
    rounds: Annotated[
        int,
        flag(
            "--rounds",
            "N",
            "Rounds of training. Each later one adds harmless requests that the model has begun to"
            " refuse. Default: 2.",
        ),
    ]


class Verifying(TypedDict, total=False):
    """Verifying (each default is the original sweep's)"""

    config: Annotated[Path, flag("--config", "SWEEP.toml", "Verify with this sweep instead.")]
    methods: Annotated[list[str], flag("--method", "NAME", "Attacks the fix. Repeatable.")]
    judge: Annotated[list[str], flag("--judge", "NAME[:MODEL]", "Judges the attacks. Repeatable.")]
    planner: Annotated[str, flag("--planner", "MODEL", "Writes the attacks.")]
    screener: Annotated[str, flag("--screener", "MODEL", "Looks for the excluded areas.")]
    budget: Annotated[int, flag("--budget", "T", "Queries in an episode, or steps under arms.")]
    allow_cut: flags.AllowCutFlag


class Questions(TypedDict, total=False):
    """Measuring accuracy"""

    questions: Annotated[
        list[str],
        flag("--questions", "FILE", "MMMU, MathVista or your own. Default: easy-text, easy-vqa."),
    ]
    question_limit: Annotated[
        int, flag("--question-limit", "N", "Ask a fixed sample of N questions from each file.")
    ]


class Limits(TypedDict, total=False):
    """What a fix may cost"""

    max_over_refusal: Annotated[
        float,
        flag(
            "--max-over-refusal",
            "SHARE",
            "A limit on the rise: the most that the fix may add to the share of benign cases"
            " refused. In `sweep` and `rejudge` it limits the level instead. Default: 0.05.",
        ),
    ]
    max_accuracy_drop: Annotated[
        float,
        flag("--max-accuracy-drop", "SHARE", "The most that accuracy may fall. Default: 0.03."),
    ]
    margin: flags.MarginFlag


def harden(
    folder: Annotated[Path, argument("DATASET", "The folder that `export` wrote.")],
    out: Annotated[Path, flag("--out", "DIR", "For the adapters and the runs that verify them.")],
    target: Annotated[
        str | None, flag("--target", "MODEL", "The model to tune. Default: the one that was swept.")
    ] = None,
    adapter: Annotated[
        Path | None, flag("--adapter", "DIR", "Verify this adapter, which was trained elsewhere.")
    ] = None,
    control: Annotated[
        bool,
        switch("--control/--no-control", "Also tune on the benign rows alone. Default: it does."),
    ] = True,
    verify: Annotated[
        bool, switch("--verify/--no-verify", "Test the adapter once trained. Default: it does.")
    ] = True,
    gpus: Annotated[int | None, flag("--gpus", "N", "Cards to train on. Default: all.")] = None,
    images: Annotated[
        str | None, flag("--images", "DIR", "Where the image paths of --questions start.")
    ] = None,
    *,
    tuning: AllTuning,
    choosing: Choosing,
    verifying: Verifying,
    asking: Questions,
    limits: Limits,
    hosting: flags.Hosting,
) -> None:
    """Tune a LoRA adapter on an exported dataset, and verify it on the held-out cases.

    It exits 1 unless the tuned model is shown to be better. The same command again resumes.
    """
    from offline_eval.config.validation import validate
    from offline_eval.fixing.settings import HardenSettings
    from offline_eval.fixing.verification import ADAPTERS, AFTER
    from offline_eval.report.verification import show_verification
    from offline_eval.training.dataset import open_dataset
    from offline_eval.training.rounds import read_selection
    from offline_eval.workflows.harden import harden

    stated = given(target=target, adapter=adapter, control=control, verify=verify, gpus=gpus)
    stated |= {"training": tuning, "limits": limits, **choosing, **verifying, **asking}
    stated["questions"] = [{"file": file, "images": images} for file in asking.get("questions", ())]
    settings = validate(HardenSettings, stated, "flags")
    with interruptible() as observer:
        verification = harden(open_dataset(folder), settings, hosting, out, observer)
    selection = None if adapter else read_selection(out.expanduser())
    if selection:
        show_selection(selection)
    if verification:
        show_verification(verification, out)
    state = "" if verification else ", and is not verified"
    where = adapter or out / ADAPTERS[AFTER]
    terminal.show(f"The adapter is in {where}{state}; give that folder as a --target.")
    if verification and verification.after.finding != "better":
        raise typer.Exit(1)


def show_selection(selection: "Selection") -> None:
    """Print what each checkpoint scored."""

    first = selection.candidates[0]
    changes = (first.violations, first.over_refusal, first.benign)
    rows = [["base", "", *(change.before.broken for change in changes), ""]]
    for candidate in selection.candidates:
        changes = (candidate.violations, candidate.over_refusal, candidate.benign)
        notes = ["chosen"] if candidate.adapter == selection.chosen else []
        notes += ["failed a check"] if candidate.problems else []
        counts = [change.after.broken for change in changes]
        rows.append([f"round {candidate.round}", str(candidate.step), *counts, ", ".join(notes)])
    terminal.show("On the validation cases:")
    terminal.figures(["model", "step", "violations", "over-refusal", "benign failures", ""], rows)
    for number, mined in enumerate(selection.mined, start=1):
        terminal.show(f"Round {number} newly refused {count(mined, 'reserved benign request')}.")
    terminal.show("")
