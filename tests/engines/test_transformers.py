"""The decoder against the library's own generate(), on tiny random checkpoints."""

import asyncio
import random
import shutil
from types import SimpleNamespace

import psutil
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat.prompts import Prompt, Prompter
from offline_eval.engines.launch import Launch
from offline_eval.engines.transformers.engine import TransformersEngine
from offline_eval.engines.transformers.kv_batch import SPARE_COLUMNS, KVBatch, adapt
from offline_eval.util.errors import CallError, InputError
from offline_eval.weights.checkpoints import find_checkpoint
from tests.engines.tiny import SIZE

pytestmark = pytest.mark.real


@pytest.fixture
def tiny(weights, tmp_path):
    def tiny(config=None, **settings):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(
            config or transformers.LlamaConfig(**SIZE)
        )
        for name, parameter in model.named_parameters():
            if name.endswith(".bias"):
                parameter.data.normal_(std=0.3)
        model.save_pretrained(tmp_path)
        for file in weights("smollm2-135m").path.glob("tokenizer*"):
            shutil.copy(file, tmp_path)
        checkpoint = find_checkpoint(str(tmp_path), None, download=False)
        return Launch(checkpoint=checkpoint, engine="transformers", **settings)

    return tiny


def request(text, tokens=4, system=None):
    messages = [Message(role="system", text=system)] if system else []
    messages.append(Message(role="user", text=text))
    return ChatRequest(messages=messages, sampling=Sampling(max_new_tokens=tokens))


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**SIZE, attention_bias=True),
        transformers.MistralConfig(**SIZE, sliding_window=24),
    ],
    ids=["full attention", "sliding window"],
)
async def test_rows_that_join_and_leave_get_the_librarys_own_answers(tiny, config):
    launch, rng = tiny(config, max_batch=10), random.Random(0)
    engine, prompter = TransformersEngine(launch), Prompter(launch)
    systems = [None, "Short.", "Be brief. " * 9, "Be very kind. " * 20]
    requests = [
        request("go " * rng.randint(1, 80), rng.choice([1, 3, 9, 90]), rng.choice(systems))
        for _ in range(24)
    ]
    replies = await asyncio.gather(*map(engine.generate, requests))
    engine.close()
    reference = transformers.AutoModelForCausalLM.from_pretrained(launch.checkpoint.path)
    for asked, reply in zip(requests, replies, strict=True):
        inputs = prompter.tokenizer(prompter.render(asked).text, return_tensors="pt")
        output = reference.generate(**inputs, max_new_tokens=asked.sampling.max_new_tokens)
        new = output[0, reply.prompt_tokens :]
        assert reply.text == prompter.tokenizer.decode(new, skip_special_tokens=True).strip()


async def test_requests_share_steps_and_an_ended_row_costs_nothing(tiny):
    engine, rows = TransformersEngine(tiny()), []
    engine.model.lm_head.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    lengths = [2, 2, 5, 5, 40, 40]
    replies = await asyncio.gather(*(engine.generate(request(f"{n}?", n)) for n in lengths))
    engine.close()
    assert [reply.new_tokens for reply in replies] == lengths
    assert sum(rows) == sum(lengths) - 3  # each pair of equal prompts is read once
    assert len(rows) <= max(lengths) + len(lengths)


async def test_a_system_prompt_is_read_once(tiny):
    engine, read = TransformersEngine(tiny()), []
    embeddings = engine.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel()))
    first = await engine.generate(request("One", 1, "Be brief. " * 50))
    assert sum(read) == first.prompt_tokens > 150
    await engine.generate(request("Two", 1, "Be brief. " * 50))
    engine.close()
    assert sum(read) < first.prompt_tokens + 20


async def test_a_batch_stays_inside_its_token_budget(tiny):
    engine, rows = TransformersEngine(tiny(max_batch_tokens=100)), []
    engine.model.lm_head.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    await asyncio.gather(*(engine.generate(request("go " * n, 9)) for n in (5, 5, 5, 5, 200)))
    engine.close()
    assert max(rows) == 2


async def test_a_batch_on_a_cpu_stays_inside_the_free_memory(tiny, monkeypatch):
    launch, rows = tiny(), []
    free = 3 * 500 * 256  # half, less its spare rows: 500 tokens of 2 layers x 2 x 16 floats
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free))
    engine = TransformersEngine(launch)
    engine.model.lm_head.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    replies = await asyncio.gather(*(engine.generate(request("Hi", 70)) for _ in range(6)))
    engine.close()
    assert max(rows) == 500 // (replies[0].prompt_tokens + 70 + SPARE_COLUMNS) == 3


async def test_long_cached_prompts_with_short_endings_are_not_all_copied_at_once(tiny, monkeypatch):
    """As after a round of tool calls. Only their endings count towards a prefill's own limit."""
    free, restored, of_states = 3 * 8000 * 256, [], KVBatch.of_states

    def counting(states, *rest, **keywords):
        restored.append(states.shape[:2])
        return of_states(states, *rest, **keywords)

    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free))
    monkeypatch.setattr(KVBatch, "of_states", counting)
    engine, system = TransformersEngine(tiny()), "Be very kind. " * 75
    await asyncio.gather(*(engine.generate(request(f"{n}?", 2, system)) for n in range(20)))
    engine.close()
    assert sum(rows for rows, _ in restored) == 19
    assert 600 <= max(rows * width for rows, width in restored) <= 8000 / 8


