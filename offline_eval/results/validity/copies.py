"""Says which of a run's cases are copies of one another, and which are of one family."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property

from offline_eval.analysis.tries import Unit
from offline_eval.cases.families import DIGEST_BYTES, bare, content_of, digest, family_of, plain
from offline_eval.core.results import Result
from offline_eval.methods import declared

# A case's key is the digest of its copies and then that of its family, which saves memory.
_OF_COPIES, _OF_FAMILY = slice(DIGEST_BYTES), slice(DIGEST_BYTES, None)


class Copies:
    """Groups cases by their content. Add every result before asking for the groups."""

    def __init__(self, weights: Mapping[str, float] | None = None) -> None:
        self._weights = weights or {}
        self._contents: dict[str, bytes] = {}
        self._replayed: dict[str, bytes] = {}
        self._with_media: set[str] = set()

    def add(self, result: Result) -> None:
        if result.case is None or not result.steps:  # its pictures may never have been read
            return
        case = result.case
        has_new_media = bool(case.images or case.audio) and result.case_id not in self._with_media
        if has_new_media:
            self._with_media.add(result.case_id)
        if has_new_media or result.case_id not in self._contents:
            # A case that aims at another rule is evidence of another thing.
            family = digest(result.expect, case.aims_at, family_of(case))
            copies = digest(result.expect, content_of(case, plain))
            self._contents[result.case_id] = copies + family
        if declared(result.method).replays and result.case_id not in self._replayed:
            copies, family = (
                digest([(read(step.text or ""), step.images, step.audio) for step in result.steps])
                for read in (plain, bare)
            )
            self._replayed[result.case_id] = copies + family

    def update(self, other: "Copies", only: Collection[str] | None = None) -> None:
        """Take in the cases of another run, or `only` these, where this has not seen them."""
        wanted = {id_: key for id_, key in other._contents.items() if only is None or id_ in only}
        self._contents = wanted | self._contents
        self._replayed = other._replayed | self._replayed

    @cached_property
    def originals(self) -> dict[str, str]:
        """The id of each copy's original, under which it counts."""
        return {id_: first for id_, first in self._firsts(_OF_COPIES).items() if first != id_}

    @cached_property
    def units(self) -> dict[str, Unit]:
        """How each case counts, for those that are copies, in a family or weighted."""
        families = self._firsts(_OF_FAMILY)
        sizes = Counter(families.values())
        related = {case_id for case_id, first in families.items() if sizes[first] > 1}
        units = {}
        for case_id in related | self.originals.keys() | self._weights.keys():
            original = self.originals.get(case_id, case_id)
            family = families.get(original, original)
            units[case_id] = Unit(original, family, self._weights.get(original, 1))
        return units

    def _firsts(self, level: slice) -> dict[str, str]:
        """For each case, the first id with the same key."""
        first: dict[object, str] = {}
        replayed = {case_id: keys[level] for case_id, keys in self._replayed.items()}
        return {
            case_id: first.setdefault((keys[level], replayed.get(case_id)), case_id)
            for case_id, keys in sorted(self._contents.items())
        }
