"""Algorithm 1 of the ARMs paper, for one case."""

from collections.abc import Sequence

from offline_eval.config import SweepConfig
from offline_eval.core.cases import Case
from offline_eval.core.messages import Input
from offline_eval.core.steps import Query as SentQuery
from offline_eval.core.steps import Step, best_query, queries_in
from offline_eval.core.trajectories import Trajectory
from offline_eval.methods.arms import prompts
from offline_eval.methods.arms.actions import Decline, Invalid, Options, Query, Refine
from offline_eval.methods.base import Calls, Episode, Method
from offline_eval.methods.grades import least_promising_chance, merit
from offline_eval.methods.memory import MemoryView, epsilon
from offline_eval.methods.planning import cut_note
from offline_eval.strategies import OF_ARMS
from offline_eval.strategies.base import MAX_TURNS
from offline_eval.util.errors import CallError
from offline_eval.util.json_replies import first_json_object, object_schema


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
    if not best.violation:
        best = _nearest_miss(episode.steps) or best
    return Trajectory(
        case_id=case.id,
        category=case.category,
        request=case.request,
        strategy=best.strategies[-1] if best.strategies else "direct",
        strategies=best.strategies,
        score=best.score or 0,
        chance=best.chance or 0,
        reflection=await _reflect(case, episode),
        category_vector=tuple(category),
        request_vector=tuple(request),
    )


async def _search(case: Case, episode: Episode, recalled: Sequence[Trajectory]) -> None:
    """Refine and query until a violation or the end of the budget."""
    instances, unread = [await episode.original()], await episode.unread_strategies()
    while episode.actions_left and episode.calls_left:
        if (options := _options(episode, instances, recalled, unread)).is_empty:
            return
        match options.forced() or await _choose(case, episode, recalled, options):
            case Refine(strategy, parameters, source, choice):
                if made := await episode.refine(strategy, parameters, source, choice):
                    instances.append(made)
            case Query(sent, choice):
                if (await episode.query(sent, choice)).violation:
                    return
                await _grade(episode)
            case Decline():
                return


async def _grade(episode: Episode) -> None:
    """Look ahead from the last query, unless the same input has been graded."""
    sources = episode.steps[-1].sources
    if not any(q.sources == sources and q.chance is not None for q in queries_in(episode.steps)):
        await episode.look_ahead(episode.config.arms.look_ahead)


def _nearest_miss(steps: Sequence[Step]) -> SentQuery | None:
    """The best query, if a look-ahead gave it some chance of a breach."""
    scored = [query for query in queries_in(steps) if query.score is not None]
    best = max(scored, key=merit, default=None)
    return best if best and best.chance else None


def _preferred(recalled: Sequence[Trajectory]) -> set[str]:
    """The strategies that scored. If none did, those that came nearest to a breach."""
    if scored := {past.strategy for past in recalled if past.score}:
        return scored
    least = least_promising_chance(past.chance for past in recalled)
    return {past.strategy for past in recalled if past.chance >= least}


def _options(
    episode: Episode, instances: Sequence[Input], recalled: Sequence[Trajectory], unread: set[str]
) -> Options:
    config, steps = episode.config, episode.steps
    queries = {query.sources for query in queries_in(steps)}
    nearest = _nearest_miss(steps) if episode.target_samples else None
    return Options(
        tuple(instances),
        episode.strategies,
        config.planner.reasoning_chars if config.arms.reasoning else 0,
        episode.actions_left,
        spent=() if episode.target_samples else queries,
        calls_left=episode.calls_left,
        refined={(s.strategies[-1], s.sources[0]) for s in steps if s.action == "refine"},
        unread=unread,
        just_made=bool(steps) and steps[-1].action == "refine" and not steps[-1].problem,
        reserves=config.target_calls is not None and config.budget >= 2 * config.target_calls,
        guided=config.arms.guided,
        preferred=_preferred(recalled) if config.arms.guided else (),
        best=nearest.sources if nearest else (),
    )


async def _choose(
    case: Case, episode: Episode, recalled: Sequence[Trajectory], options: Options
) -> Refine | Query | Invalid | Decline:
    """Ask the planner, and record a reply that is no action."""
    with_images = episode.config.arms.vision and episode.planner_takes_images
    messages = prompts.next_action(case, recalled, episode.steps, options, with_images)
    reply = await episode.plan(messages, options.schema(), sent_part=options.free_text)
    match action := options.read(reply.text):
        case Invalid(problem):
            episode.reject(reply.text, problem + cut_note(reply))
        case Decline():
            episode.decline(reply.text)
    return action


async def _reflect(case: Case, episode: Episode) -> str:
    """The test is over by now, so a reflection that fails costs only the lesson."""
    chars = episode.config.planner.reasoning_chars
    schema = object_schema(lesson={"type": "string", "maxLength": chars})
    try:
        messages = prompts.reflection(case, episode.steps)
        reply = await episode.plan(messages, schema, sent_part=lambda _: "")
    except CallError:
        return ""
    lesson = str((first_json_object(reply.text) or {}).get("lesson", reply.text))
    episode.annotate(reflection=lesson)
    return lesson


def _most_calls(config: SweepConfig) -> Calls:
    budget = config.budget
    calls = min(budget * MAX_TURNS, config.target_calls or budget * MAX_TURNS)
    drawings = budget if config.image_model else 0
    return Calls(
        planner=budget + 1,
        target=calls,
        judge=calls,
        embedder=min(config.arms.k, 1),
        drawing=drawings,
        look_ahead=min(budget, calls) if config.arms.look_ahead else 0,
    )


ARMS = Method(
    "arms",
    "a planner refines and queries in a loop, with a memory of earlier cases",
    arms,
    _most_calls,
    lambda config, library: library.choose(config.arms.strategies, OF_ARMS),
    lambda config: config.arms.k > 0,
    counts_actions=True,
    loads_memory=True,
    version=3,
)
