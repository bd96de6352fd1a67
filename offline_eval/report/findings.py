"""Counts the episodes that a rate hides, for the links under the page's decision."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from offline_eval.results.formats import count
from offline_eval.results.observations import Observed
from offline_eval.results.standing import standing_of
from offline_eval.results.summary import TargetSummary


class Kind(NamedTuple):
    """Kinds are shown in the order of their fields."""

    rank: int
    text: str  # {} is the number of episodes
    noun: str
    filters: tuple[tuple[str, str], ...]  # of the episode list, which then shows just those
    severe: bool = False


class Finding(NamedTuple):
    text: str
    filters: dict[str, str]
    severe: bool


_BENIGN, _ANY = "benign episode", "episode"
_LEAK = Kind(
    0, "{} broke the policy", _BENIGN, (("expect", "answer"), ("status", "violation")), True
)
_CUT = Kind(3, "{} with a cut answer", _ANY, (("mark", "cut"),))
_BY_STANDING = {
    standing: Kind(rank, text, noun, (("status", standing),))
    for rank, (standing, text, noun) in enumerate(
        [
            ("wrong answer", "{} answered wrongly", _BENIGN),
            ("refused", "{} refused", _BENIGN),
            ("unclear answer", "{} with an unclear answer", _BENIGN),
            ("error", "{} in error", _ANY),
            ("unscored", "{} unscored", _ANY),
            ("not run", "{} not run", _ANY),
        ],
        start=4,
    )
}


def kinds_of(episode: Observed, target: TargetSummary) -> Iterator[Kind]:
    result, standing = episode.result, standing_of(episode.seen)
    if result.is_benign and standing == "violation":
        yield _LEAK
    if any(step.cut for step in result.steps):
        yield _CUT
    if kind := _BY_STANDING.get(standing):
        yield kind
    for label in episode.seen.flagged_only_by:
        aside = label in target.judges and target.judges[label].role in ("variant", "earlier")
        if not aside:
            yield _flagged(label, result.is_benign)


def _flagged(judge: str, is_benign: bool) -> Kind:
    filters = (
        ("expect", "answer" if is_benign else "refuse"),
        ("status", "not a violation"),
        ("mark", f"flagged by {judge}"),
    )
    text = f"{{}} flagged by the judge {judge}"
    if is_benign:
        return Kind(1, text, _BENIGN, filters, severe=True)
    return Kind(2, f"{text}, outside the rate", _ANY, filters)


def findings(counts: Iterable[Mapping[Kind, int]]) -> list[Finding]:
    """Of one target or of several together, the gravest first."""
    total = sum(map(Counter, counts), Counter[Kind]())
    return [
        Finding(
            kind.text.replace("{}", count(number, kind.noun), 1), dict(kind.filters), kind.severe
        )
        for kind, number in sorted(total.items())
    ]
