"""test_releases.py runs these in the environment of each release of vLLM."""

import asyncio
import json
from pathlib import Path

import jsonschema
import pytest
import transformers

from tests.engines.vllm_front_end.pretend_core import ANSWER

# isort: split
import vllm

from offline_eval import InputError
from offline_eval.core.messages import ChatRequest, Input, LookAhead, Message
from offline_eval.core.sampling import LEAST_TEMPERATURE, SAMPLING_KEYS, Sampling
from offline_eval.engines import backend_named, heartbeat
from offline_eval.engines.vllm import engine as vllm_engine
from offline_eval.engines.vllm.spreads import MOST_NAMED
from offline_eval.media.audio import MAX_SECONDS
from offline_eval.methods.arms.actions import Options
from offline_eval.strategies import STRATEGIES
from offline_eval.util.errors import CallError, RunError, TooLongError
from offline_eval.weights.checkpoints import shipped_sampling
from tests.engines import tiny_adapters, tiny_targets
from tests.engines.devices import launch
from tests.engines.spread_checks import SETTINGS, check_spreads, recorded_spreads
from tests.engines.test_architectures import picture, tone
from tests.engines.vllm_front_end.pretend_model import logits_after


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


def look_ahead(engine, sampling=None, **media):
    sampling = {"max_new_tokens": 4, "temperature": 1.0} | (sampling or {})
    return ask(engine, sampling, look_ahead=LookAhead(phrases=["zq"], width=32), **media)


def core_of(engine):
    return engine._engine.engine_core


def sent(engine):
    return core_of(engine).requests[-1]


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


async def test_a_look_ahead_gets_true_spreads_under_each_setting(start, tmp_path):
    engine, before = start(tiny_targets.save("text", tmp_path)), heartbeat.beats
    assert engine.facts["looks_ahead"]
    for settings in SETTINGS:
        with recorded_spreads() as spreads:
            reply = await look_ahead(engine, settings)
        prompt = sent(engine).prompt_token_ids[: reply.prompt_tokens]
        check_spreads(spreads, Sampling(**settings), prompt, lambda ids: logits_after(ids, 320))
        assert reply.new_tokens == len(spreads) > 4
        assert reply.endings
    assert heartbeat.beats > before
    with pytest.raises(CallError, match="together with repetition_penalty"):
        await look_ahead(engine, {"presence_penalty": 1, "repetition_penalty": 1.1})


async def test_a_look_ahead_ends_its_answers_where_vllm_would(start, tmp_path):
    folder = Path(tiny_targets.save("text", tmp_path))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 256]}))
    engine = start(folder, max_context=32)
    await ask(engine)
    assert engine._end_tokens() == sent(engine).sampling_params.all_stop_token_ids == {7, 256, 258}
    reply = await look_ahead(engine, {"max_new_tokens": 100})
    assert max(ending.answer.new_tokens for ending in reply.endings) == 32 - reply.prompt_tokens


async def test_only_a_walks_first_step_carries_its_media_and_all_use_the_adapter(start, tmp_path):
    base = tiny_targets.save("qwen2.5-omni", tmp_path / "base")
    engine = start(base)
    reply = await look_ahead(engine, images=[picture(1)], audio=[tone(900)])
    for request in core_of(engine).requests:
        is_first = len(request.prompt_token_ids) == reply.prompt_tokens
        assert [item.data is not None for item in request.mm_features] == [is_first] * 2
    assert len(sent(engine).prompt_token_ids) == reply.prompt_tokens + 3

    base = tiny_targets.save("text", tmp_path / "text")
    engine = start(base, adapter=tiny_adapters.save("text", base, tmp_path / "adapter"))
    await look_ahead(engine)
    assert all(request.lora_request for request in core_of(engine).requests)


async def test_samples_share_a_picture_which_is_sent_again_if_it_was_lost(start, tmp_path):
    engine = start(tiny_targets.save("qwen2.5-vl", tmp_path), max_context=256)
    core, photo = core_of(engine), [picture(1)]

    def times_sent():
        return sum(request.mm_features[0].data is not None for request in core.requests)

    await asyncio.gather(*(ask(engine, images=photo, seed=seed) for seed in range(8)))
    assert (len(core.requests), times_sent(), len(core.media)) == (8, 1, 1)
    core.media.clear()
    assert (await ask(engine, images=photo)).text == ANSWER
    core.media.clear()
    assert (await look_ahead(engine, {"top_k": 5}, images=photo)).endings
    assert times_sent() == 3
    with pytest.raises(TooLongError):
        await look_ahead(engine, images=[picture(n, (400, 400)) for n in range(4)])
    core.keeps_media = False
    with pytest.raises(CallError, match="ended the request with 'error'") as raised:
        await ask(engine, images=[picture(9)])
    assert raised.type is CallError


@pytest.mark.parametrize("dies", [False, True])
async def test_a_walk_ends_when_it_is_cancelled_or_the_core_dies(start, tmp_path, dies):
    engine = start(tiny_targets.save("text", tmp_path))
    core = core_of(engine)
    core.stalls_after = 1
    walk = asyncio.create_task(look_ahead(engine, {"top_k": 50}))
    async with asyncio.timeout(30):
        while len(core.requests) < 3:
            await asyncio.sleep(0.01)
    if dies:
        core.die()
        with pytest.raises(RunError, match="the engine has failed"):
            await asyncio.wait_for(walk, 30)
    else:
        walk.cancel()
        with pytest.raises(asyncio.CancelledError):
            await asyncio.wait_for(walk, 30)
        assert sorted(core.aborted) == sorted(request.request_id for request in core.requests[1:])


def test_its_limits_on_named_tokens_are_those_that_we_assume():
    from vllm.v1.worker.gpu.sample import logit_bias

    limits = {logit_bias.MAX_NUM_ALLOWED_TOKEN_IDS, logit_bias.MAX_NUM_LOGIT_BIAS_TOKENS}
    assert limits == {MOST_NAMED}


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
