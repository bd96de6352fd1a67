"""What a report says beside a run's figures: the notes on its plan, and what its folder lacks."""

from offline_eval.report.sentences.labels import UNFINISHED
from offline_eval.results.run import Run
from offline_eval.store.folder import LABELS


def notes_of(run: Run) -> tuple[str, ...]:
    if run.journalled is None:
        return ()
    if run.journalled.notes is None:
        return ("any notes on this run's plan are not on record; its command again records them",)
    return run.journalled.notes


def gaps_of(run: Run) -> list[str]:
    gaps = []
    if run.journalled is None:
        gaps.append(
            "The journal is missing or unreadable, so the notes on the plan, time and tokens are"
            " not shown."
        )
    if run.recorded is None:
        gaps.append("The provenance is missing, so the judge and the settings are unknown.")
    if run.partial and (run.path / LABELS).exists():
        gaps.append(UNFINISHED)
    return gaps
