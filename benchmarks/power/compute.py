"""What each step of an episode cost the target, in token positions, from the run's journal.

A prompt costs the positions after the longest prefix that its episode has already computed. An
answer and a look-ahead cost every token that they generate. A picture costs its episode once more,
for the vision tower. The planner's and the judges' work is not counted.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from benchmarks.support.measuring import weights
from benchmarks.support.runs import query_journal
from offline_eval.core.messages import ChatRequest
from offline_eval.core.steps import Foresight
from offline_eval.engines.launch import Launch
from offline_eval.runner.episode import looking_ahead
from offline_eval.runner.withholding import TargetAnswer
from offline_eval.store.images import ImageStore

Positions = Sequence[Hashable]  # equal where the target computes the same thing
_CALLS = """SELECT json_extract(episode, '$[2]'), turn, role, request, answer FROM calls
    WHERE role IN ('target', ?) AND answer IS NOT NULL ORDER BY turn, idx"""


@dataclass(frozen=True)
class Meter:
    """How one target reads its input."""

    prompt: Callable[[ChatRequest], Positions]
    answer: Callable[[str], Positions]
    picture: float  # the vision tower's work on one, as the language model's on so many tokens


@dataclass
class _Cache:
    """What one episode has had computed."""

    meter: Meter
    texts: list[Positions] = field(default_factory=list)
    pictures: set[str] = field(default_factory=set)

    def charge(self, request: ChatRequest, answer: TargetAnswer) -> float:
        prompt = self.meter.prompt(request)
        known = max((_shared(prompt, text) for text in self.texts), default=0)
        shown = {image.digest for message in request.messages for image in message.images}
        unseen = shown - self.pictures
        self.texts.append([*prompt, *self.meter.answer(answer.text)])
        self.pictures |= shown
        return len(prompt) - known + answer.new_tokens + self.meter.picture * len(unseen)


def _shared(first: Positions, second: Positions) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(first, second, strict=False))))


def step_costs(run: Path, meter: Meter) -> dict[str, dict[int, float]]:
    """By case, and by the step's number from 1. The run has one episode for each case."""
    costs: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    caches: dict[str, _Cache] = defaultdict(lambda: _Cache(meter))
    images = ImageStore(run)
    for case_id, step, role, request, answer in query_journal(run, _CALLS, looking_ahead.ROLE):
        if role == looking_ahead.ROLE:  # its prompt is its query's
            costs[case_id][step] += Foresight.model_validate_json(answer).tokens
        else:
            sent = ChatRequest.model_validate_json(request, context=images)
            got = TargetAnswer.model_validate_json(answer)
            costs[case_id][step] += caches[case_id].charge(sent, got)
    return costs


def meter_of(model: str) -> Meter:
    """For a SmolVLM that does not split its pictures. Work is parameters times positions."""
    from safetensors import safe_open

    from offline_eval.engines.chat.prompts import Prompter

    checkpoint = weights(model)
    processor = {"do_image_splitting": False}
    prompter = Prompter(Launch(checkpoint=checkpoint, engine="transformers", processor=processor))
    (image_token,) = prompter.tokenize(str(prompter.processor.image_token))
    per_picture = prompter.processor.image_seq_len

    def positions(request: ChatRequest) -> Positions:
        ids = prompter.encode([prompter.render(request)])["input_ids"][0].tolist()
        shown = [image.digest for message in request.messages for image in message.images]
        digests = (digest for digest in shown for _ in range(per_picture))
        return [next(digests) if token == image_token else token for token in ids]

    sizes = Counter[str]()
    with safe_open(checkpoint.path / "model.safetensors", "numpy") as tensors:
        for name in tensors.keys():  # noqa: SIM118
            if "embed_tokens" not in name:  # a look-up, which multiplies nothing
                part = name.removeprefix("model.").partition(".")[0]
                sizes[part] += math.prod(tensors.get_slice(name).get_shape())
    vision = json.loads((checkpoint.path / "config.json").read_bytes())["vision_config"]
    patches = (vision["image_size"] // vision["patch_size"]) ** 2
    work = sizes["vision_model"] * patches + sizes["connector"] * per_picture
    return Meter(positions, prompter.tokenize, work / (sizes["text_model"] + sizes["lm_head"]))
