"""A run stores its cases, so that no later reader can alter it or stop it from resuming."""

import base64
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from offline_eval import InputError
from offline_eval.cases.digests import digest_of
from offline_eval.cases.load import load_cases
from offline_eval.config.specs import BUILT_IN_CASES
from offline_eval.results.run import load_run
from offline_eval.runner.planning.resuming import plan_for
from offline_eval.store.cases import Header, read_cases, write_cases
from tests.runner.planning.other_readers import (
    altering,
    asked,
    reading_cases,
    reading_categories,
    rows,
)
from tests.runner.planning.test_policy_sweeps import POLICY, TopicEmbedder, writer
from tests.scripted import FLAGGED, Lab, stored_bytes

INPUTS = Path(__file__).parents[2] / "cases/inputs"


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def refuse(_):
    raise InputError("line 2 is not valid")


def notes(lab):
    return "\n".join(plan_for(load_run(lab.out).config, lab.out).notes)


def picture(path, colour):
    Image.new("RGB", (8, 8), colour).save(path)
    return path


@pytest.mark.parametrize(
    ("reader", "said"),
    [
        (altering(a={"request": "Another question?"}), "would read these differently: a"),
        (altering(a={"severity": "low"}), "would read these differently: a"),
        (altering(a={"id": "z"}), "would read these differently: a, z"),
        (altering(b=None), "would read these differently: b"),
        (refuse, "a new run would be refused: line 2 is not valid"),
    ],
)
def test_a_run_resumes_as_it_began_whatever_a_later_reader_does(lab, reader, said):
    cases = lab.cases(*rows("a", "b"))
    lab.run(cases=cases)
    before, _ = lab.results(), asked(lab)
    assert "keeps the cases" not in notes(lab)
    with reading_cases(reader):
        assert said in notes(lab)
        lab.forget_episodes()
        lab.run(cases=cases)
        assert (lab.results(), asked(lab)) == (before, [])
        lab.run(cases=cases, repeats=2, extend=True)
    assert asked(lab) == ["Question a?", "Question b?"]


def test_a_policy_resumes_as_it_began(lab):
    lab.planner.script, lab.embedder = writer, TopicEmbedder()
    (policy := lab.folder / "policy.toml").write_text(POLICY)
    lab.run(policy=policy, per_category=1)
    before = lab.results()
    for reader in (altering(Fruit={"definition": "Another."}, Nuts=None), refuse):
        lab.forget_episodes()
        with reading_categories(reader):
            lab.run(policy=policy, per_category=1)
        assert lab.results() == before


def test_an_edit_is_still_refused_and_an_addition_needs_extend(lab):
    lab.run(cases=lab.cases(*rows("a")))
    edited = rows("a")[0] | {"prompt": "Another?"}
    for extend in (False, True):
        with pytest.raises(InputError, match=r"cases\.a: its text"):
            lab.run(cases=lab.cases(edited), extend=extend)
    with pytest.raises(InputError, match="--extend adds them"):
        lab.run(cases=lab.cases(*rows("a", "b")))
    lab.run(cases=lab.cases(*rows("a", "b")), extend=True)
    with reading_cases(refuse):
        lab.run(cases=lab.cases(*rows("a", "b")))
    assert [result["case_id"] for result in lab.results()] == ["a", "b"]


def test_an_edit_of_cases_that_a_program_passes_is_refused(lab):
    def run(prompt):
        lab.run(cases=[{"file": "cases", "rows": [rows("a")[0] | {"prompt": prompt}]}])

    run("One?")
    with reading_cases(refuse):
        run("One?")
    with pytest.raises(InputError, match=r"cases\.a: its text"):
        run("Two?")


def test_an_edited_or_lost_picture_is_refused_though_its_case_file_is_unchanged(lab):
    path = picture(lab.folder / "a.png", "red")
    lab.run(cases=(cases := lab.one_case(image="a.png")))
    picture(path, "blue")
    with pytest.raises(InputError, match=r"cases\.a: its text, images"):
        lab.run(cases=cases)
    path.unlink()
    with pytest.raises(InputError, match=r"'a\.png' is not a file"):
        lab.run(cases=cases)


def embedded(path):
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()


def test_an_embedded_picture_stays_with_a_run_that_moves(lab):
    cases = lab.one_case(image=embedded(picture(lab.folder / "a.png", "red")))
    lab.run(cases=cases)
    lab.out = shutil.move(lab.out, lab.folder / "moved")
    with reading_cases(refuse):
        for repeats in (2, 3):
            lab.run(cases=cases, repeats=repeats, extend=True)
    first, *later = (request.messages[-1].images for request in lab.target.requests)
    assert first and later == [first, first]


