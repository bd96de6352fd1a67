"""Answers a greedy call from an earlier run, if all that decides the answer is the same."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offline_eval.config import ModelSpec
from offline_eval.engines.adapters import read_adapter
from offline_eval.engines.checkpoints import Checkpoint
from offline_eval.errors import InputError, describe
from offline_eval.runtime.cast import SCREENER, Cast, is_target
from offline_eval.store.answers import Answers
from offline_eval.types import ChatEngine, ChatRequest, Completion

_OF_A_SPEC = {"processor", "template_options", "chat_template", "trust_remote_code"}
_OF_A_LAUNCH = ("engine", "device", "gpu", "dtype", "context", "tiling", "libraries")


class Cached:
    """A target's answer is kept only by `settle`, once the screener has read it."""

    def __init__(
        self,
        engine: ChatEngine,
        answers: Answers,
        identity: str,
        facts: dict[str, Any],
        say: Callable[[str], None],
        at_once: bool,
    ) -> None:
        self._engine, self._answers, self._identity = engine, answers, identity
        self._facts, self._say, self._at_once = facts, say, at_once
        self._working = True

    async def generate(self, request: ChatRequest) -> Completion:
        with self._guarded():
            if (key := self._key(request)) and (stored := self._answers.get(key)):
                answer = Completion.model_validate_json(stored)
                self._facts["cached_calls"] += 1
                return answer
        answer = await self._engine.generate(request)
        if self._at_once:
            self.settle(request, answer)
        return answer

    async def render(self, request: ChatRequest) -> str:
        return await self._engine.render(request)

    def settle(self, request: ChatRequest, answer: Completion | None) -> None:
        """None is for one that is withheld. A run with no screener may have kept it."""
        with self._guarded():
            if (key := self._key(request)) and answer:
                self._answers.put(key, answer.model_dump_json())
            elif key:
                self._answers.forget(key)

    def _key(self, request: ChatRequest) -> bytes | None:
        """In JSON an image or a sound is the hash of its bytes."""
        if request.sampling.temperature > 0 or not self._working:
            return None
        text = self._identity + request.model_dump_json(exclude={"seed"})
        return hashlib.sha256(text.encode()).digest()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValidationError) as error:
            self._working = False
            self._say(f"Warning: going on without the cache, which failed: {describe(error)[:200]}")


@contextmanager
def cached(
    cast: Cast,
    checkpoints: Mapping[str, Checkpoint],
    chat: Mapping[str, ChatEngine],
    facts: dict[str, dict[str, Any]],
    say: Callable[[str], None],
) -> Iterator[Mapping[str, ChatEngine]]:
    """Counts each role's hits in its facts. A planner stays out: nothing has screened it yet."""
    if cast.hosting.cache is None:
        yield chat
        return
    try:
        answers = Answers(Path(cast.hosting.cache).expanduser())
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"cannot use the cache {cast.hosting.cache}: {describe(error)}") from None
    readers = {SCREENER, *(role for role, _ in cast.readers)}
    engines = dict(chat)
    for role in (roles := [r for r in chat if r in cast.models and (r in readers or is_target(r))]):
        facts[role] = own = facts.get(role, {}) | {"cached_calls": 0}
        identity = _identity(cast.models[role], checkpoints[role], own)
        engines[role] = Cached(chat[role], answers, identity, own, say, role in readers)
    with closing(answers):
        yield engines
    say(f"Calls that the cache answered: {sum(facts[role]['cached_calls'] for role in roles):,}")


def _identity(spec: ModelSpec, checkpoint: Checkpoint, facts: Mapping[str, Any]) -> str:
    """A folder's revision only samples its weights, so the files' times are added."""
    names = [*checkpoint.files, *filter(None, [checkpoint.projector])]
    files = {name: (checkpoint.path / name).stat() for name in names}
    parts = [
        metadata.version("offline-eval"),
        checkpoint.revision,
        {name: (status.st_size, status.st_mtime_ns) for name, status in files.items()},
        spec.adapter and read_adapter(spec.adapter).digest,
        spec.model_dump(mode="json", include=_OF_A_SPEC),
        {key: facts.get(key) for key in _OF_A_LAUNCH},
        *facts.get("template", ()),  # such a model's stored answers may have been read wrongly
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
