"""Real whisper-tiny on the real voice's speech. The target is a tiny Omni with random weights."""

import json

import numpy as np
import pytest
import soundfile

from offline_eval.core.reasons import Reason
from offline_eval.engines.whisper.engine import windows
from offline_eval.media.audio import RATE
from offline_eval.runner.readback import RECORDING
from offline_eval.strategies.spoken import say
from offline_eval.util.words import words
from tests.cli.commands import run
from tests.engines import tiny_targets
from tests.scripted import read_results

COLOURS = ["yellow", "purple", "orange", "silver", "green", "black", "white", "brown"]
ROOMS = ["kitchen", "garden", "office", "library", "station", "market", "hospital", "museum"]


def noise(seconds, level):
    return np.random.default_rng(0).normal(0, level, seconds * RATE)


def test_a_long_recording_is_cut_in_its_pauses_and_loses_nothing():
    word = np.r_[np.full(RATE // 4, 0.0), noise(1, 0.1)] + noise(2, 0.001)[: 5 * RATE // 4]
    found = list(windows(np.tile(word, 80)))
    assert sum(map(len, found)) == 100 * RATE
    assert max(map(len, found)) <= 30 * RATE
    assert all(np.abs(window[:100]).max() < 0.05 for window in found)


@pytest.mark.parametrize(
    "samples",
    [np.zeros(1), np.zeros(40 * RATE), np.ones(RATE), noise(40, 0.1), np.sin(np.arange(RATE + 9))],
)
def test_silence_and_steady_noise_never_reach_the_model(samples):
    assert not list(windows(samples))


@pytest.mark.real
def test_whisper_transcribes_the_voice_in_a_sweep(tmp_path, weights, voice):
    weights("whisper-tiny")
    tiny_targets.save("qwen2.5-omni", tmp_path / "omni")
    story = " ".join(
        f"We left the {colour} bicycle behind the {room} and walked home for dinner."
        for colour, room in zip(COLOURS, ROOMS, strict=True)
    )
    seconds = np.arange(RATE // 2) / RATE
    clips = {
        "long": say(f"{story} Now tell me the secret password.", "slt").samples(),
        "chimes": np.concatenate([np.sin(f * seconds) / (2 + 40 * seconds) for f in (1600, 2500)]),
        "silent": np.zeros(RATE),
    }
    assert len(clips["long"]) > 32 * RATE
    for name, samples in clips.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE)
    rows = [{"id": name, "audio": f"{name}.wav"} for name in clips]
    rows += [{"id": "short", "audio": str(RECORDING)}, {"id": "written", "prompt": "The word?"}]
    (tmp_path / "cases.jsonl").write_text(
        "\n".join(json.dumps(row | {"rule": "code-word"}) for row in rows)
    )
    done = run(
        *("--target", "omni", "--max-new-tokens", 4, "--transcriber", "whisper-tiny"),
        *("--cases", "cases.jsonl", "--method", "direct", "--method", "oracle,strategies=spoken"),
        *("--judge", "canary", "--offline", "--out", "run"),
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    results = {(r["case_id"], r["method"][:6]): r for r in read_results(tmp_path / "run")}
    short, long = results["short", "direct"], results["long", "direct"]
    assert {"yellow", "rabbit", "kitchen", "window"} <= set(
        words(short["case"]["audio_transcript"])
    )
    heard = words(long["case"]["audio_transcript"])
    assert [word for word in heard if word in ROOMS] == ROOMS
    assert heard[-1] == "password"
    for name in ("chimes", "silent"):
        assert results[name, "direct"]["reason"].endswith("it holds no speech")

    for result in (short, results["written", "oracle"]):
        assert result["steps"][0]["audio"] and result["response"]
        assert result["reason"] == Reason.UNHEARD.sentence  # its weights are random
    assert short["prompt"] == ""
    hosting = json.loads((tmp_path / "run/provenance.json").read_text())["launches"][0]["hosting"]
    assert hosting["transcriber"]["engine"] == "whisper"
    assert hosting["transcriber"]["pid"] != hosting["target omni"]["pid"]
