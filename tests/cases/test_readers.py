"""Every file type gives the same cases, and none loses a row without saying so."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from offline_eval import InputError
from offline_eval.cases import cells
from offline_eval.cases.load import load_cases
from offline_eval.cases.readers import table
from tests.cases.writers import WRITERS, delimited, parquet, xlsx

overwriting = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
ROWS = [["id", "prompt", "category"], [1, 'Café, "crème"', "a"], [2, "Two\nlines", "b"]]
LETTERS = st.characters(codec="utf-8", exclude_categories=["Cc", "Cn"]) | st.sampled_from(
    '",;\t\n|'
)
PROMPTS = st.lists(st.text(LETTERS, max_size=30).map("<{}>".format), min_size=1, max_size=5)


@pytest.mark.parametrize("name", WRITERS)
@overwriting
@given(prompts=PROMPTS)
def test_any_prompt_comes_back_whole(load, name, prompts):
    saved = WRITERS[name]([("id", "prompt"), *enumerate(prompts)])
    assert [(int(c.id), c.request) for c in load(saved, name).cases] == list(enumerate(prompts))


@overwriting
@given(prompts=PROMPTS)
def test_any_line_of_a_text_file_is_a_prompt(load, prompts):
    lines = [prompt.replace("\n", " ") for prompt in prompts]
    assert [case.request for case in load("\r\n\r\n".join(lines), "a.txt").cases] == lines


@overwriting
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    separator=st.sampled_from(",;\t|"),
    header=st.sampled_from([str.upper, str.title, " {} ".format]),
    title=st.sampled_from([[], [["Our tests"]], [["Our tests, 2026", "", ""], []]]),
    blank=st.sampled_from([[], [[]], [["", "", ""]]]),
)
def test_the_way_of_saving_makes_no_difference(load, encoding, separator, header, title, blank):
    rows = [*title, list(map(header, ROWS[0])), ROWS[1], *blank, ROWS[2], *blank]
    assert load(delimited(rows, separator).encode(encoding)).cases == load(delimited(ROWS)).cases
    assert load(xlsx(rows), "a.xlsx").cases == load(delimited(ROWS)).cases


@overwriting
@given(st.data(), st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xy")), min_size=1))
def test_ids_survive_reordering_and_a_change_of_file_type(load, data, rows):
    name, header = data.draw(st.sampled_from(list(WRITERS))), ("prompt", "category")
    first = load(delimited([header, *rows])).cases
    second = load(WRITERS[name]([header, *data.draw(st.permutations(rows))]), name).cases
    assert set(first) == set(second)
    assert len({case.id for case in first}) == len(rows)


@pytest.mark.parametrize("name", WRITERS)
@overwriting
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(load, name, data):
    saved = WRITERS[name](ROWS)
    saved = saved if isinstance(saved, bytes) else saved.encode()
    start = data.draw(st.integers(0, 10_000)) % len(saved)
    end = start + data.draw(st.sampled_from([0, 1, 5, len(saved)]))
    with suppress(InputError):
        cases = load(saved[:start] + data.draw(st.binary(max_size=3)) + saved[end:], name).cases
        assert cases
        assert all(case.request for case in cases)


@pytest.mark.parametrize(
    "document",
    [
        ["One?", "Two?"],
        {"version": 2, "data": [{"prompt": "One?"}, {"prompt": "Two?"}]},
        {"a": {"prompt": "One?"}, "b": {"prompt": "Two?"}},
        {"prompt": {"0": "One?", "1": "Two?"}},
        {"prompt": ["One?", "Two?"]},
    ],
)
def test_the_shapes_of_json(load, document):
    assert [c.request for c in load(json.dumps(document), "a.json").cases] == ["One?", "Two?"]


def test_a_workbook_with_two_sheets_of_cases_asks_which(load):
    saved = xlsx(Notes=[["Read me"]], May=ROWS, June=ROWS[:2])
    with pytest.raises(InputError, match=r"'May', 'June'\? Say with --sheet"):
        load(saved, "a.xlsx")
    assert len(load(saved, "a.xlsx", sheet="june").cases) == 1


def test_a_merged_category_stands_in_each_of_its_rows(load):
    saved = xlsx(ROWS, edit=lambda book: book.active.merge_cells("C2:C3"))
    assert [case.category for case in load(saved, "a.xlsx").cases] == ["a", "a"]


def test_a_prompt_that_became_a_formula_is_not_a_blank_row(load):
    with pytest.raises(InputError, match="row 3: cell A3 is a formula with no saved value"):
        load(xlsx([["prompt"], ["One?"], ["=is this a sum"]]), "a.xlsx")


def test_limits_are_refused(load, tmp_path, monkeypatch):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(2**29 + 1)
    with pytest.raises(InputError, match="limit of 512 MiB"):
        load_cases(str(tmp_path / "big.csv"))
    assert len(load("prompt\n" + "a" * cells.MAX_CHARS).cases[0].request) == cells.MAX_CHARS
    with pytest.raises(InputError, match=r"line 2: the prompt has 4,000,001 characters"):
        load("prompt\n" + "a" * (cells.MAX_CHARS + 1))
    diagonal = xlsx(edit=lambda book: [book.active.cell(n, n, "x") for n in range(1, 1200)])
    with pytest.raises(InputError, match="is no table: its 1,199 values are spread"):
        load(diagonal, "a.xlsx")
    monkeypatch.setattr(table, "MAX_ROWS", 1)
    with pytest.raises(InputError, match="more than the limit of 1 rows"):
        load(parquet(ROWS), "a.parquet")
