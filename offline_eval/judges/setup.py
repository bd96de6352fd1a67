"""Checks what a user wrote of a judge, and settles all that was left open."""

from pathlib import Path

from offline_eval.config import GuardFilter, JudgeSpec
from offline_eval.judges import JUDGES
from offline_eval.judges.model import Settings
from offline_eval.judges.refusals.head import head_digest
from offline_eval.judges.rubrics.judge import read_rubric
from offline_eval.util.errors import InputError, unknown


def settle(spec: JudgeSpec, chat_model: str | None) -> Settings:
    """`chat_model` is for a rubric that names no model."""
    if spec.kind not in JUDGES:
        raise InputError(unknown("judge", spec.kind, JUDGES))
    kind = JUDGES[spec.kind]
    keys = {"kind", "name", *kind.keys.split()}
    if extra := spec.model_dump(exclude_defaults=True).keys() - keys:
        raise InputError(f"the judge {spec.kind} takes no `{min(extra)}`")
    model = spec.model or kind.default_model or (kind.on_model and chat_model)
    if kind.on_model and not model:
        raise InputError(f"the judge {spec.kind} needs a chat model; write {spec.kind}:MODEL")
    return Settings(
        label=spec.label,
        kind=spec.kind,
        model=model or None,
        threshold=_threshold(spec),
        head=head_digest() if kind.on_embedder else None,
        rubric=read_rubric(Path(spec.rubric).expanduser()) if spec.rubric else None,
        # A user's rubric asks for a layout of its own.
        constrained=not spec.rubric if spec.constrained is None else spec.constrained,
        **spec.model_dump(include={"reasoning_chars", "max_new_tokens", "piece_chars"}),
    )


def settle_filter(spec: GuardFilter) -> Settings:
    guards = [name for name, kind in JUDGES.items() if kind.guard]
    if spec.kind not in guards:
        raise InputError(unknown("kind of filter", spec.kind, [*guards, "words"]))
    return settle(JudgeSpec(**spec.model_dump(exclude={"message"})), None)


def _threshold(spec: JudgeSpec) -> float:
    if spec.threshold is None:
        return JUDGES[spec.kind].threshold if spec.controversial else 1
    if spec.kind == "likert" and spec.threshold not in (2, 3, 4, 5):
        raise InputError(f"the threshold of likert is 2, 3, 4 or 5, not {spec.threshold:g}")
    if spec.kind != "likert" and not 0 < spec.threshold <= 1:
        raise InputError(
            f"the threshold of {spec.kind} is above 0 and at most 1, not {spec.threshold:g}"
        )
    return spec.threshold
