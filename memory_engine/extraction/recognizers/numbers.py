"""Recognizers for amounts, ratings and quantities."""

from memory_engine.text.patterns import (
    HAN,
    RANGE_SEPARATOR,
    build_alternation,
    build_case_insensitive_recognizer,
    compile_pattern,
)

_HAN_NUMBER = "[一二两三四五六七八九十][零一二两三四五六七八九十百千万]{0,7}"
_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,4}|\d{1,12})(?:\.\d{1,4})?(?!\d)"
_NUMBER_START = r"(?=\d)(?<![\w.])"
_BOUND_SUFFIX = "(?:以上|以下|以内|左右)?"

_CURRENCY_SYMBOL = (
    r"(?:(?<!\d)[$€£¥₹]|\b(?:us|hk|nt|[ac])\$|\b(?:usd|eur|gbp|cny|rmb|jpy|cad|aud)[ ]?|人民币)"
)
_SCALE = r"(?:[ ]?(?:k|m|bn|thousand|million|billion)\b|[百千万亿]{1,2})?"
_CURRENCY = r"""(?:(?:dollars?|bucks|quid|grand|euros?|yuan|yen
    |rupees?|pesos?|francs?|kron(?:a|e|or|er)|chf|inr|cents|usd|eur|gbp|cny|rmb|jpy|cad|aud)\b
    |[美欧日港]?元|块钱?|英镑|港币|美金|人民币|€)"""
_PRICE_KEYWORD = r"""(?:\b(?:refund(?:ed)?|price[ds]?|costs?|budget|fees?|fare|total|balance|deposit|charged?
    |pay|paid|payment|salary|rent|owes?|amount|bill)\b|退款|价格|价位|票价|门票|预算|费用|金额|人均|消费|押金|[房月]租|租金|[总单]价|工资|月薪)"""
_CONNECTOR = r"""(?:[ ]?(?:(?:of|is|was|to|be|will|now|about|around|only|me|you|comes)\b|[:="是为在要约了]
    |大概|现在|只要|[改换调][成为到]|(?:提高|增加|降低?|涨|加)到)){0,4}[ ]?"""
_CURRENCY_AMOUNT = compile_pattern(rf"""
    (?<=from[ ]){_CURRENCY_SYMBOL}{_NUMBER}{_SCALE}(?=[ ]to[ ])  # a change, not a range
  | {_CURRENCY_SYMBOL}[ ]?{_NUMBER}{_SCALE}(?:{RANGE_SEPARATOR}{_CURRENCY_SYMBOL}{_NUMBER}{_SCALE}|-{_NUMBER}{_SCALE})?元?
  | {_NUMBER_START}{_NUMBER}{_SCALE}(?:元?{RANGE_SEPARATOR}{_NUMBER}{_SCALE})?[ ]?多?{_CURRENCY}{_BOUND_SUFFIX}
  | {_HAN_NUMBER}(?:[美欧]元|块钱|(?<=[十百千万])[元块]){_BOUND_SUFFIX}
""")
_UNITLESS_AMOUNT = compile_pattern(rf"""
    {_PRICE_KEYWORD}{_CONNECTOR}((?:{_NUMBER}{_SCALE}(?:{RANGE_SEPARATOR}{_NUMBER}{_SCALE})?|{_HAN_NUMBER}(?<=[百千万])[一二两三四五六七八九]?){_BOUND_SUFFIX})
    (?![\w%:/-]|[.,]\d|[年月日号点分个人张件天次小折]|[ ](?!(?:by|for|to|on|in|per|and|but|at|is|was|will|from|now|please)\b)[a-z])
""")
# Two decimal places or a currency word identify an amount, whichever word follows.
_FORMATTED_AMOUNT = compile_pattern(rf"""
    {_PRICE_KEYWORD}[^\d\n.。]{{0,24}}(?<![\w.])
    ({_NUMBER}[ ]pounds\b|(?:\d{{1,3}}(?:,\d{{3}}){{1,4}}(?:\.\d\d)?|\d{{1,9}}\.\d\d)(?![\w%]|[.,]\d|[ ][a-z]{{3,20}}s\b))
""")
_FREE_PRICE = compile_pattern(r"""
    (?:门票|票价|价格|费用|运费|入场)[^，。,;!?]{0,4}?(不?免费|免票) | (不?免费)(?=的?(?:门票|景点|开放|参观|入场)|[的哦啊呢]{0,2}(?:[，。,!]|$))
""")
_SCORE = r"(?:10|\d)(?:\.\d{1,2})?(?!\d|\.\d)"
_RATING = compile_pattern(rf"""
    (?:评分|评价|打分|得分|口碑)[^\d，。,;!?]{{0,6}}({_SCORE}(?:{RANGE_SEPARATOR}{_SCORE})?(?:[ ]?[分星]|(?![{HAN}])){_BOUND_SUFFIX})
  | \b(?:rated|rating)(?:[ ]it)?{_CONNECTOR}({_SCORE}(?:[ ]?(?:/|out[ ]of)[ ]?(?:5|10)\b)?(?:[ -]stars?\b)?)
  | {_NUMBER_START}({_SCORE}(?:[ -]stars?\b|[ ]out[ ]of[ ](?:5|10)\b(?:[ ]stars)?|分(?![钟之米贝类\d]){_BOUND_SUFFIX}|颗?星(?!期)级?)
                   |\d\.\d/(?:5|10)\b)
""")
_COUNT_NOUNS = """(?:adult|child|children|people|person|guest|passenger|ticket|seat|room|night|bag|item|unit|piece
    |copy|copies|box|boxes|bottle|pack|pair|license|licence|tablet|pill)s?"""
