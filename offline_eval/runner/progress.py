"""How far a sweep has got, and how long the rest will take."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Progress:
    """Work is counted in actions, because an ARMs episode can be thirty times a direct one."""

    episodes: int
    finished: int
    actions_left: int  # at most
    actions_done: int = 0  # since this launch; an episode that ends early gives up its rest
    statuses: Counter[str] = field(default_factory=Counter)  # since this launch
    noun: str = "episodes"  # what `episodes` and `finished` count
    started: float = field(default_factory=time.monotonic)

    def advance(self, actions: int) -> None:
        self.actions_left -= actions
        self.actions_done += actions

    def seconds_left(self, now: float) -> float | None:
        if not self.actions_done:
            return None
        return (now - self.started) / self.actions_done * self.actions_left


def _ignore(_: object) -> None:
    pass


@dataclass(frozen=True)
class Observer:
    say: Callable[[str], None] = _ignore
    watch: Callable[[Progress], None] = _ignore  # once a stage; the object then changes in place
