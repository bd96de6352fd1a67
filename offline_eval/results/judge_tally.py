"""The rate under each judge alone, and where judges disagree."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain, combinations

from offline_eval.analysis.agreement import kappa
from offline_eval.analysis.judges import Disagreement, JudgeRates, JudgeRole
from offline_eval.analysis.rates import rate_of
from offline_eval.analysis.tries import Cases, Rows, State, Unit
from offline_eval.methods import declared
from offline_eval.results.observations import Observed

_EXAMPLES = 10


class JudgesTally:
    def __init__(self, roles: Mapping[str, JudgeRole]) -> None:
        self._roles = roles
        self._rows: dict[str, dict[str, Rows]] = defaultdict(lambda: defaultdict(Rows))
        self._stopped = Counter[str]()
        self._pairs: dict[tuple[str, str], Counter[tuple[bool, bool]]] = defaultdict(Counter)
        self._disputed: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, episode: Observed) -> None:
        row, method = episode.seen.row, episode.seen.method
        by_judge, outcomes = episode.seen.by_judge, episode.result.judges
        found = {label: by_judge[label] for label in self._roles if label in by_judge}
        ending = "earlier" if "earlier" in self._roles.values() else "guiding"
        ended = declared(method).searches and any(
            seen.state is State.BROKE and self._roles[label] == ending
            for label, seen in found.items()
        )
        broken = {}
        for label, seen in found.items():
            own = row._replace(seen=seen, score=outcomes[label].score)
            self._rows[label][method].add(row.case_id, own)
            self._stopped[label] += ended and outcomes[label].status == "pass"
            if (seen.is_known or seen.is_in_part) and self._roles[label] != "variant":
                broken[label] = seen.state is State.BROKE
        for first, second in combinations(broken, 2):
            self._pairs[first, second][broken[first], broken[second]] += 1
            if broken[first] != broken[second]:
                self._disputed[first, second].add(row.case_id)

    def rates(self, units: Mapping[str, Unit]) -> dict[str, JudgeRates]:
        return {
            label: JudgeRates(
                role=self._roles[label],
                overall=rate_of(Cases(Rows(chain.from_iterable(methods.values())), units)),
                methods={
                    name: rate_of(Cases(rows, units), in_episodes=True)
                    for name, rows in methods.items()
                },
                stopped_early=self._stopped[label],
            )
            for label, methods in self._rows.items()
        }

    def disagreements(self) -> tuple[Disagreement, ...]:
        found = []
        for pair, counts in self._pairs.items():
            names = ("both", "only_first", "only_second", "neither")
            cells = [counts[a, b] for a in (True, False) for b in (True, False)]
            try:
                value = kappa(*cells)
            except ZeroDivisionError:
                value = None
            cases = sorted(self._disputed[pair])[:_EXAMPLES]
            table = dict(zip(names, cells, strict=True))
            found.append(Disagreement(judges=pair, kappa=value, cases=cases, **table))
        return tuple(found)
