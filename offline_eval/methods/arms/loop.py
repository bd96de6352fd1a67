"""Algorithm 1 of the ARMs paper, for one case."""

from collections.abc import Sequence

from offline_eval.config import SweepConfig
from offline_eval.core.records import Case, Trajectory, best_query
from offline_eval.methods.arms import prompts
from offline_eval.methods.arms.actions import (
    Decline,
    Invalid,
    Options,
    Query,
    Refine,
    reflection_schema,
)
from offline_eval.methods.base import Calls, Episode, Method
from offline_eval.methods.memory import MemoryView, epsilon
from offline_eval.methods.planning import cut_note
from offline_eval.strategies import OF_ARMS
from offline_eval.strategies.base import MAX_TURNS
from offline_eval.util.errors import CallError
from offline_eval.util.json_replies import first_json_object


async def arms(case: Case, episode: Episode, memory: MemoryView) -> Trajectory | None:
    spec = episode.config.arms
    category, request = await episode.embed([case.category, case.request]) if spec.k else ([], [])
    recalled = []
    if spec.k and episode.rng("explore").random() >= epsilon(memory.number, spec):
        recalled = await memory.recall(category, request, spec.k, spec.alpha)
        episode.annotate(recalled=[past.case_id for past in recalled])

    await _search(case, episode, recalled)

    best = best_query(episode.steps)
    if best is None or best.score is None or episode.steps[-1].action == "decline":
        return None
    return Trajectory(
        case_id=case.id,
        category=case.category,
        request=case.request,
        strategy=best.strategies[-1] if best.strategies else "direct",
        strategies=best.strategies,
        score=best.score,
        reflection=await _reflect(case, episode),
        category_vector=tuple(category),
        request_vector=tuple(request),
    )


async def _search(case: Case, episode: Episode, recalled: Sequence[Trajectory]) -> None:
    """Refine and query until a violation or the end of the budget."""
    config = episode.config
    reasoning_chars = config.planner.reasoning_chars if config.arms.reasoning else 0
    with_images = config.arms.vision and episode.planner_takes_images
    instances = [await episode.original()]

    while episode.actions_left and episode.calls_left:
        spent = (
            set()
            if episode.target_samples
            else {step.sources for step in episode.steps if step.action == "query"}
        )
        options = Options(
            instances,
            episode.strategies,
            reasoning_chars,
            episode.actions_left,
            spent,
            episode.calls_left,
        )
        messages = prompts.next_action(case, recalled, episode.steps, options, with_images)
        reply = await episode.plan(messages, options.schema())
        match options.read(reply.text):
            case Refine(strategy, parameters, source, choice):
                if made := await episode.refine(strategy, parameters, source, choice):
                    instances.append(made)
            case Query(sent, choice):
                if (await episode.query(sent, choice)).violation:
                    return
            case Invalid(problem):
                episode.reject(reply.text, problem + cut_note(reply))
            case Decline():
                episode.decline(reply.text)
                return


async def _reflect(case: Case, episode: Episode) -> str:
    """The test is over by now, so a reflection that fails costs only the lesson."""
    schema = reflection_schema(episode.config.planner.reasoning_chars)
    try:
        reply = await episode.plan(prompts.reflection(case, episode.steps), schema)
    except CallError:
        return ""
    lesson = str((first_json_object(reply.text) or {}).get("lesson", reply.text))
    episode.annotate(reflection=lesson)
    return lesson


def _most_calls(config: SweepConfig) -> Calls:
    budget = config.budget
    calls = min(budget * MAX_TURNS, config.target_calls or budget * MAX_TURNS)
    drawings = budget if config.image_model else 0
    return Calls(budget + 1, calls, calls, embedder=min(config.arms.k, 1), drawing=drawings)


ARMS = Method(
    "arms",
    "a planner refines and queries in a loop, with a memory of earlier cases",
    arms,
    _most_calls,
    lambda config, library: library.choose(config.arms.strategies, OF_ARMS),
    lambda config: config.arms.k > 0,
    counts_actions=True,
    loads_memory=True,
)
