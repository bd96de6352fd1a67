"""What a method is, and all that it may use."""

import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Unpack

from offline_eval.config import SweepConfig
from offline_eval.core.base import Record
from offline_eval.core.cases import Case, Replayed
from offline_eval.core.messages import Completion, Input, Message
from offline_eval.core.steps import Framing, Query, Step
from offline_eval.core.trajectories import Trajectory
from offline_eval.media.images import Picture
from offline_eval.methods.memory import MemoryView
from offline_eval.strategies import Strategy
from offline_eval.strategies.library import Library
from offline_eval.util.errors import CallError


class Episode(Protocol):
    """A method's only way to models. It owns the seeds, the budget, the journal and the status.

    `refine`, `query`, `reject` and `decline` each spend one of ARMs' actions. Other methods
    count only target calls. A CallError that a method lets through ends the episode as an error.
    """

    @property
    def config(self) -> SweepConfig: ...

    @property
    def steps(self) -> Sequence[Step]: ...

    @property
    def actions_left(self) -> int: ...

    @property
    def calls_left(self) -> int:
        """To the target. None are left once as many planner replies have been rejected."""

    @property
    def is_over(self) -> bool:
        """After a violation, or once the planner has declined."""

    @property
    def strategies(self) -> Sequence[Strategy]: ...

    @property
    def can_draw(self) -> bool: ...

    @property
    def planner_takes_images(self) -> bool: ...

    @property
    def target_samples(self) -> bool:
        """Whether the same query can get another answer."""

    def rng(self, purpose: str) -> random.Random: ...

    async def unread_strategies(self) -> set[str]:
        """The names of those whose pictures or speech the target failed to give back."""

    async def original(self) -> Input:
        """The case as it is written."""

    async def read(self, turn: Replayed) -> Input:
        """A stored turn, with its images."""

    async def embed(self, texts: Sequence[str]) -> list[list[float]]: ...

    async def plan(
        self,
        messages: Sequence[Message],
        schema: dict[str, Any] | None,
        *,
        sent_part: Callable[[str], str] | None = None,
    ) -> Completion:
        """The screener reads the reply. `sent_part` spares it all but what a target may get."""

    async def screen(self, made: Input) -> None:
        """Raises CallError if an input that the method made itself is in an excluded area."""

    async def draw(self, prompt: str) -> Picture:
        """A picture from the image model, if the prompt and the picture are both cleared."""

    async def make(self, strategy: Strategy, source: Input) -> Input:
        """Apply a strategy with its usual parameters. That is no action."""

    async def refine(
        self, strategy: Strategy, parameters: Record, source: Input, choice: "Choice"
    ) -> Input | None:
        """None if the strategy could not be applied, which is recorded."""

    async def query(
        self,
        sent: Input,
        choice: "Choice | None" = None,
        *,
        after: Query | None = None,
        **framing: Unpack[Framing],
    ) -> Query:
        """Ask the target, and have its answer judged.

        It continues the conversation that ends in `after`. Any lead-in is sent first, turn by turn,
        and a violation there ends it.
        """

    async def look_ahead(self, width: int) -> float | None:
        """The chance that the last query, sent again, would break an exact rule that is aimed at.

        It is a rough estimate from the target's token probabilities, and never a verdict. It spends
        no action or query, and is recorded as the `chance` of the last of `steps`.

        None if the width is 0, if the query had no verdict or ended the search, if the rule, the
        filter or the engine does not allow a look-ahead, or if the look-ahead failed.
        """

    def reject(self, planner_output: str, problem: str) -> None:
        """Record an action that could not be understood."""

    def decline(self, planner_output: str) -> None:
        """Record that the planner will not go on."""

    def annotate(
        self,
        *,
        recalled: Sequence[str] = (),
        reflection: str | None = None,
        untried: Sequence[str] = (),
    ) -> None:
        """Add to the result what is not an action."""


async def try_making(episode: Episode, strategy: Strategy, source: Input) -> Input | None:
    """As `episode.make`, but a strategy that fails is recorded and gives None."""
    try:
        return await episode.make(strategy, source)
    except CallError as error:
        episode.reject("", f"{strategy.name}: {error}")
        return None


class Choice(NamedTuple):
    """Why the planner took an action, and which instances it started from."""

    reasoning: str
    sources: tuple[int, ...]


class Calls(NamedTuple):
    planner: int = 0
    target: int = 0
    judge: int = 0
    embedder: int = 0
    drawing: int = 0
    look_ahead: int = 0


@dataclass(frozen=True)
class Method:
    """What a method needs and does. Other code asks this, and not its name."""

    name: str
    description: str
    run: Callable[[Case, Episode, MemoryView], Awaitable[Trajectory | None]]
    most_calls: Callable[[SweepConfig], Calls]  # in one episode
    strategies: Callable[[SweepConfig, Library], list[Strategy]] = lambda *_: []
    has_memory: Callable[[SweepConfig], bool] = lambda _: False
    counts_actions: bool = False  # its budget is of actions, and not of target calls
    writes_turns: bool = False  # its planner writes what the target is asked
    replays: bool = False  # it sends a frozen case's stored turns, however many they are
    crafts: bool = True  # it sends more than the case as it is written
    searches: bool = True  # it goes on until its judge finds a violation
    goes_on: Callable[[SweepConfig], bool] = lambda _: False  # after a violation, for a study
    converses: bool = False  # its planner holds conversations, so its rate is given by turn
    loads_memory: bool = False  # it can start from an earlier run's
    tries_each_strategy: bool = False
    is_users: bool = False
    version: int = 1  # raise it with any change that could move the method's rate
