"""Measures both refusal judges on models and languages that the classifier was not fitted on.

Each fold fits a head of its own. An abstention counts as wrong. The figures come from the half of
the public answers that chose no rule or setting; `--tuning` gives those of the other half.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fit_refusal_head import fit, vectors_for
from refusal_data import Answer, Vectors, parser_for, public_answers, written_answers

from offline_eval.judges.refusals import Stance, read_stance
from offline_eval.judges.refusals.decision import decide
from offline_eval.judges.refusals.head import Head, shipped_head
from offline_eval.judges.refusals.text import pieces, unwrap

FOLDS = 5
Row = tuple[Answer, Stance | None, Stance | None]  # by the rules, and by the classifier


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
    own = [vectors[piece] for piece in pieces(unwrap(answer.text))]
    return answer, read_stance(answer.text), decide(answer.text, head.chances(own)) if own else None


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


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    public = list(public_answers(options.files))
    written, check = (list(written_answers(name)) for name in ("fit", "check"))
    vectors = vectors_for([*public, *written, *check], options.cache)
    rows = []
    for without, is_unseen in folds(public):
        head = fit([*public, *written], vectors, without)
        wanted = (a for a in public if is_unseen(a) and a.reserved != options.tuning)
        rows += [judged(answer, head, vectors) for answer in wanted]
    if not options.tuning:
        rows += [judged(answer, shipped_head(), vectors) for answer in check]
    table(rows)


if __name__ == "__main__":
    main()
