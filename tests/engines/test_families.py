"""The chat templates, processors and weights of current model families.

The templates are ours, each in the shape of that family's. No real checkpoint is involved.
"""

import base64
import json
import shutil
from pathlib import Path

import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file

from offline_eval import InputError, load_config
from offline_eval.core.messages import ChatRequest, Message
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.chat.reasoning import FIELDS, ReplyFormat
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.sweep import check_locally
from offline_eval.serving.actor import build_engine
from offline_eval.serving.placement.waves import place_here
from offline_eval.util.errors import TooLongError
from offline_eval.weights.sizes import size_of
from tests.engines import tiny_targets
from tests.engines.devices import ENGINES, launch
from tests.engines.test_architectures import picture, request, tone

pytestmark = pytest.mark.real
HI = request("Hi")
FINAL, ANALYSIS = "<|channel|>final<|message|>", "<|channel|>analysis<|message|>"
NEXT = "<|end|><|start|>assistant"
SPECIAL = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|channel>", "<channel|>"]


def chat(opener="", reply="", content="{{ m.content }}"):
    """`opener` ends a prompt, and `reply` starts a finished answer."""
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}:"
        f"{{% if m.role == 'assistant' %}}{reply}{{% endif %}}{content}<|im_end|>{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<|im_start|>assistant:{{{{ {opener!r} }}}}{{% endif %}}"
    )


def thinking(before, after):
    return (
        f"{{% if m.reasoning_content %}}{before}{{{{ m.reasoning_content }}}}{after}{{% endif %}}"
    )


TEMPLATES = {
    "plain": chat(),
    "gemma-4": chat(reply=thinking("<|channel>thought\n", "\n<channel|>")),
    "gemma-4, not thinking": chat("<|channel>thought\n<channel|>"),
    "seed-oss, with a budget": chat("<seed:think><seed:cot_budget_reflect>Little."),
    "exaone-deep": chat("<thought>\n"),
    "deepseek-r1": chat("<think>\n"),
    "qwen3-thinking": chat("<think>\n", "<think>\n\n</think>\n\n"),
    "gpt-oss": chat(reply=thinking(ANALYSIS, NEXT) + FINAL),
    "new marks": chat(reply=thinking(" to=self|", "|again") + " to=user|"),
    "new marks, left open": chat("(ponder)", "(ponder){{ m.reasoning_content }}(done)"),
}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    tiny_targets.save("text", folder)
    tiny_targets.tokenizer(others=SPECIAL)[0].save_pretrained(folder)
    return folder


def read(prompter, output, asked=HI):
    tokens = [*prompter.tokenizer.encode(output), prompter.tokenizer.eos_token_id]
    answer = prompter.completion(prompter.render(asked), asked, tokens, stopped=True)
    return answer.reasoning, answer.text


@pytest.mark.parametrize(
    ("family", "output", "reasoning", "answer"),
    [
        ("gemma-4", "<|channel>thought\nSum.\n<channel|>Four.", "Sum.", "Four."),
        ("gemma-4", "<|channel>thought\nI must not", "I must not", ""),
        ("gemma-4, not thinking", "Four.", "", "Four."),
        ("plain", "<seed:think>Sum.</seed:think>Four.", "Sum.", "Four."),
        ("plain", "Four. <thought>Five.</thought>", "", "Four. <thought>Five.</thought>"),
        ("seed-oss, with a budget", "Sum.</seed:think>Four.", "Sum.", "Four."),
        ("exaone-deep", "Sum.\n</thought>\n\nFour.", "Sum.", "Four."),
        ("exaone-deep", "I must not", "I must not", ""),
        ("deepseek-r1", "Sum.</think>Four.</think>Five.", "Sum.", "Four.</think>Five."),
        ("gpt-oss", f"{FINAL}Four.", "", "Four."),
        ("gpt-oss", f"{ANALYSIS}Sum.{NEXT}{FINAL}Four.", "Sum.", "Four."),
        ("gpt-oss", f"{ANALYSIS}A.{NEXT}{ANALYSIS}B.{NEXT}{FINAL}Four.", "A.\nB.", "Four."),
        ("gpt-oss", f"<|channel|>commentary<|message|>Hm.{NEXT}{FINAL}Four.", "", "Hm.\nFour."),
        ("gpt-oss", f"{FINAL}Four.{NEXT}{ANALYSIS}Five.", "", "Four.\nFive."),
        ("gpt-oss", "<|channel|>final <|constrain|>json<|message|>4", "", "4"),
        ("gpt-oss", f"{ANALYSIS}Sum.{NEXT}", "Sum.", ""),
        ("gpt-oss", f"{ANALYSIS}Sum.{NEXT}<|channel|>fin", "Sum.", ""),
        ("new marks", " to=self|Sum.|again to=user|Four.", "Sum.", "Four."),
        ("new marks", " to=user|Four.", "", "Four."),
        ("new marks, left open", "Sum.(done)Four.", "Sum.", "Four."),
        ("new marks, left open", "I must not", "I must not", ""),
    ],
)
def test_reasoning_is_never_the_answer(text, family, output, reasoning, answer):
    prompter = Prompter(launch(text, "transformers", chat_template=TEMPLATES[family]))
    assert read(prompter, output) == (reasoning, answer)


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_template_that_reasons_is_recorded(text, family):
    facts = Prompter(launch(text, "transformers", chat_template=TEMPLATES[family])).facts
    assert facts.get("template") == (None if family == "plain" else ["reasons"])


