"""What would leave a GPU idle: reading values back from it, and preparing images between steps."""

import asyncio
import threading
import warnings
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode

from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat import sampler
from offline_eval.engines.chat.batcher import Batcher
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.transformers.attention import use_lean_attention
from offline_eval.engines.transformers.decoder import TransformersDecoder
from offline_eval.engines.transformers.engine import load_model, load_plain
from offline_eval.engines.transformers.kv_batch import adapt
from offline_eval.engines.transformers.tiles import remember_tiles
from offline_eval.serving.actor import build_engine
from tests.engines import tiny_targets
from tests.engines.devices import device, launch
from tests.engines.test_architectures import picture, request
from tests.engines.test_batcher import Echo, ask

READS = {"item", "tolist", "numpy", "cpu", "nonzero", "masked_select", "unique", "equal"}
READS |= {"__bool__", "__int__", "__float__", "__index__", "__array__"}


class Reads(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in READS:
            self.names.append(function.__name__)
        return function(*arguments, **options or {})


@contextmanager
def waits():
    """On a GPU, torch's own record of them. On a CPU, the calls that would wait on a GPU."""
    if device() == "cpu":
        with Reads() as reads:
            yield reads.names
        return
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.real
@pytest.mark.parametrize("name", ["text", "internvl3", "qwen2.5-vl"])
def test_a_step_waits_once_as_rows_of_every_kind_come_and_go(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_on_host", lambda _: False)
    settings = launch(tiny_targets.save(name, tmp_path), "transformers")
    decoder = TransformersDecoder(load_model(settings), Prompter(settings), settings)
    kinds = [{}, {"temperature": 1}, {"temperature": 1, "top_p": 0.9, "repetition_penalty": 1.2}]
    rows = []
    for n, kind in enumerate(kinds * 2):
        media = {"images": [picture(n)]} if name != "text" and n % 2 else {}
        update = {"sampling": Sampling(max_new_tokens=2 + 2 * n, **kind)}
        update["json_schema"] = {"const": "a long reply"} if n == 4 else None
        asked = request("Go on. " * n, "Be brief. " * 5, **media).model_copy(update=update)
        rows.append(decoder.prepare(asked))

    counts, ended = [], []
    for joining in [rows[:3], [], [], rows[3:], *[[]] * 11]:
        with waits() as found:
            ended += decoder.step(joining)
        if not joining:  # the library's own code for reading a prompt may wait too
            counts.append(len(found))
        if len(ended) == len(rows):
            break
    assert len(ended) == len(rows)
    assert set(counts) == {1}


class Pretending(Reads):
    """On torch's meta device, which holds no values, so that any other read raises."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ not in ("tolist", "__bool__", "item") or not arguments[0].is_meta:
            return function(*arguments, **options or {})
        self.names.append(function.__name__)
        return function(torch.ones(arguments[0].shape, dtype=arguments[0].dtype))


@pytest.mark.real
@pytest.mark.parametrize("name", ["text", "internvl3"])
def test_on_another_device_no_tensor_is_left_behind_and_reading_text_waits_once(name, tmp_path):
    settings = launch(tiny_targets.save(name, tmp_path), "transformers", device="cpu")
    model = load_plain(settings).to("meta")
    for change in (adapt, use_lean_attention, remember_tiles):
        change(model)
    sampling = Sampling(max_new_tokens=4, temperature=1, top_p=0.9, top_k=9, repetition_penalty=2)
    asked = [request("Go on. " * n, "Be brief. " * 9) for n in range(4)]
    asked[0] = asked[0].model_copy(update={"sampling": sampling})
    asked[1] = asked[1].model_copy(update={"json_schema": {"type": "string"}})  # token 1 is a quote
    with Pretending() as reads:
        decoder = TransformersDecoder(model, Prompter(settings), settings)
        rows = list(map(decoder.prepare, asked))
        reads.names.clear()
        ended = [
            end for joining in (rows[:2], [], rows[2:], [], []) for end in decoder.step(joining)
        ]
        assert reads.names == ["tolist"] * 5
        assert rows[0] in dict(ended)
        if name == "internvl3":
            decoder.step([decoder.prepare(request(images=[picture(n)])) for n in range(2)])
            reads.names.clear()
            decoder.step([])
            assert reads.names == ["tolist"]


@pytest.mark.real
async def test_an_image_is_prepared_once_and_off_the_decoding_thread(tmp_path, monkeypatch):
    settings = launch(tiny_targets.save("internvl3", tmp_path), "transformers")
    engine, threads, encode = build_engine(settings), [], Prompter.encode

    def recording(self, prompts):
        threads.append(threading.current_thread().name)
        return encode(self, prompts)

    monkeypatch.setattr(Prompter, "encode", recording)
    await asyncio.gather(*(engine.generate(request(images=[picture(n)])) for n in range(5)))
    engine.close()
    assert threads == ["prefetch"] * 5


@pytest.mark.real
async def test_rows_with_images_that_start_over_get_the_same_answers(tmp_path):
    settings = launch(tiny_targets.save("qwen2.5-vl", tmp_path), "transformers", reuse=False)
    engine, requests = build_engine(settings), [request(images=[picture(n)]) for n in range(4)]
    calm = await asyncio.gather(*map(engine.generate, requests))
    failures = [torch.OutOfMemoryError()]

    def failing(_, inputs):
        if inputs[0].shape[1] == 1 < len(inputs[0]) and failures:
            raise failures.pop()

    engine.model.get_input_embeddings().register_forward_pre_hook(failing)
    rough = await asyncio.gather(*map(engine.generate, requests))
    engine.close()
    assert failures == []
    assert [reply.text for reply in rough] == [reply.text for reply in calm]


async def test_a_running_batch_goes_on_while_a_request_is_prepared():
    started, finished = threading.Event(), threading.Event()

    class Slow(Echo):
        def prepare(self, request):
            if request.messages[0].text == "photo":
                preparing.set()
                assert finished.wait(30)
            return super().prepare(request)

        def step(self, joining):
            started.set()
            assert preparing.wait(30)
            return super().step(joining)

    decoder, preparing = Slow(), threading.Event()
    decoder.go.set()
    batcher = Batcher(decoder, 4)
    running = ask(batcher, "a long answer")
    await asyncio.to_thread(started.wait, 30)
    photo = ask(batcher, "photo")
    assert (await running).text == "a long answer"
    finished.set()
    assert (await photo).text == "photo"
    batcher.close()


async def test_prepared_requests_keep_within_their_memory(monkeypatch):
    class SummaryContext(Echo):
        held = most = 0

        def prepare(self, request):
            row = super().prepare(request)
            with lock:
                self.held += 1
                self.most = max(self.most, self.held)
            return row

        def room_for(self, waiting):
            with lock:
                self.held -= len(waiting)
            return len(waiting)

    monkeypatch.setattr("offline_eval.engines.chat.batcher._MOST_BYTES", 30)
    decoder, lock = SummaryContext(), threading.Lock()
    batcher = Batcher(decoder, 2, size=lambda _: 10)
    asked = [ask(batcher, f"photo {n}") for n in range(20)]
    await asyncio.sleep(0)
    decoder.go.set()
    replies = await asyncio.wait_for(asyncio.gather(*asked), 30)
    batcher.close()
    assert [reply.text for reply in replies] == [f"photo {n}" for n in range(20)]
    assert decoder.most == 3
