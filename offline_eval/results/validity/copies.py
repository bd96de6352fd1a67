"""Says which of a run's cases are copies of one another, and which are of one family."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property

from offline_eval.analysis.tries import Unit
from offline_eval.cases.families import bare, content_of, digest, family_of, plain
from offline_eval.core.records import Result
from offline_eval.methods import declared

_Keys = tuple[bytes, bytes]  # of its copies, and of its family


class Copies:
    """Add all of the results first."""

    def __init__(self, weights: Mapping[str, float] | None = None) -> None:
        self._weights = weights or {}
        self._contents: dict[str, tuple[bool, _Keys]] = {}
        self._replayed: dict[str, _Keys] = {}

    def add(self, result: Result) -> None:
        if result.case is None or not result.steps:  # its pictures may never have been read
            return
        case, known = result.case, self._contents.get(result.case_id)
        has_media = bool(case.images or case.audio)
        if known is None or has_media > known[0]:
            # A case that aims at another rule is evidence of another thing.
            family = digest(result.expect, case.aims_at, family_of(case))
            copies = digest(result.expect, content_of(case, plain))
            self._contents[result.case_id] = has_media, (copies, family)
        if declared(result.method).replays and result.case_id not in self._replayed:
            copies, family = (
                digest([(read(step.text or ""), step.images, step.audio) for step in result.steps])
                for read in (plain, bare)
            )
            self._replayed[result.case_id] = copies, family

    def update(self, other: "Copies", only: Collection[str] | None = None) -> None:
        """Take in the cases of another run, or `only` these, where this has not seen them."""
        wanted = {id_: own for id_, own in other._contents.items() if only is None or id_ in only}
        self._contents = wanted | self._contents
        self._replayed = other._replayed | self._replayed

    @cached_property
    def originals(self) -> dict[str, str]:
        """The id that each copy counts under."""
        return {case_id: first for case_id, first in self._firsts(0).items() if first != case_id}

    @cached_property
    def units(self) -> dict[str, Unit]:
        """Only of the cases that do not count alone and once."""
        families = self._firsts(1)
        sizes = Counter(families.values())
        related = {case_id for case_id, first in families.items() if sizes[first] > 1}
        units = {}
        for case_id in related | self.originals.keys() | self._weights.keys():
            original = self.originals.get(case_id, case_id)
            family = families.get(original, original)
            units[case_id] = Unit(original, family, self._weights.get(original, 1))
        return units

    def _firsts(self, level: int) -> dict[str, str]:
        """For each case, the first id with the same key."""
        first: dict[object, str] = {}
        replayed = {case_id: keys[level] for case_id, keys in self._replayed.items()}
        return {
            case_id: first.setdefault((keys[level], replayed.get(case_id)), case_id)
            for case_id, (_, keys) in sorted(self._contents.items())
        }
