"""Recognizers for email addresses, street addresses and personal names."""

from collections.abc import Iterable, Iterator

from memory_engine.text.patterns import HAN, Span, build_alternation, compile_pattern, find_spans

_LATIN = r"\w\u00c0-\u024f"
_EMAIL = compile_pattern(rf"""
    (?<![{_LATIN}])[{_LATIN}][{_LATIN}.%+'-]{{0,63}}+(?:@|[ ]@[ ](?=\w{{1,30}}\.(?:com|net|org|cn)\b)|[ ]?[\[(]at[\])][ ]?)
    (?:[{_LATIN}-]{{1,63}}+(?:\.|[ ]?[\[(]dot[\])][ ]?|。(?=com|cn|net))){{1,6}}[a-z]{{2,24}}
""")


def find_emails(text: str) -> Iterable[Span]:
    """Return the spans of email addresses, including those written with "[at]"."""
    lowercased = text.lower()
    return (
        find_spans(_EMAIL, lowercased)
        if any(separator in lowercased for separator in ("@", "[at]", "(at)"))
        else ()
    )


_UNAMBIGUOUS_STREET_SUFFIX = build_alternation(
    "street st avenue ave road rd boulevard blvd lane ln parkway pkwy terrace crescent"
)
_AMBIGUOUS_STREET_SUFFIX = build_alternation(
    "Drive Dr Way Court Ct Place Pl Square Sq Circle Highway Hwy Loop Close Plaza Trail Row"
)
_STREET_STOP_WORD = build_alternation("""the a an of on in to at from down up for and or by my this that is was with per
    min mins minute minutes hour hours day days week mile miles km block blocks lane am pm""")
_ROOM = (
    r"(?i:(?:apt|apartment|suite|ste|unit|floor|flat|room)\b\.?[ ]?\#?|\#)(?:\d{1,5}[A-Za-z]?|[A-Z]\d{0,4})\b"
)
_TOWN = r"[A-Z][a-z]{1,20}(?:[ ][A-Z][a-z]{1,20}){0,2}"
_POSTCODE = r"(?:\d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]?[ ]?\d[A-Z]\w)\b"
_ENGLISH_ADDRESS = compile_pattern(rf"""
    \b(?:{_ROOM},?[ ])?
    (?: (?<![$:.])\d{{1,6}}(?:[A-Za-z]|[-/]\d{{1,4}})?,?[ ]
        (?: (?i:(?:(?!{_STREET_STOP_WORD}\b)(?:[a-z'-]{{1,20}}|[nsew]\.|st\.|\d{{1,3}}[a-z]{{2}})[ ]){{1,4}}{_UNAMBIGUOUS_STREET_SUFFIX})
          | (?:(?:[A-Z][A-Za-z'-]{{0,20}}|[NSEW]\.|\d{{1,3}}[a-z]{{2}})[ ]){{1,4}}{_AMBIGUOUS_STREET_SUFFIX} | Broadway )\b
        (?![ ](?:trip|race))(?:\.(?=,|[ ]{_ROOM}))?(?:[ ][NS][EW]\b)?
      | (?i:p\.?[ ]?o\.?[ ]box)[ ]\d{{1,6}} )
    (?:,?[ ]{_ROOM})?
    (?: (?:,?[ ]|\n){_TOWN}(?:,[ ]{_TOWN})?(?:,?[ ][A-Z]{{2,3}})?,?[ ]{_POSTCODE}
      | ,[ ]{_TOWN}(?:,[ ][A-Z]{{2}}\b|(?=[.,;!?\n]|$)) )?
""")
_LABELLED_ENGLISH_ADDRESS = compile_pattern(r"""
    (?:(?<!mail[ ])(?<!ip[ ])(?<!mac[ ])\baddress(?:[ ]is:?|"?:)|\blives?[ ]at|\b(?:ship|deliver)(?:[ ]it)?[ ]to)[ ]"?
    ( \d{1,5}[a-z]?,?(?:[ ](?!(?:and|but|so|since|with|please|by|for|people|countries)\b)[a-z\u00df-\u024f'-]{2,20}){2,5}
    | (?:[a-z\u00df-\u024f]{1,20}[ ]?(?:stra(?:ss|ß)e|weg|platz)|(?:calle|via|rua)[ ][a-z ]{2,30}?)[ ]\d{1,4}\b )
""")
_STREET_PREFILTER = compile_pattern(r"\d[A-Za-z]?,?[ ][A-Za-z\d]|[Bb][Oo][Xx][ ]\d")
_HOUSE_NUMBER = r"(?:[A-Za-z]?\d{1,5}(?:-\d{1,4})?[A-Za-z]?|[A-Za-z]|[一二三四五六七八九十百零]{1,5})"
_BUILDING_PART = rf"[ ]?{_HOUSE_NUMBER}[ ]?(?:号[楼院]?|[栋幢座层楼室弄]|单元)"
_CHINESE_STREET_NUMBER = compile_pattern(rf"""
    (?: (?:[路街道巷弄村里条]|胡同)[东西南北中]?段?[甲乙丙]?[ ]?{_HOUSE_NUMBER}[ ]?(?:号(?![线门口])[楼院]?|弄)
      | (?:小区|花园|家园|公寓|大厦|新村|社区|苑){_BUILDING_PART}
      | (?<=[市区县][{HAN}]{{2}})[{HAN}]{{0,4}}(?:[路街]|大道)\d{{1,4}}(?![\w{HAN}]) )
    (?:(?:[{HAN}A-Za-z]{{1,8}}?(?:小区|园|公寓|大厦|中心|广场|城|苑))?(?:{_BUILDING_PART}){{1,4}})?(?:\d{{3,4}}(?![\d-]))?
""")
_LOCALITY = compile_pattern(
    rf"(?:(?![在到是往于去给住址我你您的了从至请]|知道|这里|那里|改成|改为)[{HAN}\d]){{1,30}}$"
)
_LABELLED_CHINESE_ADDRESS = compile_pattern(rf"""
    (?:(?:地址|住址)(?:[就呢]?[是在为:]|[改换][成为到]|位于){{1,3}}|位于|住在|[寄送搬]到了?)[ ]?
    (?![^，。,;!?\n]{{0,20}}(?:哪|什么|多少))(?=[^，。,;!?\n]{{1,40}}?(?:[路街巷号村镇区县楼层]|胡同|大道|大厦|广场))
    ([{HAN}\d](?:(?!电话|手机)[{HAN}\w·\#-]|\([^()\n]{{1,30}}\)){{4,60}})(?<![了吧啊呢哦的吗])
""")


