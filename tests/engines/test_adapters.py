"""Adapters as trainers save them: with a tokenizer, a template, added tokens or a config.json."""

import shutil
from pathlib import Path

import pytest
import torch

from offline_eval import InputError, load_config
from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.serving.actor import build_engine
from offline_eval.weights.presets import model_spec
from tests.engines import tiny_adapters, tiny_targets
from tests.engines.devices import ENGINES, device, launch
from tests.engines.test_architectures import TILING, picture, request

pytestmark = pytest.mark.real
OWN = "{% for m in messages %}[ask]{{ m.content }}{% endfor %}[reply]"
HI = ChatRequest(
    messages=[Message(role="user", text="Hi")], sampling=Sampling(max_new_tokens=1), logprobs=1
)


async def first_logprob(settings, asked=HI):
    engine = build_engine(settings)
    try:
        if hasattr(engine, "check"):
            await engine.check()
        reply = await engine.generate(asked)
    finally:
        engine.close()
    return reply.prompt_tokens, reply.logprobs[0].logprob


def by_peft(model, inputs):
    with torch.no_grad():
        best = model(**inputs).logits[0, -1].log_softmax(0).max().item()
    return inputs["input_ids"].shape[1], pytest.approx(best, abs=5e-2)


@pytest.fixture
def base(tmp_path):
    return tiny_targets.save("text", tmp_path / "base")


@pytest.mark.parametrize("engine", ENGINES)
async def test_an_adapter_is_asked_through_its_own_tokenizer_and_template(engine, base, tmp_path):
    model, words = tiny_targets.make("text")
    words.add_tokens(["[ask]", "[reply]"], special_tokens=True)  # its embedding has room for them
    words.chat_template = OWN
    tuned = tiny_adapters.tuned(model, ["q_proj", "down_proj"])
    words.save_pretrained(folder := tiny_adapters.save_as(tuned, base, tmp_path / "adapter"))
    expected = by_peft(tuned, words("[ask]Hi[reply]", return_tensors="pt"))
    assert await first_logprob(launch(base, engine, adapter=folder)) == expected
    assert expected[0] == 4


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (330, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (330, {}),
        (261, {"modules_to_save": ["embed_tokens", "lm_head"]}),
    ],
    ids=["trained", "only resized", "shrunk to its tokenizer"],
)
async def test_an_adapter_with_added_tokens_loads(base, tmp_path, size, options):
    model, words = tiny_targets.make("text")
    words.add_tokens([*(f"[{n}]" for n in range(size - 261)), "[ask]", "[reply]"])
    words.chat_template = OWN
    model.resize_token_embeddings(size, mean_resizing=False)
    tuned = tiny_adapters.tuned(model, ["q_proj"], **options)
    folder = tiny_adapters.save_as(tuned, base, tmp_path / "adapter", save_embedding_layers=True)
    words.save_pretrained(folder)
    expected = by_peft(tuned, words("[ask]Hi[reply]", return_tensors="pt"))
    assert await first_logprob(launch(base, "transformers", adapter=folder)) == expected


def test_added_tokens_with_no_embeddings_are_refused_or_stay_text(base, tmp_path):
    folder = tiny_adapters.save("text", base, tmp_path / "adapter")
    _, words = tiny_targets.make("text")
    words.add_tokens([*(f"[{n}]" for n in range(70)), "[ask]"])
    words.save_pretrained(folder)
    prompter = Prompter(settings := launch(base, "transformers", adapter=folder))
    asked = ChatRequest(messages=[Message(role="user", text="[ask]")], control_tokens=True)
    assert max(prompter.tokenize(prompter.render(asked).text)) < 320
    Path(folder, "chat_template.jinja").write_text(OWN)
    with pytest.raises(InputError, match=r"writes \[ask\], for which no embedding was saved"):
        Prompter(settings)


def test_either_the_template_or_the_tokenizer_can_come_from_the_base(base, tmp_path):
    folder = Path(tiny_adapters.save("text", base, tmp_path / "adapter"))
    settings = launch(base, "transformers", adapter=str(folder))
    of_base = Prompter(settings).render(HI).text
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(Path(base, name), folder)
    assert Prompter(settings).render(HI).text == of_base
    (folder / "tokenizer.json").unlink()
    (folder / "chat_template.jinja").write_text(OWN)
    Path(base, "chat_template.jinja").unlink()
    assert Prompter(settings).render(HI).text == "[ask]Hi[reply]"


def test_a_config_json_with_no_weights_leaves_it_an_adapter(base, tmp_path):
    folder = tiny_adapters.save("text", base, tmp_path / "adapter")
    shutil.copy(Path(base, "config.json"), folder)
    spec = model_spec(folder, load_config(targets=folder))
    assert (spec.source, spec.adapter) == (base, folder)
    shutil.copy(Path(base, "model.safetensors"), folder)
    assert model_spec(folder, load_config(targets=folder)).adapter is None


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("name", "layers"),
    [("qwen2.5-vl", ["qkv", "q_proj"]), ("internvl3", ["fc1", "fc2", "linear_2", "up_proj"])],
)
async def test_an_adapter_on_the_vision_tower_is_applied_whole_or_refused(
    engine, name, layers, tmp_path
):
    base = tiny_targets.save(name, tmp_path / "base")
    model, processor = tiny_targets.make(name)
    tuned = tiny_adapters.tuned(model, layers)
    folder = tiny_adapters.save_as(tuned, base, tmp_path / "adapter", save_embedding_layers=False)
    processor.chat_template = f"Tuned. {processor.chat_template}"
    processor.save_pretrained(folder)
    settings = launch(base, engine, adapter=folder, processor=TILING[name])
    asked, prompter = request(images=[picture(1)]), Prompter(settings)
    prompt = prompter.render(asked)
    assert prompt.text.startswith("Tuned.")
    if (engine, name) == ("vllm", "internvl3"):
        with pytest.raises(InputError, match="changes the vision or audio tower"):
            await first_logprob(settings, asked)
        return
    inputs = prompter.encode([prompt]).to(device())
    whole = by_peft(tuned.to(device()), inputs)
    assert await first_logprob(settings, asked) == whole
    for key, weight in tuned.named_parameters():
        if "lora_B" in key and "language_model" not in key:
            weight.data.zero_()
    assert by_peft(tuned, inputs)[1].expected != whole[1]
