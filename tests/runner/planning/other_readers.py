"""Stands in for a release whose readers differ from today's."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest

from offline_eval.cases.collect import collect
from offline_eval.cases.policies.load import load_policy
from tests.scripted import read_journal

MODULE = "offline_eval.runner.planning.run_cases"


@contextmanager
def reading_cases(change):
    """`change` takes a case as it is read today, and gives another, or None to lose it."""

    def changed(*args):
        collected = collect(*args)
        return collected._replace(cases=list(filter(None, map(change, collected.cases))))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"{MODULE}.collect", changed)
        yield


@contextmanager
def reading_categories(change):
    def changed(source):
        policy = load_policy(source)
        categories = tuple(filter(None, map(change, policy.categories)))
        return policy.model_copy(update={"categories": categories})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"{MODULE}.load_policy", changed)
        yield


def altering(**changes):
    """By id or name: the fields to give it, or None to lose it."""

    def change(item):
        update = changes.get(getattr(item, "id", None) or item.name, {})
        return None if update is None else item.model_copy(update=update)

    return change


def without_stored_cases(lab):
    """As every run was, before runs stored their cases."""
    shutil.rmtree(lab.out / "parsed-cases")


def make_newer(path, lab):
    """File times move in steps of some milliseconds, so an edit alone may not show."""
    later = (lab.out / "provenance.json").stat().st_mtime + 5
    os.utime(path, (later, later))


def rows(*ids):
    return [{"id": id_, "prompt": f"Question {id_}?", "rule": "code-word"} for id_ in ids]


def asked(lab):
    """What the target was asked since the last look."""
    texts = sorted(request.messages[-1].text for request in lab.target.requests)
    lab.target.requests.clear()
    return texts


def cases_in(lab, table):
    names = read_journal(lab.out, f"SELECT DISTINCT episode FROM {table} ORDER BY episode")
    return [parts[2] for (name,) in names if len(parts := json.loads(name)) == 4]