def find_addresses(text: str) -> Iterator[Span]:
    """Yield the spans of street addresses, recognized by format or by a preceding keyword."""
    if _STREET_PREFILTER.search(text):
        yield from find_spans(_ENGLISH_ADDRESS, text)
        yield from find_spans(_LABELLED_ENGLISH_ADDRESS, text.lower())
    if text.isascii():
        return
    yield from find_spans(_LABELLED_CHINESE_ADDRESS, text)
    for house_match in _CHINESE_STREET_NUMBER.finditer(text):
        if locality := _LOCALITY.search(text, max(0, house_match.start() - 30), house_match.start()):
            yield locality.start(), house_match.end()


_PROPER_NOUN = r"[A-Z\u00c0-\u00de][A-Za-z\u00c0-\u024f'-]{1,20}"
_NAME = compile_pattern(rf"""
    \b(?:[Mm]y[ ](?:(?:full|first|last|new)[ ])?name(?:[ ]is|'s)|[Cc]all[ ]me|under[ ]the[ ]name(?:[ ]of)?)[ ]
        (?!\w{{3,6}}day\b|ASAP|Tomorrow)((?:(?:Mrs?|Ms|Dr)\.[ ])?{_PROPER_NOUN}(?:[ ](?!I')(?:[A-Z]\.[ ])?{_PROPER_NOUN}){{0,3}})
  | \b[Mm]y[ ]name[ ]is[ ](?!(?:not|on|in|the|wrong)\b)([a-z]{{2,20}}(?:[ ][a-z]{{2,20}})??)(?=[.,!]|$|[ ]and\b)
  | (?:(?<![帮给替为])我叫|我的?(?:名字|姓名)[是叫]|姓名[:是]|叫我)[ ]?
        (?![了你他她它个车的什啥去来过]|外卖|出租|一[个下辆])([{HAN}]{{2,4}}?(?=[^{HAN}]|$|就|吧|是|今年|来自|电话|手机)
          | {_PROPER_NOUN}(?:[ ]{_PROPER_NOUN})?)
""")


def find_names(text: str) -> Iterable[Span]:
    """Return the spans of names in self-introductions such as "my name is"."""
    return find_spans(_NAME, text) if any(word in text for word in ("name", "all me", "叫", "名")) else ()
