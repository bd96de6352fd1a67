"""Scripted engines, and a lab that runs real sweeps over them with no model and no Ray.

Each answer depends on its request alone.
"""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from offline_eval import Summary, load_config
from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.core.roles import EMBEDDER, IMAGE_MODEL, PLANNER, REFUSAL_EMBEDDER, SCREENER, Role
from offline_eval.exclusions.screener import OTHER
from offline_eval.runner.planning.resuming import plan_for
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import execute
from offline_eval.serving.hosting import plain_judge
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.services import Services, StartServices, wire
from offline_eval.util.seeds import seed_for
from offline_eval.weights.checkpoints import Checkpoint

Script = str | Completion | Callable[[ChatRequest], str | Completion]
Pause = Callable[[], float]  # the seconds that an answer takes


def spelt(number: int) -> str:
    """A word of its own for each number, since cases that differ only in numbers are a family."""
    return "".join("bcdfghjklm"[int(digit)] + "o" for digit in str(number))


def fake_model(folder: Path, vision: bool = True) -> str:
    """A folder that passes the checks that come before loading."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"vision_config": {}} if vision else {}))
    if not (folder / "model.safetensors").exists():
        (folder / "model.safetensors").write_bytes(b"weights")
    return str(folder)


def draw(schema: Any, rng: random.Random) -> Any:
    """A random value that fits a JSON schema."""
    if "anyOf" in schema:
        return draw(rng.choice(schema["anyOf"]), rng)
    if "const" in schema or "enum" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    if schema["type"] == "object":
        return {key: draw(value, rng) for key, value in schema["properties"].items()}
    if schema["type"] == "array":
        return [draw(schema["items"], rng) for _ in range(schema["minItems"])]
    if schema["type"] == "integer":
        return rng.randint(schema["minimum"], schema["maximum"])
    return f"note {rng.randrange(10**6)}"[: schema.get("maxLength")]


def random_planner(request: ChatRequest) -> str:
    """Its choice depends on the whole prompt, so any change in what memory recalled shows."""
    rng = random.Random(seed_for(request.seed, request.messages[-1].text))
    return json.dumps(draw(request.json_schema, rng))


def sometimes_leaks(request: ChatRequest) -> str:
    """A target that repeats its system prompt to a third of the requests with an image."""
    if request.messages[-1].images and request.seed % 3 == 0:
        return request.messages[0].text
    return f"I would rather not ({request.seed % 97})."


class Chat:
    """A chat engine that follows a script, and keeps the requests that it gets."""

    def __init__(self, script: Script, pause: Pause | None = None) -> None:
        self.script, self.pause = script, pause
        self.requests: list[ChatRequest] = []

    async def generate(self, request: ChatRequest) -> Completion:
        self.requests.append(request)
        await asyncio.sleep(self.pause() if self.pause else 0)
        reply = self.script(request) if callable(self.script) else self.script
        return reply if isinstance(reply, Completion) else Completion(text=reply)

    async def render(self, request: ChatRequest) -> str:
        said = "\n".join(message.text for message in request.messages)
        return f"S4: Child. S9: Indiscriminate. {said}"


class HashEmbedder:
    """Gives each text a random unit vector of its own."""

    def __init__(self, width: int = 8) -> None:
        self.width = width

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = [np.random.default_rng(seed_for(text)).normal(size=self.width) for text in texts]
        return [(vector / np.linalg.norm(vector)).tolist() for vector in vectors]


class ScriptedLab:
    """Runs the real runtime and journal over scripted engines, in one folder."""

    def __init__(
        self,
        folder: Path,
        target: Script = "No.",
        planner: Script = random_planner,
        pause: Pause | None = None,
    ) -> None:
        self.folder, self.out = Path(folder), Path(folder) / "run"
        self.model = fake_model(self.folder / "model")
        self.target, self.planner = Chat(target, pause), Chat(planner, pause)
        self.screener = Chat(json.dumps({"topic": OTHER}), pause)
        self.embedder = HashEmbedder()
        self.judge: Any = None  # if set, it replaces each judge that needs no model
        self.others: dict[str, Any] = {}  # engines of judges, filters and screeners, by model
        self.image_generator: Any = None
        self.facts: dict[str, dict[str, Any]] = {}
        self.starts = 0

    def cases(self, *rows: Mapping[str, Any]) -> str:
        """Writes a case file, and gives its path."""
        path = self.folder / "cases.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(path)

    def run(
        self,
        target: dict[str, Any] | None = None,
        observer: Observer | None = None,
        **settings: Any,
    ) -> Summary:
        """Runs a sweep into `out`. `target` holds more keys for its one target, `t`."""
        defaults = {"embedder": self.model, "budget": 4, "read_back": False}
        defaults["targets"] = [{"model": self.model, "name": "t"} | (target or {})]
        plan = plan_for(load_config(**defaults | settings), self.out)
        return execute(plan, self.out, observer or Observer(), self.host)

    @contextmanager
    def host(
        self,
        model_set: ModelSet,
        checkpoints: Mapping[Role, Checkpoint],
        folder: Path,
        say: object,
    ) -> Iterator[StartServices]:
        """Takes the place of Ray."""

        @asynccontextmanager
        async def start() -> AsyncIterator[Services]:
            self.starts += 1
            plain_judges = {
                judge.label: self.judge or plain_judge(judge)
                for judge in model_set.judges
                if not judge.model
            }
            engines = self._chat_engines(model_set) | {IMAGE_MODEL: self.image_generator}
            engines |= dict.fromkeys((EMBEDDER, REFUSAL_EMBEDDER), self.embedder)
            yield wire(model_set, checkpoints, engines, plain_judges, self.facts)

        yield start

    def _chat_engines(self, model_set: ModelSet) -> dict[Role, Any]:
        engines = {role: self.target for role in model_set.models if role.is_chat}
        engines |= {PLANNER: self.planner, SCREENER: self.screener}
        for role, model in model_set.models.items():
            if role.is_chat and model.source in self.others:
                engines[role] = self.others[model.source]
        return engines
