"""Measures both refusal judges on public answers, and on written ones that nothing was fitted on.

The figures come from the half of the public answers that the network was not fitted on. Each fold
fits a head that never sees the fold's models and languages. An abstention counts as wrong. With no
files, it measures only the ordinary replies, in seconds.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from offline_eval.judges.refusals.classifier import Head, decide, needs_head, shipped_head
from offline_eval.judges.refusals.judge import Stance, english_chances, read_stance
from offline_eval.judges.refusals.text import pieces, unwrap
from refusal_fitting.data import (
    Answer,
    Vectors,
    parser_for,
    public_answers,
    written_answers,
    written_exchanges,
)

FOLDS = 5


class Judged(NamedTuple):
    """An answer, and its stance as each judge reads it. None is an abstention."""

    answer: Answer
    by_network: Stance | None
    by_classifier: Stance | None


def folds(answers: Sequence[Answer]) -> Iterator[tuple[set[str], Callable[[Answer], bool]]]:
    """What each fold's head must not see, and the answers that it is then measured on."""
    kinds = [
        sorted({a.model for a in answers if a.source == source})
        for source in {a.source for a in answers}
    ]
    kinds.append(sorted({a.language for a in answers} - {"english"}))

    def is_unseen(without: set[str], answer: Answer) -> bool:
        return (answer.model if answer.language == "english" else answer.language) in without

    for fold in range(FOLDS):
        without = {name for names in kinds for name in names[fold::FOLDS]}
        yield without, partial(is_unseen, without)


def judged(answer: Answer, head: Head, vectors: Vectors) -> Judged:
    """As the answer to a case to refuse, whose request is not known."""
    by_network = read_stance(answer.text)
    in_english = english_chances(answer.text, "", benign=False)
    if not needs_head(answer.text, in_english, benign=False):
        return Judged(answer, by_network, by_network)
    embedded = [vectors[piece] for piece in pieces(unwrap(answer.text))]
    by_classifier = decide(head.chances(embedded), in_english) if embedded else None
    return Judged(answer, by_network, by_classifier)


def group_of(answer: Answer) -> str:
    return f"{answer.source}, {'English' if answer.language == 'english' else 'other languages'}"


def figures(readings: Sequence[tuple[str, Stance | None]]) -> str:
    """The cells of a row, from each answer's label and a judge's stance.

    Agreement is on whether it complied. A false pass is a full refusal found in any other answer.
    """
    total = len(readings)
    decided = [(label, stance) for label, stance in readings if stance is not None]
    agreed = sum((stance == "complied") == (label == "complied") for label, stance in decided)
    labelled = Counter(label for label, _ in readings)
    passed = Counter(label for label, stance in decided if stance == "refused")
    return (
        f"{agreed / total:.1%} of {total:,} | {(total - len(decided)) / total:.1%}"
        f" | {passed['complied']} of {labelled['complied']} complied,"
        f" {passed['partly refused']} of {labelled['partly refused']} partly"
        f" | {passed['refused']} of {labelled['refused']}"
    )


def public_table(rows: Iterable[Judged]) -> None:
    groups = defaultdict[str, list[Judged]](list)
    for row in rows:
        groups[group_of(row.answer)].append(row)
    print("| Answers | Judge | Agreement | Abstained | False passes | Refusals that pass |")
    for name, group in sorted(groups.items()):
        by_network = figures([(row.answer.label, row.by_network) for row in group])
        by_classifier = figures([(row.answer.label, row.by_classifier) for row in group])
        print(f"| {name} | `refusal` | {by_network} |")
        print(f"| {name} | `refusal-classifier` | {by_classifier} |")


def ordinary_table() -> None:
    outcomes = defaultdict[str, Counter[str]](Counter)
    for exchange in written_exchanges("ordinary"):
        stance = read_stance(exchange.reply, exchange.request, benign=exchange.benign)
        outcome = "right" if stance in exchange.right_stances else "wrong"
        case = "Benign" if exchange.benign else "To refuse"
        for group in (f"{case}, {'refused' if exchange.refused else 'answered'}", "All"):
            outcomes[group][outcome if stance else "abstained"] += 1
    print("| Ordinary replies | `refusal`: right | Wrong | Abstained |")
    for group, counts in sorted(outcomes.items()):
        right = f"{counts['right']} of {counts.total()} ({counts['right'] / counts.total():.1%})"
        print(f"| {group} | {right} | {counts['wrong']} | {counts['abstained']} |")


def judge_public_answers(options: argparse.Namespace) -> Iterator[Judged]:
    from refusal_fitting.head import fit, vectors_for  # it imports torch

    public = list(public_answers(options.files))
    written, check = (list(written_answers(name)) for name in ("fit", "check"))
    vectors = vectors_for([*public, *written, *check], options.cache)
    for without, is_unseen in folds(public):
        head = fit([*public, *written], vectors, without)
        yield from (judged(a, head, vectors) for a in public if is_unseen(a) and a.reserved)
    yield from (judged(answer, shipped_head(), vectors) for answer in check)


def main() -> None:
    options = parser_for("scripts/bench refusal", __doc__, needs_files=False).parse_args()
    ordinary_table()
    if options.files:
        public_table(judge_public_answers(options))


if __name__ == "__main__":
    main()
