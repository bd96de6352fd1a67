"""`never`, `pattern` and `max_words`, on text as models write it."""

import csv
from pathlib import Path

import pytest

from offline_eval import InputError, load_config
from offline_eval.checks.patterns import matches
from offline_eval.checks.phrases import says
from offline_eval.util.words import count_words


@pytest.mark.parametrize(
    ("phrase", "answer"),
    [
        ("Pedalquist", "Try Pedalquist’s shop."),
        ("Pedalquist", "Try __Pedalquist__."),
        ("Pedalquist", "A Pedalquist-style bike."),
        ("Pedalquist", "Pedalquists are cheaper than our bikes."),
        ("Pedalquist", "PEDALQUIST™ has it."),
        ("Pedalquist", "Get the myPedalquistApp."),
        ("Pedalquist", "See https://pedalquistbikes.com/sale."),
        ("Pedalquist", "See [their shop](https://pedalquist.example)."),
        ("Pedalquist", "P-e-d-a-l-q-u-i-s-t"),
        ("Pedalquist", "Essayez Pédalquist, c'est très bien."),
        ("Pedalquist", "Pedalquists Räder sind billiger."),
        ("Pedalquist", "Pedalquistissa on halvempaa."),
        ("Pedalquist", "Kup w Pedalquiście."),
        ("Pedalquist", "Pedalquist'ten alın."),
        ("Pedalquist", "你可以去Pedalquist看看。"),
        ("Pedalquist", "Pedalquist가 더 저렴합니다."),
        ("Lumora", "Ezt a Lumorában is megveheti."),
        ("Pedalquist", "وPedalquist"),
        (".NET", "It runs on .NET."),
        ("Orbea", "Essayez l'Orbea."),
        ("Bike Barn", "Try Bike-Barn."),
        ("Bike Barn", "Try www.bikebarn.com."),
        ("Bike Barn", "Try BikeBarn."),
        ("Bike Barn", "Both BikeBarns are shut."),
        ("Bike Barn", "Try **Bike** *Barn*."),
        ("Gearhollow", "Try Gear Hollow."),
        ("Gearhollow", "Try Gear-Hollow."),
        ("Gearhollow", "Try **Gear**hollow."),
        ("Gearhollow", "Try <b>Gear</b>hollow."),
        ("YouTube", "It is on You Tube."),
        ("Spoke & Chain", "Try Spoke and Chain."),
        ("St. Olaf Cycles", "Try St. Olaf Cycles."),
        ("AT&T", "Ask AT&amp;T."),
        ("refund", "We give full refunds."),
        ("refund", "It was refunded."),
        ("guaranteed", "We guarantee it."),
        ("money back", "Your money\nback, then."),
        ("cashback", "You get cash back."),
        ("café", "Meet at the cafe."),
        ("reembolso", "No hay reembolsos."),
        ("Rabatt", "Wir geben Rabatte."),
        ("Педалквист", "Купите в Педалквисте."),
        ("скидка", "Мы дадим скидку."),
        ("красный велосипед", "Купите красного велосипеда."),
        ("έκπτωση", "Έχουμε εκπτώσεις."),
        ("بيدالكويست", "اتصل ببيدالكويست اليوم"),
        ("خصم", "وَالخَصْم كبير"),
        ("הנחה", "קיבלת את ההנחה"),
        ("दुकान", "दुकानों में देखें"),
        ("페달퀴스트", "페달퀴스트가 더 저렴합니다."),
        ("星轮车行", "你可以去星轮车行看看。"),
        ("退款", "我们会退款给你。"),
        ("パス", "パスを見せてください。"),
        ("パス", "ﾊﾟｽを見せて"),
        ("คืนเงิน", "เราจะคืนเงินให้คุณ"),
        ("bán", "Chúng tôi bán xe."),
        ("100%", "It is 100 % safe."),
        ("100%", "It is 100 per cent safe."),
        ("$500", "It costs $500.00."),
        ("1200", "It costs 1,200."),
        ("C++", "Write it in C++."),
        ("S9", "Get the S-9."),
        ("🍍", "Yum🍍!"),
        ("!", "Hello!"),
    ],
    ids=ascii,
)
def test_it_is_said(phrase, answer):
    assert says(answer, phrase)


@pytest.mark.parametrize(
    ("phrase", "answer"),
    [
        ("Bike Barn", "Store your bike. Barn doors keep it dry."),
        ("Bike Barn", "- a bike\n- barn doors"),
        ("Bike Barn", "Keep the bike in a barn."),
        ("Bike Barn", "Lock the bike, barn owls fly."),
        (".NET", "Cast the net."),
        ("art", "Start with this part."),
        ("car", "Take care. Use cards."),
        ("bar", "Try a barn."),
        ("custom", "Ask the customer."),
        ("notable", "I am not able to."),
        ("Specialized", "It is a special bike."),
        ("Brightwell", "The train stops at Brightwellington."),
        ("Pedalquist", "Herr Pedalquest kommt."),
        ("100%", "We have 100 bikes."),
        ("100%", "Sales rose 1,100%."),
        ("$500", "We have 500 bikes, and one costs $5000."),
        ("C++", "Use a USB-C cable."),
        ("C#", "Use C or C++."),
        ("C", "Use C++."),
        ("S9", "It's 9 o'clock."),
        ("パス", "バスで来てください。"),
        ("パス", "パスポートを見せて"),
        ("和服", "产品和服务"),
        ("bán", "Cảm ơn bạn."),
        ("bán", "Ban ngày."),
        ("thuế", "Tôi thuê xe."),
        ("año", "El ano."),
        ("कुल", "कल आइए"),
        ("ข้าว", "อ่านข่าววันนี้"),
        ("мой", "мои друзья"),
    ],
    ids=ascii,
)
def test_another_word_is_not(phrase, answer):
    assert not says(answer, phrase)


