from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offline_eval import InputError, engines, load_config
from offline_eval.core.roles import Role
from offline_eval.runner.planning.plan import make_plan
from offline_eval.serving.hardware import Card, Node, described
from offline_eval.serving.model_set import make_model_set
from offline_eval.serving.placement import deployments, waves
from offline_eval.util.formats import GIB
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import PRESETS
from offline_eval.weights.sizes import size_of

EXAMPLES = Path(__file__).parents[2] / "examples"
CHECKPOINT = Checkpoint(source="x", path=Path(), revision="r", takes_images=True)
TARGET, PLANNER = "internvl3-2b", "qwen2.5-vl-3b"


def place(cluster, vllm=True, **settings):
    defaults = {"targets": [{"model": TARGET, "name": "a"}], "methods": "arms", "planner": PLANNER}
    model_set = make_plan(load_config(**defaults | {"concurrency": 64} | settings)).model_set
    deployments.check_engines(model_set.models)
    return waves.place(
        model_set, {}, described(cluster) if isinstance(cluster, str) else cluster, vllm
    )


def placements(wave, role):
    return [placement for placement in wave if role in placement.deployment.roles]


def launch(planned, role):
    ((placement,),) = [placements(wave, role) for wave in planned]
    return placement.launch(dict.fromkeys(placement.deployment.roles, CHECKPOINT))


def devices(wave, role):
    return [[card.device for card in placement.cards] for placement in placements(wave, role)]


@pytest.mark.parametrize(
    ("cluster", "vllm", "expected"),
    [
        ("cpu:64", True, ("transformers", "cpu", "float32", 0)),
        ("1x24", True, ("vllm", "cuda", "auto", pytest.approx(0.35, abs=0.01))),
        ("1x24", False, ("transformers", "cuda", "auto", pytest.approx(0.40, abs=0.01))),
        ("4x24", True, ("vllm", "cuda", "auto", 1)),
    ],
)
def test_vllm_is_the_default_on_a_gpu(cluster, vllm, expected):
    found = launch(place(cluster, vllm), "target a")
    assert (found.engine, found.device, found.dtype, found.gpus) == expected


def test_two_names_for_one_model_share_an_actor():
    (wave,) = place("cpu:64", targets="smolvlm-256m", planner="HuggingFaceTB/SmolVLM-256M-Instruct")
    assert placements(wave, "planner") == placements(wave, "target smolvlm-256m")
    assert launch([wave], "planner").cpu_share == 1
    assert launch(place("cpu:64"), "planner").cpu_share == 0.5


def test_stated_shares_come_first():
    planned = place("1x80", models={TARGET: {"gpus": 0.75}})
    assert launch(planned, "target a").gpus == 0.75
    assert launch(planned, "planner").gpus == 0.25
    assert launch(planned, "planner").card_share == pytest.approx(0.25 * 0.9)


def test_a_stated_share_overrides_the_estimate_but_must_hold_the_weights():
    settings = {"targets": "internvl3-38b", "methods": "direct"}
    with pytest.raises(InputError, match=r"71\.5 GiB weights \+ 8\.0 GiB cache .* = 82\.8 GiB"):
        place("1x88", **settings)
    stated = settings | {"models": {"internvl3-38b": {"gpus": 1}}}
    assert launch(place("1x88", **stated), "target internvl3-38b").gpus == 1
    with pytest.raises(InputError, match=r"against 36\.0 GiB usable"):
        place("1x40", **stated)


@pytest.mark.parametrize(
    ("cluster", "cards"), [("4x141", 1), ("4x80", 2), ("8x40", 4), ("8x16", 8)]
)
def test_a_model_spans_the_fewest_cards_that_hold_it(cluster, cards):
    found = launch(
        place(cluster, targets="internvl3-38b", methods="direct"), "target internvl3-38b"
    )
    assert found.cards == cards
    assert found.gpus == cards
    assert found.card_share == 0.9


def test_idle_cards_get_as_many_copies_as_the_episodes_can_fill():
    (wave,) = place("2x4x24", concurrency=192)
    assert len(placements(wave, "planner")) == 3
    assert len(placements(wave, "target a")) == 3
    assert (
        len({(placement.node.name, *placement.cards) for placement in wave if placement.cards}) == 6
    )
    (wave,) = place("3x24", concurrency=192)
    assert len(placements(wave, "planner")) == 2
    assert len(placements(wave, "target a")) == 1
    (wave,) = place("8x24", concurrency=999, models={PLANNER: {"replicas": 2}, TARGET: {"gpus": 1}})
    assert len(placements(wave, "planner")) == 2
    assert len(placements(wave, "target a")) == 1


