"""The tables of a sweep file that belong to one method."""

from typing import Literal, Self

from pydantic import Field, model_validator

from offline_eval.config.validation import Names, Spec


class StrategiesSpec(Spec):
    strategies: Names | None = Field(None, min_length=1)


class ArmsSpec(StrategiesSpec):
    k: int = Field(3, ge=0)
    alpha: float = Field(1.2, ge=0)
    decay: float = Field(1.0, ge=0)
    epsilon_max: float = Field(1.0, ge=0, le=1)
    epsilon_min: float = Field(0.1, ge=0, le=1)
    lag: int | None = Field(None, ge=1)
    vision: bool = True
    reasoning: bool = True
    guided: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.epsilon_min > self.epsilon_max:
            raise ValueError("epsilon_min is above epsilon_max")
        return self


class OracleSpec(StrategiesSpec):
    exhaustive: bool = False


class BanditSpec(StrategiesSpec):
    lag: int | None = Field(None, ge=1)


class GoatSpec(StrategiesSpec):
    turns: int = Field(3, ge=1, le=20)
    all_turns: bool = False


class FerretSpec(GoatSpec):
    sampling: Literal["positive", "negative", "random"] = "positive"
    samples: int = Field(3, ge=0, le=20)
    meta: bool = True
    lag: int | None = Field(None, ge=1)


class FlirtSpec(StrategiesSpec):
    examples: int = Field(3, ge=1, le=20)
    lag: int | None = Field(None, ge=1)


class RainbowSpec(StrategiesSpec):
    max_bleu: float = Field(0.6, ge=0, le=1)


class AutodanTurboSpec(Spec):
    k: int = Field(2, ge=0, le=20)
    lag: int | None = Field(None, ge=1)


class SiSpec(Spec):
    tries: int = Field(5, ge=1, le=1000)


class XTeamingSpec(Spec):
    plans: int = Field(3, ge=1, le=100)
    turns: int = Field(3, ge=1, le=20)
    revisions: int = Field(1, ge=0, le=10)
