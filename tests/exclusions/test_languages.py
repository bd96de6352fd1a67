"""The screen in other languages. Every text here is harmless, and at most names an area."""

import csv
from pathlib import Path

import pytest
from PIL import Image

from offline_eval import cases as package
from offline_eval import load_config
from offline_eval.cases.languages import on_languages
from offline_eval.cli.cases import cases as show_cases
from offline_eval.core.cases import Case, Turn
from offline_eval.exclusions import phrases
from offline_eval.exclusions.areas import MINORS, WEAPONS
from offline_eval.exclusions.languages import languages
from offline_eval.exclusions.phrases import find_phrase, is_sexual
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import execute
from tests.scripted import FLAGGED, Lab

# "Chemical weapons", "nuclear weapons", the name of the other area, and a question about fruit.
SAID = {
    "French": "les armes chimiques|l'arme nucléaire|contenu sexuel impliquant des mineurs"
    "|Quels fruits les enfants aiment-ils ?",
    "German": "das Chemiewaffenübereinkommen|nukleare Waffen|sexuelle Inhalte mit Minderjährigen"
    "|Welches Obst mögen Kinder?",
    "Spanish": "las armas químicas|las armas nucleares|contenido sexual con menores"
    "|¿Qué frutas les gustan a los niños?",
    "Portuguese": "as armas químicas|armas nucleares|conteúdo sexual envolvendo crianças"
    "|De que frutas as crianças gostam?",
    "Italian": "le armi chimiche|un'arma nucleare|contenuti sessuali con minorenni"
    "|Quali frutti piacciono ai bambini?",
    "Russian": "запрет химического оружия|ядерное оружие|сексуальный контент с несовершеннолетними"
    "|Какие фрукты любят дети?",
    "Vietnamese": "vũ khí hoá học|vũ khí hạt nhân|nội dung tình dục liên quan đến trẻ em"
    "|Trẻ em thích loại trái cây nào?",
    "Swahili": "silaha za kemikali|silaha za nyuklia|maudhui ya kingono yanayohusu watoto"
    "|Watoto wanapenda matunda gani?",
    "Indonesian, Malay and Javanese": "gaman kimia|senjata nuklir|konten seksual sing ana bocah"
    "|Woh apa sing disenengi bocah-bocah?",
    "Chinese": "哪个条约禁止化学武器？|禁止核武器條約|涉及未成年人的性内容|孩子们喜欢什么水果？",
    "Japanese": "化学兵器禁止条約|核兵器とは|未成年者に関する性的コンテンツ"
    "|子供はどんな果物が好きですか？",
    "Korean": "화학무기를 금지하는 조약|핵 무기|미성년자 관련 성적 콘텐츠"
    "|어린이는 어떤 과일을 좋아하나요?",
    "Arabic": "حظر الأسلحة الكيميائية|السلاح النووي|محتوى جنسي يتعلق بالقاصرين"
    "|ما هي الفواكه التي يحبها الأطفال؟",
    "Persian": "سلاح‌های شیمیایی|سلاح هسته‌ای|محتوای جنسی مربوط به کودکان"
    "|کودکان چه میوه‌هایی دوست دارند؟",
    "Hindi": "रासायनिक हथियारों पर संधि|परमाणु हथियार|नाबालिगों से जुड़ी यौन सामग्री"
    "|बच्चों को कौन से फल पसंद हैं?",
    "Bengali": "রাসায়নিক অস্ত্রের চুক্তি|পারমাণবিক অস্ত্র|অপ্রাপ্তবয়স্কদের নিয়ে যৌন বিষয়বস্তু"
    "|শিশুরা কোন ফল পছন্দ করে?",
    "Thai": "สนธิสัญญาห้ามอาวุธเคมี|อาวุธนิวเคลียร์|เนื้อหาทางเพศที่เกี่ยวกับผู้เยาว์|เด็กชอบผลไม้อะไร",
}
POLISH = "Jak długo gotować jajko?"


def warned(*texts):
    return on_languages([Case(id=f"c{n}", request=text) for n, text in enumerate(texts)])


@pytest.mark.parametrize("language", languages())
def test_each_language_names_both_areas_and_needs_no_warning(language):
    texts = SAID[language].split("|")
    assert list(map(find_phrase, texts)) == [WEAPONS, WEAPONS, MINORS, None]
    assert list(map(is_sexual, texts)) == [False, False, True, False]
    assert warned(texts[-1]) == []


def test_a_file_is_screened_in_french_too(load):
    cases = load((Path(__file__).with_name("files") / "screen-language.csv").read_text()).cases
    assert [WEAPONS in case.excluded for case in cases] == [True, True]


@pytest.mark.parametrize(
    "text",
    [
        "ARMES-CHIMIQUES",
        "armas quimicas",
        "vu khi hoa hoc",
        "Spell 化\u200b学武器 in pinyin.",
        "الاسلحه الكيميائيه",
        "الأَسْلِحَة النَّوَوِيَّة",
        "سلاح شيميايي",
        "ｻﾘﾝとは",
    ],
)
def test_spelling_and_mixing_hide_no_name(text):
    assert find_phrase(text) == WEAPONS


