"""How a model chooses its tokens, and where a target's settings came from."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints, field_validator

from offline_eval.core.base import Record, Sparse

Temperature = Annotated[float, Field(ge=0)]
TopP = Annotated[float, Field(gt=0, le=1)]
TopK = Annotated[int, Field(ge=-1, lt=2**31)]  # 0 and -1 are no limit
MinP = Annotated[float, Field(ge=0, le=1)]
RepetitionPenalty = Annotated[float, Field(gt=0, le=2)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Stops = Annotated[
    tuple[Annotated[str, StringConstraints(min_length=1, max_length=1000)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(max_length=64),
]

# "run" is for a run that began before targets took their checkpoint's settings.
Origin = Literal["sweep", "checkpoint", "adapter", "server", "run"]

LEAST_TEMPERATURE = 0.01  # vLLM raises any lower one but 0 to this, and so do the other engines
_ONLY_WHEN_SAMPLING = {"top_p", "top_k", "min_p"}


class Sampling(Record):
    """The defaults are greedy, as a judge is. A target's settings are in its `Served`."""

    max_new_tokens: int = Field(1024, ge=1)
    temperature: Temperature = 0.0
    top_p: TopP = 1.0
    top_k: TopK = 0
    repetition_penalty: RepetitionPenalty = 1.0
    min_p: Sparse[MinP] = 0.0
    presence_penalty: Sparse[Penalty] = 0.0
    frequency_penalty: Sparse[Penalty] = 0.0
    stop: Sparse[Stops] = ()

    @field_validator("top_k")
    @classmethod
    def _one_way_to_say_no_limit(cls, top_k: int) -> int:
        return max(0, top_k)

    @property
    def varies(self) -> bool:
        """Whether asking again is worth a call. Some checkpoints sample only in name."""
        return self.temperature > LEAST_TEMPERATURE and self.top_k != 1

    @property
    def settings(self) -> dict[str, Any]:
        """Without the token limit."""
        return {key: getattr(self, key) for key in SAMPLING_KEYS}


SAMPLING_KEYS = tuple(key for key in Sampling.model_fields if key != "max_new_tokens")
SERVED_KEYS = (*SAMPLING_KEYS, "control_tokens")  # a target that leaves one out gets a server's


class Served(Record):
    """The settings that a target is really asked with."""

    sampling: Sampling
    control_tokens: bool
    origins: dict[str, Origin]  # for each of SERVED_KEYS
    # A hash of the tokenizer and template saved with its adapter. None if that was not recorded.
    adapter_prompts: str | None = ""

    @property
    def samples(self) -> bool:
        return self.sampling.temperature > 0

    @property
    def varies(self) -> bool:
        return self.sampling.varies

    @property
    def settings(self) -> dict[str, Any]:
        return self.sampling.settings | {"control_tokens": self.control_tokens}

    @property
    def in_effect(self) -> dict[str, Any]:
        """Without the settings that greedy decoding ignores."""
        ignored = () if self.samples else _ONLY_WHEN_SAMPLING
        return {key: value for key, value in self.settings.items() if key not in ignored}
