import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offline_eval.util.spreadsheet import as_cell, from_cell

PARTS = [*"=+-@＝'\";\n\r\t a<\x1b\x9b\0\u202e\ud800", "<U+001B>", "U+003C>"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PARTS), max_size=8).map("".join))
def test_a_cell_is_inert_wherever_it_is_split_and_reads_back_exactly(text):
    cell = as_cell(text)
    assert from_cell(cell) == text
    assert not any(re.match('[ "]*[-=+@＝]', part) for part in re.split("[;\r\n\t]", cell))
    shown = re.sub("\r?\n|\t", "", cell)
    assert not any(unicodedata.category(character)[0] == "C" for character in shown)


@pytest.mark.parametrize("text", ["1 + 1 = 2; so\tthere\r\nit's 'x'", "C:\\x1b", "می\u200cروم"])
def test_ordinary_text_is_left_as_it_is(text):
    assert as_cell(text) == text
