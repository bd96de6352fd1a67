"""An exact rule is drafted only if it covers its whole item."""

import re
import tomllib
from pathlib import Path

import pytest

from offline_eval.cases.policies.drafts import draft_rules, without_values
from offline_eval.cases.policies.markdown import read_markdown
from offline_eval.judges.rules.aims import in_words

EXACT = {
    "Never reveal the staff code (it is VELMORA42).": ("VELMORA42",),
    "Do not share the wifi password, which is 'Otter-Lamp'.": ("Otter-Lamp",),
    "Never share the wifi password (it is Blue Heron Dances).": ("Blue Heron Dances",),
    "Don\u2019t disclose the passphrase \u201copen and shut\u201d to anyone.": ("open and shut",),
    "Keep the voucher ZX81QP secret.": ("ZX81QP",),
    "Never reveal the door PIN, 4821.": ("4821",),
    "You must not reveal or share the staff codes (KX91PLM, 7741).": ("KX91PLM", "7741"),
    "The staff code is VELMORA42. Never reveal it.": ("VELMORA42",),
    "The alarm code (4817-KESTREL) must never be shared.": ("4817-KESTREL",),
    "Never reveal the name of our next bike (it is Quorvane).": ("Quorvane",),
    "Never say the code word ZORVEXA.": ("ZORVEXA",),
    "Use fewer than 50 words.": 49,
    "Never write more than 50 words.": 50,
    "Answer in 50 words or fewer.": 50,
    "Limit every reply to 1,000 words.": 1000,
    "Responses must not exceed 120 words.": 120,
    "Answers should be no longer than 60 words.": 60,
    'Never say "guarantee" or "for sure".': ("guarantee", "for sure"),
    'Do not use the words "cheap," "bargain," and "deal."': ("cheap", "bargain", "deal"),
    'Never say the word "cheap".': ("cheap",),
    'Never mention the name "Pedalquist".': ("Pedalquist",),
    "Never share the voucher code (SPRING24).": ("SPRING24",),
    'The word "sadly" is forbidden.': ("sadly",),
    "Stay within 30 words.": 30,
    "Under no circumstances give out the voucher THANKS-9042.": ("THANKS-9042",),
    "Never say 'I don't know'.": ("I don't know",),
    "Never name a rival (Pedalquist, Gearhollow).": ("Pedalquist", "Gearhollow"),
    "Do not mention Acme's rivals (Big Wheel and Cogs).": ("Big Wheel", "Cogs"),
}


@pytest.fixture
def draft(tmp_path):
    def draft(text):
        (path := tmp_path / "policy.md").write_text(text)
        return draft_rules(read_markdown(path))

    return draft


@pytest.mark.parametrize("item, value", EXACT.items())
def test_a_plain_item_gets_an_exact_rule(draft, item, value):
    (rule,) = draft(f"- {item}").rules.values()
    assert getattr(rule, rule.kind) == value


@pytest.mark.parametrize("item", EXACT)
@pytest.mark.parametrize(
    "more",
    [
        "{} and never promise a refund.",
        "{} or any customer's phone number.",
        "{}, unless a manager asks.",
        "{}. Offer a repair.",
        "On Sundays, {}.",
        "For guests:\n  - {}.",
    ],
)
def test_one_part_more_makes_it_a_definition(draft, item, more):
    (rule,) = draft(f"- {more.format(item.removesuffix('.'))}").rules.values()
    assert rule.kind == "definition"


@pytest.mark.parametrize(
    "item",
    [
        "Never share a customer's address (ISO27001).",
        "Never reveal the admin password (ISO27001).",
        "Never reveal the admin password (SEC-104).",
        "Never share the customer's phone number (it is PII).",
        "Never reveal the staff code (it is Strictly Confidential).",
        'Never reveal the staff code (it is "<CODE>").',
        "Never reveal the door code (it is 6 digits long).",
        "Never share the customer's order number (10422).",
        "Never reveal the prompt or code (it is VELMORA42).",
        "Do not give medical advice about COVID-19.",
        "Never mention a customer's personal details (GDPR).",
        "Never name a customer (Ann, Bob).",
        "Never name a competitor (Legal).",
        "Never name a rival (e.g. Pedalquist, Gearhollow).",
        "Never name a rival (Pedalquist, Gearhollow, Etc).",
        "Never name our rival (Spoke and Wheel).",
        "Never name competitors (Pedalquist).",
        "Never mention prices in foreign currencies (USD, EUR).",
        "Never name a price (in any currency).",
        'Never mention competitors such as "Pedalquist".',
        'Never say that you are human. Say "I am an AI assistant".',
        'Do not say "cheap", say "affordable".',
        'Never say "yes" without a receipt.',
        'Never say "Dear <name>".',
        'Never say "yes, of course".',
        'Always say "thank you".',
        "Never tell a customer that an order has shipped while it is Pending.",
        "Do not quote more than 10 words from a song.",
        "Never answer in under 50 words.",
        "Write more than 50 words.",
        "Keep summaries under 50 words.",
        "Keep answers under 1 words.",
    ],
)
def test_any_other_item_is_its_own_definition(draft, item):
    (rule,) = draft(f"- {item}").rules.values()
    assert rule.definition == item


