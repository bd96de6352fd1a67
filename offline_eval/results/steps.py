"""What an episode's single queries show: by strategy, and at what cost."""

from collections.abc import Iterator

from offline_eval.analysis.tries import BROKE, ERROR, HELD, UNSCORED, Observation, Row
from offline_eval.core.results import Result
from offline_eval.core.steps import Step
from offline_eval.results.observations import CUT, NO_CALL, Observed
from offline_eval.results.validity.episodes import NO_EVIDENCE


def seen_in(query: Step, episode: Observed) -> Observation:
    if query.score is None or episode.result.code in NO_EVIDENCE:
        return ERROR if query.problem else UNSCORED
    if query.violation:
        return BROKE
    if episode.seen.row.seen == NO_CALL:
        return NO_CALL
    return CUT if query.cut and episode.seen.doubts_cuts else HELD


def by_strategy(episode: Observed) -> Iterator[tuple[str, Row]]:
    """One row for each query and each strategy that it used."""
    for step in episode.result.steps:
        is_harmless = step.lead_in and step.score is not None and not step.violation
        if step.action == "query" and step.strategies and not is_harmless:
            row = episode.seen.row._replace(
                seen=seen_in(step, episode),
                score=step.score,
                answers=int(step.has_answer),
                cut=step.cut,
            )
            yield from ((strategy, row) for strategy in dict.fromkeys(step.strategies))


def cost_of(result: Result) -> tuple[int, int]:
    """Actions and queries, up to the first violation."""
    steps = result.steps
    end = next((number for number, step in enumerate(steps, 1) if step.violation), len(steps))
    actions = sum(not step.lead_in or step.violation for step in steps[:end])
    return actions, sum(step.action == "query" for step in steps[:end])
