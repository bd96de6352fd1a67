"""The transformers engine's GPU path, on a pretend card. It finds misplaced tensors."""

import pytest
import torch

from offline_eval.core.messages import Completion, LookAhead, Message
from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat import sampler
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.transformers import kv_batch
from offline_eval.engines.transformers.decoder import TransformersDecoder
from offline_eval.engines.transformers.engine import load_model
from offline_eval.engines.transformers.tiles import remember_tiles
from tests.engines import tiny_targets
from tests.engines.devices import launch
from tests.engines.pretend_card import PretendCard, move_to_card
from tests.engines.test_architectures import TILING, picture, request, tone

pytestmark = pytest.mark.real
EVERY_SETTING = Sampling(
    max_new_tokens=4,
    temperature=0.8,
    top_p=0.9,
    top_k=20,
    min_p=0.01,
    repetition_penalty=1.1,
    presence_penalty=0.5,
    frequency_penalty=0.5,
    stop=["never said"],
)
SOUGHT = LookAhead(phrases=["Hi"], width=6)


def requests_for(checkpoint):
    """Rows that end at different steps, and a second wave that starts from cached prompts."""
    first = [
        request("Say what you see, at length. " * 3),
        request("Hi").model_copy(update={"sampling": EVERY_SETTING}),
        request("Ho").model_copy(update={"json_schema": {"const": 1}}),
        request("Hi").model_copy(update={"sampling": EVERY_SETTING, "seed": 1}),
        request("Hi").model_copy(update={"sampling": EVERY_SETTING, "look_ahead": SOUGHT}),
    ]
    if checkpoint.takes_images:
        first.append(request(images=[picture(1)]))
    if checkpoint.takes_audio:
        first.append(request(audio=[tone(900)]))
    more = (Message(role="assistant", text="A cat."), Message(role="user", text="Are you sure?"))
    return first, [own.model_copy(update={"messages": own.messages + more}) for own in first]


def answers(settings, card=None):
    model, prompter = load_model(settings), Prompter(settings)
    remember_tiles(model)
    if "moe" in model.config.model_type:  # or the library asks the driver which kernel to use
        model.set_experts_implementation("eager")
    if card:
        move_to_card(model)
    where = {"device": "cuda" if card else "cpu", "reuse": True, "cache_bytes": 2**28}
    with card or torch.no_grad():
        decoder = TransformersDecoder(model, prompter, settings.model_copy(update=where))
        waves = requests_for(settings.checkpoint)
        rows = [decoder.prepare(asked) for wave in waves for asked in wave]
        waiting, ended = list(rows), {}
        while len(ended) < len(rows):
            count = decoder.room_for(waiting[:3]) if waiting else 0
            ended |= dict(decoder.step(waiting[:count]))
            del waiting[:count]
    assert all(isinstance(ended[row], Completion) for row in rows), ended
    return [ended[row] for row in rows]


def settings_for(name, folder, dtype="float32"):
    own = {"processor": TILING.get(name, {}), "dtype": dtype, "reuse": False}
    return launch(tiny_targets.save(name, folder), "transformers", device="cpu", gpus=0, **own)


@pytest.mark.parametrize("name", tiny_targets.TARGETS)
def test_each_target_answers_on_a_card_as_on_the_host(name, tmp_path):
    settings, card = settings_for(name, tmp_path), PretendCard()
    assert [own.text for own in answers(settings, card)] == [own.text for own in answers(settings)]
    assert card.operations > 1000


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["internvl3", "qwen2.5-omni"])
def test_half_precision_mixes_no_devices_or_types(name, dtype, tmp_path):
    assert all(
        own.new_tokens for own in answers(settings_for(name, tmp_path, dtype), PretendCard())
    )


@pytest.mark.parametrize("module", [sampler, kv_batch], ids=lambda module: module.__name__)
def test_a_tensor_that_is_left_on_the_host_is_caught(module, tmp_path, monkeypatch):
    upload = module.upload

    def forgetful(values, device, dtype=None):
        return upload(values, torch.device("cpu"), dtype)

    monkeypatch.setattr(module, "upload", forgetful)
    with pytest.raises(RuntimeError, match="same device"):
        answers(settings_for("text", tmp_path), PretendCard())
