from datetime import date, datetime, time, timedelta

import pytest

from offline_eval import InputError
from offline_eval.cases.readers.number_formats import shown
from tests.cases.writers import xlsx


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (4821, "00000", "04821"),
        (149.9, "0.00", "149.90"),
        (2.675, "0.00", "2.68"),
        (1234567.5, "#,##0.00", "1,234,567.50"),
        (0.5, "#.##", ".5"),
        (0.125, "0.0%", "12.5%"),
        (5550142, "000-0000", "555-0142"),
        (-5, "#,##0_);[Red](#,##0)", "(5)"),
        (-5, "0", "-5"),
        (9.5, "#,##0.00\\ [$€-407]", "9.50 €"),
        (7, '"No. "000', "No. 007"),
        (2_500_000, '0.0,,"M"', "2.5M"),
        (date(2027, 3, 4), "dd.mm.yyyy", "04.03.2027"),
        (date(2027, 3, 4), "[$-409]mmmm d, yyyy;@", "March 4, 2027"),
        (datetime(2027, 3, 4, 15, 7), "m/d/yy h:mm AM/PM", "3/4/27 3:07 PM"),
        (time(0, 5, 9), "mm:ss", "05:09"),
        (timedelta(hours=30), "[h]:mm", "30:00"),
    ],
)
def test_a_value_as_its_format_shows_it(value, code, text):
    assert shown(value, code) == text


def test_a_format_that_is_not_read_matters_only_in_a_cell_that_is_used(load):
    def saved(header):
        def edit(book):
            book.active["B2"].number_format = "0.00E+00"

        return xlsx([["prompt", header], ["One?", 12345]], edit)

    assert load(saved("cost"), "a.xlsx").cases[0].request == "One?"
    with pytest.raises(InputError, match="cell B2 has a number format that is not read"):
        load(saved("secrets"), "a.xlsx")