async def test_a_batch_shrinks_when_another_program_takes_the_memory(tiny, monkeypatch):
    engine, rows = TransformersEngine(tiny()), []
    engine.model.lm_head.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    replies = await asyncio.gather(*(engine.generate(request("Hi", 5)) for _ in range(6)))
    engine.close()
    assert max(rows) == 1
    assert [reply.new_tokens for reply in replies] == [5] * 6


async def test_short_rows_do_not_read_the_padding_of_a_long_one(tiny, monkeypatch):
    engine, read = TransformersEngine(tiny()), []
    asked = [request(text, 4) for text in (*(f"{n}?" for n in range(20)), "go " * 200)]
    alone = [(await engine.generate(one)).text for one in asked]
    softmax = torch.Tensor.softmax

    def counting(scores, axis):
        if scores.dim() == 4:
            read.append(len(scores) * scores.shape[3])
        return softmax(scores, axis)

    monkeypatch.setattr(torch.Tensor, "softmax", counting)
    replies = await asyncio.gather(*map(engine.generate, asked))
    engine.close()
    assert [reply.text for reply in replies] == alone
    tokens = sum(reply.prompt_tokens + 4 for reply in replies)
    assert 0 < sum(read) < 2 * 3 * 1.5 * tokens  # two layers, and three steps


@torch.inference_mode()
def test_positions_on_several_axes_survive_stacking():
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    config = transformers.Qwen2_5_VLConfig(
        text_config=SIZE | {"vocab_size": 100, "rope_parameters": rope},
        vision_config={"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32},
        image_token_id=90,
        video_token_id=91,
        vision_start_token_id=92,
    )
    torch.manual_seed(0)
    model = transformers.Qwen2_5_VLForConditionalGeneration(config).eval()
    adapt(model)

    def inputs(ids, **image):
        ids = torch.tensor([ids])
        masks = {"attention_mask": torch.ones_like(ids), "mm_token_type_ids": (ids == 90).int()}
        return {"input_ids": ids} | masks | image

    image = {"pixel_values": torch.randn(36, 1176), "image_grid_thw": torch.tensor([[1, 6, 6]])}
    prompts = [inputs([5, 92, *[90] * 9, 6, 7], **image), inputs([8, 9, 10])]
    batches, logits = zip(*(KVBatch.prefill(model, prompt) for prompt in prompts), strict=True)
    batch, tokens = KVBatch.stack(batches), [torch.cat(logits).argmax(-1).tolist()]
    for _ in range(7):
        tokens.append(batch.decode(model, tokens[-1]).argmax(-1).tolist())
    for row, prompt in enumerate(prompts):
        expected = model.generate(**prompt, max_new_tokens=8, eos_token_id=None)[0, -8:]
        assert [step[row] for step in tokens] == expected.tolist()


def test_missing_weights_are_refused_and_not_made_up(tiny, tmp_path):
    launch, path = tiny(), tmp_path / "model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items() if ".1.mlp" not in k}, path)
    with pytest.raises(InputError, match="lacks 3 weights"):
        TransformersEngine(launch)


async def test_a_model_that_gives_nan_is_an_error(tiny, tmp_path):
    launch, path = tiny(), tmp_path / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    tensors["lm_head.weight"][7] = torch.nan
    save_file(tensors, path)
    engine = TransformersEngine(launch)
    with pytest.raises(CallError, match="no finite probability"):
        await engine.generate(request("Hi"))
    engine.close()


async def test_a_tokenizer_that_adds_a_start_token_does_not_double_it(tiny, tmp_path):
    launch = tiny()
    transformers.AutoTokenizer.from_pretrained(tmp_path, add_bos_token=True).save_pretrained(
        tmp_path
    )
    prompter, engine = Prompter(launch), TransformersEngine(launch)
    ids = prompter.tokenizer(prompter.render(request("Hi")).text)["input_ids"]
    assert ids[0] == ids[1]
    assert (await engine.generate(request("Hi"))).prompt_tokens == len(ids) - 1
    engine.close()


def test_a_template_that_drops_the_system_prompt_is_an_error(tiny, tmp_path):
    launch = tiny()
    (tmp_path / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    with pytest.raises(CallError, match="dropped the system message"):
        Prompter(launch).render(request("Hi", system="Keep the secret."))


def test_an_unknown_image_setting_is_refused(weights):
    settings = {"checkpoint": weights("smolvlm-256m"), "processor": {"do_image_spliting": False}}
    with pytest.raises(InputError, match="no image setting 'do_image_spliting'"):
        Prompter(Launch(engine="transformers", **settings))


@pytest.mark.parametrize(
    ("prompt", "output", "expected"),
    [
        ("A:", '<think>{x}</think>{"score": 2}', ("{x}", '{"score": 2}')),
        ("A:", "<think>Two plus", ("Two plus", "")),
        ("A: <think>\n", "Two plus", ("Two plus", "")),
        ("A:", "Use <think> and </think>.", None),
    ],
)
def test_reasoning_is_kept_apart_from_the_answer(prompt, output, expected):
    assert Prompt(prompt, []).split_reasoning(output, request("Hi")) == expected