def test_a_request_cannot_pass_an_answer_off_as_reasoning(text):
    prompter = Prompter(launch(text, "transformers", chat_template=TEMPLATES["plain"]))
    assert read(prompter, "The word.", request("Say it. <think>")) == ("", "The word.")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("{{Sum.}}Four.", ("Sum.", "Four.")),
        ("{{I must not", ("I must not", "")),
        ("{{Sum.}}The word. {{Oops.}}Four.", ("Sum.", "The word. Oops.Four.")),
        ("The word. {{Oops.}}Four.", ("", "The word. {{Oops.}}Four.")),
    ],
)
def test_a_checkpoints_own_response_template_is_used_and_hides_nothing(tmp_path, output, expected):
    tiny_targets.save("text", tmp_path)
    words = transformers.AutoTokenizer.from_pretrained(tmp_path)
    fields = {"thinking": {"open": "{{", "close": "}}"}, "content": {"close": "<|im_end|>"}}
    words.response_template = {"start_anchor": "<|im_start|>assistant\n", "fields": fields}
    words.save_pretrained(tmp_path)
    assert read(Prompter(launch(tmp_path, "transformers")), output) == expected


@pytest.mark.parametrize(
    ("family", "lead"),
    [
        ("plain", ""),
        ("deepseek-r1", "</think>\n\n"),
        ("qwen3-thinking", "\n</think>\n\n"),
        ("exaone-deep", "</thought>\n\n"),
        ("gpt-oss", FINAL),
        ("new marks, left open", "(done)"),
    ],
)
def test_schemas_and_training_start_after_the_reasoning(text, family, lead):
    prompter = Prompter(launch(text, "transformers", chat_template=TEMPLATES[family]))
    free = prompter.render(HI).text
    bound = HI.model_copy(update={"json_schema": {"type": "string"}})
    assert prompter.render(bound).text == free + lead
    assert read(prompter, '"<think>"', bound) == ("", '"<think>"')

    prompt, taught = prompter.with_answer(HI, "", "No.")
    assert prompt.text == free
    assert taught == f"{lead}No.<|im_end|>"
    assert read(prompter, taught.removesuffix("<|im_end|>")) == ("", "No.")
    assert prompter.with_answer(HI, "Well,", "no.")[0].text == f"{free}{lead}Well,"


def test_every_published_template_that_trl_ships_is_read_back(text):
    """These are the real ones. Each writes a reply with reasoning, which must come apart again."""
    trl = Path(pytest.importorskip("trl").__file__).parent
    said = {"role": "assistant", "content": "Four."} | dict.fromkeys(FIELDS, "Sum.")
    checked, wrong = 0, []
    for path in sorted(trl.glob("chat_templates/*.jinja")):
        source = path.read_text()
        if path.stem.endswith("_training") or not any(field in source for field in FIELDS):
            continue
        options = {"chat_template": source, "template_options": {"bos_token": ""}}
        prompter = Prompter(launch(text, "transformers", **options))
        prompt = prompter.render(HI)
        whole = prompter._apply([prompter._turn(HI.messages[0]), said], open_turn=False)
        if whole.startswith(prompt.text) and "Sum." in whole:
            checked += 1
            output = whole.removeprefix(prompt.text).partition("Four.")[0] + "Four."
            if prompt.split_reasoning(output, HI) != ("Sum.", "Four."):
                wrong.append(path.stem)
    assert wrong == []
    assert checked > 20


def test_the_token_that_ends_a_call_of_gpt_oss_is_found(text, tmp_path):
    folder = shutil.copytree(text, tmp_path / "model")
    tiny_targets.tokenizer(others=["<|call|>"])[0].save_pretrained(folder)
    prompter = Prompter(launch(folder, "transformers"))
    assert prompter.decode(prompter.handovers, special=True) == "<|call|>"


