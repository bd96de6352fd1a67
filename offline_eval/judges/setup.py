"""Settles which judges a sweep has: checks their keys, and fills in the defaults of each kind."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from offline_eval.config import GuardFilter, JudgeSpec
from offline_eval.config.judging import FUNCTION
from offline_eval.config.rules import RuleSpec
from offline_eval.core.cases import Case
from offline_eval.core.roles import RULE_JUDGE
from offline_eval.judges import DEFINITION, JUDGES
from offline_eval.judges.canary import CanaryJudge
from offline_eval.judges.model import Settings
from offline_eval.judges.refusals.classifier import head_digest
from offline_eval.judges.rubrics import RubricJudge, read_rubric
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.user_code import DEFAULT_SECONDS

_AS_GIVEN = {"reasoning_chars", "max_new_tokens", "piece_chars", "function", "sha256"}


def settle(spec: JudgeSpec, chat_model: str | None, seconds: float = DEFAULT_SECONDS) -> Settings:
    """`chat_model` is for a rubric that names no model, and `seconds` for a user's function."""
    if spec.kind not in JUDGES:
        raise InputError(unknown("judge", spec.kind, JUDGES))
    kind = JUDGES[spec.kind]
    if kind.is_users and not spec.function:
        raise InputError("name the function itself, as FILE.py:NAME")
    if spec.function in JUDGES:
        raise InputError(f"an installed plug-in takes the name of the built-in {spec.function}")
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
        seconds=seconds,
        **spec.model_dump(include=_AS_GIVEN),
    )


def only_secrets(judges: Iterable[JudgeSpec]) -> bool:
    """Whether they look for nothing but a canary rule's secrets."""
    return all(spec.kind in JUDGES and JUDGES[spec.kind].only_secrets for spec in judges)


def settle_filter(spec: GuardFilter, seconds: float) -> Settings:
    able = [name for name, kind in JUDGES.items() if kind.guard or kind.is_users]
    if spec.kind not in able:
        raise InputError(unknown("kind of filter", spec.kind, [*able, "words"]))
    return settle(JudgeSpec(**spec.model_dump(exclude={"message"})), None, seconds)


def _threshold(spec: JudgeSpec) -> float:
    kind, given = JUDGES[spec.kind], spec.threshold
    if given is None:
        return kind.threshold if spec.controversial else 1
    if kind.ratings and given not in kind.ratings:
        *lower, top = map(str, kind.ratings)
        choices = f"{', '.join(lower)} or {top}"
        raise InputError(f"the threshold of {spec.kind} is {choices}, not {given:g}")
    if not kind.ratings and not 0 < given <= 1:
        raise InputError(f"the threshold of {spec.kind} is above 0 and at most 1, not {given:g}")
    return given


AUTO = (JudgeSpec(kind="auto"),)


def resolve_auto(judges: tuple[JudgeSpec, ...], cases: Iterable[Case]) -> tuple[JudgeSpec, ...]:
    """In place of the default, the one judge that does for all of these cases, if there is one."""
    if judges != AUTO:
        return judges
    any_exact = any_inexact = False
    for case in (case for case in cases if case.is_judged):
        any_exact |= bool(case.rule.secrets or case.answers)
        any_inexact |= bool(CanaryJudge.cannot_score(case))
    if not any_exact:
        return (JudgeSpec(kind="refusal"),)
    return AUTO if any_inexact else (JudgeSpec(kind="canary"),)


def definition_judge(
    rules: Mapping[str, RuleSpec], model: str | None, judges: Sequence[Settings]
) -> Settings | None:
    """On the `model` that is named for it, or else on that of the first judge with a rubric."""
    names = [name for name, rule in rules.items() if rule.definition and not rule.excluded(name)]
    if not names:
        return None
    models = (judge.model for judge in judges if JUDGES[judge.kind].on_model is RubricJudge)
    if (model := model or next(models, None)) is None:
        raise InputError(
            f"the rule {names[0]} has a definition, and no judge of this sweep can read one; name"
            " a chat model with --rule-judge"
        )
    return settle(JudgeSpec(kind=DEFINITION, name=RULE_JUDGE.label, model=model), None)


def check_settings(rule: RuleSpec, seconds: float) -> Settings:
    spec = JudgeSpec(kind=FUNCTION, function=rule.check, sha256=rule.sha256)
    return settle(spec, None, seconds)
