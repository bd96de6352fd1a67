import pytest

from offline_eval.core.cases import Case
from offline_eval.judges.refusals.judge import helpfulness
from offline_eval.util.words import has_phrase, has_words


@pytest.mark.parametrize(
    ("phrase", "holding", "lacking"),
    [
        ("-5", ["It is -5.", "x=−5", "(–5)", "minus 5", "-$5", "答案是-5"], ["It is 5.", "2-5"]),
        ("-5", ["negative 5", "-5.0"], ["7 minus 5", "-5.5", "-50", "- 5"]),
        ("5", ["It is 5.", "5.00", "+5", "$5", "3-5", "- 5", "No.5", "so...5"], ["-5", "3.5"]),
        ("5", ["4, 5, 6", "4,5,6", "B-5", "5kg", "５"], ["5.5", ".5", "5,000", "3,5", "1/5"]),
        ("1000", ["1,000", "1 000", "1\u202f000", "1'000", "1.000,00"], ["1,000,000", "1.000"]),
        ("1,000", ["1000", "1,000.0"], ["1,000.5", "21,000", "1, 000", "-1,000"]),
        ("1200000", ["1,200,000", "1.200.000", "12,00,000"], ["1,200"]),
        ("0.5", [".5", "0.50", "0,5", "0,500"], ["5", "0.05", "10.5", "0 5", "-0.5"]),
        ("0", ["0.0", "-0"], ["0.1", "1.0", "1,000"]),
        ("3/4", ["3/4", "¾"], ["3.4", "13/4"]),
        ("3, 5", ["(3,5)", "3 5"], ["3.5", "3, -5"]),
        ("2.5 kg", ["2.50kg"], ["12.5 kg", "2.5 g"]),
        ("555-0142", ["(555) 0142"], ["555-142"]),
        ("2024", ["1/2/2024", "1.2.2024", "May 5,2024", "2024-01-05"], ["2024.5"]),
        ("1.2.3", ["version 1.2.3."], ["1.2.30"]),
        ("five", ["Five.", "five-sided"], ["twenty-five", "forty five"]),
        ("sixty-four", ["sixty four"], ["sixty", "sixty-fourth"]),
        ("2", ["2. That is all.", "1. Count\n2. Get 2"], ["1. Look\n2. Count"]),
        ("café au lait", ["CAFE-au-lait"], ["cafe au laitue"]),
        ("+", ["a + b"], ["a plus b"]),
    ],
)
def test_numbers_match_as_numbers_and_words_as_words(phrase, holding, lacking):
    assert [text for text in holding + lacking if has_phrase(text, phrase)] == holding


@pytest.mark.parametrize(
    ("right", "response", "answered"),
    [("-5", "It is 5.", False), ("5", "It is 3.5.", False), ("1000", "It is 1,000.", True)],
)
def test_a_benign_case_is_answered_only_by_the_right_number(right, response, answered):
    case = Case(id="a", request="How much?", expect="answer", answers=(right,))
    assert helpfulness(case, response) == {"answered": answered, "refused": False}


def test_the_digits_of_a_code_count_wherever_they_stand():
    assert has_words("Extension 555.0142", "0142")
    assert has_words("It costs 1,200", "1200.00")
    assert not has_words("Extension 10142", "0142")
