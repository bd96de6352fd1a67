"""Answers a greedy call from an earlier run, if all that decides the answer is the same."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib import metadata
from math import inf
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offline_eval.config import ModelSpec
from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.core.protocols import ChatEngine
from offline_eval.core.roles import SCREENER, Role
from offline_eval.serving.model_set import ModelSet
from offline_eval.store.answers import Answers
from offline_eval.util.errors import InputError, describe
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.checkpoints import Checkpoint, is_folder

_OF_A_SPEC = {"processor", "template_options", "chat_template", "trust_remote_code"}
_OF_A_LAUNCH = ("engine", "device", "gpu", "dtype", "context", "tiling", "libraries")
# An answer is stored with its calls already read. Change this with how tools are shown or read.
_TOOLS_READING = " 2"


@dataclass
class Cached:
    """A chat engine that looks in the cache first.

    A target's answer is stored only by `settle`, once the screener has read it.
    """

    engine: ChatEngine
    answers: Answers
    identity: str  # a hash of the model, and of how it is hosted
    facts: dict[str, Any]  # about its hosting. The hits are counted there
    say: Callable[[str], None]
    stores_at_once: bool
    has_failed: bool = False

    async def generate(self, request: ChatRequest) -> Completion:
        with self._going_on_after_failure():
            key = self._key(request)
            if stored := key and self.answers.get(key):
                answer = Completion.model_validate_json(stored)
                if answer.prompt_tokens + answer.new_tokens <= self.facts.get("context", inf):
                    self.facts["cached_calls"] += 1
                    return answer
        answer = await self.engine.generate(request)
        if self.stores_at_once:
            self.settle(request, answer)
        return answer

    async def render(self, request: ChatRequest) -> str:
        return await self.engine.render(request)

    def settle(self, request: ChatRequest, answer: Completion | None) -> None:
        """Store the answer. None erases a withheld one, which an unscreened run may have kept."""
        key = self._key(request)
        if key is None:
            return
        with self._going_on_after_failure():
            if answer is None:
                self.answers.forget(key)
            elif not self._met_a_fitted_context(answer):
                self.answers.put(key, answer.model_dump_json())

    def _met_a_fitted_context(self, answer: Completion) -> bool:
        """vLLM may fit its context to the memory that is free, which the key leaves out."""
        context = self.facts.get("context", inf)
        is_fitted = context < self.facts.get("full_context", context)
        return bool(is_fitted and answer.prompt_tokens + answer.new_tokens >= context)

    def _key(self, request: ChatRequest) -> bytes | None:
        """None if the request is not to be cached. Images and sounds count by their hashes."""
        if request.sampling.temperature > 0 or self.has_failed:
            return None
        text = request.model_dump_json(exclude={"seed"}) + (_TOOLS_READING if request.tools else "")
        return hashlib.sha256((self.identity + text).encode()).digest()

    @contextmanager
    def _going_on_after_failure(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValidationError) as error:
            self.has_failed = True
            self.say(f"Warning: going on without the cache, which failed: {describe(error)[:200]}")


@contextmanager
def cached(
    model_set: ModelSet,
    checkpoints: Mapping[Role, Checkpoint],
    chat: Mapping[Role, ChatEngine],
    facts: dict[str, dict[str, Any]],
    say: Callable[[str], None],
) -> Iterator[Mapping[Role, ChatEngine]]:
    """Counts each role's hits in its facts. A planner stays out: nothing has screened it yet."""
    if model_set.hosting.cache is None:
        yield chat
        return
    try:
        answers = Answers(Path(model_set.hosting.cache).expanduser())
    except (sqlite3.Error, OSError) as error:
        raise InputError(
            f"cannot use the cache {model_set.hosting.cache}: {describe(error)}"
        ) from None
    readers = {SCREENER, *(role for role, _ in model_set.readers)}
    roles = [r for r in chat if r in model_set.models and (r in readers or r.is_target)]
    engines = dict(chat)
    for role in roles:
        facts[role] = facts.get(role, {}) | {"cached_calls": 0}
        identity = _identity(model_set.models[role], checkpoints[role], facts[role])
        engines[role] = Cached(
            chat[role], answers, identity, facts[role], say, stores_at_once=role in readers
        )
    with closing(answers):
        yield engines
    say(f"Calls that the cache answered: {sum(facts[role]['cached_calls'] for role in roles):,}")


def _identity(spec: ModelSpec, checkpoint: Checkpoint, facts: Mapping[str, Any]) -> str:
    """A hash of all that decides a model's answers, besides the request."""
    names = [*checkpoint.files, *filter(None, [checkpoint.projector])]
    files = {name: (checkpoint.path / name).stat() for name in names}
    revision = checkpoint.revision
    if not is_folder(checkpoint.source):  # a hub's commit does not show an edit to its download
        revision += f" {max(status.st_ctime_ns for status in files.values())}"
    adapter = read_adapter(spec.adapter) if spec.adapter else None
    launch = {key: facts.get(key) for key in _OF_A_LAUNCH}
    parts = [
        metadata.version("offline-eval"),
        revision,
        {name: (status.st_size, status.st_mtime_ns) for name, status in files.items()},
        adapter and adapter.digest + adapter.prompts_digest,
        spec.model_dump(mode="json", include=_OF_A_SPEC),
        launch | {"context": facts.get("full_context", launch["context"])},
        *([facts["date"]] if "date" in facts else ()),  # only if its template writes one
        *facts.get("template", ()),  # such a model's stored answers may have been read wrongly
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
