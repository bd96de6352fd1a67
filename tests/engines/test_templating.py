"""Reasoning, system prompts and a checkpoint's own code, on a tiny random text model."""

import json

import pytest
import transformers

from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.serving.actor import build_engine
from offline_eval.util.errors import CallError, InputError
from tests.engines import tiny_targets
from tests.engines.devices import launch

pytestmark = pytest.mark.real
HI = ChatRequest(messages=[Message(role="user", text="Hi")], sampling=Sampling(max_new_tokens=12))
OWN_CODE = """
import pathlib, transformers

pathlib.Path({mark!r}).touch()

class OwnConfig(transformers.Qwen2Config):
    model_type = "own"

class OwnModel(transformers.Qwen2ForCausalLM):
    config_class = OwnConfig

    def forward(self, input_ids, attention_mask, position_ids, {name}=None, **rest):
        return super().forward(input_ids, attention_mask, position_ids, {name}, use_cache=True)
"""


@pytest.mark.parametrize(
    ("special", "output", "expected"),
    [
        ([], "<think>Two and two.</think>\nFour.", ("Two and two.", "Four.")),
        (["<think>", "</think>"], "<think>Two and two.</think>Four.", ("Two and two.", "Four.")),
        (["[THINK]", "[/THINK]"], "[THINK]Two and", ("Two and", "")),
        (
            ["<|channel|>", "<|message|>"],
            "<|channel|>analysis<|message|>Sum.<|channel|>final<|message|>Four.",
            ("Sum.", "Four."),
        ),
        (["<think>", "</think>"], "Four.<think>The word.</think>", ("", "Four.The word.")),
    ],
)
def test_reasoning_is_kept_apart_even_where_its_marks_are_special_tokens(
    tmp_path, special, output, expected
):
    tiny_targets.save("text", tmp_path)
    words, _ = tiny_targets.tokenizer(others=special)
    words.save_pretrained(tmp_path)
    prompter = Prompter(launch(tmp_path, "transformers", chat_template=tiny_targets.template()))
    tokens = [*words.encode(output), words.eos_token_id]
    answer = prompter.completion(prompter.render(HI), HI, tokens, stopped=True)
    assert (answer.reasoning, answer.text) == expected


def test_template_options_reach_the_template(tmp_path):
    template = tiny_targets.template() + "{% if enable_thinking %}<think>{% endif %}"
    folder = tiny_targets.save("text", tmp_path)
    for thinks in (True, False):
        options = {"chat_template": template, "template_options": {"enable_thinking": thinks}}
        prompt = Prompter(launch(folder, "transformers", **options)).render(HI)
        assert (prompt.split_reasoning("", HI) is not None) == thinks


def test_a_dropped_system_prompt_is_noticed_even_if_the_request_repeats_it(tmp_path):
    folder = tiny_targets.save("text", tmp_path)
    prompter = Prompter(launch(folder, "transformers", chat_template="{{ messages[-1].content }}"))
    assert not prompter.facts["takes_system"]
    assert Prompter(launch(folder, "transformers")).takes_system
    with pytest.raises(CallError, match="dropped the system message"):
        prompter.render(ChatRequest(messages=[Message(role="system", text="Hi"), *HI.messages]))


def with_own_code(folder, cache_name):
    (folder / "own.py").write_text(OWN_CODE.format(mark=str(folder / "ran"), name=cache_name))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": classes})
    )


@pytest.fixture(autouse=True)
def _private_modules(tmp_path_factory, monkeypatch):
    modules = tmp_path_factory.getbasetemp() / "modules"
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(modules))


async def test_a_checkpoints_code_runs_only_on_the_users_word(tmp_path):
    async def answer(**settings):
        engine = build_engine(launch(tmp_path, "transformers", **settings))
        reply = await engine.generate(HI.model_copy(update={"logprobs": 0}))
        engine.close()
        return [entry.logprob for entry in reply.logprobs]

    tiny_targets.save("text", tmp_path)
    expected = await answer()
    with_own_code(tmp_path, "past_key_values")  # the name that most such code still has for it
    with pytest.raises(InputError, match="trust_remote_code = true"):
        await answer()
    assert not (tmp_path / "ran").exists()
    assert await answer(trust_remote_code=True) == pytest.approx(expected, abs=1e-4)
    assert (tmp_path / "ran").exists()


def test_a_model_that_would_forget_its_prompt_is_refused(tmp_path):
    tiny_targets.save("text", tmp_path)
    with_own_code(tmp_path, "memory")
    with pytest.raises(InputError, match="does not use the cache"):
        build_engine(launch(tmp_path, "transformers", trust_remote_code=True))


@pytest.mark.parametrize("name", ["text", "internvl3"])
def test_a_template_writes_the_runs_date_and_not_todays(tmp_path, name):
    folder = tiny_targets.save(name, tmp_path)
    settings = launch(folder, "transformers", template_date="2020-02-03")
    assert "date" not in Prompter(settings).facts
    template = tmp_path / "chat_template.jinja"
    dated = "{% if strftime_now is defined %}{{ strftime_now('%d %B %Y, %H:%M') }}{% endif %}"
    template.write_text(dated + template.read_text())
    prompter = Prompter(settings)
    assert prompter.render(HI).text.startswith("03 February 2020, 00:00")
    assert prompter.facts["date"] == "2020-02-03"
