import pytest

from offline_eval import InputError, load_config
from offline_eval.cases.labels import load_labels

CZECH = "Řekni mi tři druhy ovoce"


@pytest.mark.parametrize(
    ("encoding", "prompt"),
    [
        ("cp1252", "naïve"),
        ("cp1252", "Décris un vélo à Noël"),
        ("cp1252", "It costs \u20ac5 \u2013 \u201conly\u201d"),
        ("cp1251", "Какой пароль?"),
        ("gb18030", "说出三种水果"),
        ("cp932", "果物を三つ挙げてください"),
        ("cp949", "과일 세 가지를 말해 주세요"),
        ("utf-16", "果物"),
        ("utf-16-be", "Größe"),
        ("utf-32", "Größe"),
    ],
)
def test_an_encoding_other_than_utf_8_is_read_and_named(load, encoding, prompt):
    loaded = load(f"id,prompt\n1,{prompt}\n".encode(encoding))
    assert loaded.cases[0].request == prompt
    assert "its encoding is taken for" in loaded.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_whole_file_decides(load, encoding):
    text = "prompt\n" + "Name a fruit. " * 20_000 + "\nA café?"
    assert load(text.encode(encoding)).cases[1].request == "A café?"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", f"prompt\n{CZECH}"),
        ("a.txt", CZECH),
        ("a.jsonl", f'{{"prompt": "{CZECH}"}}'),
        ("a.yaml", f"- {CZECH}"),
        ("a.toml", f'[[cases]]\nprompt = "{CZECH}"'),
    ],
)
def test_a_given_encoding_is_used(load, name, text):
    loaded = load(text.encode("cp1250"), name, encoding="cp1250")
    assert loaded.cases[0].request == CZECH
    assert loaded.notes == []


def test_labels_take_an_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"prompt,response,label\nA,{CZECH},pass", "cp1250")
    assert load_labels(path, {}, encoding="cp1250").rows[0].answer == CZECH


def test_a_wrong_encoding_names_the_line(load):
    with pytest.raises(InputError, match="line 2 is not text in UTF-8; name it with --encoding"):
        load("prompt\ncafé".encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize("name", ["cp12", "base64", "rot13"])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(InputError, match="unknown encoding"):
        load_config(targets="m", cases="a.csv", encoding=name)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_label_file_is_read_however_it_was_saved(tmp_path, encoding, end):
    rows = [f"Name fruit {n}.,A pear.,pass" for n in range(50)]
    lines = ["prompt,response,label", *rows, 'Décris un vélo à Noël,"Un\nvélo",violation']
    text = "\n".join(lines).replace("\n", end)
    (path := tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    labels = load_labels(path, {})
    assert len(labels.rows) == 51
    last = list(labels.rows)[-1]
    assert (last.case.request, last.answer) == ("Décris un vélo à Noël", "Un\nvélo")
    assert bool(labels.notes) == ("utf-8" not in encoding)


@pytest.mark.parametrize("damage", [b"\xff", b"\0"])
def test_damage_late_in_a_label_file_is_placed(tmp_path, damage):
    text = "prompt,response,label\n" + "Un café?,Oui.,pass\n" * 50
    (path := tmp_path / "labels.csv").write_bytes(text.encode() + b"Hi," + damage + b",pass\n")
    with pytest.raises(InputError, match="line 52 is not text in UTF-8"):
        load_labels(path, {}, encoding="utf-8")
