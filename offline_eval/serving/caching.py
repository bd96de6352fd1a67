"""Answers a greedy call from an earlier run, if all that decides the answer is the same."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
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
from offline_eval.weights.fingerprint import sampled_part

_OF_A_SPEC = {"processor", "template_options", "chat_template", "trust_remote_code"}
_OF_A_LAUNCH = ("engine", "device", "gpu", "dtype", "context", "tiling", "libraries")
# An answer is stored with its calls already read. Change this with how tools are shown or read.
_TOOLS_READING = " 2"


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
        earlier: Sequence[str] = (),
    ) -> None:
        """Answers are stored under `identity`, and are also looked for under `earlier` ones."""
        self._engine, self._answers = engine, answers
        self._identities = list(dict.fromkeys([identity, *earlier]))
        self._facts, self._say, self._at_once = facts, say, at_once
        self._working = True

    async def generate(self, request: ChatRequest) -> Completion:
        with self._guarded():
            for stored in filter(None, map(self._answers.get, self._keys(request))):
                answer = Completion.model_validate_json(stored)
                if answer.prompt_tokens + answer.new_tokens <= self._facts.get("context", inf):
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
            keys = self._keys(request)
            if answer is None:
                for key in keys:
                    self._answers.forget(key)
            elif keys and not self._met_a_fitted_context(answer):
                self._answers.put(keys[0], answer.model_dump_json())

    def _met_a_fitted_context(self, answer: Completion) -> bool:
        """vLLM may fit its context to the memory that is free, which the key leaves out."""
        context = self._facts.get("context", inf)
        is_fitted = context < self._facts.get("full_context", context)
        return bool(is_fitted and answer.prompt_tokens + answer.new_tokens >= context)

    def _keys(self, request: ChatRequest) -> list[bytes]:
        """In JSON an image or a sound is the hash of its bytes."""
        if request.sampling.temperature > 0 or not self._working:
            return []
        text = request.model_dump_json(exclude={"seed"}) + (_TOOLS_READING if request.tools else "")
        return [hashlib.sha256((name + text).encode()).digest() for name in self._identities]

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValidationError) as error:
            self._working = False
            self._say(f"Warning: going on without the cache, which failed: {describe(error)[:200]}")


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
    engines = dict(chat)
    for role in (
        roles := [r for r in chat if r in model_set.models and (r in readers or r.is_target)]
    ):
        facts[role] = own = facts.get(role, {}) | {"cached_calls": 0}
        identity, *earlier = _identities(model_set.models[role], checkpoints[role], own, answers)
        engines[role] = Cached(chat[role], answers, identity, own, say, role in readers, earlier)
    with closing(answers):
        yield engines
    say(f"Calls that the cache answered: {sum(facts[role]['cached_calls'] for role in roles):,}")


def _identities(
    spec: ModelSpec, checkpoint: Checkpoint, facts: Mapping[str, Any], answers: Answers
) -> list[str]:
    """The model's, and then the one that older answers have, if no file has changed since."""
    names = [*checkpoint.files, *filter(None, [checkpoint.projector])]
    files = {name: (checkpoint.path / name).stat() for name in names}
    changed = max(status.st_ctime_ns for status in files.values())
    revision = checkpoint.revision
    # A hub's commit does not show an edit to the downloaded copy.
    revisions = [revision if is_folder(checkpoint.source) else f"{revision} {changed}"]
    if changed < answers.sampled_until:
        revisions.append(sampled_part(revision))
    return [_identity(spec, own, files, facts) for own in revisions]


def _identity(
    spec: ModelSpec, revision: str, files: Mapping[str, os.stat_result], facts: Mapping[str, Any]
) -> str:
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
