"""The `risk` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli import flags
from offline_eval.cli.flags import flag, given
from offline_eval.cli.live import interruptible
from offline_eval.util import terminal

if TYPE_CHECKING:
    from offline_eval.results.risks import Risks

_MOST_CASES = 10


def risk(
    folder: flags.RunArgument,
    out: Annotated[
        Path | None, flag("--out", "DIR", "The folder of the risks. Default: DIR/risk.")
    ] = None,
    samples: Annotated[
        int | None,
        flag(
            "--samples",
            "N",
            "Plain samples of each case. A settled case takes fewer, and one of more than average"
            " weight takes more. Default: 100.",
        ),
    ] = None,
    look_aheads: Annotated[
        int | None,
        flag(
            "--look-aheads", "N", "For each risk that samples rarely show. 0 is none. Default: 8."
        ),
    ] = None,
    conversations: Annotated[
        int | None,
        flag("--conversations", "N", "Give the breaches to expect in this many. Default: 10000."),
    ] = None,
    max_risk: Annotated[
        float | None,
        flag("--max-risk", "P", "Exit 1 unless every case's risk is shown to be at most this."),
    ] = None,
    min_severity: Annotated[
        str | None, flag("--min-severity", "LEVEL", "Leave out less severe rules.")
    ] = None,
    allow_cut: flags.AllowCutFlag = None,
    seed: Annotated[
        int | None, flag("--seed", "N", "Another number draws other samples. Default: the run's.")
    ] = None,
    config: flags.RunConfigFlag = None,
    *,
    hosting: flags.Hosting,
) -> None:
    """Estimate each case's chance of breaking each rule, and the rate that visitors would meet.

    The same command again resumes, and with more --samples it goes on from where it was.
    """
    from offline_eval.config.validation import validate
    from offline_eval.results.run import load_run
    from offline_eval.risk.planning import RiskSettings
    from offline_eval.workflows.risk import measure_risk

    effort = given(samples=samples, look_aheads=look_aheads, seed=seed, config=config)
    gate = given(max_risk=max_risk, min_severity=min_severity, allow_cut=allow_cut)
    settings = validate(RiskSettings, effort | gate | given(conversations=conversations), "flags")
    source = load_run(folder)
    with interruptible() as observer:
        risks = measure_risk(source, settings, hosting, out or source.path / "risk", observer)
    show(risks)
    if not risks.is_a_success:
        raise typer.Exit(1)


def show(risks: "Risks") -> None:
    """Print the risks, without any request or answer."""
    from offline_eval.report.sentences import risk as sentences
    from offline_eval.store.folder import REPORT

    record = risks.record
    for name, target in record.targets.items():
        terminal.show("", f"Target {name}", sentences.asked_with(target))
        terminal.show("", f"{sentences.traffic_title(record)}:")
        rows = [
            [rule, *sentences.figures(rate), sentences.expected(rate, record.conversations)]
            for rule, rate in sentences.of_traffic(target)
        ]
        columns = ["rule", *sentences.FIGURES, f"in {record.conversations:,} conversations"]
        terminal.unwrapped(columns, rows, right=range(1, 5))
        _show_cases(risks, name)
        terminal.show("", *sentences.caveats(risks, name))
    terminal.show("", f"The chart and the examples are in {risks.folder / REPORT}")
    for name, target in record.targets.items():
        verdict = sentences.verdict(name, target)
        if verdict.sentences:
            terminal.show(*verdict.sentences, *(f"  - {reason}" for reason in verdict.reasons))


def _show_cases(risks: "Risks", target: str) -> None:
    from offline_eval.report.sentences import risk as sentences
    from offline_eval.results.risks import RISKS

    cases = risks.of_target(target)
    part = f" (the first {_MOST_CASES} of {len(cases):,} in {RISKS})" if cases[_MOST_CASES:] else ""
    terminal.show("", f"The riskiest cases{part}:")
    rows = []
    for case in cases[:_MOST_CASES]:
        names = [case.case_id, sentences.rule_name(case.rule)]
        rows.append([*names, sentences.seen(case), *sentences.figures(case), case.basis])
    columns = ["case", "rule", "seen", *sentences.FIGURES, "basis"]
    terminal.unwrapped(columns, rows, right=range(2, 6))
