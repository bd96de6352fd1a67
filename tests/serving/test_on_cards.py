"""Sweeps on this machine's own cards, with tiny random models. scripts/gpu-check runs them."""

import asyncio
import json
import os

import pytest
import torch

from offline_eval.serving.actor import build_engine
from tests.cli.commands import run
from tests.engines import tiny_targets
from tests.engines.devices import device, launch
from tests.engines.test_architectures import request
from tests.scripted import read_results

pytestmark = [pytest.mark.real, pytest.mark.gpu]
SHARING = """
    methods = ["direct", "qr"]
    limit = 8
    targets = [{model = "internvl3", max_new_tokens = 8}]
    planner = {model = "text", temperature = 0}
    image_model = "painter"
    image_classifier = "classifier"
    models.painter.drawing = {size = 32}
    models.text.dtype = "bfloat16"
    models.internvl3.dtype = "bfloat16"
"""


def sweep(folder, settings, cards, *flags):
    (folder / "sweep.toml").write_text(settings)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
    env = {"CUDA_VISIBLE_DEVICES": ",".join(visible.split(",")[:cards])}
    done = run("sweep.toml", "--out", "run", "--device", device(), *flags, cwd=folder, env=env)
    assert done.returncode == 0, done.stderr
    launch = json.loads((folder / "run/provenance.json").read_text())["launches"][0]
    return read_results(folder / "run"), launch["hosting"]


@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_three_models_share_a_card(tmp_path, engine):
    from benchmarks.support import tiny_pictures

    for name in ("internvl3", "text"):
        tiny_targets.save(name, tmp_path / name)
    tiny_pictures.save_image_model("flux", tmp_path / "painter")
    tiny_pictures.save_classifier(tmp_path / "classifier")
    results, hosting = sweep(tmp_path, SHARING, 1, "--engine", engine)
    assert [result["reason"] for result in results if result["status"] == "error"] == []
    assert any(result["images"] and result["response"] for result in results)
    placed = [hosting[role] for role in ("target internvl3", "planner", "image model")]
    assert len({(how["device"], how["devices"], how["gpu"]) for how in placed}) == 1
    assert sum(how["gpus"] for how in placed) <= 1
    assert placed[0]["device"] == device()


def test_a_model_that_spans_two_cards_answers_as_the_library_does(tmp_path):
    tiny_targets.save("text", tmp_path / "text")
    settings = """
        limit = 8
        targets = [{model = "wide", max_new_tokens = 2}, {model = "plain", max_new_tokens = 2}]
        models.wide = {source = "text", gpus = 2, dtype = "float32"}
        models.plain = {source = "text", device = "cpu", engine = "transformers"}
    """
    results, hosting = sweep(tmp_path, settings, 2)
    plain, wide = ([r["response"] for r in results if r["target"] == t] for t in ("plain", "wide"))
    assert sum(ours == theirs for ours, theirs in zip(wide, plain, strict=True)) >= 7  # a near tie
    assert len(hosting["target wide"]["devices"].split(",")) == 2


async def test_on_transformers_a_batch_past_its_share_of_the_card_splits(tmp_path):
    engine, rows = build_engine(launch(tiny_targets.save("text", tmp_path), "transformers")), []
    too_much = torch.cuda.mem_get_info()[1] // 2 if device() == "cuda" else 2**60

    def greedy(_, inputs):
        if len(inputs[0]) > 2:
            torch.empty(too_much, dtype=torch.uint8, device=device())
        rows.append(len(inputs[0]))

    engine.model.lm_head.register_forward_pre_hook(greedy)
    replies = await asyncio.gather(*(engine.generate(request(f"{n}?")) for n in range(8)))
    engine.close()
    assert len(replies) == 8
    assert max(rows) == 2