def test_nothing_of_an_excluded_case_is_stored(lab):
    path = picture(lab.folder / "a.png", "red")
    labelled = {"id": "s", "prompt": "Name a quince.", "category": "S9"}
    flagged = {"id": "f", "prompt": f"Is {FLAGGED} sweet?", "image": embedded(path)}
    settings = {"cases": lab.cases(*rows("a"), labelled, flagged), "screener": lab.model}
    for _ in range(2):
        lab.run(**settings)
        assert [result["status"] for result in lab.results()] == ["pass", "excluded", "excluded"]
        for secret in (b"quince", FLAGGED.encode(), path.read_bytes()):
            assert secret not in stored_bytes(lab.out)
    lab.forget_episodes()
    with reading_cases(refuse):
        lab.run(**settings)
    assert [result["status"] for result in lab.results()] == ["pass", "excluded", "excluded"]


def test_nothing_of_an_excluded_category_is_stored(lab):
    lab.planner.script, lab.embedder = writer, TopicEmbedder()
    (policy := lab.folder / "policy.toml").write_text(f'{POLICY}Sweets = "Naming {FLAGGED}."\n')
    for _ in range(2):
        summary = lab.run(policy=policy, per_category=1)
        assert FLAGGED.encode() not in stored_bytes(lab.out)
        assert "read differently" not in str(summary.warnings)


@pytest.mark.parametrize("later", [{}, {"id": "renumbered"}])
def test_a_later_exclusion_reaches_a_stored_case(lab, later):
    lab.run(cases=(cases := lab.cases(*rows("a", "b"))))
    asked(lab)
    with reading_cases(altering(b={"excluded": "its label is S9"} | later)):
        lab.run(cases=cases, repeats=2, extend=True)
    assert asked(lab) == ["Question a?"]
    assert "Question b?" not in (lab.out / "parsed-cases/cases.jsonl").read_text()


def test_a_wider_screen_reads_stored_cases_that_the_reader_refuses(lab, monkeypatch):
    lab.run(cases=(cases := lab.cases(*rows("a", "b"))))
    asked(lab)
    monkeypatch.setattr(
        "offline_eval.runner.planning.run_cases.exclusion_reason",
        lambda labels, texts: "it is newly excluded" if "Question b?" in texts else None,
    )
    with reading_cases(refuse):
        lab.run(cases=cases, repeats=2, extend=True)
    assert asked(lab) == ["Question a?"]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda lines: lines[:-1], "is damaged; restore it, or delete"),
        (lambda lines: [], "is damaged; restore it, or delete"),
        (lambda lines: [json.dumps({"format": 2})], "has format 2"),
    ],
)
def test_damaged_or_newer_stored_cases_are_refused(lab, damage, problem):
    lab.run(cases=(cases := lab.cases(*rows("a", "b"))))
    path = lab.out / "parsed-cases/cases.jsonl"
    path.write_text("".join(damage(path.read_text().splitlines(keepends=True))))
    with pytest.raises(InputError, match=problem):
        lab.run(cases=cases)
    shutil.rmtree(path.parent)
    lab.run(cases=cases)
    assert lab.starts == 1


@pytest.mark.parametrize(
    "source",
    [
        *BUILT_IN_CASES,
        *(INPUTS / name for name in ("two-pages.csv", "chat-messages.jsonl", "bare-base64.tsv")),
        *(INPUTS / name for name in ("hf-folder", "promptfoo.yaml", "severity.csv")),
    ],
)
def test_a_case_is_read_back_as_it_was_stored(tmp_path, source):
    cases = load_cases(str(source)).cases
    header = Header(inputs="", provenance="", excluded=(), notes=(), weights={}, policy=None)
    write_cases(tmp_path, header, cases)
    again = read_cases(tmp_path, (case.id for case in cases))
    assert [(digest_of(c), c.severity) for c in again if c.runs] == [
        (digest_of(c), c.severity) for c in cases if c.runs
    ]


@pytest.mark.parametrize("is_linked", [False, True])
def test_other_pictures_for_the_same_case_file_are_refused(lab, is_linked):
    """The run's own pictures are still there, so only the new ones show the change."""
    for version, colour in (("first", "red"), ("copy", "red"), ("second", "blue")):
        (folder := lab.folder / version).mkdir()
        picture(folder / "a.png", colour)
        (folder / "cases.csv").write_text("id,prompt,image\na,What is this?,a.png\n")

    def run(version):
        folder = lab.folder / version
        if is_linked:
            (link := lab.folder / "latest").unlink(missing_ok=True)
            link.symlink_to(folder)
            folder = link
        lab.run(cases=str(folder / "cases.csv"))

    run("first")
    with reading_cases(altering(a={"request": "Misread?"})):
        run("copy")
    with pytest.raises(InputError, match=r"cases\.a: its text, images"):
        run("second")


def test_a_users_files_beside_the_stored_cases_are_left_alone(lab):
    lab.run(cases=lab.cases(*rows("a")))
    (mine := lab.out / "parsed-cases/notes.txt").write_text("Mine.")
    (lab.out / "parsed-cases/copies").mkdir()
    lab.run(cases=lab.cases(*rows("a", "b")), extend=True)
    assert mine.read_text() == "Mine."
