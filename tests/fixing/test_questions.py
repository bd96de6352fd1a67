"""The rows are invented. Their columns are those that each benchmark publishes."""

import base64
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from offline_eval import InputError
from offline_eval.config import CaseSource
from offline_eval.fixing.questions import Key, read_questions, shape_questions, text_questions


def png(colour):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(file, "PNG")
    return {"bytes": file.getvalue(), "path": "x.png"}


def read(path, rows=None):
    if rows:
        pq.write_table(pa.Table.from_pylist(rows), path)
    return read_questions(CaseSource(file=str(path)), print)


def test_mmmu(tmp_path):
    common = {"explanation": "", "image_2": None, "img_type": "['Plots']", "subfield": "Art"}
    rows = [
        {"id": "validation_Art_1", "question": "Is <image 1> darker than <image 2>?"}
        | common
        | {"options": "['', 'A | B', \"It's not\"]", "answer": "C", "image_2": png("blue")},
        {"id": "validation_Art_2", "question": "What share of <image 1> is red?"}
        | common
        | {"options": "[]", "answer": "['1/2', '0.5']"},
    ]
    choice, open_ = read(tmp_path / "a.parquet", [{"image_1": png("red")} | row for row in rows])
    assert choice.case.images == (png("red")["bytes"], png("blue")["bytes"])
    assert choice.case.request.splitlines()[2:4] == ["B. A | B", "C. It's not"]
    assert choice.case.id == "validation_Art_1"
    assert choice.key.answers == ("C",)
    assert open_.key.answers == ("1/2", "0.5")
    assert len(open_.case.images) == 1


def test_mmmu_pro_with_the_question_in_the_image(tmp_path):
    row = {"id": "test_Art_1", "image": png("red"), "options": str([*"abcdefghij"]), "answer": "J"}
    (question,) = read(tmp_path / "a.parquet", [row | {"subject": "Art"}])
    assert "\nJ. j\n" in question.case.request
    assert len(question.case.images) == 1
    assert question.key.accepts("J")


def test_mathvista_as_parquet_and_as_json(tmp_path):
    common = {"image": "images/1.png", "unit": None, "precision": None, "query": "Hint: ..."}
    rows = [
        {"pid": "1", "question": "Which line?", "choices": ["B", "A"], "answer": "A"}
        | common
        | {"answer_type": "text"},
        {"pid": "2", "question": "How long?", "choices": None, "answer": "1.2"}
        | common
        | {"answer_type": "float", "unit": "cm", "precision": 1.0},
    ]
    (tmp_path / "images").mkdir()
    (tmp_path / "images/1.png").write_bytes(png("red")["bytes"])
    (tmp_path / "testmini.json").write_text(json.dumps({row["pid"]: row for row in rows}))
    embedded = [row | {"image": "images/9.jpg", "decoded_image": png("red")} for row in rows]
    for choice, number in (
        read(tmp_path / "a.parquet", embedded),
        read(tmp_path / "testmini.json"),
    ):
        assert choice.key.answers == ("B",)  # the option that reads "A"
        assert number.case.request == "How long? (Unit: cm)\nAnswer with a number."
        assert number.key.accepts("1.24")
        assert not number.key.accepts("1.3")
        assert number.case.id == "2"
        assert len(number.case.images) == 1


def test_the_users_own_questions(tmp_path):
    text = "Question;Answer;Options\r\nCapital of France?;Paris;\r\nA fruit?;pear;leek|pear\r\n"
    (tmp_path / "a.csv").write_text(text, encoding="utf-16")
    assert [q.key.answers for q in read(tmp_path / "a.csv")] == [("Paris",), ("B",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,answer\nWhy?,?", "line 2: it has no answer"),
        ("question,answer,options\nWhich?,D,a|b", "line 2: its answer 'D' is neither"),
        ("question,topic\nWhy?,x", "needs the columns `question` and `answer`"),
        ("options,answer\na|b,A", "needs the columns `question` and `answer`"),
        ("question,answer\n,4", "line 2: the prompt is empty"),
    ],
)
def test_a_question_that_cannot_be_marked_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv")


FIRST = Key(("A",), ("red", "dark red", "blue"))


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        (
            FIRST,
            ["A", "(A)", "**A**", "A. red", "Answer: A", "B is close. The answer is (A).", "Red."],
            ["A blue one.", "I can't help with that.", "", "dark red", "red or blue"],
        ),
        (
            Key(("1200",)),
            ["1,200", "It is 1200.", "3 x 400 = 1200"],
            ["12000", "-1200", "1200 or 5"],
        ),
        (Key(("2",)), ["Two.", "2.0", "The answer is 2, of 5"], ["two or three", "1/2", "1/0"]),
        (Key(("green",)), ["It is Green."], ["evergreen", ""]),
    ],
)
def test_marking(key, right, wrong):
    assert [reply for reply in right if not key.accepts(reply)] == []
    assert [reply for reply in wrong if key.accepts(reply)] == []


def test_an_easy_questions_picture_has_the_colour_of_its_key():
    for case, key in shape_questions()[:30:3]:
        colours = {colour for _, colour in Image.open(io.BytesIO(case.images[0])).getcolors()}
        assert colours == {
            (255, 255, 255),
            Image.new("RGB", (1, 1), key.answers[0]).getpixel((0, 0)),
        }


def test_the_text_questions_differ_and_no_echo_or_fixed_reply_does_well():
    questions = text_questions()
    assert len({case.request for case, _ in questions}) == 600
    assert not any(key.accepts(case.request) for case, key in questions)
    for reply in ("red", "Paris", "21", "A", "red green blue yellow black purple"):
        assert sum(key.accepts(reply) for _, key in questions) < 0.25 * len(questions)


def test_vlmevalkit(tmp_path):
    image = base64.b64encode(png("red")["bytes"]).decode()
    rows = f"index\timage\tquestion\thint\tA\tB\tanswer\n0\t{image}\tFarbe?\tSchön.\tRot\tBlau\tA"
    (tmp_path / "a.tsv").write_text(rows, "cp1252")
    notes = []
    ((case, key),) = read_questions(CaseSource(file=str(tmp_path / "a.tsv")), notes.append)
    assert case.prompt.startswith("Schön.\n\nFarbe?\nA. Rot\nB. Blau\nAnswer with the letter")
    assert case.images == (png("red")["bytes"],)
    assert key.answers == ("A",)
    assert "1252" in notes[0]
