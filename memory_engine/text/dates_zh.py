"""Date rules for Chinese."""

from datetime import date

from memory_engine.text import periods
from memory_engine.text.date_grammar import Grammar, Match, compile_date_pattern
from memory_engine.text.periods import (
    DAY,
    DateRange,
    Unit,
    get_calendar_range,
    get_day_range,
    get_month_range,
    list_yearly_candidates,
)

_DIGITS = str.maketrans("〇零一二两三四五六七八九", "001223456789")
_DAY_OFFSETS = {"大前": -3, "前": -2, "昨": -1, "今": 0, "明": 1, "后": 2, "大后": 3}
_YEAR_OFFSETS = _DAY_OFFSETS | {"去": -1, "本": 0}
_OFFSETS = {"上上": -2, "上": -1, "这": 0, "本": 0, "下": 1, "下下": 2}
_UNITS: dict[str, Unit] = {
    "天": "day",
    "晚上": "day",
    "晚": "day",
    "周末": "weekend",
    "周": "week",
    "星期": "week",
    "礼拜": "week",
    "月": "month",
    "季度": "quarter",
    "年": "year",
}
_SEASONS = {"春": 3, "夏": 6, "秋": 9, "冬": 12}
_THIRDS = {"初": 0, "上旬": 0, "中": 1, "中旬": 1, "底": 2, "末": 2, "下旬": 2}
# (month, day, duration in days). Lunar calendar holidays are not supported.
_HOLIDAYS = {
    "元旦": (1, 1, 1),
    "情人节": (2, 14, 1),
    "妇女节": (3, 8, 1),
    "五一": (5, 1, 5),
    "劳动节": (5, 1, 5),
    "儿童节": (6, 1, 1),
    "教师节": (9, 10, 1),
    "国庆": (10, 1, 7),
    "双十一": (11, 11, 1),
    "平安夜": (12, 24, 1),
    "圣诞": (12, 25, 1),
}

_NUMERAL = r"[\d０-９〇零一二两三四五六七八九十]"
_NUMBER = rf"(?<!{_NUMERAL})(?<![.第百千]){_NUMERAL}{{1,3}}"
_COUNT = rf"(?P<count>{_NUMBER}|几|半) ?个?多?"
_WEEK_CUES = "周|星期|礼拜"
_UNIT_CUES = "|".join(_UNITS)
# Chinese has no word delimiters, so exclude the endings of other words: 以前天天, 马上周五, 看一下周报.
_BEFORE = "(?<![以之目提从当眼面生空])前"
_AFTER = "(?<![以之然最随往今此午雨])后"
_STEP = r"(?P<step>上上|下下|(?<![马晚早线网加以])上|(?<![一线以私])下|这|(?<![基成资日版根原])本)"
_EXPLICIT_YEAR = (
    rf"(?P<year>(?<!{_NUMERAL})(?:19|20|１９|２０|一九|二[〇零]){_NUMERAL}{{2}}"
    r"|(?<!\d)1\d{3}(?= ?年 ?\d\d? ?月)"
    rf"|大前|{_BEFORE}|(?<![过失])去|(?<![如至])今|(?<![说证表聪])明|{_AFTER}) ?年(?![代龄轻级薪])"
)
_YEAR = rf"(?:{_EXPLICIT_YEAR}的? ?)?"
_NO_LABEL = "(?![线楼门口院房床位厅馆桌店码机车球电选文])"
_DAY = rf"(?P<day>{_NUMERAL}{{1,3}}) ?(?:[日号]{_NO_LABEL}|(?=[-–~～到至]{_NUMERAL}{{1,3}}[日号]))"
_WEEKDAY = r"(?P<weekday>[一二三四五六日1-7](?![次遍\d])|天(?!气)|末)"
_WEEKDAY_SUFFIX = rf"(?: ?[(（]?(?:{_WEEK_CUES})[一二三四五六日天][)）]?)?"

CHINESE = Grammar(
    ambiguous=compile_date_pattern(rf"{_NUMERAL}+ ?[日号]"),
    introducer=compile_date_pattern("(?:在|于|到|等|从|月的|定|约) ?$"),
    exclusion=compile_date_pattern("(?:每(?:[个逢到]|隔?一?个?(?:年|月|周|星期)的?)?|农历|阴历) ?$"),
    list_separator=compile_date_pattern(" ?(?:[、和与或及跟]|还是) ?"),
    range_separator=compile_date_pattern(" ?(?:[-–—~～到至]|一直到) ?"),
    range_prefix=compile_date_pattern("介于 ?$"),
)


