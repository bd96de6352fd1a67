"""test_releases.py runs these in the environment of each release of vLLM."""

import json
from pathlib import Path

import jsonschema
import pytest
import transformers

from tests.engines.vllm_front_end.pretend_core import ANSWER

# isort: split
import vllm

from offline_eval import InputError
from offline_eval.core.messages import ChatRequest, Input, Message
from offline_eval.core.sampling import LEAST_TEMPERATURE, SAMPLING_KEYS, Sampling
from offline_eval.engines import backend_named, heartbeat
from offline_eval.engines.vllm import engine as vllm_engine
from offline_eval.media.audio import MAX_SECONDS
from offline_eval.methods.arms.actions import Options
from offline_eval.strategies import STRATEGIES
from offline_eval.util.errors import CallError
from offline_eval.weights.checkpoints import shipped_sampling
from tests.engines import tiny_adapters, tiny_targets
from tests.engines.devices import launch
from tests.engines.test_architectures import picture, tone


@pytest.fixture
async def start():
    engines = []

    def start(folder, **settings):
        on_card = {"device": "cuda", "gpus": 1, "dtype": "bfloat16"}
        engines.append(vllm_engine.VllmEngine(launch(folder, "vllm", **on_card | settings)))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()


def ask(engine, sampling=None, images=(), audio=(), **fields):
    message = Message(role="user", text="Hello", images=images, audio=audio)
    sampling = Sampling(**{"max_new_tokens": 600} | (sampling or {}))
    return engine.generate(ChatRequest(messages=[message], sampling=sampling, **fields))


def sent(engine):
    return engine._engine.engine_core.requests[-1]


@pytest.mark.parametrize("too_long", [False, True])
async def test_a_planners_schema_holds_an_internvl3(start, tmp_path, too_long):
    if too_long:
        engine = start(tiny_targets.save_with_a_token_too_many(tmp_path))
    else:
        engine = start(tiny_targets.save_with_real_tiles("internvl3", tmp_path))
    await engine.check()
    assert too_long or engine.facts["grammars"] == "guidance"
    instances = [Input(text="The word?")]
    schema = Options(instances, list(STRATEGIES.values()), 20, 4).schema()
    photo = [picture(0, (800, 600))]
    for seed in range(4):
        reply = await ask(engine, {"max_new_tokens": 3000}, photo, json_schema=schema, seed=seed)
        assert reply.finish == "stop"
        assert reply.text.startswith('{"reasoning": "')
        jsonschema.validate(json.loads(reply.text), schema)
    assert reply.prompt_tokens > 13 * 256


@pytest.mark.skipif(vllm.__version_tuple__ < (0, 35), reason="it began to in 0.35")
async def test_guidance_still_refuses_a_tokenizer_that_is_too_long(start, tmp_path, monkeypatch):
    monkeypatch.setattr(vllm_engine, "backend_for", lambda _: "guidance")
    with pytest.raises(InputError, match="vocab size too small"):
        await start(tiny_targets.save_with_a_token_too_many(tmp_path)).check()


async def test_a_schema_that_cannot_be_applied_is_found_at_load(start, tmp_path, monkeypatch):
    folder = tiny_targets.save("text", tmp_path)
    monkeypatch.setattr(vllm_engine, "structure_for", lambda *_: None)
    await start(folder, needs_schemas=False).check()
    with pytest.raises(InputError, match=r"cannot hold .* to a JSON schema"):
        await start(folder).check()


async def test_it_batches_as_widely_as_a_server_unless_told_otherwise(start, tmp_path):
    folder = tiny_targets.save("text", tmp_path)
    assert [start(folder, max_batch=n).facts["max_batch"] for n in (None, 32)] == [1024, 32]


async def test_every_setting_arrives_and_a_stop_string_ends_the_answer(start, tmp_path):
    engine, before = start(tiny_targets.save("text", tmp_path)), heartbeat.beats
    settings = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0.1, "stop": ["dbye"]}
    settings |= {"repetition_penalty": 1.1, "presence_penalty": 1.5, "frequency_penalty": -0.5}
    reply = await ask(engine, settings)
    assert {key: getattr(sent(engine).sampling_params, key) for key in SAMPLING_KEYS} == settings
    assert (reply.text, reply.finish) == ("Good day. Goo", "stop")
    assert (await ask(engine, {"top_k": -1})).text == ANSWER
    assert heartbeat.beats > before


async def test_its_limits_on_the_temperature_are_those_that_we_assume(start, tmp_path):
    engine, hottest = (
        start(tiny_targets.save("text", tmp_path)),
        backend_named("vllm").max_temperature,
    )
    await ask(engine, {"temperature": hottest})
    with pytest.raises(CallError, match="temperature"):
        await ask(engine, {"temperature": hottest + 0.01})
    await ask(engine, {"temperature": 1e-6})
    assert sent(engine).sampling_params.temperature == LEAST_TEMPERATURE


async def test_we_read_a_generation_config_as_it_does(start, tmp_path):
    shipped = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0.1, "do_sample": False}
    shipped |= {"repetition_penalty": 1.1, "presence_penalty": 1.5, "frequency_penalty": 0.5}
    folder = Path(tiny_targets.save("text", tmp_path))
    (folder / "generation_config.json").write_text(json.dumps(shipped | {"stop_strings": ["a"]}))
    assert start(folder)._engine.model_config.get_diff_sampling_param() == shipped_sampling(folder)


async def test_the_longest_recording_fits_the_encoders_cache(start, tmp_path):
    folder = Path(tiny_targets.save("qwen2.5-omni", tmp_path))
    processor = transformers.AutoProcessor.from_pretrained(folder)
    ears = transformers.WhisperFeatureExtractor(feature_size=128, chunk_length=MAX_SECONDS)
    processor.feature_extractor = ears
    processor.save_pretrained(folder)
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(config.replace('embeddings": 4096', 'embeddings": 16384'))
    reply = await ask(start(folder), audio=[tone(900, MAX_SECONDS)])
    assert reply.prompt_tokens > 7500


async def test_an_adapter_on_the_vision_tower_is_enabled_or_refused(start, tmp_path):
    def config_for(name, layers):
        base = tiny_targets.save(name, tmp_path / name)
        adapter = tiny_adapters.save(name, base, tmp_path / f"{name}-{len(layers)}", layers)
        return start(base, adapter=adapter)._engine.vllm_config.lora_config

    assert config_for("qwen2.5-vl", ["q_proj", "qkv"]).enable_tower_connector_lora
    assert not config_for("qwen2.5-vl", ["q_proj"]).enable_tower_connector_lora
    assert not config_for("internvl3", ["up_proj"]).enable_tower_connector_lora
    with pytest.raises(InputError, match="changes the vision or audio tower"):
        config_for("internvl3", ["up_proj", "fc1"])


def test_the_private_parts_that_the_report_on_an_adapter_reads_are_there():
    import inspect

    from vllm.lora.model_manager import LoRAModelManager
    from vllm.lora.worker_manager import WorkerLoRAManager
    from vllm.v1.worker.lora_model_runner_mixin import LoRAModelRunnerMixin

    assert "self.lora_manager = " in inspect.getsource(LoRAModelRunnerMixin)
    assert "self._adapter_manager = " in inspect.getsource(WorkerLoRAManager)
    lookup = "self._get_lora_layer_weights(lora_model, module_name)"
    assert lookup in inspect.getsource(LoRAModelManager.activate_adapter)
    assert "self.modules.items()" in inspect.getsource(LoRAModelManager.activate_adapter)
    assert callable(LoRAModelManager.get_adapter)
