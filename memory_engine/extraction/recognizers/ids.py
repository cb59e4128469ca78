"""Recognizers for order, booking and other identifiers."""

from collections.abc import Iterator

from memory_engine.models.vocabulary import encode_text
from memory_engine.text.patterns import Span, build_alternation, compile_pattern, find_spans, is_preceded_by

_ORDER_WORDS = "order booking reservation ticket invoice tracking confirmation reference transaction shipment"
_ID_CONNECTOR = r"""(?:[ _]?(?:numbers?|no\b\.?|ids?|codes?|ref|is|was|are|[:=\#"',是为])){0,5}[ ]{0,2}"""
_ORDER_KEYWORD = (
    rf"(?:\b{build_alternation(_ORDER_WORDS)}s?|订单|单号|订单编?号|流水号|预[订约]号|工单号?|票号|交易号)"
)
_ORDER_PREFIX = compile_pattern(rf"{_ORDER_KEYWORD}{_ID_CONNECTOR}$")
_RECORD_NOUN = rf"""(?:{build_alternation(_ORDER_WORDS)}|customer|client|member(?:ship)?|employee|student|policy
    |case|claim|serial|item|product|part|model|batch|receipt|parcel|job|build)"""
# A bare noun counts only directly before the number: after "this order:", any value can follow.
_ID_LABEL = compile_pattern(rf"""
    (?: (?: (?<![A-Za-z])(?i:u{{0,2}}ids?|identifier|sku|isbn|ref|timestamp) | (?<=[a-z])I[Dd]s?
          | (?<![A-Za-z])(?i:{_RECORD_NOUN}[ _-]?(?:numbers?|num|no\.?|code|reference|\#))
          | [单编工学票]号 | (?:流水|预[订约]|交易|会员|客户|序列)号 | 编码 | 时间戳 )
        (?:\s{{0,12}}(?:is|was|are|[:=\#"'\\\[(是为])){{0,8}}
      | (?<![A-Za-z])(?i:{_RECORD_NOUN}s?(?<!customer)(?<!client)) | 订单 | 工单 )
    \s{{0,12}}(?:\d{{4,20}}["'\\]{{0,2}}(?:[,，、]|[ ]and|和)[\s"'\\]{{0,12}}){{0,8}}\Z
""")
_CONTACT_ID_LABEL = compile_pattern(
    r"(?i)(?:phone|caller|whatsapp|wechat|telegram|signal|apple|login|微信|支付宝|手机)[ _-]?id\W{0,6}(?:is[ ])?$"
)
_ACCOUNT_LABEL = compile_pattern(rf"(?i)(?:(?<![a-z])acc(?:oun)?t|[账帐][号户]){_ID_CONNECTOR}$")
_LABELLED_ID = compile_pattern(rf"""
    (?: {_ORDER_KEYWORD} | \b(?:id|account|policy|case|serial|claim|sku|(?<!zip[ ])(?<!status[ ])code)s?
      | \b(?:customer|member|membership|passport|employee)[ ](?:number|no\.) | [编账卡工学]号|会员号|[认证件惠]码 )
    {_ID_CONNECTOR} (?<![a-z]) (?=[a-z_-]{{0,12}}\d) (?!\d+(?:st|nd|rd|th|[ap]m)\b|\d{{4}}-\d\d-\d\d\b)
    ([a-z\d][\w-]{{2,38}}[a-z\d]) (?![\w元年]|[.,:]\d|[ ](?:units|items|pieces|copies|dollars)|[件个份台])
""")
_UNAMBIGUOUS_ID = compile_pattern(r"""
    (?<![\w./\#=-]) (?:
        \#[A-Z]{0,3}\d{4,20}
      | [\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}
      | [a-z]{2,20}(?:_[a-z]{1,20}){0,3}_\d{3,20}
      | (?=[A-Z-]{0,20}\d)(?=[\d-]{0,30}[A-Z])(?=(?:-?[A-Z\d]){6})[A-Z\d]{1,30}(?:-[A-Z\d]{1,20}){0,5}
    ) (?![\w(]|-\w|\.[a-z])
""")
_TECHNICAL_TERM = compile_pattern(r"""
    (?:SHA|AES|RSA|ISO|RFC|UTF|COVID|GPT|IEEE|BASE|HTTP|TLS|WCAG|OAUTH|RTX|GTX|WIN|ECMA|USD|RMB|CNY|EUR)-?\d.*
    | (?:ES|FY|[HR]S)\d{3,4} | [\d-]+(?:[KMGT]B|[KMG]?HZ|[AP]M|USD|RMB|MAH|KM|KG)
""")
_UPPERCASE_TOKEN = compile_pattern(r"(?<![A-Z]{2}[ ])(?<![\w-])[A-Z]{5,10}(?![\w-]|[ ][A-Z]{3})")
_CODE_LABEL = compile_pattern(rf"(?:\b(?:id|code|number|reference)s?|编号|单号|码){_ID_CONNECTOR}[*]{{0,2}}$")
_CODE_KEYWORD = compile_pattern(rf"{_ORDER_KEYWORD}|\b(?:id|code)s?\b|预订")
_MAX_CODE_KEYWORD_DISTANCE = 60
_MAX_CODE_CHARS_PER_TOKEN = 2.5


def has_id_label(text: str, position: int) -> bool:
    """Return whether a label such as "customer_id" or "order number" precedes `position`."""
    return is_preceded_by(_ID_LABEL, text, position, max_distance=200) and not is_preceded_by(
        _CONTACT_ID_LABEL, text, position
    )


def has_account_label(text: str, position: int) -> bool:
    """Return whether "account" precedes `position`. A card or a mobile number can also be an account."""
    return is_preceded_by(_ACCOUNT_LABEL, text, position)


def find_ids(text: str) -> Iterator[Span]:
    """Yield the spans of ids that contain a digit, recognized by format or by a preceding keyword."""
    for match in _UNAMBIGUOUS_ID.finditer(text):
        if not _TECHNICAL_TERM.fullmatch(match[0]):
            yield match.span()
    yield from find_spans(_LABELLED_ID, text.lower())


def has_order_label(text: str, position: int) -> bool:
    """Return whether a word such as "order" or "invoice" precedes `position`."""
    return is_preceded_by(_ORDER_PREFIX, text.lower(), position)


def find_letter_codes(text: str) -> Iterator[Span]:
    """Yield the spans of uppercase codes without digits that follow an id keyword."""
    for match in _UPPERCASE_TOKEN.finditer(text):
        prefix = text[max(0, match.start() - _MAX_CODE_KEYWORD_DISTANCE) : match.start()].lower()
        if _CODE_LABEL.search(prefix):
            if _count_word_tokens(match[0]) > 1:
                yield match.span()
        elif _CODE_KEYWORD.search(prefix) and _is_random_string(match[0]):
            yield match.span()


def find_unlabelled_letter_codes(text: str) -> Iterator[Span]:
    """Yield the spans of uppercase tokens that are not words."""
    return (match.span() for match in _UPPERCASE_TOKEN.finditer(text) if _is_random_string(match[0]))


def _is_random_string(letters: str) -> bool:
    """Return whether `letters` split into short subword tokens, which the letters of a word do not."""
    return len(letters) < _MAX_CODE_CHARS_PER_TOKEN * _count_word_tokens(letters)


def _count_word_tokens(letters: str) -> int:
    return len(encode_text(f" {letters.lower()}"))
