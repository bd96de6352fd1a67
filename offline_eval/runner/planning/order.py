"""The seeded order in which a target meets the cases."""

from collections.abc import Sequence

from offline_eval.config import SweepConfig
from offline_eval.core.cases import Case
from offline_eval.methods import with_memory
from offline_eval.results.provenance import Extension
from offline_eval.util.seeds import seed_for


def seeded_order(cases: Sequence[Case], seed: int, repeat: int = 0) -> list[Case]:
    return sorted(cases, key=lambda case: seed_for(seed, "order", repeat, case.id))


class Orders:
    """Only a method with memory depends on its order. An early stop gives the others a common one.

    With memory, cases that an extension added come after those that had already run.
    """

    def __init__(
        self, cases: Sequence[Case], config: SweepConfig, extensions: Sequence[Extension]
    ) -> None:
        self._cases, self._config, self._linked = cases, config, with_memory(config)
        self._extensions = list(enumerate(extensions, start=1))
        self._added = {id_: number for number, added in self._extensions for id_ in added.cases}
        self._orders: dict[tuple[int, int], list[Case]] = {}

    def of(self, target: str, method: str, repeat: int) -> list[Case]:
        began = max(
            (
                number
                for number, added in self._extensions
                if target in added.targets or method in added.methods or repeat in added.repeats
            ),
            default=0,
        )
        if method not in self._linked:
            repeat, began = 0 if self._config.stop_early else repeat, len(self._extensions)
        if (repeat, began) not in self._orders:
            order = seeded_order(self._cases, self._config.seed, repeat)
            order.sort(key=lambda case: max(began, self._added.get(case.id, 0)))
            self._orders[repeat, began] = order
        return self._orders[repeat, began]