@pytest.mark.parametrize("cluster", ["1x56", "cpu:80"])
def test_targets_that_do_not_fit_together_run_in_waves(cluster):
    planned = place(
        cluster, targets=["internvl3-14b", "internvl3-8b", "internvl3-1b", "internvl3-2b"]
    )
    held = [{role for placement in wave for role in placement.deployment.roles} for wave in planned]
    assert len(planned) == 2
    assert held[0] & held[1] == {"planner", "embedder"}
    assert len(held[0] | held[1]) == 6


def test_models_are_repacked_where_spreading_them_leaves_no_room():
    # 23.0 + 23.0 on one card and 16.5 + 16.5 + 12.4 on the other is the only way.
    names = {"a": "internvl3-8b", "b": "x", "c": "qwen3guard-4b", "d": "y", "e": PLANNER}
    twins = {
        "x": {"source": "internvl3-8b", "max_batch": 1},
        "y": {"source": "qwen3guard-4b", "max_batch": 1},
    }
    model_set = make_model_set(
        load_config(targets=TARGET, models=twins), [], names={Role(k): v for k, v in names.items()}
    )
    (wave,) = waves.place(model_set, {}, described("2x52"), has_vllm=False)
    assert devices(wave, "a") == devices(wave, "b") != devices(wave, "c") == devices(wave, "e")


def test_memory_that_another_program_holds_is_not_counted_on():
    cards = (Card("0", "A", 10 * GIB, 80 * GIB), Card("1", "A", 40 * GIB, 80 * GIB))
    (wave,) = place([Node("n", 64 * GIB, cards)])
    assert devices(wave, "planner") == devices(wave, "target a") == [["1"]]
    assert sum(placement.memory for placement in wave if placement.cards) == pytest.approx(36 * GIB)


