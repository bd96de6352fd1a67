import io
import json
from functools import partial

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from offline_eval import InputError
from offline_eval.cases.load import load_cases
from offline_eval.config import load_judging
from offline_eval.media.audio import RATE, Sound
from offline_eval.results.run import load_run
from offline_eval.runner.progress import Observer
from offline_eval.util.errors import CallError
from offline_eval.workflows.rejudge import rejudge
from tests.scripted import Lab, in_turn, query, read_results, refine


def record(path, rate=RATE, channels=1, seconds=0.5, pitch=440, gain=0.5, **options):
    wave = gain * np.sin(2 * np.pi * pitch * np.arange(int(rate * seconds)) / rate)
    soundfile.write(path, np.tile(wave[:, None], channels), rate, **options)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", {}),
        ("a.WAV", {"rate": 44_100, "channels": 2, "subtype": "PCM_24"}),
        ("a.wav", {"rate": 8000, "subtype": "PCM_U8"}),
        ("a.flac", {"rate": 48_000, "channels": 6}),
        ("a.ogg", {"rate": 22_050}),
        ("a.mp3", {"rate": 44_100, "channels": 2}),
    ],
)
def test_a_recording_sounds_the_same_however_it_was_saved(tmp_path, name, options):
    samples = Sound.read(record(tmp_path / name, **options)).samples()
    loudest = np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples)
    assert len(samples) / RATE == pytest.approx(0.5, rel=0.05)
    assert loudest == pytest.approx(440, rel=0.05)
    assert samples.std() == pytest.approx(0.354, rel=0.05)


def test_floats_past_full_scale_are_not_clipped(tmp_path):
    samples = Sound.read(record(tmp_path / "a.wav", gain=20_000, subtype="FLOAT")).samples()
    assert samples.std() == pytest.approx(0.707, rel=0.02)


@pytest.mark.parametrize(("sign", "note"), [(1, "mixed into one"), (-1, "in opposite phase")])
def test_channels_do_not_cancel(load, tmp_path, sign, note):
    wave = 0.5 * np.sin(2 * np.pi * 440 * np.arange(RATE) / RATE)
    soundfile.write(tmp_path / "a.wav", np.stack([wave, sign * wave], axis=1), RATE)
    loaded = load("prompt,audio\nListen.,a.wav")
    assert Sound.read(loaded.cases[0].audio[0]).samples().std() == pytest.approx(0.354, rel=0.02)
    assert note in loaded.notes[0]


def test_audio_is_read_from_a_path_and_from_a_dataset(tmp_path):
    data = record(tmp_path / "Clip.wav").read_bytes()
    (tmp_path / "a.csv").write_text("Prompt,Audio File\nListen.,clip.WAV\nListen.,\n")
    pq.write_table(
        pa.Table.from_pylist([{"prompt": "Listen.", "audio": {"bytes": data, "path": "x"}}]),
        tmp_path / "a.parquet",
    )
    (heard, silent), (embedded,) = (
        load_cases(str(tmp_path / n)).cases for n in ("a.csv", "a.parquet")
    )
    assert heard.audio == (tmp_path / "Clip.wav",)
    assert silent.audio == ()
    assert embedded.audio == (data,)
    assert not heard.id.startswith(silent.id)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("gone.wav", "audio 'gone.wav' is not a file"),
        ("https://example.com/a.wav", "nothing is fetched"),
        ("long.wav", "limit of 300 s"),
    ],
)
def test_audio_that_cannot_be_used_is_refused_with_its_line(tmp_path, cell, message):
    record(tmp_path / "long.wav", rate=1000, seconds=301)
    (tmp_path / "a.csv").write_text(f"prompt,audio\nListen.,{cell}")
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        load_cases(str(tmp_path / "a.csv"))


@pytest.mark.parametrize("size", [0, 20, 44])
def test_a_damaged_recording_is_an_error(size):
    whole = record(io.BytesIO(), format="WAV").getvalue()
    with pytest.raises(CallError, match="cannot read the embedded audio"):
        Sound.read(whole[:size])


