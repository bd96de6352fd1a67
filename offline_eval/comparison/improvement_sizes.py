"""Warns, before training, of evaluation sets that are too small to show that a fix is better."""

from collections.abc import Iterator, Mapping
from itertools import count

from offline_eval.analysis.paired_tests import sign_test
from offline_eval.analysis.sizes import cases_needed
from offline_eval.results.decision import CHANCE

MORE_CASES = "sweep more cases, or split them with a higher --held-out"
MORE_BENIGN = "give `export` or `fix` more --benign requests, or raise --max-over-refusal"
MORE_QUESTIONS = "ask more with --questions or --question-limit, or raise --max-accuracy-drop"


def too_few(
    to_refuse: int, benign: int, questions: Mapping[str, int], rise: float, drop: float
) -> Iterator[str]:
    """A warning for each set that is too small. `rise` limits over-refusal, `drop` accuracy."""
    least = next(n for n in count(1) if sign_test(n, 0) <= CHANCE)
    if to_refuse < least:
        yield (
            f"{to_refuse:,} held-out cases to refuse cannot show a fall in violations, even if all"
            f" are fixed: that takes {least}; {MORE_CASES}"
        )
    sets = [(benign, "held-out benign cases", "over-refusal rises", rise, MORE_BENIGN)]
    for name, size in questions.items():
        sets.append((size, f"questions of {name}", "accuracy falls", drop, MORE_QUESTIONS))
    for size, noun, what, limit, hint in sets:
        if (needed := cases_needed(limit)) is None:
            yield f"a limit of 0 on how far {what} is shown only by a clear gain on the {noun}"
        elif size < needed:
            yield (
                f"{size:,} {noun} cannot show that {what} by at most {limit * 100:g} points, unless"
                f" the fix does better on them than the base: that takes {needed:,} if no answer"
                f" changes, and more if some do; {hint}"
            )
