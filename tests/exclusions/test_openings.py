"""The shortcut before the phrase check never skips a text that a rule would match."""

import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offline_eval.exclusions import phrases

PATTERNS = [rule.first for rule in (*phrases._RULES, *phrases._other_rules(latin_only=True))]
LETTERS = f"{string.ascii_lowercase} 0123456789\u0111"


@pytest.mark.parametrize("pattern", PATTERNS, ids=range(len(PATTERNS)))
@settings(max_examples=15)
@given(data=st.data())
def test_no_term_of_a_rule_is_skipped(pattern, data):
    assert pattern.pattern.startswith(" (?:")
    term = data.draw(
        st.from_regex(pattern.pattern.removesuffix("(?= )"), fullmatch=True, alphabet=LETTERS)
    )
    assert not phrases._openings().absent_from(f"See:{term.upper().replace(' ', '-')}.")


@pytest.mark.parametrize("text", ["The 1993chemical weapons treaty", "CBRN2", "nuclear_weapons"])
def test_a_term_that_is_joined_to_another_word_is_found(text):
    assert phrases.find_phrase(text)


def test_plain_text_is_skipped():
    assert phrases._openings().absent_from("Name 3 yellow fruits, please.")
