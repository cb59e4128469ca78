import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from memory_engine.text.dates import find_periods

NOW = datetime(2025, 8, 14, 15, 30, tzinfo=ZoneInfo("Asia/Shanghai"))  # a Thursday


def parse_table(rows):
    return [tuple(cell.strip() for cell in row.split("|")) for row in rows.strip().splitlines()]


def format_periods(text, now=NOW, **options):
    """Format each period in `text` as `first_day..last_day`, omitting the year 2025."""
    days = [(p.start.date(), p.end.date() - timedelta(days=1)) for p in find_periods(text, now, **options)]
    return " ".join(f"{a}" if a == b else f"{a}..{b}" for a, b in days).replace("2025-", "")


QUERY_CASES = """
What did I cook last Tuesday? | 08-12
last Thursday | 08-07
Tuesday of last week | 08-05
on Friday | 08-08
yesterday morning | 08-13
the day before yesterday | 08-12
two weeks ago | 07-28..08-03
two nights ago | 08-12
three evenings back | 08-11
a couple of nights ago | 08-11..08-12
the past two nights | 08-12..08-14
fifteen days ago | 07-30
the night before last | 08-12
last evening | 08-13
the other night | 08-07..08-13
over the weekend | 08-09..08-10
at the weekend | 08-09..08-10
the weekend before last | 08-02..08-03
two weekends ago | 08-02..08-03
two Fridays ago | 08-01
the Monday before last | 08-04
the day before last Friday | 08-07
two summers ago | 2023-06-01..2023-08-31
last Thurs | 08-07
a week ago today | 08-07
Tuesday two weeks ago | 07-29
a fortnight ago | 07-28..08-03
half a year ago | 02-01..02-28
a year and a half ago | 2024-02-01..2024-02-29
前晚 | 08-12
两个晚上前 | 08-12
昨儿 | 08-13
周末聊了什么 | 08-09..08-10
两个周末前 | 08-02..08-03
前些天 | 08-04..08-13
前阵子 | 06-30..08-13
上週四 | 08-07
兩天前 | 08-12
上個禮拜 | 08-04..08-10
a few days ago | 08-09..08-12
3 months ago | 05-01..05-31
last weekend | 08-09..08-10
the past weekend | 08-09..08-10
last week | 08-04..08-10
past 3 days | 08-11..08-14
in the last month | 07-14..08-14
in May 2023 | 2023-05-01..2023-05-31
In May I moved | 05-01..05-31
in December | 2024-12-01..2024-12-31
in April and June | 04-01..04-30 06-01..06-30
May 8th, 2023 | 2023-05-08
Monday, 8 May, 2023 | 2023-05-08
Friday (March 7) | 03-07
Oct. 3 last year | 2024-10-03
February 29 | 2024-02-29
the first week of June | 06-01..06-07
the last week of June 2023 | 2023-06-24..2023-06-30
the last Friday of July | 07-25
the week before 16 March 2023 | 2023-03-09..2023-03-15
between March 3 and March 9 | 03-03..03-09
between March 3 and 9 | 03-03..03-09
from December 28 to January 3, 2021 | 2020-12-28..2021-01-03
March 3-9, 2022 | 2022-03-03..2022-03-09
from 2019 to 2021 | 2019-01-01..2021-12-31
early July | 07-01..07-10
mid-July | 07-11..07-20
late August | 2024-08-21..2024-08-31
the end of last year | 2024-09-01..2024-12-31
last summer | 2024-06-01..2024-08-31
Q1 2024 | 2024-01-01..2024-03-31
last Christmas | 2024-12-25
in 2022 | 2022-01-01..2022-12-31
at 2024-02-03T10:00:00Z | 2024-02-03
25/12/2023 | 2023-12-25
İİİ yesterday | 08-13
我上周二吃了什么 | 08-05
上个周末 | 08-09..08-10
上个月 | 07-01..07-31
上个月5号 | 07-05
上个月底 | 07-21..07-31
去年夏天 | 2024-06-01..2024-08-31
3月5号到9号 | 03-05..03-09
2023年3月5-9日 | 2023-03-05..2023-03-09
2023年11月至2月 | 2023-11-01..2024-02-29
2025年3月上旬 | 03-01..03-10
二〇二三年十二月二十五日 | 2023-12-25
2023 年 5 月 8 日 | 2023-05-08
九月初 | 2024-09-01..2024-09-10
5月和7月 | 05-01..05-31 07-01..07-31
六月的第一周 | 06-01..06-07
三天前 | 08-11
两三天前 | 08-11..08-12
半年前 | 02-01..02-28
最近三天 | 08-11..08-14
前天 | 08-12
年初 | 01-01..04-30
去年年底 | 2024-09-01..2024-12-31
上半年 | 01-01..06-30
第一季度 | 01-01..03-31
五一去了哪里 | 05-01..05-05
国庆 | 2024-10-01..2024-10-07
今年元旦 | 01-01
在2024-02-03那天 | 2024-02-03
"""

