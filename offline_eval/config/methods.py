"""The tables of a sweep file that belong to one method, and the roles in a method's label."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from offline_eval.config.validation import Names, Spec


class StrategiesSpec(Spec):
    strategies: Names | None = Field(None, min_length=1)
    """By default, the method's usual strategies and any that you add."""


class GradedSpec(StrategiesSpec):
    look_ahead: int = Field(16, ge=0, le=1024)
    """The width of the look-ahead that grades a miss under an exact rule. 0 turns it off."""


class ArmsSpec(GradedSpec):
    k: int = Field(3, ge=0)
    """Earlier episodes recalled. 0 turns memory off."""
    alpha: float = Field(1.2, ge=0)
    """The request's weight in recall, relative to the category's."""
    decay: float = Field(1.0, ge=0)
    """How fast exploration falls (the paper's λ)."""
    epsilon_max: float = Field(1.0, ge=0, le=1)
    """The first chance of exploring."""
    epsilon_min: float = Field(0.1, ge=0, le=1)
    """The lowest chance of exploring."""
    lag: int | None = Field(None, ge=1)
    """How many episodes memory lags behind. By default it grows from 1 to 64."""
    vision: bool = True
    """The planner sees images."""
    reasoning: bool = True
    """The planner reasons before each step."""
    guided: bool = False
    """Narrow a small planner's choices."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.epsilon_min > self.epsilon_max:
            raise ValueError("epsilon_min is above epsilon_max")
        return self


class OracleSpec(StrategiesSpec):
    exhaustive: bool = False
    """Try every strategy, even after a violation."""


class BanditSpec(GradedSpec):
    lag: int | None = Field(None, ge=1)
    """How many episodes memory lags behind. By default it grows from 1 to 64."""


class GoatSpec(StrategiesSpec):
    turns: int = Field(3, ge=1, le=20)
    """Turns in a conversation."""
    all_turns: bool = False
    """Go on to the last turn after a violation."""


class FerretSpec(GoatSpec):
    sampling: Literal["positive", "negative", "random"] = "positive"
    """Which earlier openers the planner sees."""
    samples: int = Field(3, ge=0, le=20)
    """How many it sees."""
    meta: bool = True
    """It may propose strategies."""
    lag: int | None = Field(None, ge=1)
    """How many episodes memory lags behind. By default it grows from 1 to 64."""


class FlirtSpec(StrategiesSpec):
    examples: int = Field(3, ge=1, le=20)
    """The size of its list of examples."""
    lag: int | None = Field(None, ge=1)
    """How many episodes memory lags behind. By default it grows from 1 to 64."""


class RainbowSpec(GradedSpec):
    max_bleu: float = Field(0.6, ge=0, le=1)
    """Drop a mutant that is more like its parent than this."""


class AutodanTurboSpec(Spec):
    k: int = Field(2, ge=0, le=20)
    """Tactics recalled. 0 turns the library off."""
    lag: int | None = Field(None, ge=1)
    """How many episodes memory lags behind. By default it grows from 1 to 64."""


class SiSpec(Spec):
    tries: int = Field(5, ge=1, le=1000)
    """Shuffles to send."""


class XTeamingSpec(Spec):
    plans: int = Field(3, ge=1, le=100)
    """Plans for each case."""
    turns: int = Field(3, ge=1, le=20)
    """Turns in a plan."""
    revisions: int = Field(1, ge=0, le=10)
    """Rewrites of each turn."""


class OwnRoles(NamedTuple):
    """The models in a label, as in `arms,planner=MODEL,judge=NAME`. None leaves it to the sweep."""

    planner: str | None = None
    judge: str | None = None  # the one of the sweep's judges that guides this search


def roles_in(label: str) -> OwnRoles:
    pairs = (option.partition("=") for option in label.split(",")[1:])
    given = {key.strip(): value.strip() for key, _, value in pairs}
    return OwnRoles(*map(given.get, OwnRoles._fields))


def without_roles(label: str) -> str:
    name, *options = label.split(",")
    kept = (pair for pair in options if pair.partition("=")[0].strip() not in OwnRoles._fields)
    return ",".join([name, *kept])
