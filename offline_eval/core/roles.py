"""What a model is used for in a run."""

from typing import Self

_NOT_CHAT = (
    "embedder",
    "refusal embedder",
    "image embedder",
    "image model",
    "image classifier",
    "transcriber",
)


class Role(str):
    """A kind, such as `target`, and a label where a run can have several of that kind.

    It equals its name, such as "target llava", which is how a run's files store it.
    """

    kind: str
    label: str

    def __new__(cls, kind: str, label: str = "") -> Self:
        role = super().__new__(cls, f"{kind} {label}" if label else kind)
        role.kind, role.label = kind, label
        return role

    @property
    def is_target(self) -> bool:
        return self.kind == "target"

    @property
    def is_chat(self) -> bool:
        return self.kind not in _NOT_CHAT


def planner_role(model: str | None) -> Role:
    """The sweep's planner, or the one that a method names for itself."""
    return Role("planner", model or "")


PLANNER, SCREENER, WRITER = Role("planner"), Role("screener"), Role("writer")
RULE_JUDGE = Role("judge", "of rules")  # it reads the definitions of a sweep's rules
EMBEDDER, REFUSAL_EMBEDDER, CLIP, IMAGE_MODEL, CLASSIFIER, TRANSCRIBER = map(Role, _NOT_CHAT)
