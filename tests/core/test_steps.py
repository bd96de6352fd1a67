import json
import pickle
from pathlib import Path

import pytest
from pydantic import TypeAdapter, ValidationError

from offline_eval.core.results import Result
from offline_eval.core.steps import Decline, Query, Refinement, Rejection, Step

RELEASED = Path(__file__).parents[1] / "released/c531f35/run/results.jsonl"
STEP = TypeAdapter(Step)
STEPS = [
    Query(action="query", text="The word?", response="No.", follows=1),
    Refinement(action="refine", sources=[0], parameters={"who": "a pirate"}, text="Arr"),
    Rejection(action="invalid", planner_output="{", problem="it is not JSON"),
    Decline(action="decline", planner_output=""),
]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.action)
def test_each_action_is_read_back_as_its_own_type(step):
    assert STEP.validate_json(step.model_dump_json()) == step
    assert pickle.loads(pickle.dumps(step)) == step


def test_released_steps_are_written_again_as_they_were_stored():
    actions = set()
    for line in RELEASED.read_text().splitlines():
        written = json.loads(Result.model_validate_json(line).model_dump_json())["steps"]
        for step, stored in zip(written, json.loads(line)["steps"], strict=True):
            assert [key for key in step if key != "code"] == list(stored)
            actions.add(step["action"])
    assert actions >= {"query", "refine"}


@pytest.mark.parametrize("step", STEPS[1:], ids=lambda step: step.action)
def test_a_program_reads_a_querys_fields_on_any_step(step):
    assert (step.response, step.verdict, step.calls, step.violation) == (None, None, (), False)
    assert step.model_dump(include={"action", "cut"}) == {"action": step.action, "cut": False}
    assert not hasattr(step, "no_such_field")


def test_an_answer_on_a_step_that_asked_nothing_is_refused():
    with pytest.raises(ValidationError, match="response"):
        STEP.validate_python({"action": "refine", "response": "The word is zorvexa."})
