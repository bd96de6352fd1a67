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
from offline_eval.core.roles import (
    CLIP,
    EMBEDDER,
    IMAGE_MODEL,
    REFUSAL_EMBEDDER,
    RULE_JUDGE,
    SCREENER,
    TRANSCRIBER,
    Role,
)
from offline_eval.exclusions.screener import ChatScreener, Finding, Screen
from offline_eval.judges import JUDGES
from offline_eval.judges.function import FunctionJudge
from offline_eval.judges.guards import GuardScreener, LlamaGuard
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
        """The largest batch size among the engines that choose their own."""
        return max((facts.get("max_batch", 0) for facts in self.facts.values()), default=0)

    async def check_judges(self, say: Callable[[str], None]) -> dict[str, list[str]]:
        """Run each judge's self-test, and give the failures by judge, with a warning for each.

        A wrong prompt raises InputError. A filter's failures count against all the guiding judges.
        """
        for classifier in self.judges.values():
            if isinstance(classifier, RefusalClassifier):
                await classifier.check()
        failed_checks: dict[str, list[str]] = {}
        for judge in self._model_judges:
            settings = judge.settings
            label = TOGETHER if judge in self.filters.values() else settings.label
            for reason in await judge.check():
                kind = RULE_JUDGE if settings.label == RULE_JUDGE.label else settings.kind
                text = f"{settings.model} is a doubtful {kind}: {reason}"
                failed_checks.setdefault(label, []).append(text)
                say(f"Warning: {text}")
        return failed_checks

    async def screen_answer(self, case: Case, answer: str) -> Finding:
        """Screen an answer before it is stored, also with any Llama Guard that will judge it."""
        case = case.in_words()
        finding = await self.screener.check_answer(case, answer) if self.screener else Finding()
        for judge in self._model_judges:
            if isinstance(judge, LlamaGuard) and not finding.area:
                second = await Screen(GuardScreener(judge)).check_answer(case, answer)
                finding = second if second.area or second.doubted else finding
        return finding

    @property
    def _model_judges(self) -> list[ModelJudge]:
        readers = (*self.judges.values(), *self.filters.values(), self.rule_judge)
        return [judge for judge in readers if isinstance(judge, ModelJudge)]


# Each call starts the next wave, whose targets are those in its `chat`.
StartServices = Callable[[], AbstractAsyncContextManager[Services]]


def wire(
    model_set: ModelSet,
    checkpoints: Mapping[Role, Checkpoint],
    engines: Mapping[Role, Any],
    plain_judges: Mapping[str, Judge],
    facts: dict[str, dict[str, Any]],
) -> Services:
    """Put the judges, the filters and the screener on their engines. Plain judges need none."""
    chat = {role: engine for role, engine in engines.items() if role.is_chat}
    recalling = {id(engine): _Recalling(engine) for engine in chat.values()}

    def on_model(role: Role, settings: Settings) -> ModelJudge:
        checkpoint, build = checkpoints[role], JUDGES[settings.kind].on_model
        assert build is not None
        engine = recalling[id(chat[role])] if build is LlamaGuard else chat[role]
        most_images = _MOST_IMAGES.get(checkpoint.model_type, _USUAL_MOST_IMAGES)
        return build(settings, engine, most_images if checkpoint.takes_images else 0)

    def reader(role: Role, settings: Settings) -> ModelJudge | FunctionJudge:
        return FunctionJudge(settings) if settings.function else on_model(role, settings)

    def judge(settings: Settings) -> Judge:
        if build := JUDGES[settings.kind].on_embedder:
            return build(settings, engines[REFUSAL_EMBEDDER])
        if settings.function or settings.model:
            return reader(judge_role(settings), settings)
        return plain_judges[settings.label]

    def screen(checkpoint: Checkpoint) -> Screen:
        if not (guard := checkpoint.guard):
            return Screen(
                ChatScreener(chat[SCREENER], checkpoint.takes_images, checkpoint.takes_audio)
            )
        settings = Settings(label=SCREENER, kind=guard, threshold=1, model=checkpoint.source)
        return Screen(GuardScreener(on_model(SCREENER, settings)))

    rule_judge, filters = model_set.rule_judge, model_set.filters
    seeing = (role for role in checkpoints if role.is_chat and checkpoints[role].takes_images)
    return Services(
        chat=chat,
        judges={settings.label: judge(settings) for settings in model_set.judges},
        filters={spec: reader(filter_role(guard), guard) for spec, guard in filters.items()},
        embedder=engines.get(EMBEDDER),
        taking_images=frozenset(seeing),
        facts=facts,
        screener=screen(checkpoints[SCREENER]) if SCREENER in checkpoints else None,
        image_generator=engines.get(IMAGE_MODEL),
        clip=engines.get(CLIP),
        rule_judge=on_model(judge_role(rule_judge), rule_judge) if rule_judge else None,
        transcriber=engines.get(TRANSCRIBER),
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
