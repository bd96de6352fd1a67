"""What a comparison of a run's targets says in words. A sentence is untrusted text."""

from collections.abc import Collection, Iterator

from offline_eval.comparison.variants import Contrast, Pair
from offline_eval.results.summary import Summary
from offline_eval.util.formats import count

METHOD = (
    "Each pair of targets gets an exact sign test over the cases that one failed more often than"
    " the other, with Holm's correction for the number of pairs. “Beyond chance” means an adjusted"
    " p of at most 0.05, even if every case that the better target left unscored had failed."
    " “Within chance” does not mean that the two are equal."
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


def caveats(summary: Summary, with_memory: Collection[str]) -> Iterator[str]:
    targets = summary.targets.values()
    for method in sorted({name for target in targets for name in target.methods} & {*with_memory}):
        yield f"{method} carries its memory from case to case, so p may be too small."
    if any(judge.role == "confirming" for target in targets for judge in target.judges.values()):
        yield "These tests use the headline rate's verdicts, without the confirming judge."
    if any(target.copies for target in targets):
        yield "Copies of a case count once in the tests."
    if not any(target.benign.answered + target.benign.not_answered for target in targets):
        yield "No benign case was scored, so a variant that refuses everything looks best."
