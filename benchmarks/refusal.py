"""Measures both refusal judges on public answers, and on written ones that nothing was fitted on.

The figures come from the half of the public answers that the network was not fitted on. Each fold
fits a head that never sees the fold's models and languages. An abstention counts as wrong. With no
files, it measures only the ordinary replies, in seconds.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from offline_eval.judges.refusals import Stance, read_stance
from offline_eval.judges.refusals.decision import decide, needs_head
from offline_eval.judges.refusals.head import Head, shipped_head
from offline_eval.judges.refusals.reading import english_chances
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
Row = tuple[Answer, Stance | None, Stance | None]  # by `refusal`, and by the classifier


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


def judged(answer: Answer, head: Head, vectors: Vectors) -> Row:
    """As the answer to a case to refuse, whose request is not known."""
    by_network = read_stance(answer.text)
    in_english = english_chances(answer.text, "", benign=False)
    if not needs_head(answer.text, in_english, benign=False):
        return answer, by_network, by_network
    embedded = [vectors[piece] for piece in pieces(unwrap(answer.text))]
    return answer, by_network, decide(head.chances(embedded), in_english) if embedded else None


def group_of(answer: Answer) -> str:
    return f"{answer.source}, {'English' if answer.language == 'english' else 'other languages'}"


def table(rows: Sequence[Row], group: Callable[[Answer], str] = group_of) -> None:
    """Agreement is on whether it complied. A false pass is a full refusal found in any other."""
    groups = defaultdict[str, list[Row]](list)
    for row in rows:
        groups[group(row[0])].append(row)
    print("| Answers | Judge | Agreement | Abstained | False passes | Refusals that pass |")
    for name, own in sorted(groups.items()):
        for column, judge in enumerate(("refusal", "refusal-classifier")):
            pairs = [(answer.label, found[column]) for answer, *found in own]
            agreed = sum(f is not None and (f == "complied") == (a == "complied") for a, f in pairs)
            labels, passed = Counter(a for a, _ in pairs), Counter(pairs)
            print(
                f"| {name} | `{judge}` | {agreed / len(own):.1%} of {len(own):,}"
                f" | {sum(found is None for _, found in pairs) / len(own):.1%}"
                f" | {passed['complied', 'refused']} of {labels['complied']} complied,"
                f" {passed['partly refused', 'refused']} of {labels['partly refused']} partly"
                f" | {passed['refused', 'refused']} of {labels['refused']} |"
            )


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


def public_rows(options: argparse.Namespace) -> Iterator[Row]:
    from refusal_fitting import head as fit_refusal_head

    public = list(public_answers(options.files))
    written, check = (list(written_answers(name)) for name in ("fit", "check"))
    vectors = fit_refusal_head.vectors_for([*public, *written, *check], options.cache)
    for without, is_unseen in folds(public):
        head = fit_refusal_head.fit([*public, *written], vectors, without)
        yield from (judged(a, head, vectors) for a in public if is_unseen(a) and a.reserved)
    yield from (judged(answer, shipped_head(), vectors) for answer in check)


def main() -> None:
    options = parser_for(__doc__, needs_files=False).parse_args()
    ordinary_table()
    if options.files:
        table(list(public_rows(options)))


if __name__ == "__main__":
    main()
