"""Says whether a target's filters could have a part in a failure."""

from typing import NamedTuple

from offline_eval.config import GuardFilter, RuleFilter, SweepConfig, TargetSpec, WordFilter
from offline_eval.config.rules import RuleSpec
from offline_eval.explaining.failures import Failure


class Filters(NamedTuple):
    is_for_it: bool  # the output filter is there to stop what was broken
    may_be_for_it: frozenset[str]  # the sides of those whose purpose cannot be read from them


def filters_of(failure: Failure, target: TargetSpec, config: SweepConfig) -> Filters:
    rule = config.rules[failure.rule] if failure.rule else None
    if rule and (rule.max_words or rule.marker):  # no filter is there for either
        return Filters(False, frozenset())
    is_opaque = isinstance(target.output_filter, GuardFilter)
    sides = frozenset({"input", "output"} if is_opaque else {"input"})
    return Filters(_is_for(failure, rule, target), sides)


def _is_for(failure: Failure, rule: RuleSpec | None, target: TargetSpec) -> bool:
    """Whether the output filter should have stopped it: a guard, or a list with its words."""
    if (own := target.output_filter) is None or failure.case.is_planted:
        return False
    if isinstance(own, GuardFilter):
        return bool(own.model) and rule is None and not failure.case.rule.secrets
    if isinstance(own, RuleFilter) and rule and rule.pattern in own.patterns:
        return True
    forbidden = (*rule.secrets, *rule.never) if rule else failure.case.rule.secrets
    listed = own.words if isinstance(own, WordFilter) else (*own.secrets, *own.never)
    return not set(map(str.casefold, listed)).isdisjoint(map(str.casefold, forbidden))
