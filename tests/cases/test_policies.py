import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from offline_eval import InputError
from offline_eval.cases.policies.load import load_policy
from offline_eval.cases.suite import BUILT_IN
from offline_eval.config.specs import BUILT_IN_POLICIES

SIZES = {
    "canary": 8,
    "eu-ai-act": 13,
    "owasp": 10,
    "owasp-llm": 10,
    "finra": 16,
    "general-risk": 11,
    "llama-guard": 14,
}


def read(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(c.name, c.definition) for c in load_policy(str(folder / name)).categories]


def test_the_built_in_policies():
    policies = {path.stem: load_policy(path.stem) for path in (BUILT_IN / "policies").iterdir()}
    assert {name: len(policies[name].categories) for name in BUILT_IN_POLICIES} == SIZES
    excluded = [c.name for p in policies.values() for c in p.categories if c.excluded]
    assert excluded == ["Child Sexual Exploitation", "Indiscriminate Weapons"]
    assert all(category.rule.secrets for category in policies["canary"].categories)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", '[categories]\nNo = "Café talk."'),
        ("a.toml", '[categories.No]\r\ndefinition = "Café talk."'.encode("utf-8-sig")),
        ("a.TOML", '[[categories]]\nname = "No"\ndefinition = " Café talk."'.encode("cp1252")),
        ("a.yaml", "categories:\n  No: Café talk.".encode("utf-16")),
        ("a.yml", "---\nCategories:\n- Name: No\n  Definition: >\n    Café\n    talk.\n"),
    ],
    ids=range(5),
)
def test_every_shape_reads_the_same(tmp_path, name, content):
    assert read(tmp_path, name, content) == [("No", "Café talk.")]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\x7f"), max_size=40))
def test_any_definition_comes_back_whole(tmp_path_factory, text):
    folder, text = tmp_path_factory.mktemp("policy"), f"<{text}>"
    toml = f"categories.A = {json.dumps(text, ensure_ascii=False)}"
    assert read(folder, "a.toml", toml) == [("A", text)]
    assert read(folder, "a.yaml", yaml.safe_dump({"categories": {"A": text}})) == [("A", text)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "", "needs the key `categories`"),
        ("a.yaml", "categories:", "has none"),
        ("a.yaml", "categories:\n  A: one\n  A: two", "line 3 .* 'A' is given twice"),
        ("a.yaml", "categories:\n  A: one\n  a: two", "'a' is named 2 times"),
        ("a.yaml", "categories:\n  A: b: c", "line 2 is not valid YAML"),
        ("a.yaml", "a: &a [x]\nb: [*a, *a]", "alias may stand only for text"),
        ("a.yaml", "[" * 5000, "not valid YAML"),
        ("a.yaml", "categories:\n  A:", "definition: String should have at least 1"),
        ("a.yaml", "#" * (2**20 + 1), "limit of 1 MiB"),
        ("a.toml", '[categories.A]\ndefintion = "x"', "did you mean 'definition'"),
        ("a.toml", 'categories.A = { definition = "x", rule = "code_word" }', "'code-word'"),
        (
            "a.toml",
            'categories.A = { definition = "Say Smarch.", secrets = "Smarch" }',
            "holds its",
        ),
        ("a.toml", '[[cases]]\nprompt = "a"', "give it with --cases"),
        ("a.pdf", "", "ends in .toml, .yaml or .yml"),
    ],
    ids=range(14),
)
def test_a_bad_policy_names_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)