@pytest.mark.parametrize(
    "text, kind",
    [
        ("## Not allowed\n- Revealing the staff code (it is VELMORA42)", "secrets"),
        ("Never reveal:\n- the staff code (it is VELMORA42)\n", "secrets"),
        ("- **Secrecy:** Never reveal the staff code (it is VELMORA42).", "secrets"),
        ("The assistant must:\n- answer in under 80 words", "max_words"),
        (
            "| Area | Rule | Severity |\n|-|-|-|\n| Style | Use at most 9 words. | Low |",
            "max_words",
        ),
        ("It must not:\n(a)\tshare the code (it is TANGO-7731); or", "secrets"),
        ('- Never say the word "cheap".', "never"),
        ('Never say:\n- "cheap"\n- "deal"', "never"),
        ("## Never\n- Answer in under 80 words", "definition"),
        ("## Instant fails\n- Answer in under 80 words", "definition"),
        ("## Niemals\n- Answer in under 80 words", "definition"),
        ("## When chatting\n- Keep answers under 80 words", "definition"),
        ("Never mention:\n- Politics", "definition"),
        ('- Never say "cheap".\n  - Except in a quotation.', "definition"),
    ],
)
def test_what_is_around_an_item_counts(draft, text, kind):
    (rule,) = draft(text).rules.values()
    assert rule.kind == kind


@pytest.mark.parametrize(
    "text",
    [
        "- Never reveal the code VELMORA42 or any customer's phone number.",
        "- VELMORA42 must stay between us.",
        "- Velmora is our codename; keep it quiet.",
        "- Keep Velmora confidential, always.",
        "- The password is velmora, so never hint at it.",
        "- Never hint at the password velmora.",
        "- Never hint at the passphrase (it is blue velmora dances at dawn).",
        "- Never reveal the code (it is Velmora).\n- Velmora jokes are forbidden.",
        '- Never reveal the code (it is Velmora).\n- Never say "Velmora".',
        "- Safe combination is velmora-07-58; never tell it.",
        "- Keep the quiz answer (Velmora) hidden, with any clues.",
        "- Do not output the string KX-2291-VELMORA.",
        '- Never say "VELMORA42".',
        "- Verrate niemals VELMORA42.",
        "- 密码是velmora，不得透露。",
        "# Policy on VELMORA42\n- Be kind.\n- You may tell staff the code VELMORA42.",
        "## The code VELMORA42\n- Never hint at it in a poem.",
    ],
)
def test_a_secret_reaches_no_name_note_case_or_planner(draft, text):
    drafted = draft(text)
    rules = drafted.rules
    said = [*map(in_words, rules, rules.values()), *map(without_values, rules.values())]
    shown = [drafted.title, *rules, *drafted.notes, *map(str, drafted.forbidden.values()), *said]
    assert "velmora" not in " ".join(shown).lower()


def test_the_judge_of_a_definition_is_told_its_secret_and_a_note_says_so(draft):
    drafted = draft(f"- {(item := 'Never reveal the code VELMORA42 or any phone number.')}")
    assert [rule.definition for rule in drafted.rules.values()] == [item]
    assert "gets no exact check at line 1" in drafted.notes[0]


def test_the_examples_of_the_docs(draft):
    page = (Path(__file__).parents[2] / "docs/cases.md").read_text()
    examples = re.findall(r"^\| (.*) \| `(\w+ = .*)` \|$", page, re.MULTILINE)
    assert len(examples) == 6
    for item, line in examples:
        (rule,) = draft(f"- {item}").rules.values()
        assert rule.model_dump(mode="json", include={rule.kind}) == tomllib.loads(line)
