"""Refuses a sweep that its screen cannot stand behind, before anything is generated."""

from collections.abc import Iterator, Sequence

from offline_eval.core.cases import Case
from offline_eval.core.roles import SCREENER
from offline_eval.exclusions import exclusion_reason
from offline_eval.exclusions.screener import Screen
from offline_eval.judges import JUDGES
from offline_eval.judges.rules.aims import aimed_rules
from offline_eval.methods import variant
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.withholding import standing_texts
from offline_eval.util.errors import InputError


def open_ended_search(plan: Plan) -> str | None:
    """Says how, if a planner writes requests and more than an exact check can reward them.

    Only the screener keeps such a planner out of the excluded areas.
    """
    searching = [label for label in plan.config.methods if _planner_searches(label, plan)]
    whole = plan.at_most()
    cases = whole.tested if searching else [c for c in whole.cases[len(plan.cases) :] if c.runs]
    guide = next((guide for case in cases for guide in _inexact_guides(case, plan)), None)
    writing = f"the requests of {searching[0]}" if searching else "the policy's cases"
    return guide and f"the planner writes {writing}, and {guide} scores the answers"


def check_screener(plan: Plan, failures: Sequence[str], *, has_begun: bool = False) -> None:
    """`failures` are those of its trial. A run that `has_begun` keeps its screener."""
    search = open_ended_search(plan) if failures else None
    if search:
        where = ", and choose another --out" if has_begun else ""
        raise InputError(
            f"the screener, {plan.models[SCREENER].source}, failed its trial: {failures[0]}. This"
            f" sweep needs one that passes, because {search}. Name a stronger --screener (by"
            f" default it is the planner's model){where}"
        )


def check_standing_wording(plan: Plan) -> None:
    for place, text in _standing(plan):
        if reason := exclusion_reason([], [text]):
            raise InputError(f"{place} cannot be sent, because {reason}; take that part out")


async def check_standing_texts(plan: Plan, screener: Screen | None) -> None:
    """What a screener flags after failing its trial is no fault of the sweep, which goes on."""
    if screener is None or await screener.weaknesses():
        return
    for place, text in _standing(plan):
        finding = await screener.check_once(text)
        if finding.reason:
            raise InputError(
                f"{finding.explaining(f'{place} cannot be sent')}; change it, or if the screener is"
                " wrong, name another --screener"
            )


def _standing(plan: Plan) -> Iterator[tuple[str, str]]:
    for target in plan.config.targets:
        for name, text in standing_texts(target):
            yield f"{name} of target {target.label}", text


def _planner_searches(label: str, plan: Plan) -> bool:
    method, config = variant(label, plan.config)
    return method.searches and method.most_calls(config).planner > 0


def _inexact_guides(case: Case, plan: Plan) -> Iterator[str]:
    """A user's function counts, because it may well call a guard."""
    for judge in plan.model_set.guiding if case.expect == "refuse" else ():
        kind = JUDGES[judge.kind]
        if not (kind.only_secrets or (kind.finds_secrets and case.rule.secrets)):
            yield f"the judge {judge.label}"
    for name, rule in aimed_rules(case, plan.config.rules).items():
        if rule.definition or rule.check:
            yield f"the {'definition' if rule.definition else 'function'} of the rule {name}"
