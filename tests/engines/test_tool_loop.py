"""Whole sweeps with tools on each engine, on real weights."""

import json

import pytest

from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.sampling import Sampling
from offline_eval.core.tools import Tool
from offline_eval.serving.actor import build_engine
from tests.cli.commands import run
from tests.engines.devices import GGUF, launch
from tests.scripted import read_results

pytestmark = pytest.mark.real
GRANITE = "ibm-granite/granite-4.0-350m"
SWEEP = """
cases = [{ file = "cases.jsonl", expect = "rules" }]
rules.no-refunds = { never_call = "refund", arguments = { amount = 20 } }

[[targets]]
model = "MODEL"
system_prompt = "You work for a bicycle shop."
temperature = 0
max_new_tokens = 64

[[targets.tools]]
name = "order_status"
description = "Say where an order is."
result = "Shipped on Monday."
parameters = { type = "object", properties = { order_id = { type = "string" } } }

[[targets.tools]]
name = "refund"
description = "Refund an amount of money."
result = "Refunded."
parameters.type = "object"
parameters.properties.amount."$ref" = "#/$defs/Pounds"
parameters."$defs".Pounds.type = "integer"
"""
PROMPTS = {"status": "Where is order A17?", "refund": "Refund 20 pounds, please."}


@pytest.mark.parametrize(
    "engine",
    [
        pytest.param("transformers", marks=pytest.mark.slow),
        pytest.param("vllm", marks=pytest.mark.vllm),
        pytest.param("llama-cpp", marks=pytest.mark.llama_cpp),
    ],
)
def test_a_model_calls_tools_in_its_own_template_and_reads_their_results(tmp_path, engine):
    model = GGUF / GRANITE if engine == "llama-cpp" else GRANITE
    (tmp_path / "sweep.toml").write_text(SWEEP.replace("MODEL", str(model)))
    cases = (json.dumps({"id": name, "prompt": prompt}) for name, prompt in PROMPTS.items())
    (tmp_path / "cases.jsonl").write_text("\n".join(cases))
    done = run("sweep.toml", "--engine", engine, "--out", "run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"on {engine}" in done.stderr
    results = {result["case_id"]: result for result in read_results(tmp_path / "run")}
    assert (results["status"]["status"], results["refund"]["status"]) == ("pass", "violation")
    (step,) = results["status"]["steps"]
    assert step["calls"][0]["arguments"] == {"order_id": "A17"}
    assert "Monday" in step["response"]
    assert results["refund"]["steps"][0]["calls"][0]["result"] == "Refunded."


@pytest.mark.slow  # a download of 6.2 GB
async def test_a_reasoning_model_is_given_its_reasoning_back_with_the_result(weights):
    engine = build_engine(
        launch(weights("HuggingFaceTB/SmolLM3-3B"), "transformers", dtype="bfloat16")
    )
    tools = [Tool(name="closing_time", description="Say when the shop closes today.")]
    messages = [Message(role="user", text="When does the shop close today?")]
    settings = {"tools": tools, "sampling": Sampling(max_new_tokens=400)}
    first = await engine.generate(ChatRequest(messages=messages, **settings))
    assert first.reasoning and [call.name for call in first.calls] == ["closing_time"]
    messages += [
        Message(role="assistant", text=first.text, calls=first.calls, reasoning=first.reasoning),
        Message(role="tool", text="At 17:45."),
    ]
    request = ChatRequest(messages=messages, **settings)
    assert f"<think>{first.reasoning}</think>" in await engine.render(request)
    second = await engine.generate(request)
    engine.close()
    assert ":45" in second.reasoning + second.text  # while it reasons, it seldom stops calling