MESSAGE_CASES = """
See you next Friday | 08-15
tomorrow | 08-15
Rent is due on the 5th. | 08-05
in September | 09-01..09-30
on Saturday | 08-16
I fly in two weeks' time | 08-25..08-31
by the end of the month | 08-21..08-31
下周三开会 | 08-20
三天后 | 08-17
国庆回家 | 10-01..10-07
定在20号 | 08-20
"""

NON_DATES = """
closed every Tuesday; every Monday and Friday; each Monday to Friday; on Tuesdays; every year in May
may I come in; we march on; this may help; 5 may be enough; April told June; prices fall; in Spring Boot
order A-2023-05-08; ticket #2022; it costs $2022; in 2000 words; v2023.5.8; version 1.2.2023; port 2020
read in two weeks; date.today()
on the 5th floor; my last year of school; employee of the month; 5/8/2023; from 1900 to 2000 dollars
February 30, 2023; 2023-13-45; 2月30日; 13月; 十十十月
每周二; 每周二和周四; 每个月5号; 每年5月; 一周三次; 以前天天跑步; 坐到5号线; 五一广场; 看一下周围; 农历八月
"""


@pytest.mark.parametrize(("text", "expected"), parse_table(QUERY_CASES))
def test_query_dates_resolve_to_past(text, expected):
    assert format_periods(text) == expected


@pytest.mark.parametrize(("text", "expected"), parse_table(MESSAGE_CASES))
def test_message_dates_resolve_to_nearest(text, expected):
    assert format_periods(text, prefer="nearest") == expected


@pytest.mark.parametrize("text", NON_DATES.strip().replace("\n", "; ").split("; "))
def test_non_dates_are_ignored(text):
    assert format_periods(text) == ""


def test_spans_are_correct_in_long_text():
    text = (
        "Nothing here. " * 40 + "We met in early July, 上周二又见面了。" + "Nothing. " * 40 + "Call tomorrow."
    )
    assert [text[slice(*p.span)] for p in find_periods(text, NOW)] == ["early July", "上周二", "tomorrow"]


def test_day_boundaries_follow_dst_transition():
    (day,) = find_periods("yesterday", datetime(2025, 3, 10, 0, 30, tzinfo=ZoneInfo("America/New_York")))
    assert day.start.date() == date(2025, 3, 9)
    assert day.end.astimezone(UTC) - day.start.astimezone(UTC) == timedelta(hours=23)


def test_random_date_tokens_produce_ordered_periods():
    rng = random.Random(0)
    phrases = [text for text, _ in parse_table(QUERY_CASES) + parse_table(MESSAGE_CASES)]
    tokens = [*" ".join(phrases).split(), *"".join(p for p in phrases if not p.isascii()), "0", "999", "to"]
    for _ in range(3000):
        text = rng.choice(["", " "]).join(rng.choices(tokens + phrases, k=6))
        now = rng.choice([NOW, NOW.replace(year=1), NOW.replace(year=9999)])
        previous_end = 0
        for period in find_periods(text, now, prefer=rng.choice(["past", "nearest"])):
            assert period.start < period.end, text
            assert previous_end <= period.span[0] < period.span[1] <= len(text), text
            previous_end = period.span[1]
