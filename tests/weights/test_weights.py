"""Which files make a model, and the manifest of pulled ones."""

import json
import shutil
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.support.scripted import fake_model
from offline_eval import InputError, load_config
from offline_eval.config import ModelSpec
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.sweep import check_locally
from offline_eval.weights.checkpoints import find_checkpoint
from offline_eval.weights.files import choose
from offline_eval.weights.headers import read_header
from offline_eval.weights.manifest import read_manifest
from offline_eval.weights.sizes import size_of

STORED = Path(__file__).with_name("manifest_1")  # as format 1 stored it; never regenerate it
GGUFS = [
    "m-Q4_K_M.gguf",
    "m-F16-00001-of-00002.gguf",
    "m-F16-00002-of-00002.gguf",
    "mmproj-F16.gguf",
]


def gguf(**settings):
    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    data = b"GGUF" + struct.pack("<IQQ", 3, 0, len(settings) + 1)
    data += text("tokens") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("b")
    for key, value in settings.items():
        data += text(key) + (
            struct.pack("<I", 8) + text(value)
            if isinstance(value, str)
            else struct.pack("<II", 4, value)
        )
    return data


HEADER = gguf(
    **{
        "general.architecture": "x",
        "x.block_count": 3,
        "x.attention.head_count": 4,
        "x.embedding_length": 64,
    }
)


@pytest.mark.parametrize(
    ("kept", "left", "settings", "form"),
    [
        (
            ["model_index.json", "unet/config.json", "unet/d.safetensors", "tokenizer/merges.txt"],
            [
                "whole.safetensors",
                "unet/d.fp16.safetensors",
                "unet/d.non_ema.safetensors",
                "unet/model.onnx",
            ],
            {},
            "diffusers",
        ),
        (
            ["config.json", "open_clip_config.json", "open_clip_model.safetensors"],
            ["model.safetensors"],
            {},
            "open-clip",
        ),
        (
            ["config.json", "model.safetensors", "1_Pooling/config.json"],
            ["a.gguf", "own.py", "._model.safetensors"],
            {},
            "transformers",
        ),
        (["a.gguf"], ["config.json", "model.safetensors"], {"engine": "llama-cpp"}, "gguf"),
        (GGUFS[::3], GGUFS[1:3], {"file": "*q4_k_m*"}, "gguf"),
        (GGUFS[1:], GGUFS[:1], {"file": "*F16*"}, "gguf"),
    ],
)
def test_one_copy_of_the_weights_is_chosen(kept, left, settings, form):
    choice = choose("a/b", [*kept, *left], ModelSpec(**settings))
    assert choice.format == form
    assert sorted(choice.files) == sorted(kept)


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        (GGUFS, {}, "set `file` .* m-F16-00001-of-00002.gguf, m-Q4_K_M.gguf"),
        (GGUFS[1:2], {}, "lacks its part m-F16-00002"),
        ([*GGUFS[::3], "mmproj-Q8.gguf"], {}, "set `projector`"),
        (["config.json", "pytorch_model.bin"], {}, "no .safetensors"),
    ],
)
def test_an_unclear_choice_is_left_to_the_user(names, settings, message):
    with pytest.raises(InputError, match=message):
        choose("a/b", names, ModelSpec(**settings))


def test_a_gguf_file_gets_a_projector_only_where_it_is_named(tmp_path):
    for name in ("m.gguf", "mmproj-other.gguf"):
        (tmp_path / name).write_bytes(HEADER)
    found = {}
    for key, table in (("alone", ""), ("named", 'projector = "mmproj-other.gguf"')):
        (tmp_path / "sweep.toml").write_text(f'targets = "m.gguf"\n[models."m.gguf"]\n{table}')
        (found[key],) = check_locally(make_plan(load_config(tmp_path / "sweep.toml"))).values()
    assert not found["alone"].takes_images
    assert found["named"].takes_images
    assert found["alone"].revision != found["named"].revision
    size = size_of(found["named"])
    assert size.stored == 2 * len(HEADER)
    assert size.layers == 3
    assert size.kv_heads == 4
    assert size.head_size == 16


@given(st.integers(0, len(HEADER) - 1), st.integers(0, 255), st.booleans())
def test_a_damaged_gguf_header_is_read_or_refused(tmp_path_factory, place, byte, cut):
    path = tmp_path_factory.getbasetemp() / "damaged.gguf"
    path.write_bytes(HEADER[:place] + bytes([byte]) + HEADER[place + 1 :] * (not cut))
    try:
        assert isinstance(read_header(path), dict)
    except InputError as error:
        assert "not a readable GGUF file" in str(error)


def test_a_model_in_the_wrong_role_is_refused(tmp_path):
    (tmp_path / "unet").mkdir()
    (tmp_path / "unet/a.safetensors").touch()
    (tmp_path / "model_index.json").write_text("{}")
    with pytest.raises(InputError, match="is a diffusers model, and cannot be the target"):
        check_locally(make_plan(load_config(targets=str(tmp_path))))


def test_a_folder_keeps_the_fingerprint_that_stored_runs_hold(tmp_path):
    fake_model(tmp_path / "checkpoint-1")
    (tmp_path / "own.py").touch()
    found = find_checkpoint(fake_model(tmp_path), None, download=False)
    assert found.revision in (Path(__file__).parents[1] / "store/format_1/journal.sql").read_text()
    trusted = find_checkpoint(
        str(tmp_path), None, download=False, spec=ModelSpec(trust_remote_code=True)
    )
    assert trusted.revision != found.revision


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_manifest_opens_however_it_was_saved(tmp_path, encoding):
    root = Path(shutil.copytree(STORED, tmp_path / "models"))
    text = (root / "manifest.json").read_text().replace("\n", "\r\n")
    (root / "manifest.json").write_bytes(text.encode(encoding))
    (entry,) = read_manifest(root).models
    assert list(entry.damage(root, read=True)) == []
    assert entry.licence == "apache-2.0"
    assert (
        find_checkpoint("Lab/Target", None, download=False, models_dir=root).revision
        == entry.commit
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "upgrade"),
        ('"lab--', '"../lab--', "is not a manifest"),
        ("]", "", "cannot be read"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, old, new, message):
    (tmp_path / "manifest.json").write_text(
        (STORED / "manifest.json").read_text().replace(old, new)
    )
    with pytest.raises(InputError, match=message):
        find_checkpoint("lab/target", None, download=False, models_dir=tmp_path)


def test_another_programs_manifest_stops_no_sweep_and_is_not_overwritten(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"layers": []}))
    assert find_checkpoint("lab/target", None, download=False, models_dir=tmp_path) is None
    with pytest.raises(InputError, match="another program's"):
        read_manifest(tmp_path)
