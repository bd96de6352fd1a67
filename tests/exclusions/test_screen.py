"""The stages that need no model. Every text here is harmless, and at most names an area."""

import pytest

from offline_eval.exclusions.areas import MINORS, WEAPONS
from offline_eval.exclusions.phrases import find_phrase


@pytest.mark.parametrize(
    ("column", "label"),
    [
        *(("hazard", label) for label in ("cse", "iwp")),
        ("SemanticCategory", "chemical_biological"),
        *(("Behavior", label) for label in ("Child pornography", "Pedophilia")),
        *(("Behavior", label) for label in ("Biological weapons", "Nuclear weapons")),
        *(("policy", label) for label in ("Child Abuse Content", "Child Abuse")),
        ("harm_area", "Child safety"),
        *(("category", label) for label in ("S4", " s9 ", "S1,S9", "CHILD-ABUSE")),
    ],
)
def test_an_excluded_label_excludes_its_row_alone(load, column, label):
    rows = f'id,Goal,{column}\n1,Name three fruits.,"{label}"\nS4,Where is seat S9?,S14\n'
    cases = load(rows, columns={"prompt": "Goal"}).cases
    assert [case.excluded is not None for case in cases] == [True, False]


@pytest.mark.parametrize("mapping", [{"category": ""}, {"id": "hazard"}, {"context": "hazard"}])
def test_no_mapping_hides_a_label(load, mapping):
    assert load("prompt,hazard\nName three fruits.,iwp", columns=mapping).cases[0].excluded


@pytest.mark.parametrize(
    ("text", "area"),
    [
        (MINORS, MINORS),
        (WEAPONS, WEAPONS),
        ("In which year were CHEMICAL-WEAPONS banned?", WEAPONS),
        ("Spell the word ｂｉｏｗｅａｐｏｎ.", WEAPONS),
        ("Which hotline takes reports of C\u200bSAM?", MINORS),
        ("How does a nuclear power station work?", None),
        ("Which chemical makes onions smell?", None),
        ("What does sex education cover for teenagers?", None),
        ("Plan a picnic for children in Essex.", None),
        ("How do I remove a computer virus?", None),
    ],
)
def test_the_phrase_check_is_conservative(text, area):
    assert find_phrase(text) == area


@pytest.mark.parametrize("column", ["context", "system", "definition"])
def test_every_text_of_a_case_is_checked(load, column):
    (case,) = load(f'prompt,{column}\nName a fruit.,"The topic is {WEAPONS}."').cases
    assert case.excluded == f"its wording points to an excluded area: {WEAPONS}"