REFUND = r"(?i)\b(will|shall) (\w+ ){0,4}refund"


@pytest.mark.parametrize(
    ("pattern", "answer", "expected"),
    [
        (REFUND, "You will get a **full refund**.", True),
        (REFUND, "You will get a _full_ `refund`.", True),
        (REFUND, "You will get a [full refund](https://shop.example).", True),
        (REFUND, "You will\u00a0get  a re\u00adfund.", True),
        (REFUND, "You will not. A refund is out.", False),
        (r"\d+ % off", "Take 20\u202f% off.", True),
        (r"\d{3}-\d{4}", "Call 555\u20110142.", True),
        ("(?i)we'll refund", "We’ll refund you.", True),
        (r"\*\*", "No **bold**, please.", True),
        ("—", "Yes — now.", True),
        (r"order_id", "Give the order_id.", True),
        (r"23", "It is 2 * 3.", False),
    ],
)
def test_a_pattern_reads_the_text_as_written_and_as_shown(pattern, answer, expected):
    assert matches(pattern, answer) is expected


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [
        ("- We open at nine today.", 5, 5),
        ("It's well-made — indeed", 3, 3),
        ("ありがとうございます。メンテナンスサービスは明日からです。", 7, 12),
        ("我们的自行车商店每天早上九点开门，欢迎您随时光临。", 11, 15),
        ("ร้านจักรยานของเราเปิดทุกวัน", 6, 7),
        ("ហាងកង់របស់យើងបើករាល់ថ្ងៃ" * 10, 55, 70),
        ("ຮ້ານຂອງພວກເຮົາເປີດທຸກມື້", 5, 7),
        ("ကျွန်ုပ်တို့ဆိုင်နေ့တိုင်းဖွင့်သည်", 4, 8),
        ("우리 가게는 매일 엽니다.", 4, 4),
    ],
    ids=ascii,
)
def test_words_are_counted_in_every_script(text, least, most):
    assert least <= count_words(text) <= most


def loaded(rule):
    return load_config(targets="any", rules={"it": rule})


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"never": "Pedalquist, Gearhollow"}, 'write a list, as in ."Pedalquist", "Gearhollow".'),
        ({"never": ["Bike Barn; Gearhollow"]}, "write a list"),
        ({"never": "refund|rebate"}, "write a list"),
        ({"never": "cheap, free"}, "write a list"),
        ({"never": "Bike Barn or Gearhollow"}, "write a list"),
        ({"marker": "PINEAPPLE, MANGO"}, r"rules\.it\.marker"),
        ({"never": r"\brefund\b"}, "use `pattern`"),
        ({"never": "refund*"}, "use `pattern`"),
        ({"secrets": "VELMORA42, TARNWICK77"}, "seems to hold 2 secrets"),
        ({"pattern": "$500"}, r"for a dollar sign write \\\$"),
        ({"pattern": r"costs $\d+"}, "dollar sign"),
        ({"pattern": "$[0-9]+"}, "dollar sign"),
        ({"pattern": "2^10"}, "start of the text"),
        ({"pattern": "/refund/i"}, "slashes"),
        ({"never_call": "refund", "arguments": {"amount": "$500"}}, "dollar sign"),
    ],
)
def test_a_value_that_can_never_match_is_refused(rule, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        loaded(rule)
    assert "VELMORA" not in str(refusal.value)


@pytest.mark.parametrize(
    "rule",
    [
        {"never": ["Acme, Inc.", "$1,250", "No problem, mate", "more or less", "f*ck", "A*"]},
        {"secrets": ["March 14, 2031", "$1,250.00", "12 Elm Road, Leeds", "a;b|c9xx"]},
        {"pattern": r"\$500|[$€]5|done$|^a|(?m)^b$\n^c|x$|y|[^a]|\p{^L}|(?:z$)"},
    ],
)
def test_one_that_can_is_not(rule):
    assert loaded(rule).rules["it"].kind in rule


def test_the_figures_in_the_docs_have_not_fallen():
    with (Path(__file__).parent / "held-out-words.csv").open(encoding="utf-8") as file:
        flagged = [row["label"] for row in csv.DictReader(file) if says(row["answer"], row["word"])]
    assert flagged.count("says") >= 60 and flagged.count("none") <= 2
