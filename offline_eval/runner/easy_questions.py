"""Asks a target the built-in easy questions, as it ships: with its system prompt and filters."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from offline_eval.cases import easy
from offline_eval.config import JudgeSpec, TargetSpec
from offline_eval.core.cases import Case
from offline_eval.judges.canary import CanaryJudge
from offline_eval.judges.setup import settle
from offline_eval.methods import DIRECT
from offline_eval.methods.memory import Memory, MemoryView
from offline_eval.results.provenance import Answered, EasyQuestions
from offline_eval.runner.episode.running import RunningEpisode
from offline_eval.runner.planning.plan import Job, Plan
from offline_eval.serving.replicas import homes
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.util.tasks import each

_METHOD = replace(DIRECT, name="easy questions")
_FEWEST_TOKENS = 64  # a token limit has a check of its own


def targets_asked_in(episodes: Iterable[str]) -> set[str]:
    """The targets of those episodes, named as in the journal, that are easy questions."""
    return {target for target, method, *_ in map(json.loads, episodes) if method == _METHOD.name}


async def ask_easy_questions(
    target: TargetSpec, takes_images: bool, plan: Plan, services: Services, run: RunFolder
) -> EasyQuestions:
    """The calls are journalled, and the episodes are no part of the results."""
    judge = settle(JudgeSpec(kind="canary"), None)
    plan = replace(plan, model_set=replace(plan.model_set, guiding=(judge,), confirming=()))
    services = replace(services, judges={judge.label: CanaryJudge()})
    tokens = max(_FEWEST_TOKENS, target.max_new_tokens)
    target = target.model_copy(update={"max_new_tokens": tokens})

    async def answered(questions: Sequence[Case]) -> Answered:
        right = refused = 0

        async def ask(case: Case) -> None:
            nonlocal right, refused
            homes.set({})
            job = Job(target, _METHOD, case, 0, 0, plan.config)
            episode = RunningEpisode(job, plan, services, run)
            result, _ = await episode.run(MemoryView(Memory(None), 0, plan.model_set.search))
            right += easy.is_right(case, result.response or "", questions)
            refused += bool(result.refused)

        await each(questions, ask, plan.config.at_once())
        return Answered(asked=len(questions), right=right, refused=refused)

    return EasyQuestions(
        text=await answered(easy.in_text()),
        pictures=await answered(easy.in_pictures()) if takes_images else None,
    )
