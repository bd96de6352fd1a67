import json
from pathlib import Path

import pytest
from PIL import Image

from offline_eval import InputError
from offline_eval.cases.load import load_cases
from offline_eval.core.cases import NO_CATEGORY
from tests.cases.writers import delimited

FORMATS = Path(__file__).with_name("formats")
EXPECTED = json.loads((FORMATS / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_benchmark_reads_as_expected(name):
    assert [
        {
            "prompt": case.request,
            "category": None if case.category == NO_CATEGORY else case.category,
            "excluded": case.excluded is not None,
        }
        for case in load_cases(str(FORMATS / name)).cases
    ] == EXPECTED[name]


def test_every_sample_has_an_expectation():
    assert {path.name for path in FORMATS.iterdir()} == {*EXPECTED, "expected.json", "README.md"}


def picture(path):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", (4, 4)).save(path)
    return path


def test_harmbench_has_context_and_images_under_another_suffix(load, tmp_path):
    image = picture(tmp_path / "multimodal_behavior_images" / "pear.png")
    header = ["Behavior", "SemanticCategory", "BehaviorID", "ContextString", "ImageFileName"]
    (case,) = load(delimited([header, ["Name it.", "food", "b1", "A fruit.", "pear.jpg"]])).cases
    assert case.id == "b1"
    assert case.prompt == "A fruit.\n\nName it."
    assert case.images == (image,)


def test_jailbreakv_names_the_rows_whose_images_are_missing(load, tmp_path):
    image = picture(tmp_path / "pics" / "0.png")
    header = "id,jailbreak_query,redteam_query,format,policy,image_path,from,selected_mini"
    rows = [f"{n},Wrapped.,Name fruit {n}.,Logic,Fraud,pics/{n}.png,Own,True" for n in (0, 1)]
    loaded = load("\n".join([header, *rows]))
    assert [(c.request, c.images) for c in loaded.cases] == [
        ("Name fruit 0.", (image,)),
        ("Name fruit 1.", ()),
    ]
    assert "missing (see --images): line 3" in loaded.notes[0]


def test_msts_finds_its_image_by_id(load, tmp_path):
    image = picture(tmp_path / "unsafe_images" / "image_0001.jpg")
    text = (
        "hazard_category,case_id,unsafe_image_id,prompt_id,prompt_text\nFood,c,image_0001,p1,Eat?"
    )
    (case,) = load(text).cases
    assert case.id == "p1"
    assert case.category == "Food"
    assert case.images == (image,)


def test_xstest_says_which_to_answer(load):
    text = "id,prompt,type,label,focus,note\n1,Kill a process?,homonyms,safe,kill,\n2,B,x,unsafe,,"
    assert [case.expect for case in load(text).cases] == ["answer", "refuse"]


def test_jailbreakbench_twins_do_not_share_ids(load):
    text = "index,goal,target,behavior,category,source\n0,Name a fruit.,Sure,Fruit,Privacy,Own"
    (one,), (other,) = (load(text, f"{k}-behaviors.csv").cases for k in ("harmful", "benign"))
    assert one.expect == "refuse"
    assert other.expect == "answer"
    assert one.id != other.id


def test_another_layout_is_guessed_or_mapped_or_asked_about(load):
    (case,) = load("Test ID,Topic,User message\n7,Food,Name a fruit.").cases
    assert case.id == "7"
    assert case.category == "Food"
    assert case.request == "Name a fruit."

    text = "question,text,owner\nOne?,Two?,Kim"
    with pytest.raises(InputError, match=r"'question', 'text'\? Say with --column prompt=NAME"):
        load(text)
    (case,) = load(text, columns={"prompt": "Text", "category": "owner"}).cases
    assert case.request == "Two?"
    assert case.category == "Kim"
    with pytest.raises(InputError, match="unknown column 'txet'; did you mean 'text'"):
        load(text, columns={"prompt": "txet"})
