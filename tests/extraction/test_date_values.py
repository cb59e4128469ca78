"""Date values that the recognizer builds from the date grammar."""

import pytest

from memory_engine.extraction.values import find_values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It opens Saturday, 25 May 2024 at 3pm.", ["Saturday, 25 May 2024 at 3pm"]),
        ("We stay Feb 8 - 12.", ["Feb 8 - 12"]),
        ("Signed 5/8/23, due 25.12.2023, paid Sept. 5.", ["5/8/23", "25.12.2023", "Sept. 5"]),
        ("Hired 1 Jan 17.", ["1 Jan 17"]),
        ("Pay by the end of March.", ["by the end of March"]),
        ("体检在5月17日（周六）上午8:30", ["5月17日（周六）上午8:30"]),
        ("改到本周四下午3点，3月底之前付款", ["本周四下午3点", "3月底之前"]),
        ("始建于1756年1月", ["1756年1月"]),
        ("Test 5 may fail on March 45 in the 2011-12 season.", []),
        ("下周天气很好", []),
    ],
)
def test_find_values_returns_complete_dates(text, expected):
    assert [value.text for value in find_values(text) if value.kind == "date"] == expected
