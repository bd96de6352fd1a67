"""The estimate's parts, against the tensors that the library's real layers allocate."""

import json
import weakref

import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from offline_eval.config import ModelSpec
from offline_eval.engines import backend_named, memory
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.transformers.decoder import TransformersDecoder
from offline_eval.engines.transformers.engine import load_model
from offline_eval.weights.checkpoints import find_checkpoint
from offline_eval.weights.presets import PRESETS
from offline_eval.weights.sizes import size_of
from tests.engines import tiny_targets
from tests.engines.devices import launch
from tests.engines.test_architectures import picture, request

pytestmark = pytest.mark.real
TRANSFORMERS, VLLM = backend_named("transformers"), backend_named("vllm")
SMALL = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 12}


class Peak(TorchDispatchMode):
    """The most bytes that new tensors held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.most = {}, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        given = {id(t.untyped_storage()) for t in tree_leaves(arguments) if torch.is_tensor(t)}
        for storage in (t.untyped_storage() for t in tree_leaves(result) if torch.is_tensor(t)):
            if id(storage) not in given | self.live.keys():
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.most = max(self.most, sum(self.live.values()))
        return result


def numbers_at_peak(make, **inputs):
    with torch.device("meta"):
        model = make().to(torch.bfloat16)
    model.to_empty(device="cpu").requires_grad_(False).eval()
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.zero_()
    with torch.no_grad(), Peak() as peak:
        model(**inputs)
    return peak.most / 2


@pytest.mark.parametrize("name", ["internvl3-8b", "qwen3guard-0.6b", "llama-guard-3-1b"])
def test_a_decoders_activations_at_full_width(name):
    size = PRESETS[name].size
    config = transformers.Qwen3Config(
        vocab_size=8,
        num_hidden_layers=2,
        hidden_size=size.heads * size.head_size,
        intermediate_size=size.intermediate,
        num_attention_heads=size.heads,
        num_key_value_heads=size.kv_heads,
        head_dim=size.head_size,
    )
    ids = torch.zeros(1, 16, dtype=torch.long)
    peak = numbers_at_peak(lambda: transformers.Qwen3Model(config), input_ids=ids, use_cache=False)
    assert 1 <= 16 * memory.decoder_numbers(size) / peak < 1.2


def test_internvls_encoder_at_full_width():
    encoder = PRESETS["internvl3-8b"].size.encoder
    config = transformers.InternVLVisionConfig(num_hidden_layers=2, image_size=[224, 224])
    pixels = torch.zeros(1, 3, 224, 224, dtype=torch.bfloat16)
    peak = numbers_at_peak(lambda: transformers.InternVLVisionModel(config), pixel_values=pixels)
    assert (config.hidden_size, config.intermediate_size) == encoder[:2]
    assert 1 <= 64 * memory.encoder_numbers(encoder) / peak < 1.2


def test_qwens_encoder_at_full_width():
    encoder = PRESETS["qwen2.5-vl-7b"].size.encoder
    vision = {"hidden_size": 1280, "intermediate_size": 3420, "depth": 2}
    config = transformers.Qwen2_5_VLConfig(vision_config=vision | {"fullatt_block_indexes": [1]})
    peak = numbers_at_peak(
        lambda: transformers.Qwen2_5_VLModel(config).get_encoder("image"),
        hidden_states=torch.zeros(256, 1176, dtype=torch.bfloat16),
        grid_thw=torch.tensor([[1, 16, 16]]),
    )
    assert 1 <= 64 * memory.encoder_numbers(encoder) / peak < 1.2


GEMMA_4 = {"sliding_window": 8, "vocab_size_per_layer_input": 50, "num_kv_shared_layers": 4}
GEMMA_4 |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "global_head_dim": 64}
GEMMA_4["layer_types"] = ["sliding_attention", "sliding_attention", "full_attention"] * 4
MLA = {"num_attention_heads": 4, "num_key_value_heads": 4, "kv_lora_rank": 24, "q_lora_rank": 8}
MLA |= {"first_k_dense_replace": 12}


def size_from(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    save_file({"weight": torch.zeros(1)}, folder / "model.safetensors")
    return size_of(find_checkpoint(str(folder), None, download=False))


@pytest.mark.parametrize("as_saved", [False, True], ids=["as published", "as the library saves it"])
@pytest.mark.parametrize(
    ("kind", "keys"),
    [("gemma3_text", {"sliding_window": 8}), ("gemma4_text", GEMMA_4), ("deepseek_v3", MLA)],
)
def test_the_cache_is_what_the_library_holds_after_a_whole_context(tmp_path, kind, keys, as_saved):
    config = transformers.AutoConfig.for_model(kind, **SMALL, **keys)
    written = SMALL | keys | {"model_type": kind, "qk_rope_head_dim": 64}
    size = size_from(tmp_path, json.loads(config.to_json_string()) if as_saved else written)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        output = model(torch.ones(1, 32, dtype=torch.long), use_cache=True)
    cache = output.cache if hasattr(output, "cache") else output.past_key_values
    states = [s for layer in cache.layers for s in (layer.keys, layer.values) if s is not None]
    held = sum(tensor.untyped_storage().nbytes() for tensor in states)
    assert memory.need_of_chat(size, ModelSpec(max_context=32), TRANSFORMERS).cache == held


def test_on_vllm_a_sliding_layer_keeps_a_window_and_a_step_and_a_latent_is_not_split(tmp_path):
    gemma = size_from(tmp_path, SMALL | {"model_type": "gemma3_text", "sliding_window": 1024})
    tokens = 2 * 32_768 + 10 * (1024 + 4096)
    assert memory.need_of_chat(gemma, ModelSpec(), VLLM).cache == tokens * 4 * 512 * 2
    latent = size_from(tmp_path, SMALL | MLA | {"qk_rope_head_dim": 8})
    assert memory.need_of_chat(latent, ModelSpec(), VLLM, 4).cache == 12 * 32_768 * 32 * 2


@pytest.mark.parametrize(
    ("name", "processor"),
    [
        ("internvl3", {}),
        ("internvl3", {"max_patches": 6}),
        ("internvl3", {"crop_to_patches": False}),
        ("qwen2.5-vl", {}),
        ("qwen2.5-vl", {"max_pixels": 336 * 336}),
        ("qwen2.5-vl", {"size": {"shortest_edge": 3136, "longest_edge": 112 * 112}}),
        ("qwen3-omni", {}),
    ],
)
def test_the_largest_picture_is_known_without_the_library(tmp_path, name, processor):
    settings = launch(tiny_targets.save(name, tmp_path), "transformers", processor=processor)
    prompter = Prompter(settings)
    mark = prompter.tokenizer.convert_tokens_to_ids(prompter.processor.image_token)
    counts = []
    for size in [(800, 600), (1024, 1024), (900, 600), (1344, 112)]:
        prompt = prompter.render(request(images=[picture(0, size)]))
        counts.append(int((prompter.encode([prompt])["input_ids"] == mark).sum()))
    assert max(counts) == size_of(settings.checkpoint).encoder.picture_tokens(processor)


def test_an_uncapped_photograph_is_in_the_estimate_and_in_vllms_step():
    size, capped = PRESETS["qwen2.5-vl-7b"].size, {"max_pixels": 1280 * 28 * 28}
    whole, small = (memory.need_of_chat(size, ModelSpec(processor=p), VLLM) for p in ({}, capped))
    assert memory.step_tokens(size, {}) == 16_384
    assert whole.working - small.working > 12_288 * 2 * memory.encoder_numbers(size.encoder)
    assert memory.step_tokens(PRESETS["internvl3-8b"].size, {"max_patches": 24}) == 25 * 256


@pytest.mark.parametrize("sliding", [False, True])
def test_on_a_card_no_more_is_read_at_once_than_the_estimate_covers(tmp_path, sliding):
    tiny_targets.save("text", tmp_path)
    if sliding:
        config = transformers.MistralConfig(**tiny_targets.TEXT, sliding_window=64)
        transformers.MistralForCausalLM(config).save_pretrained(tmp_path)
    settings = launch(tmp_path, "transformers", max_batch_tokens=262_144)
    model, read = load_model(settings), []
    on_card = settings.model_copy(update={"device": "cuda"})
    decoder = TransformersDecoder(model, Prompter(settings), on_card)
    model.register_forward_pre_hook(
        lambda _, __, given: read.append(given["attention_mask"].numel()), with_kwargs=True
    )
    waiting = [decoder.prepare(request(f"{n}?", "Be brief. " * 50)) for n in range(40)]
    decoder.step(waiting[: decoder.room_for(waiting)])
    assert 4096 < max(read) <= 8192 * 1.01


def largest_batch(decoder):
    """The most rows that run at once, and the most bytes that they and the kept prompts hold."""
    waiting = [decoder.prepare(request(f"{n} " * 40)) for n in range(30)]
    most = rows = 0
    while waiting or decoder._lanes:
        count = decoder.room_for(waiting)
        decoder.step(waiting[:count])
        waiting, rows = waiting[count:], max(rows, len(decoder._lanes))
        tensors = [block.states for block in decoder._prefixes._kept.values()]
        tensors += decoder._batch._tensors() if decoder._batch else []
        most = max(most, sum(tensor.untyped_storage().nbytes() for tensor in tensors))
    return rows, most


@pytest.mark.parametrize("contexts", [0, 1, 3])
def test_on_a_card_a_batch_and_its_kept_prompts_stay_inside_the_cache(tmp_path, contexts):
    settings = launch(tiny_targets.save("text", tmp_path), "transformers", max_context=512)
    room = contexts * 512 * 2048  # 2 layers x 2 x 2 heads x 64 floats
    on_card = settings.model_copy(update={"device": "cuda", "cache_bytes": room})
    rows, most = largest_batch(
        TransformersDecoder(load_model(settings), Prompter(settings), on_card)
    )
    assert rows >= 2 * max(1, contexts - 1)
    assert most <= max(room, 512 * 2048)


@pytest.mark.parametrize("free", [2**22, 2**23])
def test_on_a_cpu_they_leave_a_third_of_the_free_memory(tmp_path, monkeypatch, free):
    """The allocator keeps some of what is freed, and a process that runs out is killed."""
    monkeypatch.setattr("offline_eval.engines.transformers.decoder.free_ram", lambda: free)
    settings = launch(tiny_targets.save("text", tmp_path), "transformers")
    rows, most = largest_batch(
        TransformersDecoder(load_model(settings), Prompter(settings), settings)
    )
    assert rows >= 4
    assert most <= free * 2 / 3
