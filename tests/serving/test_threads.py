import os
import sys
from types import SimpleNamespace

import pytest

from offline_eval.serving import actor


@pytest.mark.parametrize(("counted", "allowed", "threads"), [(64, 4, 4), (2, 1, 1), (3, 8, 3)])
def test_an_engine_takes_no_more_cores_than_it_may_run_on(monkeypatch, counted, allowed, threads):
    ray = SimpleNamespace(
        get_runtime_context=lambda: SimpleNamespace(get_node_id=lambda: "here"),
        nodes=lambda: [{"NodeID": "here", "Resources": {"CPU": counted}}],
    )
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    monkeypatch.setattr(actor, "_cores", actor._cores.__wrapped__)
    assert actor._threads(1) == threads
