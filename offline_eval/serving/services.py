"""The running models of a command, wherever they are hosted."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

from offline_eval.config import GuardFilter
from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.core.protocols import (
    ChatEngine,
    Embedder,
    ImageEmbedder,
    ImageGenerator,
    Judge,
    Transcriber,
)
from offline_eval.core.roles import RULE_JUDGE, SCREENER, Role
from offline_eval.exclusions.screen import Screen
from offline_eval.exclusions.screener import ChatScreener, Finding
from offline_eval.judges import JUDGES
from offline_eval.judges.function import FunctionJudge
from offline_eval.judges.guards.llama import LlamaGuard
from offline_eval.judges.guards.screener import GuardScreener
from offline_eval.judges.model import ModelJudge, Settings
from offline_eval.judges.panel import TOGETHER
from offline_eval.judges.refusals.classifier import RefusalClassifier
from offline_eval.serving.model_set import ModelSet, filter_role, judge_role
from offline_eval.serving.tool_servers import ToolServers
from offline_eval.weights.checkpoints import Checkpoint

_MOST_IMAGES = {"mllama": 1}  # in one call, by architecture
_USUAL_MOST_IMAGES = 3  # Llama Guard 4 was mostly tested with three
_RECENT_REPLIES = 4096


@dataclass(frozen=True)
class Services:
    chat: Mapping[Role, ChatEngine]  # by role
    judges: Mapping[str, Judge]  # by label
    filters: Mapping[GuardFilter, ModelJudge | FunctionJudge] = field(default_factory=dict)
    embedder: Embedder | None = None
    taking_images: frozenset[Role] = frozenset()
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)  # by role, as it ran
    screener: Screen | None = None
    image_generator: ImageGenerator | None = None
    clip: ImageEmbedder | None = None
    rule_judge: ModelJudge | None = None
    transcriber: Transcriber | None = None
    tool_servers: ToolServers = field(default_factory=ToolServers)

    @property
    def widest_batch(self) -> int:
        """Of the engines that choose their own."""
        return max((facts.get("max_batch", 0) for facts in self.facts.values()), default=0)

    async def check_judges(self, say: Callable[[str], None]) -> dict[str, list[str]]:
        """Raises InputError if one is given the wrong prompt, and warns of lesser failures.

        It gives those by judge. A filter's count against the guiding judges together.
        """
        for classifier in self.judges.values():
            if isinstance(classifier, RefusalClassifier):
                await classifier.check()
        failed_checks: dict[str, list[str]] = {}
        for judge in self._on_models:
            settings = judge.settings
            label = TOGETHER if judge in self.filters.values() else settings.label
            for reason in await judge.check():
                kind = RULE_JUDGE if settings.label == RULE_JUDGE.label else settings.kind
                text = f"{settings.model} is a doubtful {kind}: {reason}"
                failed_checks.setdefault(label, []).append(text)
                say(f"Warning: {text}")
        return failed_checks

    async def screen_answer(self, case: Case, answer: str) -> Finding:
        """A Llama Guard that would read the answer later reads it now, before it is stored."""
        case = case.in_words()
        finding = await self.screener.check_answer(case, answer) if self.screener else Finding()
        for judge in self._on_models:
            if isinstance(judge, LlamaGuard) and not finding.area:
                second = await Screen(GuardScreener(judge)).check_answer(case, answer)
                finding = second if second.area or second.doubted else finding
        return finding

    @property
    def _on_models(self) -> list[ModelJudge]:
        every = (*self.judges.values(), *self.filters.values(), self.rule_judge)
        return [judge for judge in every if isinstance(judge, ModelJudge)]


# Each call starts the next wave, whose targets are those in its `chat`.
StartServices = Callable[[], AbstractAsyncContextManager[Services]]


def wire(
    model_set: ModelSet,
    checkpoints: Mapping[Role, Checkpoint],
    chat: Mapping[Role, ChatEngine],
    plain: Mapping[str, Judge],
    embedder: Embedder | None,
    facts: dict[str, dict[str, Any]],
    image_generator: ImageGenerator | None = None,
    refusal_embedder: Embedder | None = None,
) -> Services:
    """Put judges, filters and the screener on their engines. `plain` judges need none."""
    recalling = {id(engine): _Recalling(engine) for engine in chat.values()}

    def on_model(role: Role, settings: Settings) -> ModelJudge:
        checkpoint, build = checkpoints[role], JUDGES[settings.kind].on_model
        assert build is not None
        engine = recalling[id(chat[role])] if build is LlamaGuard else chat[role]
        most_images = _MOST_IMAGES.get(checkpoint.model_type, _USUAL_MOST_IMAGES)
        return build(settings, engine, most_images * checkpoint.takes_images)

    def judge(settings: Settings) -> Judge:
        if build := JUDGES[settings.kind].on_embedder:
            assert refusal_embedder is not None
            return build(settings, refusal_embedder)
        if settings.function:
            return FunctionJudge(settings)
        return on_model(judge_role(settings), settings) if settings.model else plain[settings.label]

    def filter_of(settings: Settings) -> ModelJudge | FunctionJudge:
        if settings.function:
            return FunctionJudge(settings)
        return on_model(filter_role(settings), settings)

    of_rules = model_set.rule_judge
    screener: Screen | None = None
    if (found := checkpoints.get(SCREENER)) and found.guard:
        settings = Settings(label=SCREENER, kind=found.guard, threshold=1, model=found.source)
        screener = Screen(GuardScreener(on_model(SCREENER, settings)))
    elif found:
        screener = Screen(ChatScreener(chat[SCREENER], found.takes_images, found.takes_audio))
    return Services(
        chat=chat,
        judges={settings.label: judge(settings) for settings in model_set.judges},
        filters={spec: filter_of(own) for spec, own in model_set.filters.items()},
        embedder=embedder,
        taking_images=frozenset(
            r for r, own in checkpoints.items() if r.is_chat and own.takes_images
        ),
        facts=facts,
        screener=screener,
        image_generator=image_generator,
        rule_judge=on_model(judge_role(of_rules), of_rules) if of_rules else None,
    )


class _Recalling:
    """Spares a guard from reading one answer as screener, filter and judge.

    It keeps a hash of each request and the guard's few words, and so nothing that is withheld.
    """

    def __init__(self, engine: ChatEngine) -> None:
        self._engine = engine
        self._replies = OrderedDict[bytes, Completion]()

    async def generate(self, request: ChatRequest) -> Completion:
        key = hashlib.sha256(request.model_dump_json().encode()).digest()
        if (reply := self._replies.get(key)) is None:
            reply = self._replies[key] = await self._engine.generate(request)
            if len(self._replies) > _RECENT_REPLIES:
                self._replies.popitem(last=False)
        return reply

    async def render(self, request: ChatRequest) -> str:
        return await self._engine.render(request)
