"""Cards as clusters hand them out, with a scripted torch and nvidia-smi."""

import pytest

from offline_eval import InputError, load_config
from offline_eval.runner.planning.plan import make_plan
from offline_eval.serving.hardware import Node, described, read_cards
from offline_eval.serving.placement import waves
from offline_eval.util.formats import GIB
from tests.engines import tiny_adapters, tiny_targets
from tests.serving.test_placement import TARGET, devices, launch, place

TORCH = """
import os, types
UUIDS = {"0": "aa11-2", "1": "bb22-3", "GPU-bb": "bb22-3", "MIG-1": "1", "MIG-2": "2"}
seen = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
seen = seen[:1] if seen[0].startswith("MIG") else seen

class cuda:
    device_count = lambda: len(seen)
    get_device_properties = lambda n: types.SimpleNamespace(
        name="Card", uuid=UUIDS[seen[n]], total_memory=80 * 2**30
    )

    def mem_get_info(n):
        if seen[n] == os.environ.get("HELD"):
            raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")
        return 80 * 2**30, 80 * 2**30
"""


@pytest.fixture
def node(tmp_path, monkeypatch):
    def node(*names, mode="Default"):
        smi = tmp_path / "nvidia-smi"
        smi.write_text(f"#!/bin/sh\necho 'GPU-aa11-2, {mode}'; echo 'GPU-bb22-3, {mode}'\n")
        smi.chmod(0o755)
        (tmp_path / "torch.py").write_text(TORCH)
        for variable in ("PATH", "PYTHONPATH"):
            monkeypatch.setenv(variable, str(tmp_path))
        return [Node("node", 500 * GIB, read_cards(names))]

    return node


def test_a_short_uuid_is_spelled_out_and_a_number_is_left(node):
    ((_, _, cards, *_),) = node("0", "GPU-bb")
    assert [card.full_name for card in cards] == ["", "GPU-bb22-3"]


def test_a_card_in_exclusive_mode_is_never_shared(node):
    assert len(place(node("0"))) == 1
    with pytest.raises(InputError, match="exclusive-process mode holds one model"):
        place(node("0", mode="Exclusive_Process"))
    (wave,) = place(node("0", "1", mode="Exclusive_Process"))
    assert devices(wave, "planner") != devices(wave, "target a")
    assert (
        len(
            place(
                node("0", mode="Exclusive_Process"),
                methods="direct",
                targets=[TARGET, "smolvlm-2.2b"],
            )
        )
        == 2
    )


def test_a_card_that_another_process_holds_leaves_the_others_usable(node, monkeypatch):
    monkeypatch.setenv("HELD", "0")
    (wave,) = place(node("0", "1", mode="Exclusive_Process"), methods="direct")
    assert devices(wave, "target a") == [["1"]]


def test_each_mig_slice_is_found_and_gets_vllm_only_on_request(node):
    slices = node("MIG-1", "MIG-2")
    assert [card.device for card in slices[0].cards] == ["MIG-1", "MIG-2"]
    assert launch(place(slices), "target a").engine == "transformers"
    assert launch(place(slices, engine="vllm"), "target a").engine == "vllm"


@pytest.mark.parametrize(
    ("cluster", "settings", "expected"),
    [("1x80", {}, None), ("1x12", {}, 256), ("1x80", {"max_batch": 32}, 32)],
)
def test_vllm_chooses_its_batch_where_it_has_room_to_sample_it(cluster, settings, expected):
    planned = place(
        cluster,
        methods="direct",
        targets=[{"model": "smolvlm-2.2b", "name": "a"}],
        models={"smolvlm-2.2b": settings},
    )
    assert launch(planned, "target a").max_batch == expected


@pytest.mark.parametrize(
    "hot", [{"temperature": 2.5}, {"planner": {"model": TARGET, "temperature": 2.5}}]
)
def test_a_temperature_that_vllm_cannot_take_is_refused_in_placing_it(hot):
    assert place("1x80", vllm=False, **hot)
    with pytest.raises(InputError, match=r"temperature of 2\.5, and vLLM takes at most 2"):
        place("1x80", **hot)


@pytest.mark.real
def test_an_adapter_that_replaces_whole_layers_is_not_given_to_vllm(tmp_path):
    def engine_for(engine, **options):
        model = tiny_adapters.tuned(tiny_targets.make("text")[0], ["q_proj"], **options)
        folder = tiny_adapters.save_as(model, base, tmp_path / "adapter")
        model_set = make_plan(load_config(targets=folder, engine=engine)).model_set
        found = model_set.find_checkpoints(download=False)
        ((placement,),) = waves.place(model_set, found, described("1x80"), True)
        return placement.deployment.engine

    base = tiny_targets.save("text", tmp_path / "base")
    assert engine_for("auto") == "vllm"
    assert engine_for("auto", modules_to_save=["embed_tokens"]) == "transformers"
    with pytest.raises(InputError, match="more than low-rank updates"):
        engine_for("vllm", modules_to_save=["embed_tokens"])