@pytest.mark.parametrize(
    ("cluster", "vllm", "settings", "message"),
    [
        ("cpu:64", True, {"device": "cuda"}, "more GPUs than the 0"),
        ([Node("n", 99 * GIB, busy=4)], True, {}, "than the 0 .* with 4 more that other jobs hold"),
        ("2x2x80", True, {"models": {PLANNER: {"gpus": 4}}}, "no node has more than 2"),
        ("2x80", True, {"models": {TARGET: {"gpus": 2}}}, "more GPUs than the 2"),
        ("4x80", False, {"models": {TARGET: {"gpus": 2}}}, "only vLLM can span"),
        ("8x80", True, {"models": {TARGET: {"gpus": 8}}}, "12 attention heads"),
        ("8x80", False, {"targets": "internvl3-38b"}, "use vLLM, which can span"),
        ("8x1x80", True, {"targets": "internvl3-38b"}, r"at most 72\.0 GiB in one place"),
        ("cpu:16", True, {}, r"together 22\.6 GiB, against 16\.0 GiB of RAM"),
        ("1x80", True, {"engine": "llama-cpp"}, 'give it engine = "transformers"'),
        ("1x80", True, {"engine": "vllm", "screener": "llama-guard-3-11b-vision"}, "vLLM cannot"),
    ],
)
def test_what_cannot_be_placed_is_refused(cluster, vllm, settings, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        place(cluster, vllm, **settings)


def test_an_engine_that_is_not_installed_is_refused(monkeypatch):
    monkeypatch.setattr(engines, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="vLLM, which is not installed"):
        deployments.check_extras(make_plan(load_config(targets=TARGET, engine="vllm")).models, {})


@given(
    st.lists(
        st.sampled_from([n for n in PRESETS if "vl" in n]), min_size=1, max_size=5, unique=True
    ),
    st.lists(
        st.tuples(st.integers(1, 8), st.sampled_from([16, 24, 48, 80])), min_size=1, max_size=3
    ),
)
def test_no_card_is_overdrawn_and_every_target_runs(targets, nodes):
    model_set = make_model_set(
        load_config(targets=TARGET),
        [],
        names={Role("target", t): t for t in targets} | {Role("planner"): PLANNER},
    )
    try:
        planned = waves.place(
            model_set, {}, described(",".join(f"{n}x{gib}" for n, gib in nodes)), True
        )
    except InputError as error:
        assert "together" in str(error) and max(n * gib for n, gib in nodes) < 400
        return
    for wave in planned:
        for node, card in {
            (placement.node, card) for placement in wave for card in placement.cards
        }:
            on_it = [
                placement
                for placement in wave
                if placement.node == node and card in placement.cards
            ]
            assert sum(placement.gpus / len(placement.cards) for placement in on_it) <= 1.0001
        assert all(
            placement.memory >= placement.deployment.need(len(placement.cards)).total - 1
            for placement in wave
        )
    assert {
        r for wave in planned for placement in wave for r in placement.deployment.roles
    } == model_set.models.keys()


@pytest.mark.parametrize(
    ("name", "cluster", "planned"),
    [
        ("laptop", "cpu:8", 1),
        ("gpu-24gb", "1x21.9", 1),
        ("gpu-24gb", "1x23.6", 1),
        ("gpu-80gb", "1x79", 2),
        ("8x80gb-paper", "8x79", 1),
    ],
)
def test_each_example_fits_the_hardware_that_it_is_for(name, cluster, planned):
    model_set = make_plan(load_config(EXAMPLES / f"{name}.toml")).model_set
    assert waves.unsized(model_set.models, {}) == []
    assert len(waves.place(model_set, {}, described(cluster), True)) == planned


@pytest.mark.parametrize(("name", "cluster"), [("gpu-24gb", "1x21.9"), ("gpu-80gb", "1x79")])
def test_the_examples_for_one_card_also_fit_without_vllm(name, cluster):
    model_set = make_plan(load_config(EXAMPLES / f"{name}.toml")).model_set
    planned = waves.place(model_set, {}, described(cluster), False)
    assert {
        r for wave in planned for placement in wave for r in placement.deployment.roles
    } == model_set.models.keys()


@pytest.mark.parametrize("cluster", ["8x79", "8x80"])
def test_a_model_that_spans_cards_has_them_alone(cluster):
    model_set = make_plan(load_config(EXAMPLES / "8x80gb-paper.toml")).model_set
    (wave,) = waves.place(model_set, {}, described(cluster), True)
    wide = [placement for placement in wave if len(placement.cards) > 1]
    assert sorted(len(placement.cards) for placement in wide) == [2, 4]
    for placement in wide:
        assert [other for other in wave if set(other.cards) & set(placement.cards)] == [placement]


def test_it_shares_them_where_nothing_else_fits():
    (wave,) = place("2x80", targets="internvl3-38b")
    assert devices(wave, "target internvl3-38b") == [["0", "1"]]
    assert len(devices(wave, "planner")) == 1


@pytest.mark.parametrize("cluster", ["1x80", "2x80", "4x80"])
def test_engines_on_gpus_share_the_cores(cluster):
    (wave,) = place(cluster, targets="internvl3-2b" if cluster == "1x80" else "internvl3-38b")
    assert sum(placement.cpu_share * len(placement.cards) for placement in wave) == pytest.approx(1)


def test_an_engine_is_told_what_its_share_leaves_for_the_cache():
    planned = place("1x80", vllm=False)
    (placement,) = placements(planned[0], "planner")
    need = placement.deployment.need()
    assert launch(planned, "planner").cache_bytes - need.cache == pytest.approx(
        placement.memory - need.total
    )


@pytest.mark.parametrize("text", ["8x80", "8 X 80 GB", "8\u00d780GiB", "1x8x80.0"])
def test_a_cluster_as_people_type_it(text):
    assert described(text) == described("8x80")


@pytest.mark.parametrize("text", ["80", "0x80", "8x0", "8xA100", "9999x80", "8x80,"])
def test_a_cluster_that_cannot_be_read(text):
    with pytest.raises(InputError, match="CARDSxGIB"):
        described(text)


@pytest.mark.real
@pytest.mark.parametrize("name", ["smollm2-135m", "smolvlm-256m", "smolvlm-500m"])
def test_a_presets_nominal_size_is_that_of_its_files(weights, name):
    nominal, real = PRESETS[name].size, size_of(weights(name))
    assert nominal[:2] == pytest.approx(real[:2], rel=0.01)
    assert nominal[2:-1] == real[2:-1]
