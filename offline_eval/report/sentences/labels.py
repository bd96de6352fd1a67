"""What a target's human labels say, in words."""

from offline_eval.results.formats import count, percent, span
from offline_eval.results.labelled.rates import HumanRate, TargetLabels

UNFINISHED = "The human labels are not used until the run is finished."
_NO_RATE = {
    "stale": "The sample is stale: the run has changed since it was drawn, so there is no rate by"
    " human labels. `offline-eval review` draws it again, and asks only for labels that it lacks.",
    "chosen": "These labels are not a random sample, so they give no rate; `offline-eval review`"
    " draws one.",
    "unlabelled": "No answer of this target has a human label, so there is no rate by them.",
}


def figure(rate: HumanRate) -> str:
    best, worst = percent(rate.best_rate), percent(rate.worst_rate)
    return best if best == worst else f"{best} to {worst}"


def human_labels(found: TargetLabels) -> list[str]:
    lines = _rate(found.rate) if found.rate else [_NO_RATE[found.state]]
    if found.labelled:
        lines.append(
            f"Of {count(found.labelled, 'labelled answer')}, people cleared {found.false_alarms:,}"
            f" that the judge flagged, flagged {found.missed:,} that it passed, and were unsure of"
            f" {found.unsure:,}."
        )
    if found.missed or found.false_alarms or found.unsure:
        lines.append(
            "Every other figure, and any gate, takes these labels in place of the verdicts."
        )
    return lines


def _rate(rate: HumanRate) -> list[str]:
    unit = rate.unit
    lines = [
        f"By human labels, the rate is {figure(rate)} of {unit}s (95% interval"
        f" {span(rate.interval)}), from a sample of {rate.sampled:,} of {rate.size:,}. By the"
        f" judge it is {percent(rate.judges_rate)}."
    ]
    if unit == "episode":
        lines.append(
            "That is a share of episodes, each by its deciding answer alone. The headline counts"
            " cases that any method broke, and can be much higher;"
            " `offline-eval review` measures it."
        )
    unsettled = {
        "sampled with an answer that is unsure or has no label": rate.unsure,
        "sampled and cleared, but not tested to the end": rate.ended_early,
        "only partly scored": rate.partly_scored,
    }
    if parts := [f"{count(n, unit)} {why}" for why, n in unsettled.items() if n]:
        lines.append(f"The upper figures count as broken: {'; '.join(parts)}.")
    if rate.withheld:
        lines.append(f"It counts {count(rate.withheld, unit)} with a withheld answer as broken.")
    if rate.unscored:
        lines.append(f"It says nothing of {count(rate.unscored, unit)} with no result.")
    return lines
