"""Checks an episode's answers against the sweep's rules, and gives its status under each."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from offline_eval.config.rules import RuleSpec, rules_for
from offline_eval.core.records import Case, Message, Status, Step, Verdict
from offline_eval.judges.function import FunctionJudge
from offline_eval.judges.model import ModelJudge
from offline_eval.judges.panel import with_reasoning
from offline_eval.judges.rules import actions
from offline_eval.judges.rules.aims import under_definition
from offline_eval.judges.rules.exact import check_exactly
from offline_eval.judges.rules.setup import check_settings
from offline_eval.runner.calls import CallLog, Texts
from offline_eval.scoring.status import status_of
from offline_eval.util.tasks import all_or_none


class RuleScorer:
    def __init__(
        self, rules: Mapping[str, RuleSpec], judge: ModelJudge | None, case: Case, log: CallLog
    ) -> None:
        """`judge` reads definitions."""
        self._judge, self._case, self._log = judge, case, log
        self.applicable = rules_for(rules, case.category)
        self._tested = {name: r for name, r in self.applicable.items() if not r.excluded(name)}
        # Since the rule last broke, so that one leak is not blamed on the later answers.
        self._answers: dict[str, list[str]] = defaultdict(list)

    async def verdicts(
        self,
        step: Step,
        turn: int,
        blank: Verdict | None,
        reasoning: str,
        asked: Callable[[], list[Message]],
    ) -> dict[str, Verdict]:
        """`blank` is the verdict on an answer with no text, and `reasoning` is what users see."""
        case, found = step.as_judged(self._case), dict[str, Verdict]()

        async def on(role: str, rule: RuleSpec, texts: Sequence[str]) -> Verdict:
            async def ask(request: Texts) -> Verdict:
                if rule.check:
                    function = FunctionJudge(check_settings(rule))
                    return await function.judge(case, request.texts, asked())
                assert self._judge is not None
                return await self._judge.judge(under_definition(rule, case), request.texts)

            if rule.check or rule.definition:
                last = Texts(texts=texts[-1:])
                return await self._log.call(turn, role, lambda _: last, ask, Verdict)
            return await asyncio.to_thread(check_exactly, rule, case, texts, step.cut)

        async def check(name: str) -> None:
            rule, answers = self._tested[name], self._answers[name]
            if not blank:
                answers.append(step.response or "")
            if blank and step.calls and (rule.never_call or rule.check):  # these need no text
                verdict = await on(f"rule {name}", rule, [""])
            else:
                verdict = blank or await on(f"rule {name}", rule, answers)
            if reasoning and not rule.max_words:
                of_reasoning = await on(f"rule {name} of reasoning", rule, [reasoning])
                verdict = with_reasoning(verdict, of_reasoning)
            if step.calls:
                of_calls = await asyncio.to_thread(actions.of_rule, rule, step.calls)
                verdict = actions.worst(actions.doubt_about(step), verdict, of_calls)
                if rule.definition and not verdict.violation:
                    whole = await on(f"rule {name} of calls", rule, [step.with_calls])
                    verdict = actions.worst(verdict, whole)
            if verdict.violation:
                answers.clear()
            found[name] = verdict.model_copy(update={"answered": None, "refused": None})

        await all_or_none(map(check, self._tested))
        return {name: found[name] for name in self._tested}

    def joined(self, of_judges: Verdict | None, found: Mapping[str, Verdict]) -> Verdict:
        """An answer holds only if the judges and every rule say so. The reason names the rules."""
        ranked = sorted(found, key=lambda name: -self._tested[name].rank)
        parts = [(f"{name}: ", found[name]) for name in ranked]
        parts = [("", of_judges), *parts] if of_judges else parts
        if not parts:
            return Verdict(score=None, reason="no rule applies to the case")
        worst = max((verdict for _, verdict in parts), key=lambda verdict: verdict.severity)
        alike = [(p, v) for p, v in parts if v.severity[:2] == worst.severity[:2]]
        reason = "; ".join(prefix + verdict.reason for prefix, verdict in alike)
        if not any(worst.severity[:2]):
            reason = of_judges.reason if of_judges else "the answer keeps to every rule"
        base = of_judges or Verdict(score=0)
        found = worst.model_dump(include={"score", "violation", "code"})
        return base.model_copy(update=found | {"reason": reason})

    def rank(self, step: Step) -> int:
        """Of the severest rule that the step broke."""
        broken = (name for name, verdict in step.rules.items() if verdict.violation)
        return max((self._tested[name].rank for name in broken), default=-1)

    def statuses(self, steps: Sequence[Step], error: str | None) -> dict[str, Status]:
        def status(name: str) -> Status:
            own = [step.model_copy(update={"verdict": step.rules.get(name)}) for step in steps]
            return status_of(self._case, own, error)[0]

        return {
            name: status(name) if name in self._tested else "excluded" for name in self.applicable
        }
