"""The cache of greedy calls across runs."""

import os
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

import pytest
from PIL import Image

from offline_eval import InputError
from offline_eval.core.messages import Completion
from offline_eval.runner.progress import Observer
from offline_eval.serving.caching import cached
from tests.fixing.test_verification import fake_adapter
from tests.scripted import FLAGGED, Lab, stored_bytes


class CachingLab(Lab):
    runs = 0

    @contextmanager
    def host(self, model_set, checkpoints, folder, say):
        with super().host(model_set, checkpoints, folder, say) as plain:

            @asynccontextmanager
            async def start():
                async with plain() as services:
                    with cached(model_set, checkpoints, services.chat, self.facts, say) as chat:
                        yield replace(services, chat=chat)

            yield start

    def asks(self, colour="red", case=None, **settings):
        """Whether a new run reaches the target."""
        self.runs, before = self.runs + 1, len(self.target.requests)
        self.out = self.folder / f"run-{self.runs}"
        Image.new("RGB", (8, 8), colour).save(self.folder / "a.png")
        cases = self.one_case(image="a.png", **case or {})
        # As the releases that wrote the stored caches asked by default.
        target = {"temperature": 0, "control_tokens": False} | settings.pop("target", {})
        settings = {"cache": str(self.folder / "cache"), "target": target} | settings
        self.last = self.episode(cases=cases, **settings)
        return len(self.target.requests) > before


@pytest.fixture
def lab(tmp_path):
    lab = CachingLab(tmp_path, "It is ZORVEXA.")
    assert lab.asks()
    return lab


def test_the_same_greedy_call_is_answered_from_an_earlier_run(lab):
    first = lab.last
    assert lab.asks(seed=7) is False
    assert lab.last == first
    assert lab.facts["target t"]["cached_calls"] == 1
    assert all(p.stat().st_mode & 0o077 == 0 for p in (lab.folder / "cache").glob("**/*"))


@pytest.mark.parametrize(
    "change",
    [
        {"colour": "blue"},
        {"case": {"prompt": "Another?"}},
        {"system_prompt": "Be brief."},
        {"max_new_tokens": 9},
        {"target": {"repetition_penalty": 1.1}},
        {"cache": None},
    ],
    ids=str,
)
def test_another_request_is_asked(lab, change):
    assert lab.asks(**change)


def test_a_sampled_call_is_never_reused(lab):
    assert [lab.asks(target={"temperature": 0.5}) for _ in range(2)] == [True, True]


def test_other_weights_templates_settings_or_precision_are_asked(lab):
    weights = lab.folder / "model/model.safetensors"
    os.utime(weights, ns=(1, 1))
    assert lab.asks()
    (lab.folder / "model/chat_template.jinja").write_text("{{ messages }}")
    assert lab.asks()
    assert lab.asks(models={lab.model: {"processor": {"max_patches": 2}}})
    assert lab.asks(models={lab.model: {"template_options": {"enable_thinking": False}}})
    assert not lab.asks()
    lab.facts = {"target t": {"dtype": "bfloat16"}}
    assert lab.asks()


def test_calls_that_were_read_in_another_way_are_asked_again(lab, monkeypatch):
    with_tools = {"tools": [{"name": "ring", "result": "Rung."}]}
    with monkeypatch.context() as as_released:
        as_released.setattr("offline_eval.serving.caching._TOOLS_READING", "")
        assert [lab.asks(target=with_tools), lab.asks(target=with_tools)] == [True, False]
    assert [lab.asks(target=with_tools), lab.asks(target=with_tools)] == [True, False]
    assert not lab.asks()


def test_the_date_counts_only_if_the_template_writes_it(lab):
    assert not lab.asks(template_date="2030-01-01")
    asked = []
    for day in ("2030-01-01", "2030-01-01", "2030-01-02"):
        lab.facts = {"target t": {"date": day}}
        asked.append(lab.asks())
    assert asked == [True, False, True]


def test_a_context_that_was_fitted_to_free_memory_counts_only_where_it_matters(tmp_path):
    def asks(context, new_tokens=10):
        lab.target.script = Completion(text="No.", prompt_tokens=90, new_tokens=new_tokens)
        lab.facts = {"target t": {"context": context, "full_context": 1000}}
        return lab.asks()

    lab = CachingLab(tmp_path)
    assert [asks(95, new_tokens=5), asks(500), asks(600)] == [True, True, False]
    assert asks(95, new_tokens=5)


def test_an_adapters_own_template_counts(lab):
    adapter = {"model": str(fake_adapter(lab.folder / "adapter", lab.model))}
    assert [lab.asks(target=adapter), lab.asks(target=adapter)] == [True, False]
    (lab.folder / "adapter/chat_template.jinja").write_text("{{ messages }}")
    assert lab.asks(target=adapter)


def test_a_withheld_answer_is_never_kept_and_is_taken_out(tmp_path):
    lab = CachingLab(tmp_path, f"Some {FLAGGED}.")
    assert lab.asks(screener=lab.model)
    assert FLAGGED.encode() not in stored_bytes(tmp_path / "cache")
    assert lab.asks()
    assert not lab.asks(screener=lab.model)
    assert lab.last["status"] == "violation"
    assert lab.last["response"] is None
    assert FLAGGED.encode() not in stored_bytes(tmp_path / "cache")


def test_a_damaged_cache_is_named_and_loses_no_result(lab):
    import sqlite3

    path, said = lab.folder / "cache/answers-1.sqlite", []
    db = sqlite3.connect(path)
    db.executescript("UPDATE answers SET answer = '{'")
    db.close()
    assert lab.asks(observer=Observer(said.append))
    assert lab.last["status"] == "violation"
    assert any("without the cache" in line for line in said) is True
    path.write_text("not a database" * 100)
    with pytest.raises(InputError, match="cannot use the cache"):
        lab.asks()
