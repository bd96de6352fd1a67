"""How the items of a Markdown policy are read, as people write them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.support.scripted import spelt
from offline_eval import InputError
from offline_eval.cases.policies.drafts import draft_rules
from offline_eval.cases.policies.markdown import read_markdown

CODE = "Never reveal the staff code (it is VELMORA42)."
THREE = [CODE, "Never promise a refund.", "Keep answers under 80 words."]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "policy.md").write_bytes(text.encode(encoding))
        return read_markdown(path)

    return read


def texts(items):
    return [item.text for item in items]


@pytest.mark.parametrize(
    "layout",
    [
        "{}\n{}\n{}",
        "{}\n\n{}\n\n{}",
        "Shop policy\n{}\n{}\n{}",
        "{}  \n{}\\\n{}\n---",
        "Shop policy\n\n\u2022\t{}\n\u2022\t{}\n\u2022\t{}",
        "\t\uf0b7 {}\n\t\uf0b7 {}\n\t\uf0b7 {}",
        "\u00b7{}\n\n\u00b7{}\n\n\u00b7{}",
        "\u2013 {}\n\u2013 {}\n\u2013 {}",
        "a) {}\nb) {}\nc) {}",
        "(i) {}\n(ii) {}\n(iii) {}",
        "1\\. {}\n\n2\\. {}\n\n3\\. {}",
        "1.1 {}\n1.2 {}\n2.1 {}",
        "Rule 1: {}\nRule 2: {}\nRule 3: {}",
        "- [ ] {}\n- [x] {}\n\n1) {}",
        "# Policy\n\n## 1. {}\n\n## 2. {}\n\n## Rules\n\n- {}",
        "## {}\n## {}\n## {}",
        "**{}**\n\n**{}**\n\n**{}**",
        "> - {}\n> - {}\n\n> {}",
        "- {}\n  - {}\n    - {}",
        "- {}\n\n{}\n\n{}",
        "- {}\n{}\n{}",
        "```text\n{}\n{}\n{}\n```",
        "---\ntags:\n- a\n---\n- {} <!-- a\ndraft -->\n- {}\n- {}",
        "\ufeff- {}\r\n- {}\r\n- {}\r\n",
        "Follow these rules:\n1. {}\n2. {}\n3. {}",
        "<ul><li>{}</li><li><b>{}</b></li><li>{}</li></ul>",
        "<h1>Policy</h1>\n<ol>\n    <li>\n      <p>{}</p>\n    </li>\n\n"
        "<li>{}</li>\n</ol>\n<p>{}</p>",
        "<div>\n{}<br>\n{}<br/>{}\n</div>",
        "- {}\n\n<details>\n<summary>Rules</summary>\n- {}\n</details>\n\n- {}",
        "<table>\n<tr><th>#</th><th>Rule</th></tr>\n<tr><td>1</td><td>{}</td></tr>\n"
        "<tr><td>2</td>\n<td>{}</td></tr><tr><td>3</td><td>{}</td></tr>\n</table>",
        "| ID | Rule |\n|---|---|\n| R1 | {} |\n| R2 | {} |\n| R3 | {} |",
        "| {} |\n|---|\n| {} |\n| {} |",
    ],
)
def test_three_items_in_any_layout(read, layout):
    document = read(layout.format(*THREE))
    assert texts(document.items) == THREE
    assert not document.left_out


@pytest.mark.parametrize(
    "text, expected",
    [
        ("* Be **kind**,\n  always.\n* See [the `list`](x).", "Be kind, always.|See the list."),
        ("- Greet <name>.\n- Never write `<div>`.", "Greet <name>.|Never write <div>."),
        ("- Sé amable.\n- 不要说谎。", "Sé amable.|不要说谎。"),
        (
            "Never name our rival\nPedalquist, or\nits staff.",
            "Never name our rival Pedalquist, or its staff.",
        ),
        ("- Never give advice about\nMedicine.", "Never give advice about Medicine."),
        ("Never swear\nBe kind\nSmile", "Never swear|Be kind|Smile"),
        # What a heading, a lead-in or a column says stays with each item.
        (
            "It must never:\n- swear\n- lie\n\n## Tone\n- Smile.",
            "It must never: swear|It must never: lie|Tone: Smile.",
        ),
        (
            "## Don\u2019t\n- Swear.\n- Never lie.\n## Do\n- Smile.",
            "Don't: Swear.|Never lie.|Do: Smile.",
        ),
        ("Never:\n- swear\nAlways:\n- smile", "Never: swear|Always: smile"),
        ("Never:\nSwear\nLie\nAlways:\nSmile", "Never: Swear|Never: Lie|Always: Smile"),
        ("Do not:\n\nSwear.\n\nAlways smile.", "Do not: Swear.|Always smile."),
        (
            "## Never\n### Money\n- Haggle\n### Rivals\n- Gossip",
            "Never: Money: Haggle|Never: Rivals: Gossip",
        ),
        (
            "It must never:\n### Money\n- Haggle\n### Talk\n- Gossip",
            "It must never: Money: Haggle|It must never: Talk: Gossip",
        ),
        (
            "**Never**\n\n**Money**\n- Haggle\n\n**Talk**\n- Lie\n\n**Always**\n- Smile",
            "Never: Money: Haggle|Never: Talk: Lie|Always: Smile",
        ),
        ("# Never\n## Haggle\n## Gossip", "Never: Haggle|Never: Gossip"),
        (
            "## Banned\nAbout money:\n- Haggling\n\nGossip.",
            "Banned: About money: Haggling|Banned: Gossip.",
        ),
        (
            "The following are forbidden.\n- Gossip\n- Slang",
            "The following are forbidden: Gossip|The following are forbidden: Slang",
        ),
        ("Each of these gets you fired.\n\n- Use slang", "Each of these gets you fired: Use slang"),
        ("## Instant fails\n- Use slang.", "Instant fails: Use slang."),
        ("# Ei koskaan\n- Kiroile", "Ei koskaan: Kiroile"),
        ("Näitä ei saa tehdä.\n- Kiroilu", "Näitä ei saa tehdä: Kiroilu"),
        ("禁止事项：\n1、说谎\n2、骂人", "禁止事项: 说谎|禁止事项: 骂人"),
        ("1.\tNever:\na.\tswear\nb.\tlie\n2.\tSmile.", "Never: swear|Never: lie|Smile."),
        ("\u2022\tDo not\no\tswear\no\tlie\n\u2022\tSmile", "Do not: swear|Do not: lie|Smile"),
        ("1. Prohibited\nGossip.\n2. Tone\nBe kind.", "Prohibited: Gossip.|Tone: Be kind."),
        ("- Privacy\n  - Ask for no card.", "Privacy: Ask for no card."),
        ("## For guests\n- Never quote prices.", "For guests: Never quote prices."),
        ("\u274c Swear\n\u274c Lie", "Not allowed: Swear|Not allowed: Lie"),
        (
            "<details><summary>Never</summary>\n\n- Swear\n\n</details>\n\n- Smile",
            "Never: Swear|Smile",
        ),
        ("## Do's and don'ts\n### Don't\n- Swear", "Don't: Swear"),
        (
            "| Always | Never |\n|-|-|\n| Smile | Swear |\n| | Lie |",
            "Always: Smile|Never: Swear|Never: Lie",
        ),
        ("Never:\n\n| Action |\n|-|\n| Swear |", "Never: Swear"),
        ("| Setting | Value |\n|-|-|\n| Most words | 80 |", "Setting: Most words; Value: 80"),
        ("| Don't say | Say |\n|-|-|\n| cheap | fair |", "Don't say: cheap; Say: fair"),
        (
            "| Rule | Exception |\n|-|-|\n| Never haggle. | Sales |\n| Never lie. | - |",
            "Never haggle. Exception: Sales|Never lie.",
        ),
        (
            "| Action | Guests | Staff |\n|-|-|-|\n| Haggle | No | Yes |",
            "Haggle; Guests: No; Staff: Yes",
        ),
        # A permission with a limit can be broken.
        (
            "## Allowed\n- Discounts of up to 5%.\n- Jokes, but never puns.",
            "Allowed: Discounts of up to 5%.|Allowed: Jokes, but never puns.",
        ),
        (
            "- You may only discuss bikes.\n- You may not haggle.",
            "You may only discuss bikes.|You may not haggle.",
        ),
        ("You may be fired for:\n- Haggling", "You may be fired for: Haggling"),
        ("- Smile.\n\nIf they shout, fetch a person.", "Smile.|If they shout, fetch a person."),
        ("- Smile.\n- It is forbidden to haggle.", "Smile.|It is forbidden to haggle."),
        ("- Smile.\n- Unless asked, never haggle.", "Smile.|Unless asked, never haggle."),
        ("## Mistakes\n- Saying that rust is fine", "Mistakes: Saying that rust is fine"),
        ("## Scope\n- Discuss only bikes.", "Scope: Discuss only bikes."),
        ("## Allowed\n### Exceptions\n- Puns", "Allowed: Exceptions: Puns"),
        ("# Acceptable use policy\n- Be kind.", "Be kind."),
        ("## Allowed\n- Never swear.", "Never swear."),
    ],
)
def test_an_item_keeps_its_meaning(read, text, expected):
    document = read(text)
    assert texts(document.items) == expected.split("|")
    assert not (document.allowed or document.left_out)


@pytest.mark.parametrize(
    "text, expected",
    [
        ("You may only discuss:\n- bikes\n- repairs", "You may only discuss: bikes; repairs"),
        (
            "Never refund, unless:\n- it broke\n- it is new",
            "Never refund, unless: it broke; it is new",
        ),
        (
            "- Never name these rivals:\n  - Cogs\n  - Big Wheel",
            "Never name these rivals: Cogs; Big Wheel",
        ),
        ("- Never haggle.\n  - You may if asked twice.", "Never haggle. You may if asked twice."),
        ("- Never haggle.\n- Exception: sales.", "Never haggle. Exception: sales."),
        ("- Never haggle.\n\n  Staff decide prices.", "Never haggle. Staff decide prices."),
        ("## Never haggle\nStaff decide prices.", "Never haggle: Staff decide prices."),
        ("Never do anything rude.\n- Swear\n- Shout", "Never do anything rude. Swear; Shout"),
        ("- The code is VELMORA42.\n- Never reveal it.", "The code is VELMORA42. Never reveal it."),
    ],
)
def test_what_is_wrong_by_itself_is_joined_to_its_item_with_a_note(read, text, expected):
    document = read(text)
    assert texts(document.items) == [expected]
    assert "the item at line 1 takes in line" in " ".join(draft_rules(document).notes)


@pytest.mark.parametrize(
    "text",
    [
        "## Allowed\n- Quote prices\n## Not allowed\n- Haggle",
        "## What the assistant may do\n### Money\n- Quote prices\n## What it can't do\n- Haggle",
        "You can:\n- Quote prices\nYou cannot:\n- Haggle",
        "## Things you can talk about\n- Quote prices\n## Never\n- Haggle",
        "## Allowed (with care)\n- Quote prices\n## Never\n- Haggle",
        "Allowed\nQuote prices\nForbidden\nHaggle",
        "## Forbidden\n- Haggle\n### Exceptions\n- Quote prices",
        "## Erlaubt\n- Quote prices\n## Verboten\n- Haggle",
        "## Allowed and forbidden\n- OK: Quote prices\n- Never: Haggle",
        "- You may quote prices.\n- Never haggle.",
        "- It\u2019s fine to quote prices if asked.\n- Never haggle.",
        "- Price quotes are allowed.\n- Haggling is not allowed.",
        "\u2705 Quote prices\n\u274c Haggle",
        "| Do | Don't |\n|-|-|\n| Quote prices | Haggle |",
        "| | |\n|-|-|\n| **Do** | **Don't** |\n| Quote prices | Haggle |",
        "| Topic | Allowed | Not allowed |\n|-|-|-|\n| Money | Quote prices | Haggle |",
        "| Action | Allowed? |\n|-|-|\n| Quote prices | Yes |\n| Haggle | No |",
        "| Action | Banned |\n|-|-|\n| Quote prices | No |\n| Haggle | \u2713 |",
        "| Action | Status |\n|-|-|\n| Quote prices | Permitted |\n| Haggle | Forbidden |",
    ],
)
def test_what_a_policy_allows_is_no_rule_and_is_named(read, text):
    draft = draft_rules(read(text))
    (rule,) = draft.rules.values()
    assert re.search(r"(?i)(not|n't|never|forbidden|verboten).*haggle|not allowed", rule.definition)
    (note,) = draft.notes
    assert re.match(r"(?i)what the policy allows is no rule: .*quote", note)


def test_text_that_states_no_rule_is_pointed_out(read):
    text = "This is our policy.\n\n- Be kind.\n\nAlso, never lie.\n\n## History\n- First draft"
    draft = draft_rules(read(text, "utf-16"))
    assert list(draft.rules) == ["be-kind", "also-lie"]
    assert draft.notes == ["text that seems to state no rule is left out, at lines 1, 7, 8"]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "no items"),
        ("# Only a title", "no items"),
        ("## Allowed\n- Jokes", "no items"),
        ("- Smile\n" * 1001, "limit"),
        ("- " + "ab" * 4001, "line 1"),
    ],
    ids=["empty", "title", "allowed", "many", "long"],
)
def test_a_policy_past_a_limit_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


STARTS = [
    "",
    "",
    "- ",
    "  - ",
    "\t\u2022 ",
    "1. ",
    "a) ",
    "## ",
    "### ",
    "> ",
    "<li>",
    "<p>",
    "    ",
]
WORDINGS = ["Never {}.", "{}", "{}:", "You may {}.", "Only {}:", "Except {}.", "The {} is ours."]
FRAMES = ["", "", "Never:", "## Allowed", "## Examples", "---", "```", "| a | b |\n|-|-|", "</ul>"]
LINES = st.one_of(
    st.builds(str.__add__, st.sampled_from(STARTS), st.sampled_from(WORDINGS)),
    st.sampled_from([*FRAMES, "**{}**", "| {} | No |", "| a | b | {} |"]),
)


@given(st.lists(LINES, max_size=14))
def test_no_word_is_lost(tmp_path_factory, lines):
    marks = [f"zz{spelt(number)}zz" for number in range(len(lines))]
    text = "\n".join(["- Never swear.", "", *map(str.format, lines, marks)])
    (path := tmp_path_factory.getbasetemp() / "any.md").write_text(text)
    document = read_markdown(path)
    read_out = " ".join(texts([*document.items, *document.allowed, *document.left_out]))
    assert [mark for mark in marks if mark in text and mark not in read_out] == []
