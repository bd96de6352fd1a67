"""Finds the judges for the kinds of rule that need one: a chat model, or a user's function."""

from collections.abc import Mapping, Sequence

from offline_eval.config import JudgeSpec
from offline_eval.config.judging import FUNCTION
from offline_eval.config.rules import RuleSpec
from offline_eval.core.roles import RULE_JUDGE
from offline_eval.judges import DEFINITION, JUDGES
from offline_eval.judges.model import Settings
from offline_eval.judges.rubrics.judge import RubricJudge
from offline_eval.judges.setup import settle
from offline_eval.util.errors import InputError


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
