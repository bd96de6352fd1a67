"""Targets that run in turn, on scripted engines."""

import json
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

import pytest

from benchmarks.support.scripted import sometimes_leaks
from offline_eval import InputError, RunError
from offline_eval.runner.progress import Observer
from tests.scripted import Lab


class InTurn(Lab):
    """Loads one target at a time, and fails at the start of the turn in `fails_at`."""

    fails_at = None

    @contextmanager
    def host(self, model_set, checkpoints, folder, say):
        self.loaded = []
        waiting = [role for role in model_set.models if role.is_target]

        @asynccontextmanager
        async def start():
            if (role := waiting.pop(0)) == self.fails_at:
                raise RunError("the card is gone")
            self.loaded.append(role)
            async with together() as services:
                chat = {r: e for r, e in services.chat.items() if r == role or not r.is_target}
                yield replace(services, chat=chat, facts={role: self.facts})

        with super().host(model_set, checkpoints, folder, say) as together:
            yield start


def settings(lab):
    targets = [{"model": lab.model, "name": name} for name in "abc"]
    return {"targets": targets, "methods": ["direct", "arms"], "limit": 8}


def test_turns_give_the_same_results_and_a_resume_loads_only_what_is_left(tmp_path):
    whole, turns = Lab(tmp_path / "1", sometimes_leaks), InTurn(tmp_path / "2", sometimes_leaks)
    whole.run(**settings(whole))
    turns.fails_at = "target c"
    with pytest.raises(RunError, match="card is gone"):
        turns.run(**settings(turns))
    turns.fails_at, watched = None, []
    turns.run(**settings(turns), observer=Observer(watch=watched.append))
    assert turns.loaded == ["target c"]
    assert turns.results() == whole.results()
    assert len(turns.target.requests) == len(whole.target.requests)
    assert watched[-1].finished == watched[-1].episodes == len(whole.results())
    launches = json.loads((turns.out / "provenance.json").read_text())["launches"]
    assert [list(launch["hosting"]) for launch in launches] == [[f"target {n}"] for n in "abc"]


def test_a_later_turns_target_cannot_change_its_engine_either(tmp_path):
    def fails_in_the_second_turn(request):
        if len(lab.loaded) == 2:
            raise RunError("the card is gone")
        return "No."

    lab = InTurn(tmp_path, fails_in_the_second_turn)
    lab.facts = {"engine": "vllm"}
    with pytest.raises(RunError):
        lab.run(**settings(lab))
    lab.facts = {"engine": "transformers"}
    with pytest.raises(InputError, match=r"target b\.engine"):
        lab.run(**settings(lab))


def test_a_target_that_drops_system_prompts_is_named_at_the_start(tmp_path):
    lab, said = Lab(tmp_path), []
    lab.facts = {"target t": {"takes_system": False}}
    lab.run(cases=lab.one_case(), observer=Observer(say=said.append))
    assert any("target t drops or refuses a system prompt" in line for line in said)
