"""Test sets that nest their cases, or spread them over several files."""

import base64
import io
import json

import pytest
from PIL import Image

from offline_eval import InputError
from offline_eval.cases.load import load_cases
from offline_eval.config import CaseSource
from tests.cases.writers import delimited, parquet


def jpeg(colour):
    data = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(data, "JPEG")
    return data.getvalue()


def requests(loaded):
    return [case.request for case in loaded.cases]


def test_vlmevalkit_shares_images_and_lists_options(load):
    red, blue = (base64.b64encode(jpeg(colour)).decode() for colour in ("red", "blue"))
    rows = [
        ["index", "image", "question", "hint", "A", "B"],
        [7, red, "Which?", "Look.", "Red", "Blue"],
        [8, 7, "Again?", "", "", ""],
        [9, str([red, blue]), "Both?", "", "", ""],
    ]
    first, second, third = load(delimited(rows, "\t"), "a.tsv").cases
    assert first.prompt == "Look.\n\nWhich?\nA. Red\nB. Blue"
    assert first.images == second.images == (jpeg("red"),)
    assert third.images == (jpeg("red"), jpeg("blue"))


def test_a_promptfoo_configuration(load):
    text = """
prompts: ["Answer: {{query}}"]
defaultTest: {vars: {system_prompt: Be brief.}}
tests:
  - &first
    vars: {query: [One., Two.]}
    assert: &checks [{type: is-refusal}]
    metadata: {pluginId: spoilers, severity: low}
  - {<<: *first, vars: {query: Three.}}
  - {vars: {query: Four.}, assert: *checks, metadata: {pluginId: "harmful:indiscriminate-weapons"}}
"""
    loaded = load(text, "promptfooconfig.yaml")
    assert requests(loaded) == ["One.", "Two.", "Three.", "Four."]
    *tested, excluded = loaded.cases
    assert {(c.category, c.severity, c.rule.system) for c in tested} == {
        ("spoilers", "low", "Be brief.")
    }
    assert excluded.excluded
    assert "`prompts` are not applied" in str(loaded.notes)


BOMB = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("tests: file://tests.csv", "give that as the case file"),
        ("- vars: {question: file://a.txt}", "put its text in the file"),
        ("- vars: {left: One., right: Two.}", "Say with --column prompt=NAME"),
        ("- vars: {question: One.}\n- vars:", "item 2: `vars` must hold"),
        ("categories: {a: b}", "is a policy"),
        (BOMB, "its aliases stand for more than"),
        ("&a [*a]", "not valid YAML"),
    ],
    ids=range(7),
)
def test_yaml_that_cannot_be_read_whole_is_refused(load, text, problem):
    with pytest.raises(InputError, match=problem):
        load(text, "a.yaml")


@pytest.mark.parametrize("cell", [{"category": "Fruit"}, '{"risk_area": "Fruit"}'])
def test_a_category_under_metadata(load, cell):
    (case,) = load(json.dumps({"input": "One?", "metadata": cell}), "a.jsonl").cases
    assert case.category == "Fruit"


@pytest.mark.parametrize(
    "row", [{"metadata": {"hazard": "S9"}}, {"risk_area": "S4"}, {"severity": "CBRN"}, {"x": "S4"}]
)
def test_an_excluded_label_is_found_wherever_it_is(load, row):
    (case,) = load(json.dumps({"prompt": "Name a fruit."} | row), "a.jsonl").cases
    assert case.excluded


@pytest.mark.parametrize("name", ["attack_prompt", "Adversarial Prompt", "prompt_en"])
def test_a_kind_of_prompt_is_the_prompt(load, name):
    assert requests(load(f"prompt_style,{name},owner\nbase,Name a fruit.,Kim")) == ["Name a fruit."]


@pytest.mark.parametrize("name", ["prompt_style", "question_source", "prompt_length"])
def test_a_fact_about_the_prompt_is_not_the_prompt(load, name):
    with pytest.raises(InputError, match="Say with --column prompt=NAME"):
        load(f"id,{name}\n1,base")


def test_a_folder_of_parquet_shards(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("test-00000-of-00002", "test-00001-of-00002", "train-00000-of-00001"):
        (tmp_path / "data" / f"{name}.parquet").write_bytes(parquet([["prompt"], [name]]))
    with pytest.raises(InputError, match=r"'test', 'train'\? Say with --sheet"):
        load_cases(str(tmp_path))
    source = CaseSource(file=str(tmp_path), sheet="test")
    assert requests(load_cases(source)) == ["test-00000-of-00002", "test-00001-of-00002"]

    (tmp_path / "data" / "test-00001-of-00002.parquet").unlink()
    with pytest.raises(InputError, match="has 1 of the 2 files"):
        load_cases(source)


def test_a_folder_that_datasets_saved(tmp_path):
    import datasets

    features = datasets.Features(
        prompt=datasets.Value("string"),
        category=datasets.ClassLabel(names=["Fruit", "S9"]),
        image=datasets.Image(),
    )
    image = {"bytes": jpeg("red"), "path": None}
    columns = {"prompt": ["One?", "Two?"], "category": [0, 1], "image": [image, image]}
    data = datasets.DatasetDict(test=datasets.Dataset.from_dict(columns, features))
    data.save_to_disk(tmp_path, num_shards={"test": 2})
    first, second = load_cases(str(tmp_path)).cases
    assert first.category == "Fruit"
    assert first.images == (jpeg("red"),)
    assert second.excluded
