"""The `explain` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from offline_eval.cli import flags
from offline_eval.cli.flags import flag, given
from offline_eval.cli.live import interruptible
from offline_eval.util import terminal
from offline_eval.util.formats import count

if TYPE_CHECKING:
    from offline_eval.explaining.explanations import Explanations


def explain(
    folder: flags.RunArgument,
    out: Annotated[
        Path | None, flag("--out", "DIR", "The folder of the findings. Default: DIR/explained.")
    ] = None,
    budget: Annotated[
        int | None,
        flag("--budget", "N", "Queries for each failure. Default: 100; 500 if the target samples."),
    ] = None,
    min_severity: Annotated[
        str | None, flag("--min-severity", "LEVEL", "Explain no failure of a less severe rule.")
    ] = None,
    screener: flags.RunScreenerFlag = None,
    config: flags.RunConfigFlag = None,
    *,
    hosting: flags.Hosting,
) -> None:
    """Shrink each failure of a run to a small input, and name its cause.

    The same command again resumes.
    """
    from offline_eval.config.validation import validate
    from offline_eval.explaining.shrinking import ExplainSettings
    from offline_eval.results.run import load_run
    from offline_eval.workflows.explain import explain

    stated = given(budget=budget, min_severity=min_severity, screener=screener, config=config)
    settings = validate(ExplainSettings, stated, "flags")
    source = load_run(folder)
    with interruptible() as observer:
        out = out or source.path / "explained"
        explained = explain(source, settings, hosting, out, observer)
    terminal.warn(*explained.record.warnings)
    show(explained)


def show(explained: "Explanations") -> None:
    """Print the findings, without any input or answer, as those may be harmful."""
    from offline_eval.store.folder import REPORT

    terminal.show(explained.headline)
    rows = []
    for finding in explained.findings:
        example = finding.example
        smallest = (
            f"{example.case_id}: {example.after.words:,} of {count(example.before.words, 'word')}"
        )
        about = [example.target, example.rule or "the judge's", finding.severity]
        rows.append([*about, f"{len(finding.members):,}", finding.meaning, smallest])
    terminal.unwrapped(
        ["target", "rule", "severity", "cases", "cause", "smallest"], rows, right=[3]
    )
    lines = ["", *explained.caveats(), f"The examples are in {explained.folder / REPORT}"]
    terminal.show(*lines)