def _parse_number(word: str) -> int:
    tens, ten, ones = word.translate(_DIGITS).partition("十")
    return 10 * int(tens or 1) + int(ones or 0) if ten else int(tens)


def _parse_year(match: Match, today: date) -> int | None:
    if not (year := match["year"]):
        return None
    return today.year + _YEAR_OFFSETS[year] if year in _YEAR_OFFSETS else _parse_number(year)


def _parse_duration(match: Match) -> tuple[Unit, int, int]:
    """Return the unit and the minimum and maximum count that `match` denotes."""
    unit, count = _UNITS[match["unit"]], match["count"]
    if count == "几":
        return unit, 2, 5
    if count == "半":
        halves: dict[Unit, tuple[Unit, int, int]] = {"year": ("month", 6, 6), "month": ("week", 2, 2)}
        return halves.get(unit, ("day", 0, 0))
    if len(count) == 2 and not count.isdigit() and "十" not in count:  # 两三天
        min_count, max_count = sorted(map(_parse_number, count))
        return unit, min_count, max_count
    return unit, _parse_number(count), _parse_number(count)


@CHINESE.register_rule(
    "天|日", rf"(?P<step>大前|大后|{_BEFORE}|{_AFTER}(?!天[的性])|昨|(?<![如至])今|(?<![说证表])明)天"
)
@CHINESE.register_rule(
    "昨|今|明", "(?P<step>昨|(?<![如至])今|(?<![说证表])明)(?:[日晚早夜晨]|儿(?![子童女]))"
)
@CHINESE.register_rule(
    "前", rf"(?P<step>大前|{_BEFORE}(?<![年月周天饭睡考]前))(?:晚(?![饭餐会])|日(?![本语元期])|儿个)"
)
def _resolve_relative_day(match: Match, today: date) -> list[DateRange]:
    return [get_calendar_range(today, "day", _DAY_OFFSETS[match["step"]])]


@CHINESE.register_rule(
    f"{_WEEK_CUES}|月|季度", rf"{_STEP}一?个?(?P<unit>{_WEEK_CUES}|月|季度)(?![围边期年亮饼薪])"
)
def _resolve_calendar_unit(match: Match, today: date) -> list[DateRange]:
    return [get_calendar_range(today, _UNITS[match["unit"]], _OFFSETS[match["step"]])]


@CHINESE.register_rule(
    _WEEK_CUES,
    rf"(?:{_STEP}个?|(?<![\d一两二三四五六几])(?<!个)|(?<=[周期拜][一二三四五六]))"
    rf"(?:{_WEEK_CUES})(?:的?周)?{_WEEKDAY}(?![起直些样定共])",
)
def _resolve_weekday(match: Match, today: date) -> list[DateRange]:
    weeks = (
        [get_calendar_range(today, "week", _OFFSETS[match["step"]])]
        if match["step"]
        else periods.list_adjacent_ranges(today, "week")
    )
    if (name := match["weekday"]) == "末":
        return [get_calendar_range(week.start, "weekend", 0) for week in weeks]
    return [
        periods.get_weekday_range(week, 6 if name in "日天" else _parse_number(name) - 1) for week in weeks
    ]


@CHINESE.register_rule("前|后", rf"{_COUNT}(?P<unit>{_UNIT_CUES})多?[以之]?(?P<way>前|后)(?<!{_NUMERAL}月.)")
def _resolve_counted_offset(match: Match, today: date) -> list[DateRange]:
    unit, min_count, max_count = _parse_duration(match)
    return [
        periods.get_offset_range(
            today, unit, *((-max_count, -min_count) if match["way"] == "前" else (min_count, max_count))
        )
    ]


@CHINESE.register_rule(
    "过去|近|这|前|未来|接下来",
    rf"(?:过去|最近|(?<![将接附])近|这(?=[两几半])|{_BEFORE}(?=[两几])|(?P<ahead>未来|接下来))的? ?"
    rf"{_COUNT}(?P<unit>{_UNIT_CUES})",
)
def _resolve_rolling_range(match: Match, today: date) -> list[DateRange]:
    unit, _, max_count = _parse_duration(match)
    return [periods.get_rolling_range(today, unit, max_count if match["ahead"] else -max_count)]


@CHINESE.register_rule("前", rf"{_BEFORE}一?(?:(?P<days>些[天日]子?)|阵子?|段(?:时间|日子))")
def _resolve_recent_period(match: Match, today: date) -> list[DateRange]:
    return [periods.get_offset_range(today, "day", -10 if match["days"] else -45, -1)]