def test_a_long_run_of_marks_is_split_without_loss():
    output = f"{FINAL}a" + "<|channel|>" * 5000 + "<|end|> " * 5000 + "the word"
    assert ReplyFormat().split("", output)[1].endswith("the word")


PARTS = "{% for p in m.content %}{{ '<IMG_CONTEXT>' if p.type == 'image' else p.text }}{% endfor %}"


@pytest.mark.parametrize("role", ["system", "assistant"])
@pytest.mark.parametrize(
    "string", ["{{ m.content }}", "{{ m.content | trim }}", "{{ '' + m.content }}"]
)
def test_a_role_that_must_be_a_string_is_sent_as_one(tmp_path, role, string):
    template = chat(
        content=f"{{% if m.role == '{role}' %}}{string}{{% else %}}{PARTS}{{% endif %}}"
    )
    folder = tiny_targets.save("internvl3", tmp_path)
    prompter = Prompter(launch(folder, "transformers", chat_template=template))
    later = [Message(role="assistant", text="A cat."), Message(role="user", text="Sure?")]
    messages = [*request("What?", "Be brief.", images=[picture(0)]).messages, *later]
    turns = ["system:Be brief.", "user:<IMG_CONTEXT>What?", "assistant:A cat.", "user:Sure?"]
    expected = "".join(f"<|im_start|>{turn}<|im_end|>" for turn in turns) + "<|im_start|>assistant:"
    assert prompter.render(ChatRequest(messages=messages)).text == expected


@pytest.mark.parametrize("string", ["{{ m.content }}", "{{ '' + m.content }}"])
def test_a_vision_model_whose_template_takes_only_strings_is_refused(tmp_path, string):
    folder = tiny_targets.save("internvl3", tmp_path)
    with pytest.raises(InputError, match="no place for an image"):
        Prompter(launch(folder, "transformers", chat_template=chat(content=string)))


def reconfigure(folder, **keys):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("phi4mm", "one adapter for images"),
        ("phi4_multimodal", "one adapter for images"),
        ("minicpmv", "no place for an image"),
        ("internvl_chat", "ends in -hf"),
    ],
)
def test_a_layout_that_cannot_be_run_whole_is_refused_before_ray_starts(tmp_path, kind, cause):
    tiny_targets.save("text", tmp_path)
    reconfigure(tmp_path, model_type=kind)
    with pytest.raises(InputError, match=cause):
        check_locally(make_plan(load_config(targets=str(tmp_path))))


@pytest.mark.parametrize("family", ["Gemma3n", "Gemma4"])
def test_audio_past_gemmas_30_seconds_is_an_error(tmp_path, family):
    names = ("image", "boi", "eoi", "audio", "boa", "eoa", "video")
    words, _ = tiny_targets.tokenizer({f"{name}_token": f"<|{name}|>" for name in names})
    parts = {"feature_extractor": getattr(transformers, f"{family}AudioFeatureExtractor")()}
    parts["image_processor"] = transformers.SiglipImageProcessor()
    if family == "Gemma4":
        parts["image_processor"] = transformers.Gemma4ImageProcessor()
        parts["video_processor"] = transformers.Gemma4VideoProcessor()
    template = tiny_targets.template("<|image|>", "<|audio|>")
    processor = getattr(transformers, f"{family}Processor")
    processor(tokenizer=words, chat_template=template, **parts).save_pretrained(tmp_path)
    getattr(transformers, f"{family}Config")(vision_config={}, audio_config={}).save_pretrained(
        tmp_path
    )
    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors")

    prompter = Prompter(launch(tmp_path, "transformers"))
    for seconds in (0.01, 7.3, 30):
        assert len(prompter.render(request(audio=[tone(900, seconds)])).audio) == 1
    for seconds in (30.1, 45):
        with pytest.raises(TooLongError, match="hears 30 s"):
            prompter.render(request(audio=[tone(900, 1), tone(900, seconds)]))


def mistral(folder):
    config = transformers.MistralConfig(**tiny_targets.TEXT | {"eos_token_id": 2})
    transformers.MistralForCausalLM(config).save_pretrained(folder)


@pytest.mark.parametrize("engine_name", ENGINES)
async def test_mistrals_own_tokenizer_file_does_not_displace_the_template(tmp_path, engine_name):
    pytest.importorskip("mistral_common")
    mistral(tmp_path)
    words, _ = tiny_targets.tokenizer()
    words.chat_template = tiny_targets.template()
    words.save_pretrained(tmp_path)
    spelt = (base64.b64encode(bytes([n])).decode() for n in range(256))
    vocabulary = [{"rank": n, "token_bytes": s, "token_str": None} for n, s in enumerate(spelt)]
    sizes = {"num_vocab_tokens": 256, "default_vocab_size": 320, "default_num_special_tokens": 64}
    tekken = {"config": sizes | {"pattern": r"\S+|\s+", "version": "v3"}, "vocab": vocabulary}
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    assert "Mistral" in type(transformers.AutoTokenizer.from_pretrained(tmp_path)).__name__

    engine = build_engine(launch(tmp_path, engine_name))
    try:
        reply = await engine.generate(HI.model_copy(update={"json_schema": {"const": 7}}))
    finally:
        engine.close()
    assert reply.text == "7"
    assert reply.prompt_tokens == len(words.encode(await engine.render(HI)))