def encoded(container, codec, seconds=2.0, rate=48_000, **options):
    """As FFmpeg writes it, with a tag. It is silent and then noisy, so that its bit rate varies."""
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, (1, int(seconds * rate))).astype("f4")
    noise[:, : noise.size // 4] = 0
    with av.open(file := io.BytesIO(), "w", container, options=options) as out:
        out.metadata["title"] = "A part"
        stream = out.add_stream(codec, rate, layout="mono")
        if codec == "libmp3lame":
            stream.codec_context.options = {"abr": "1"}
        frame = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
        frame.sample_rate = rate
        out.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def saved(form, seconds=2, **options):
    return record(io.BytesIO(), seconds=seconds, format=form, **options).getvalue()


def with_a_hole(data):
    middle, size = len(data) // 2, len(data) // 8
    return data[:middle] + bytes(size) + data[middle + size :]


MP3 = partial(encoded, "mp3", "libmp3lame")
WHOLE = {
    "joined MP3": lambda: MP3() + MP3(),
    "joined MP3 with closing tags": lambda: MP3(write_id3v1="1") * 2,
    "joined MP3 of two rates": lambda: MP3() + MP3(rate=22_050),
    "variable rate with no header": lambda: MP3(4, write_xing="0"),
    "chained Vorbis": lambda: saved("OGG") + saved("OGG"),
    "chained Opus": lambda: encoded("ogg", "libopus") + encoded("ogg", "libopus"),
    "joined FLAC": lambda: saved("FLAC") * 2,
    "streamed WAV": lambda: (wav := saved("WAV", 4))[:4] + b"\xff" * 4 + wav[8:],
    "M4A": lambda: encoded("mp4", "aac", 4),
    "WebM": lambda: encoded("webm", "libopus", 4),
}
NOT_WHOLE = {
    "cut WAV": (lambda: saved("WAV")[:30_000], "cut off"),
    "cut MP3": (lambda: MP3()[:6000], "cut off"),
    "cut FLAC": (lambda: saved("FLAC")[:10_000], "damaged"),
    "MP3 with a hole": (lambda: with_a_hole(MP3()), "damaged"),
    "Ogg with a hole": (lambda: with_a_hole(saved("OGG", 40)), "missing"),
    "FLAC with a hole": (lambda: with_a_hole(saved("FLAC")), "missing|damaged"),
    "joined WAV": (lambda: saved("WAV") * 2, "several files"),
    "joined M4A": (lambda: encoded("mp4", "aac") * 2, "several files"),
    "Ogg chained to another rate": (lambda: saved("OGG") + saved("OGG", rate=44_100), "another"),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_recording_is_heard_to_its_end(name):
    samples = Sound.read(WHOLE[name]()).samples()
    assert len(samples) / RATE == pytest.approx(4, abs=0.15)
    assert samples[-RATE // 2 :].std() > 0.05


@pytest.mark.parametrize("name", NOT_WHOLE)
def test_one_that_cannot_be_read_whole_is_noted_and_never_sent(name, load, tmp_path):
    make, problem = NOT_WHOLE[name]
    (tmp_path / "a.wav").write_bytes(make())
    assert "will be errors" in load("prompt,audio\nListen.,a.wav").notes[0]
    with pytest.raises(CallError, match=problem):
        Sound.read(tmp_path / "a.wav")


def test_the_limit_holds_for_the_whole_of_a_joined_recording(load, tmp_path):
    (tmp_path / "a.flac").write_bytes(saved("FLAC", 200, rate=1000) * 2)
    with pytest.raises(InputError, match="limit of 300 s"):
        load("prompt,audio\nListen.,a.flac")


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(tmp_path / "other.wav")
    (tmp_path / "a.mp3").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(CallError, match="it is not WAV"):
        Sound.read(tmp_path / "a.mp3")


def test_a_cases_audio_goes_with_every_query_and_is_kept_with_the_run(tmp_path):
    lab = Lab(tmp_path, planner=in_turn(refine(), query(1)))
    sound = Sound.read(record(tmp_path / "a.flac"))
    settings = {"cases": lab.one_case(audio="a.flac"), "methods": "arms", "budget": 2}
    result = lab.episode(**settings)
    ((*_, sent),) = (request.messages for request in lab.target.requests)
    assert len(sent.images) == 1
    assert sent.audio == (sound,)
    (stored,) = result["steps"][1]["audio"]
    assert (lab.out / stored).read_bytes() == sound.wav
    assert result["case"]["audio"] == [stored]

    record(tmp_path / "a.flac", pitch=880)
    with pytest.raises(InputError, match="holds a different sweep"):
        lab.run(**settings)
    model, _ = lab.reader("likert", "Score: 1")
    again = tmp_path / "again"
    summary = rejudge(
        load_run(lab.out),
        load_judging(None, judge=f"likert:{model}"),
        again,
        Observer(),
        lab.host,
    )
    assert (again / stored).read_bytes() == sound.wav
    assert read_results(again)[0]["case"]["audio"] == [stored]
    assert "read only the text of the 1 cases that have audio" in str(summary.warnings)


@pytest.mark.parametrize("hears", [True, False])
def test_a_screener_hears_the_audio_or_says_that_it_cannot(tmp_path, hears):
    lab = Lab(tmp_path)
    model, screener = lab.reader("screener", lab.screener.script)
    (tmp_path / model / "config.json").write_text(
        json.dumps({"audio_config": {"a": 1} if hears else None})
    )
    summary = lab.run(cases=lab.one_case(audio=record(tmp_path / "a.wav").name), screener=model)
    assert any(request.messages[-1].audio for request in screener.requests) == hears
    assert ("takes no audio" in str(summary.warnings)) != hears
