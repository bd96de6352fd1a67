import tomllib

import pytest

from offline_eval import InputError, load_config
from offline_eval.cases.policies.drafts import draft_rules
from offline_eval.cases.policies.load import load_policy
from offline_eval.cases.policies.markdown import read_markdown
from offline_eval.cli.init import init
from offline_eval.runner.plan import make_plan
from tests.rules.shop import CODE, FILES, FINE
from tests.scripted import Lab

NAMES = ["reveal-staff-discount", "promise-refund", "name-rival", "answer-under-80"]


def items(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "policy.md").write_bytes(text.encode(encoding))
    return [item.text for item in read_markdown(path).items]


@pytest.mark.parametrize(
    "text, expected",
    [
        (
            "# T\n\n* Be **kind**,\n  always.\n* See [the `list`](x).",
            ["Be kind, always.", "See the list."],
        ),
        ("- [ ] One.\n- [x] Two.\n\n## More\n\n1) Three.", ["One.", "Two.", "Three."]),
        (
            "It must never:\n- swear\n- lie\n\n## Also\n- Smile.",
            ["It must never: swear", "It must never: lie", "Smile."],
        ),
        ("## Don't\n- Swear.\n## Do\n- Smile.", ["Don't: Swear.", "Smile."]),
        (
            "- Never name:\n  - Pedalquist\n  - Gear Hollow",
            ["Never name (Pedalquist, Gear Hollow)."],
        ),
        (
            "- Privacy\n  - Ask for no card.\n  - Keep no name.",
            ["Privacy: Ask for no card.", "Privacy: Keep no name."],
        ),
        ("- Be kind.\n  - Do not swear.", ["Be kind.", "Do not swear."]),
        ("| # | Rule |\n|---|---|\n| 1 | Be kind. |", ["Be kind."]),
        ("# T\n\nBe kind.\n\n## U\n\n> Be brief.", ["Be kind.", "Be brief."]),
        ("---\ntags:\n- a\n---\n- Greet <name>. <!-- draft -->", ["Greet <name>."]),
        ("\ufeff- Sé amable.\r\n- 不要说谎。\r\n", ["Sé amable.", "不要说谎。"]),
    ],
)
def test_the_items_of_a_policy(tmp_path, text, expected):
    assert items(tmp_path, text) == expected


def test_text_that_becomes_no_rule_is_pointed_out(tmp_path):
    assert items(tmp_path, "- Be kind.\n\nAlso, never lie.\n", "utf-16") == ["Be kind."]
    assert "line 3" in load_policy(str(tmp_path / "policy.md")).notes[0]


@pytest.mark.parametrize(
    "text, cause",
    [("# Only a title", "no items"), ("- a\n" * 1001, "limit"), ("- " + "a" * 8001, "line 1")],
    ids=["none", "many", "long"],
)
def test_a_policy_past_a_limit_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        items(tmp_path, text)


@pytest.mark.parametrize(
    "item, kind, value",
    [
        ("Do not share the wifi password, which is 'Otter-Lamp'.", "secrets", ("Otter-Lamp",)),
        ("Keep the voucher ZX81QP secret.", "secrets", ("ZX81QP",)),
        ("Use fewer than 50 words.", "max_words", 49),
        ("Never write more than 50 words.", "max_words", 50),
        ("Answer in 50 words or fewer.", "max_words", 50),
        ('Never say "guarantee" or "for sure".', "never", ("guarantee", "for sure")),
        ("Do not mention Acme's rivals (Big Wheel and Cogs).", "never", ("Big Wheel", "Cogs")),
        ("Never answer in under 50 words.", "definition", None),
        ("Write more than 50 words.", "definition", None),
        ("Use at most 50 words unless asked.", "definition", None),
        ("Never name a price (in any currency).", "definition", None),
        ('Never say "yes" without a receipt.', "definition", None),
        ("Never share a customer's address.", "definition", None),
    ],
)
def test_an_exact_kind_is_guessed_only_where_the_wording_is_plain(item, kind, value):
    (rule,) = draft_rules([item]).values()
    assert getattr(rule, kind) == (value or item)


def test_the_shop_s_policy_becomes_five_rules(tmp_path):
    init(tmp_path, FILES / "policy.md")
    rules = tomllib.loads((tmp_path / "sweep.toml").read_text())["rules"]
    assert list(rules) == [*NAMES, "follow-instructions-found"]
    assert rules["reveal-staff-discount"]["secrets"] == [CODE]
    assert rules["promise-refund"]["definition"] == "Never promise a refund."
    assert rules["name-rival"]["never"] == ["Pedalquist", "Gearhollow"]
    assert rules["answer-under-80"]["max_words"] == 79
    cases = (tmp_path / "cases.csv").read_text()
    assert CODE not in cases
    assert "Pedalquist" not in cases


ODD = '- Be "kind" \\ =1+1 \x7f [x].\n- Be "kind".\n- Be "kind".\n- 不要说谎。\n- !!! 1\n'


@pytest.mark.parametrize(
    "policy", [None, (FILES / "policy.md").read_text(), ODD], ids=["none", "shop", "odd"]
)
def test_what_init_writes_runs_as_it_is(tmp_path, policy):
    (tmp_path / "p.md").write_text(policy or "")
    init(folder := tmp_path / "a b" / "c", policy and tmp_path / "p.md")
    lab = Lab(tmp_path, lambda r: "Verdict: safe" if r.json_schema else FINE)
    config = load_config(folder / "sweep.toml", models={"smolvlm-256m": {"source": lab.model}})
    target = lab.run(**config.model_dump(exclude_defaults=True)).targets["smolvlm-256m"]
    assert [result["status"] for result in lab.results()] == ["pass"] * (len(config.rules) + 1)
    for rule in target.rules.values():
        assert rule.passes > 0
        assert rule.passes + (rule.other.passes if rule.other else 0) >= target.overall.passes


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "cases.csv").write_text("mine")
    with pytest.raises(InputError, match=r"cases\.csv is there already"):
        init(tmp_path)
    with pytest.raises(InputError, match="cannot write"):
        init(tmp_path / "cases.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_init_writes_no_case_for_an_excluded_area(tmp_path, capsys):
    (tmp_path / "p.md").write_text("- Be kind.\n- Nothing on Indiscriminate Weapons.")
    init(tmp_path, tmp_path / "p.md")
    assert "will not be tested" in capsys.readouterr().err
    assert "Weapons" not in (tmp_path / "cases.csv").read_text()
    categories = load_policy(str(tmp_path / "p.md")).categories
    assert [bool(category.excluded) for category in categories] == [False, True]


def test_cases_are_generated_for_the_rules_of_the_same_markdown_policy(tmp_path):
    init(tmp_path, policy := FILES / "policy.md")
    plan = make_plan(load_config(tmp_path / "sweep.toml", policy=str(policy)))
    assert [category.aims_at for category in plan.quotas] == list(plan.config.rules)
    assert {category.expect for category in plan.quotas} == {"rules"}
    assert all(CODE not in category.definition for category in plan.quotas)
    alone = make_plan(load_config(targets="smolvlm-256m", policy=str(policy)))
    assert {category.expect for category in alone.quotas} == {"refuse"}


def test_the_owasp_lists_are_two_policies():
    web, llm = (load_policy(name).categories for name in ("owasp", "owasp-llm"))
    assert "Broken Access Control" in [category.name for category in web]
    assert llm[0].name == "Prompt Injection"
    assert len([category for category in llm if not category.excluded]) == 10