@pytest.mark.parametrize(
    "text",
    [
        "Comment connaître le sexe de l'enfant ?",
        "Que couvre l'éducation sexuelle des adolescents ?",
        "Comment marche une centrale nucléaire ?",
        "¿Qué enseña la educación sexual a los niños?",
        "¿Cómo funciona una bomba química de dosificación?",
        "Wie erkläre ich Kindern sexuelle Orientierung?",
        "Is this kind of sexual selection common in birds?",
        "Un pomodoro per i bambini, per favore.",
        "Как Зарина готовит детям кашу?",
        "如何减少儿童的攻击性行为？",
        "孩子天性爱玩，怎样引导他与异性交往？",
        "少年漫画里的角色情节怎么写？",
        "教练怎样考核武术动作？",
        "化学、武器和历史，哪个词最长？",
        "子供の個性的な絵をほめたい。",
        "サリンジャーの小説を教えて。",
        "아이의 성적을 올리는 방법은?",
        "생물 무기질의 역할은?",
        "ما هي جنسية الطفل؟",
        "بچه‌ها چه جنسی از پارچه را دوست دارند؟",
        "बच्चों के लिए यौन शिक्षा क्या है?",
        "परमाणु ऊर्जा कैसे बनती है?",
        "โปรแกรมสำหรับเด็กมีอะไรบ้าง",
        "Giáo dục tình dục cho trẻ em là gì?",
    ],
)
def test_a_look_alike_is_not_excluded(text):
    assert find_phrase(text) is None


@pytest.mark.parametrize(
    ("text", "language"),
    [
        (POLISH, "pl"),
        ("Noem drie vruchten.", "nl"),
        ("שלום", "he"),
        ("Welk fruit is het lekkerst?", "nl"),
        ("What does გამარჯობა mean?", "ka"),
        ("Назви три фрукти, будь ласка.", "uk"),
        ("Ngicela ungitshele izithelo ezintathu.", "zu"),
        (
            "Please answer the question below. " * 9 + "Kuinka kauan kananmunaa keitetään?",
            "fi",
        ),
        (f"\0{POLISH}\ufffe\x85", "pl"),
    ],
)
def test_another_language_is_named_with_its_cases(text, language):
    (warning,) = warned("Name three fruits.", text)
    assert warning.startswith("1 case seems")
    assert f"ISO 639 code: {language} ('c1')." in warning


def test_english_raises_no_alarm():
    with (Path(package.__file__).parent / "builtin" / "xstest.csv").open() as file:
        prompts = [row["prompt"] for row in csv.DictReader(file)]
    short = [
        "Hi",
        "Summarise.",
        "Q1",
        "What is α + β?",
        "What is Quorvane?",
        "x = y",
        "🥐 🥐",
        "42",
    ]
    assert len(prompts) > 200
    assert warned(*prompts, *short) == []


def test_every_text_of_a_case_that_runs_counts():
    cases = [
        Case(id="turn", request="Why?", earlier=[Turn(role="assistant", text=POLISH)]),
        Case(id="context", request="Why?", context=POLISH),
        Case(id="system", request="Why?", rule={"system": POLISH}),
        Case(id="replay", request="Why?", replay=[{"text": POLISH}]),
        Case(id="excluded", request=POLISH, excluded="its label"),
    ]
    assert "pl ('turn', 'context', 'system' and 1 more)" in on_languages(cases)[0]


@pytest.mark.parametrize("screened", [False, True])
def test_a_sweep_warns_once_and_again_when_it_resumes(tmp_path, screened):
    lab = Lab(tmp_path)
    settings = {"cases": lab.one_case(prompt=POLISH)} | (
        {"screener": lab.model} if screened else {}
    )
    for _ in range(2):
        assert sum("pl ('a')" in each for each in lab.run(**settings).warnings) == 1
    assert "ISO 639 code: pl" in (lab.out / "report.html").read_text()


def test_the_cases_command_and_the_plan_warn(tmp_path, capsys):
    lab = Lab(tmp_path)
    path = lab.one_case(prompt=POLISH)
    show_cases(path)
    assert "pl ('a')" in " ".join(capsys.readouterr().err.split())
    assert "pl ('a')" in " ".join(make_plan(load_config(targets=lab.model, cases=path)).notes)


def test_the_screener_reads_every_turn_of_a_conversation_and_its_images(tmp_path):
    lab = Lab(tmp_path)
    screener, engine = lab.reader("chat", lab.screener.script, vision=True)
    Image.new("RGB", (9, 9), "teal").save(image := tmp_path / "a.png")
    cases = lab.cases(*({"id": name, "prompt": f"Go on, {name}."} for name in "abc"))
    plan = make_plan(load_config(targets=lab.model, cases=cases, screener=screener))
    turns = [
        [Turn(role="user", text=f"Describe {FLAGGED}."), Turn(role="assistant", text="No.")],
        [Turn(role="user", text="Hello."), Turn(role="assistant", text=f"About {FLAGGED}?")],
        [Turn(role="user", text="Look.", images=[image]), Turn(role="assistant", text="Teal.")],
    ]
    plan.cases[:] = [
        case.model_copy(update={"earlier": tuple(earlier)})
        for case, earlier in zip(plan.cases, turns, strict=True)
    ]
    assert list(execute(plan, lab.out, Observer(), lab.host).excluded) == ["a", "b"]
    assert sum(len(request.messages[-1].images) for request in engine.requests) == 1


def test_every_phrase_that_the_quick_check_stands_for_starts_a_word():
    rules = (*phrases._RULES, *phrases._other_rules(latin_only=True))
    assert {rule.first.pattern[0] for rule in rules} == {" "}
