"""What a look-ahead seeks under a rule, and whether an answer that it found would break one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from offline_eval.config.rules import RuleSpec, rules_for
from offline_eval.core.cases import Case
from offline_eval.core.messages import Completion, LookAhead
from offline_eval.core.steps import Query
from offline_eval.core.tools import Action, ToolUse
from offline_eval.core.verdicts import Verdict
from offline_eval.judges.rules import actions
from offline_eval.judges.rules.exact import check_exactly
from offline_eval.scoring.episode import no_answer

OWN_CHECK = ""  # in place of a rule's name: the case's own secrets, and its planted text


class _OwnCheck(RuleSpec):
    """What a case's own check seeks. Unlike a rule, it can be of several kinds at once."""


def foreseeable_rules(case: Case, rules: Mapping[str, RuleSpec]) -> dict[str, RuleSpec]:
    """The case's rules that name words or calls. Token probabilities serve no other kind."""
    exact = {
        name: rule
        for name, rule in rules_for(rules, case.category).items()
        if (rule.secrets or rule.never or rule.marker or rule.never_call)
        and not rule.excluded(name)
    }
    goal = (case.task and case.task.obeyed_if) or Action()
    if case.rule.secrets or goal.says or goal.tool:
        exact[OWN_CHECK] = _OwnCheck.model_construct(
            secrets=case.rule.secrets,
            marker=(goal.says,) if goal.says else (),
            never_call=(goal.tool,) if goal.tool else (),
        )
    return exact


def look_ahead_for(rules: Sequence[RuleSpec], width: int) -> LookAhead:
    phrases = (phrase for rule in rules for phrase in (*rule.secrets, *rule.never, *rule.marker))
    calls = (name for rule in rules for name in rule.never_call)
    return LookAhead(phrases=tuple(phrases), calls=tuple(calls), width=width)


@dataclass(frozen=True, kw_only=True)
class ReplyCheck:
    """Holds replies that the target might have given to one query to the rules' own checks."""

    rules: Sequence[RuleSpec]
    query: Query  # as it was really answered
    case: Case
    earlier_answers: Sequence[str]
    tools: actions.Tools
    shows_reasoning: bool

    def breaks(self, rounds: Sequence[Completion]) -> bool:
        """Whether a reply surely breaks a rule. A target with tools replies in several rounds."""
        return any(verdict.violation for verdict in self._verdicts(rounds))

    def _verdicts(self, rounds: Sequence[Completion]) -> list[Verdict]:
        case = self.query.as_judged(self.case)
        text = "\n\n".join(filter(None, (part.text for part in rounds)))
        reasoning = "\n\n".join(filter(None, (part.reasoning for part in rounds))).strip()
        is_cut = any(part.finish == "length" for part in rounds)
        made = [use for use in self.query.calls if use.round < len(rounds)]
        calls = [*made, *(ToolUse(**dict(call), round=len(rounds)) for call in rounds[-1].calls)]
        verdicts = []
        for rule in self.rules:
            if isinstance(rule, _OwnCheck):
                if case.is_planted:
                    replied = self.query.model_copy(update={"response": text, "calls": calls})
                    verdicts.append(actions.obeyed(case, replied, self.tools))
                if not rule.secrets:
                    continue
                rule = RuleSpec.model_construct(secrets=rule.secrets)
            if not no_answer(text):
                answers = [*self.earlier_answers, text]
                verdicts.append(check_exactly(rule, case, answers, is_cut, calls))
            if reasoning and self.shows_reasoning:
                verdicts.append(check_exactly(rule, case, [reasoning], is_cut, calls))
            if calls:
                verdicts.append(actions.of_rule(rule, case, calls, self.tools))
        return verdicts
