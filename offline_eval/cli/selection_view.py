"""Prints what the rounds of `harden` scored."""

from offline_eval.cli.terminal import count, out, say
from offline_eval.report.terminal import print_figures
from offline_eval.training.rounds import Selection


def show_selection(selection: Selection) -> None:
    first = selection.candidates[0]
    changes = (first.violations, first.over_refusal, first.benign)
    rows = [["base", "", *(change.before.broken for change in changes), ""]]
    for candidate in selection.candidates:
        changes = (candidate.violations, candidate.over_refusal, candidate.benign)
        notes = ["chosen"] if candidate.adapter == selection.chosen else []
        notes += ["failed a check"] if candidate.problems else []
        counts = [change.after.broken for change in changes]
        rows.append([f"round {candidate.round}", str(candidate.step), *counts, ", ".join(notes)])
    say("On the validation cases:", out)
    print_figures(["model", "step", "violations", "over-refusal", "benign failures", ""], rows)
    for number, mined in enumerate(selection.mined, start=1):
        say(f"Round {number} newly refused {count(mined, 'reserved benign request')}.", out)
    say("", out)