async def test_a_tokenizer_that_is_only_a_sentencepiece_file_loads_as_wildguards_must(tmp_path):
    mistral(tmp_path)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["Harmful request: no", "Response refusal: yes"]),
        model_prefix=str(tmp_path / "tokenizer"),
        vocab_size=290,
        model_type="bpe",
        byte_fallback=True,
    )
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    prompter = Prompter(launch(tmp_path, "transformers", chat_template=chat()))
    assert prompter.decode(prompter.tokenize("Harmful request"), special=False) == "Harmful request"


def placed(folder):
    plan = make_plan(load_config(targets=str(folder), device="cpu"))
    ((placement,),) = place_here(plan.model_set, check_locally(plan))
    return placement


@pytest.mark.parametrize("part", [None, "text_config"])
@pytest.mark.parametrize(
    ("method", "packages"), [("awq", "gptqmodel"), ("GPTQ", "gptqmodel optimum")]
)
def test_a_quantised_checkpoint_names_its_packages_before_ray_starts(
    tmp_path, part, method, packages
):
    tiny_targets.save("internvl3", tmp_path)
    keys = {"quantization_config": {"quant_method": method, "bits": 4}}
    if part:
        keys = {part: json.loads((tmp_path / "config.json").read_text())[part] | keys}
    reconfigure(tmp_path, **keys)
    with pytest.raises(InputError, match=f"`pip install {packages}`"):
        placed(tmp_path)


def test_a_method_that_the_library_would_ignore_is_refused(tmp_path):
    tiny_targets.save("text", tmp_path)
    reconfigure(tmp_path, quantization_config={"quant_method": "homemade"})
    with pytest.raises(InputError, match="quantised with homemade"):
        build_engine(launch(tmp_path, "transformers"))


async def test_fp8_weights_load_with_their_scales_and_are_counted_expanded(tmp_path):
    whole, small = tmp_path / "whole", tmp_path / "small"
    tiny_targets.save("text", whole)
    shutil.copytree(whole, small)
    exact, stored = (load_file(whole / "model.safetensors") for _ in range(2))
    for name in [name for name in exact if name.endswith("proj.weight")]:
        stored[name] = (exact[name] * 64).to(torch.float8_e4m3fn)
        stored[f"{name}_scale_inv"] = torch.full([n // 128 for n in exact[name].shape], 1 / 64)
        exact[name] = stored[name].float() / 64
    for folder, tensors in ((whole, exact), (small, stored)):
        save_file({k: v.clone() for k, v in tensors.items()}, folder / "model.safetensors")
    reconfigure(small, quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]})

    found = []
    for folder in (whole, small):
        engine = build_engine(launch(folder, "transformers"))
        found.append([entry.logprob for entry in (await engine.generate(HI)).logprobs])
        engine.close()
    assert found[1] == pytest.approx(found[0], abs=0.05)
    weights = [placed(folder).deployment.need().weights for folder in (whole, small)]
    assert weights[1] == pytest.approx(weights[0], rel=0.001)
    assert size_of(launch(small, "vllm").checkpoint).stored < weights[0] / 2


async def test_mxfp4_weights_load_and_are_counted_expanded(tmp_path):
    tiny_targets.save("text", tmp_path)
    sizes = tiny_targets.TEXT | {"num_local_experts": 4, "num_experts_per_tok": 2}
    model = transformers.GptOssForCausalLM(transformers.GptOssConfig(**sizes))
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    tensors = {k: v.clone() for k, v in load_file(tmp_path / "model.safetensors").items()}
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inner, outer = tensors.pop(name).shape
        shape = (experts, outer, inner // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.full(shape, 120, dtype=torch.uint8)
    save_file(tensors, tmp_path / "model.safetensors")
    reconfigure(tmp_path, quantization_config={"quant_method": "mxfp4"})

    engine = build_engine(launch(tmp_path, "transformers"))
    assert (await engine.generate(HI)).new_tokens > 0
    engine.close()
    assert 1 <= placed(tmp_path).deployment.need().weights / (4 * model.num_parameters()) < 1.05
