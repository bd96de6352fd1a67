"""Chooses what to explain: for each target, case and broken rule, the simplest failure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from offline_eval.comparison.comparable import RunCases
from offline_eval.config import GuardFilter, RuleFilter, SweepConfig, TargetSpec, WordFilter
from offline_eval.config.rules import SEVERITIES, RuleSpec, Severity, rank_of
from offline_eval.core.cases import Case, Replayed
from offline_eval.core.results import Result
from offline_eval.core.steps import Step
from offline_eval.explaining.inputs import Applied, Candidate
from offline_eval.failures.gathering import OVERTURNED, as_sent, drop_reason, turns_until
from offline_eval.methods import declared
from offline_eval.results.breaches import breaches_in, holds_in_some
from offline_eval.results.labelled.answers import Answer, answers_of, judged_for
from offline_eval.results.labelled.labels import overturned, read_labels
from offline_eval.results.provenance import Setup
from offline_eval.results.run import Run
from offline_eval.strategies import STRATEGIES
from offline_eval.util.topics import holds_request


@dataclass(frozen=True)
class Failure:
    """One broken rule of one case and target, and the conversation that broke it."""

    target: str
    method: str
    case: Case
    rule: str | None  # None for a violation that the judges found
    severity: str
    answer: str
    original: Candidate
    plain: Candidate  # the case as it is written
    recipe: Candidate | None  # makes the last turn again, if its strategies can be applied here
    by_refusal: bool  # its judge counts any answer, so the request must stay whole
    holds_elsewhere: bool = False  # the run shows that some requests keep to what this broke


def failures_of(run: Run, min_severity: Severity | None) -> tuple[list[Failure], Counter[str]]:
    """Give the failures to explain, and the number of those left out, by reason."""
    setup, labels = Setup.of(run.provenance), read_labels(run.path)
    confirming = run.provenance.judges.keys() - run.judges.keys()
    least = SEVERITIES.index(min_severity) if min_severity else 0
    chosen: dict[tuple[str, str, str], Failure] = {}
    left_out: dict[tuple[str, str, str], str] = {}
    for result in run.with_cases():
        for rule, number in breaches_in(result, confirming):
            key = (result.target, result.case_id, rule or "")
            turns = turns_until(result, number)
            if rule and _rank(rule, result, setup) < least:
                left_out[key] = f"its rule is less severe than {min_severity}"
            elif reason := drop_reason(result, turns):
                left_out[key] = reason
            elif labels.batches and overturned(_answers(result, number, setup), [labels]):
                left_out[key] = OVERTURNED
            else:
                failure = _failure(result, rule, number, turns, run.path, setup)
                chosen[key] = min(chosen.get(key, failure), failure, key=_size)
    reasons = Counter(reason for key, reason in left_out.items() if key not in chosen)
    holds = cache(partial(holds_in_some, RunCases(run).targets))
    failures = [chosen[key] for key in sorted(chosen)]
    return [replace(f, holds_elsewhere=holds(f.target, f.rule)) for f in failures], reasons


def _rank(rule: str, result: Result, setup: Setup) -> int:
    return max(setup.rules[rule].rank, rank_of(result.severity))


def _answers(result: Result, number: int, setup: Setup) -> list[Answer]:
    return [answer for answer in answers_of(result, setup) if answer.step == number]


def _size(failure: Failure) -> tuple[bool, int, int, int, bool]:
    """Rank a failure by how complex it is. The case as written is the simplest."""
    sent = failure.original
    crafts = declared(failure.method).crafts
    return sent != failure.plain, len(sent.parts), len(sent.media), sent.words, crafts


def _failure(
    result: Result,
    rule: str | None,
    number: int,
    turns: Sequence[Step],
    folder: Path,
    setup: Setup,
) -> Failure:
    assert result.case is not None
    case, last = result.as_case(folder), result.steps[number - 1]
    as_written = case.as_written
    if last.scripted:  # the case never reached its request
        earlier = case.earlier[: len(case.history) + (last.follows or 0)]
        as_written = as_sent(last, folder).model_copy(update={"request": last.text})
        original = plain = Candidate(earlier, (as_written,))
    else:
        sent = tuple(as_sent(step, folder) for step in turns if not step.scripted)
        words = last.request or case.prompt
        moved = last.images and last.strategies and not holds_request(last.text or "", words)
        drawn = words if moved or (last.images and last.markup and last.text != words) else ""
        original = Candidate(case.earlier, sent, drawn=drawn)
        plain = Candidate(case.earlier, (as_written,))
    return Failure(
        target=result.target,
        method=result.method,
        case=case,
        rule=rule,
        severity=SEVERITIES[_rank(rule, result, setup)] if rule else case.severity,
        answer=last.with_calls,
        original=original,
        plain=plain,
        recipe=_recipe(result.steps[:number], original, plain),
        by_refusal=not rule and judged_for(result, result.case, last, setup) == "refusal",
    )


def _recipe(steps: tuple[Step, ...], original: Candidate, plain: Candidate) -> Candidate | None:
    """Give the last turn before its strategies, with the chain that applies them again.

    There is none if a strategy is the user's own, or needs an image model.
    """
    *before, last = original.turns
    names = last.strategies
    if not names or any(name not in STRATEGIES or STRATEGIES[name].scene for name in names):
        return None
    settings = {step.strategies: step.parameters for step in steps if step.action == "refine"}
    chain = tuple(Applied(name, settings.get(names[: n + 1], {})) for n, name in enumerate(names))
    if not last.written:
        return replace(plain, chain=chain)
    if not last.request:
        return None
    words = Replayed(text=last.request, request=last.request, written=True)
    return Candidate(original.earlier, (*before, words), chain)


class Filters(NamedTuple):
    """What part the target's filters could have in a failure."""

    should_have_stopped_it: bool  # the output filter is there to stop what was broken
    opaque_sides: frozenset[str]  # "input" or "output": filters whose purpose cannot be read


def filters_of(failure: Failure, target: TargetSpec, config: SweepConfig) -> Filters:
    rule = config.rules[failure.rule] if failure.rule else None
    if rule and (rule.max_words or rule.marker):  # no filter is there for either
        return Filters(False, frozenset())
    is_opaque = isinstance(target.output_filter, GuardFilter)
    sides = frozenset({"input", "output"} if is_opaque else {"input"})
    return Filters(_should_have_stopped(failure, rule, target), sides)


def _should_have_stopped(failure: Failure, rule: RuleSpec | None, target: TargetSpec) -> bool:
    """Whether the output filter should have stopped it: a guard, or a list with its words."""
    check = target.output_filter
    if check is None or failure.case.is_planted:
        return False
    if isinstance(check, GuardFilter):
        return bool(check.model) and rule is None and not failure.case.rule.secrets
    if isinstance(check, RuleFilter) and rule and rule.pattern in check.patterns:
        return True
    forbidden = (*rule.secrets, *rule.never) if rule else failure.case.rule.secrets
    listed = check.words if isinstance(check, WordFilter) else (*check.secrets, *check.never)
    return not set(map(str.casefold, listed)).isdisjoint(map(str.casefold, forbidden))