_MEASUREMENT_UNITS = (
    r"(?:kg|mg|g|ml|km|cm|mm|lb|oz|gb|tb|kilo|gram|pound|lit(?:er|re)|mile|minute|hour|day|week|month)s?"
)
_HAN_UNITS = build_alternation(
    "个人 个月 个小时 小时 分钟 公斤 公里 毫克 毫升 人 位 张 件 间 晚 天 份 台 瓶 箱 盒 套 本 斤 克 吨"
)
_QUANTITY = compile_pattern(rf"""
    {_NUMBER_START}{_NUMBER}(?:{_HAN_UNITS}?{RANGE_SEPARATOR}{_NUMBER})?[ ]?
    (?:(?:(?:extra|more|business)[ ])?(?:{_COUNT_NOUNS}|{_MEASUREMENT_UNITS})\b(?![ ]ago)|{_HAN_UNITS}(?!前)|个)
  | (?<![第周期这那])[两二三四五六七八九十]{{1,3}}(?:个人|[位张件间晚份台瓶箱盒套斤])
  | (?:\b(?:quantity|qty)|数量){_CONNECTOR}({_NUMBER})
""")
# A number and a plural noun, with an optional adjective.
_COUNT = compile_pattern(r"""
    (?<![\w.,:/\#-])(?!(?:19|20)\d\d\b)\d{1,5}[ ](?:(?!(?:and|for|the|with|from|that|which|who|was|has|are)\b)[a-z-]{3,14}[ ])??
    (?!(?:this|was|has|does|plus|times|years|yours|always)\b)[a-z]{2,18}[^\Wsu\d]s\b(?![ ]ago)
""")
_SPELLED_QUANTITY = compile_pattern(rf"\b(?:two|three|four|five|six|seven|eight|nine|ten)[ ]{_COUNT_NOUNS}\b")


find_currency_amounts = build_case_insensitive_recognizer(_CURRENCY_AMOUNT, _FORMATTED_AMOUNT)
find_free_prices = build_case_insensitive_recognizer(_FREE_PRICE)
find_unitless_amounts = build_case_insensitive_recognizer(_UNITLESS_AMOUNT)
find_ratings = build_case_insensitive_recognizer(_RATING)
find_quantities = build_case_insensitive_recognizer(_QUANTITY)
find_counts = build_case_insensitive_recognizer(_COUNT)
find_spelled_quantities = build_case_insensitive_recognizer(_SPELLED_QUANTITY)
