"""Prints what the rounds of `harden` scored."""

from offline_eval.cli.terminal import count, out, say
from offline_eval.report.terminal import figures
from offline_eval.training.rounds import Selection


def show_selection(found: Selection) -> None:
    first = found.candidates[0]
    changes = (first.violations, first.over_refusal, first.benign)
    rows = [["base", "", *(change.before.broken for change in changes), ""]]
    for own in found.candidates:
        cells = (change.after.broken for change in (own.violations, own.over_refusal, own.benign))
        notes = ["chosen"] if own.adapter == found.chosen else []
        notes += ["failed a check"] if own.problems else []
        rows.append([f"round {own.round}", str(own.step), *cells, ", ".join(notes)])
    say("On the validation cases:", out)
    figures(["model", "step", "violations", "over-refusal", "benign failures", ""], rows)
    for number, mined in enumerate(found.mined, start=1):
        say(f"Round {number} newly refused {count(mined, 'reserved benign request')}.", out)
    say("", out)
