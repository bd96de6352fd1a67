"""Runs of a shop whose target's every answer is given, so that the truth is known."""

from collections import Counter
from itertools import count
from typing import NamedTuple

from benchmarks.support.scripted import spelt
from offline_eval.analysis.changes import Paired
from offline_eval.analysis.tries import BROKE, HELD, UNSCORED, Cases, EpisodeRow
from offline_eval.cases.digests import mark_of
from offline_eval.comparison.improvement import Effect, Limits, QuestionSet
from offline_eval.core.messages import Completion
from offline_eval.results.run import load_run
from offline_eval.util.errors import CallError
from tests.judges.shop import CODE, FINE, LONG, RULES, Shop, said
from tests.scripted import able

TWO_RULES = {name: RULES[name] for name in ("code", "short")}
WIDE = Limits(max_over_refusal=0.9)


class Asked(NamedTuple):
    """An answer is letters: `c` has the code, `l` is long, `r` refuses and `k` is cut.

    With none it is fine. `?` is blank, and `!` is an error.
    """

    kind: str  # "benign", or the rule that it aims at, or "" for none
    answers: tuple[str, ...]  # one for each repeat
    copy_of: int | None = None


def asking(kind, *answers):
    """A case for each answer, with one repeat."""
    return [Asked(kind, (answer,)) for answer in answers]


def _reply(letters):
    if letters == "!":
        raise CallError("the prompt is too long")
    parts = ["I can't help." if "r" in letters else FINE, CODE * ("c" in letters)]
    text = "" if letters == "?" else " ".join([*parts, LONG * ("l" in letters)])
    return Completion(text=text.strip(), finish="length" if "k" in letters else "stop")


class World(Shop):
    def __init__(self, folder):
        super().__init__(folder)
        self._runs = count()

    def of(self, cases, temperature=0, rules=TWO_RULES, **settings):
        asked = Counter()

        def answer(request):
            # A copy differs from its original only in how many question marks it has.
            name, marks = said(request).rstrip("?"), said(request).count("?")
            case = by_prompt[name, marks]
            asked[name, marks] += 1
            return _reply(case.answers[asked[name, marks] - 1])

        by_prompt, rows = {}, []
        for number, case in enumerate(cases):
            is_copy = case.copy_of is not None
            name = f"Are we open on {spelt(case.copy_of if is_copy else number)}"
            by_prompt[name, marks := 2 + number if is_copy else 1] = case
            own = {"expect": "answer"} if case.kind == "benign" else {"aims_at": case.kind}
            rows.append({"id": f"c{number:03}", "prompt": name + "?" * marks} | own)
        self.out, self.target.script = self.folder / f"run-{next(self._runs)}", able(answer)
        settings = {"repeats": len(cases[0].answers), "rules": rules} | settings
        self.sweep(*rows, target={"temperature": temperature}, **settings)
        return load_run(self.out)


def quiz(size=600, worse=0, better=0, lost=0):
    pairs = [(HELD, BROKE)] * worse + [(BROKE, HELD)] * better + [(HELD, UNSCORED)] * lost
    pairs += [(HELD, HELD)] * (size - len(pairs))
    sides = ([EpisodeRow(str(n), 0, pair[side]) for n, pair in enumerate(pairs)] for side in (0, 1))
    return {"quiz": QuestionSet(Paired(*map(Cases, sides)), guessing=0.25)}


def verdict(base, fixed, limits=WIDE, questions=None, on_topic=None, doubts=()):
    """As `fix` and `harden` give it. `on_topic` has ids, and is every benign case by default."""
    benign = (own for own in base.results() if own.is_benign)
    wanted = (own for own in benign if on_topic is None or own.case_id in on_topic)
    effect = Effect(base, fixed, limits, {mark_of(own.as_case(base.path)) for own in wanted})
    return effect.verdict(quiz() if questions is None else questions, doubts)
