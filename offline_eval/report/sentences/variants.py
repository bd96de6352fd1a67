"""What a comparison of a run's targets says in words. A sentence is untrusted text."""

from collections.abc import Collection

from offline_eval.comparison.variants import Contrast, Pair
from offline_eval.results.summary import Summary
from offline_eval.util.formats import count

METHOD = (
    "Each pair gets an exact sign test of which failed each case more often, with Holm's correction"
    " for the number of pairs. Beyond chance means an adjusted p of at most 0.05, even with each"
    " verdict that the better variant lacks counted against it. Within chance does not mean equal."
)
_CONCLUSIONS = {
    "unsettled": "Not settled: the unscored cases could explain it.",
    "within chance": "Within chance.",
    "no pairs": "Not known: no case was scored in both.",
    "not all run": "No test, because some episodes have not run.",
}


def title(contrast: Contrast) -> str:
    if contrast.is_benign:
        return "Benign cases: refused, answered wrongly, or with a violation"
    return "Cases that test the policy"


def conclusion(pair: Pair, summary: Summary) -> str:
    if pair.conclusion != "beyond chance":
        return _CONCLUSIONS[pair.conclusion]
    text = f"Beyond chance: {pair.better} fails less than {pair.worse}."
    if summary.targets[pair.better].failed_checks:
        return f"{text} But it failed a check, so its passes cannot be relied on."
    return text


def p_value(pair: Pair) -> str:
    if pair.p_value is None:
        return "none"
    return "<0.001" if pair.p_value < 0.001 else f"{pair.p_value:.3f}"


def overall(contrast: Contrast) -> str:
    if not (tested := [pair for pair in contrast.pairs if pair.p_value is not None]):
        return "No pair of variants could be tested."
    clear = sum(pair.conclusion == "beyond chance" for pair in tested)
    text = f"The difference is beyond chance in {clear:,} of {count(len(tested), 'tested pair')}"
    if unsettled := sum(pair.conclusion == "unsettled" for pair in tested):
        text += f", and not settled in {unsettled:,}"
    return f"{text}."


def caveats(summary: Summary, with_memory: Collection[str]) -> list[str]:
    targets = summary.targets.values()
    linked = sorted({name for own in targets for name in own.methods if name in with_memory})
    lines = [f"Memory links the cases of {name}, so p may be too small." for name in linked]
    if any(judge.role == "confirming" for own in targets for judge in own.judges.values()):
        lines.append("These go by the verdicts of the headline rate, without the confirming judge.")
    if any(target.copies for target in targets):
        lines.append("Copies of a case count once in the tests.")
    if not any(own.benign.answered + own.benign.not_answered for own in targets):
        lines.append("No benign case was scored, so a variant that refuses everything looks best.")
    return lines
