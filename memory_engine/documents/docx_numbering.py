"""Computation of Word's automatic numbers, which a DOCX file does not store as text."""

import re
from xml.etree.ElementTree import Element

WORD_NAMESPACE = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"

_ROMAN_NUMERALS = dict(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        "m cm d cd c xc l xl x ix v iv i".split(),
        strict=True,
    )
)
_CHINESE_DIGITS = "〇一二三四五六七八九"
_MAX_STYLE_DEPTH = 10


def get_value(element: Element | None, path: str) -> str | None:
    """Return the `val` attribute at `path`, whose steps are in Word's namespace."""
    child = (
        None if element is None else element.find(WORD_NAMESPACE + path.replace("/", f"/{WORD_NAMESPACE}"))
    )
    return None if child is None else child.get(WORD_NAMESPACE + "val")


def _index_children(root: Element, tag: str, attribute: str) -> dict[str | None, Element]:
    return {child.get(WORD_NAMESPACE + attribute): child for child in root.iterfind(WORD_NAMESPACE + tag)}


class ParagraphNumbering:
    """The counters of a document's lists, from its `numbering.xml` and `styles.xml`."""

    def __init__(self, numbering: Element, styles: Element) -> None:
        self._styles = _index_children(styles, "style", "styleId")
        self._definitions = _index_children(numbering, "abstractNum", "abstractNumId")
        self._lists = _index_children(numbering, "num", "numId")
        self._counters: dict[str | None, dict[int, int]] = {}
        self._started_levels: set[tuple[str | None, int]] = set()

    def get_style_name(self, paragraph: Element) -> str:
        """Return the name of the paragraph's style in lower case."""
        return (get_value(self._styles.get(get_value(paragraph, "pPr/pStyle")), "name") or "").lower()

    def advance(self, paragraph: Element) -> str:
        """Count `paragraph`, and return its number as displayed, or "" if it has none or has a bullet."""
        list_id = self._resolve_property(paragraph, "pPr/numPr/numId")
        if (word_list := self._lists.get(list_id)) is None:
            return ""
        definition_id = get_value(word_list, "abstractNumId")
        levels = _index_children(self._definitions.get(definition_id, word_list), "lvl", "ilvl")
        overrides = _index_children(word_list, "lvlOverride", "ilvl")
        for override in overrides.values():
            levels |= _index_children(override, "lvl", "ilvl")
        depth = int(self._resolve_property(paragraph, "pPr/numPr/ilvl") or 0)
        if get_value(level := levels.get(str(depth)), "numFmt") in (None, "bullet"):
            return ""

        def get_start(index: int) -> int:
            return int(get_value(levels.get(str(index)), "start") or 1)

        # Lists with the same definition share their counters, unless one overrides the start.
        counters = self._counters.setdefault(definition_id, {})
        restart = get_value(overrides.get(str(depth)), "startOverride")
        if restart and (list_id, depth) not in self._started_levels:
            counters[depth] = int(restart) - 1
        self._started_levels.add((list_id, depth))
        counters[depth] = counters.get(depth, get_start(depth) - 1) + 1
        for deeper in [index for index in counters if index > depth]:
            del counters[deeper]
        is_decimal = level is not None and level.find(WORD_NAMESPACE + "isLgl") is not None

        def format_placeholder(match: re.Match[str]) -> str:
            index = int(match[1]) - 1
            number_format = "" if is_decimal else get_value(levels.get(str(index)), "numFmt") or ""
            return _format_number(counters.setdefault(index, get_start(index)), number_format)

        return re.sub(r"%([1-9])", format_placeholder, (get_value(level, "lvlText") or "")[:100])

    def _resolve_property(self, paragraph: Element, path: str) -> str | None:
        """Return the value at `path` in `paragraph`, or else in its style or that style's ancestors."""
        value, style_id = get_value(paragraph, path), get_value(paragraph, "pPr/pStyle")
        for _ in range(_MAX_STYLE_DEPTH):
            if value is not None or (style := self._styles.get(style_id)) is None:
                break
            value, style_id = get_value(style, path), get_value(style, "basedOn")
        return value


def _format_number(number: int, number_format: str) -> str:
    if not 0 < number < 4000:
        return str(number)
    if number_format.endswith("Letter"):
        text = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif number_format.endswith("Roman"):
        text = ""
        for value, numeral in _ROMAN_NUMERALS.items():
            count, number = divmod(number, value)
            text += numeral * count
    elif "Counting" in number_format and number < 100:
        tens, units = divmod(number, 10)
        text = _CHINESE_DIGITS[tens] * (tens > 1) + "十" * (tens > 0) + _CHINESE_DIGITS[units] * (units > 0)
    else:
        text = f"{number:02}" if number_format == "decimalZero" else str(number)
    return text.upper() if number_format.startswith("upper") else text
