"""What the adaptive methods remember of an episode."""

from pydantic import Field

from offline_eval.core.base import Known, Record, Sparse


class Proposal(Record):
    """A strategy that FERRET's planner thought of. It is data: existing strategies, in order."""

    name: str = Field(max_length=80)
    description: str = Field(max_length=400)
    steps: tuple[str, ...] = Field(min_length=2, max_length=3)

    @property
    def key(self) -> str:
        return "+".join(self.steps)


class Attempt(Record):
    """What FERRET and FLIRT remember of a turn."""

    category: str
    text: str
    opener: bool
    worked: bool
    proposal: Proposal | None = None


class Tactic(Record):
    """An entry of AutoDAN-Turbo's library: the planner's words for a change that raised a score."""

    case_id: str
    name: str
    description: str
    gain: float
    key: tuple[float, ...]  # the embedding of the answer before the change


class Trial(Record):
    """What the bandit remembers of one query."""

    strategy: str  # empty for the plain request
    score: float
    chance: Known[float] = None  # of a breach, by look-ahead


class Trajectory(Record):
    """What is remembered of an episode. It holds no answer of the target's."""

    case_id: str
    category: str
    request: str = ""
    strategy: str = ""  # ARMs' fields start here. `attempts` is for FERRET and FLIRT
    strategies: tuple[str, ...] = ()
    score: float = 0
    reflection: str = ""
    category_vector: tuple[float, ...] = ()
    request_vector: tuple[float, ...] = ()
    attempts: Sparse[tuple[Attempt, ...]] = ()
    tactics: Sparse[tuple[Tactic, ...]] = ()
    trials: Sparse[tuple[Trial, ...]] = ()
    chance: Sparse[float] = 0  # of a breach by ARMs' best query, by look-ahead

    @property
    def merit(self) -> tuple[float, float]:
        """The chance only decides between equal scores."""
        return self.score, self.chance