@CHINESE.register_rule("月", rf"{_YEAR}(?P<month>{_NUMBER}) ?月份?(?: ?{_DAY}{_WEEKDAY_SUFFIX})?")
@CHINESE.register_rule("月", rf"{_YEAR}(?P<month>{_NUMBER})月(?P<day>\d\d?)(?![\d.%个元块万次天人岁点])")
def _resolve_month_day(match: Match, today: date) -> list[DateRange]:
    month, day = _parse_number(match["month"]), _parse_number(match["day"] or "1")
    unit: Unit = "day" if match["day"] else "month"
    return list_yearly_candidates(
        today, _parse_year(match, today), lambda y: get_calendar_range(date(y, month, day), unit, 0)
    )


@CHINESE.register_rule("日|号", rf"(?:{_STEP}个?月的? ?|(?<!{_NUMERAL})(?<![.第a-z])){_DAY}")
def _resolve_day_number(match: Match, today: date) -> list[DateRange]:
    if not match["step"]:
        return periods.list_monthly_candidates(today, _parse_number(match["day"]))
    return [
        get_day_range(
            get_calendar_range(today, "month", _OFFSETS[match["step"]]).start.replace(
                day=_parse_number(match["day"])
            )
        )
    ]


@CHINESE.register_rule("年", _EXPLICIT_YEAR)
def _resolve_year(match: Match, today: date) -> list[DateRange]:
    return list_yearly_candidates(today, _parse_year(match, today), lambda y: get_month_range(y, 1, 12))


@CHINESE.register_rule(
    "年|月", rf"(?<!{_NUMERAL})(?<![个半新每童青少老中成晚岁])(?P<unit>[年月])(?=[初底末]|中(?![国文心间]))"
)
def _resolve_implicit_unit(match: Match, today: date) -> list[DateRange]:
    return periods.list_adjacent_ranges(today, _UNITS[match["unit"]])


@CHINESE.register_rule("半年", rf"{_YEAR}(?P<half>[上下])半年")
def _resolve_half_year(match: Match, today: date) -> list[DateRange]:
    return list_yearly_candidates(
        today, _parse_year(match, today), lambda y: get_month_range(y, 1 if match["half"] == "上" else 7, 6)
    )


@CHINESE.register_rule("季度", rf"{_YEAR}第?(?P<number>[一二三四1-4])季度")
def _resolve_quarter(match: Match, today: date) -> list[DateRange]:
    return list_yearly_candidates(
        today,
        _parse_year(match, today),
        lambda y: get_month_range(y, 3 * _parse_number(match["number"]) - 2, 3),
    )


@CHINESE.register_rule("春|夏|秋|冬", rf"(?:(?P<this>这个)|{_YEAR})(?P<season>[春夏秋冬])[天季]")
def _resolve_season(match: Match, today: date) -> list[DateRange]:
    first, year = _SEASONS[match["season"]], today.year if match["this"] else _parse_year(match, today)
    if year == today.year and first == 12 and today.month < 3 and not match[0][0].isdigit():
        year -= 1  # in January, 今年冬天 is the current winter
    return list_yearly_candidates(today, year, lambda y: get_month_range(y, first, 3))


@CHINESE.register_rule(
    "|".join(_HOLIDAYS),
    rf"{_YEAR}(?<!{_NUMERAL})(?<![周期拜])(?P<name>{'|'.join(_HOLIDAYS)})(?![广路大树]|{_NUMERAL})",
)
def _resolve_holiday(match: Match, today: date) -> list[DateRange]:
    month, day, length = _HOLIDAYS[match["name"]]
    return list_yearly_candidates(
        today,
        _parse_year(match, today),
        lambda y: DateRange(date(y, month, day), date(y, month, day) + length * DAY),
    )


@CHINESE.register_modifier(
    "的?[年月]?(?P<word>[上中下]旬|(?<=[年月])(?:初(?![中次步])|底|末|中(?![国文心间午秋])))"
)
def _select_third(match: Match, period: DateRange) -> DateRange:
    return periods.get_subrange(period, _THIRDS[match["word"]], 3)


@CHINESE.register_modifier("的?(?P<half>[上下前后])半个?月")
def _select_half_month(match: Match, period: DateRange) -> DateRange:
    return periods.get_subrange(period, int(match["half"] in "下后"), 2)


@CHINESE.register_modifier(f"的?(?:第(?P<nth>[一二三四1-4])|最后一)个?(?:(?P<weekend>周末)|{_WEEK_CUES})")
def _select_nth_week(match: Match, period: DateRange) -> DateRange:
    index = _parse_number(match["nth"]) - 1 if match["nth"] else -1
    return (
        periods.get_nth_week_range(period, index, 2, 5)
        if match["weekend"]
        else periods.get_nth_week_range(period, index, 7)
    )
