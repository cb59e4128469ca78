"""Equivalences between Chinese characters: Traditional and Simplified forms, radicals, and homophones."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

_HAN = re.compile("[\u2e80-\u2eff\u3400-\u9fff\U00020000-\U0003ffff]")
# NFKC maps the Kangxi radicals to characters, but not the CJK Radicals Supplement, which PDF fonts also emit.
_RADICALS = "⺠⺩⺽⻁⻃⻄⻅⻆⻉⻊⻋⻑⻒⻓⻔⻗⻘⻙⻚⻛⻜⻝⻡⻢⻣⻤⻥⻦⻧⻨⻩⻪⻫⻬⻭⻮⻯⻰⻱⻲⻳"
_RADICAL_CHARACTERS = "民王臼虎西西见角贝足车长长长门雨青韦页风飞食首马骨鬼鱼鸟卤麦黄黾齐齐齿齿龙龙龟龟龟"
# Variants that OpenCC keeps, because each is also a Simplified character.
_VARIANTS, _STANDARD_FORMS = "著妳牠帐", "着你它账"
_OVERRIDES = dict(zip(_RADICALS + _VARIANTS, _RADICAL_CHARACTERS + _STANDARD_FORMS, strict=True))


class _SimplificationTable(dict[int, str]):
    """A table for `str.translate` that is filled on demand, so that only Chinese text loads OpenCC."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        if _HAN.match(character):
            character = _load_converter("t2s").convert(character)[0]
        self[code_point] = simplified = _OVERRIDES.get(character, character)
        return simplified


_SIMPLIFICATION_TABLE = _SimplificationTable()


def simplify_characters(text: str) -> str:
    """Map each Traditional character and radical to one Simplified character, preserving offsets.

    The mapping ignores context, so that a word has the same form in a query and in a passage.
    """
    return text.translate(_SIMPLIFICATION_TABLE) if _HAN.search(text) else text


def convert_taiwan_vocabulary(text: str) -> str:
    """Return Traditional `text` with mainland words in place of Taiwanese ones, such as 软件 for 軟體."""
    converted: str = _load_converter("tw2sp").convert(text)
    return converted


def list_homophones(character: str) -> str:
    """Return the common Simplified characters with the same toneless pinyin as `character`."""
    from anyascii import anyascii

    return _build_homophone_table().get(anyascii(character), "")


@cache
def _load_converter(configuration: str) -> Any:
    from opencc import OpenCC

    return OpenCC(configuration)


@cache
def _build_homophone_table() -> dict[str, str]:
    """Group the characters of GB 2312 by pinyin."""
    from anyascii import anyascii

    codes = (bytes((row, cell)) for row in range(0xB0, 0xF8) for cell in range(0xA1, 0xFF))
    characters_by_pinyin: defaultdict[str, str] = defaultdict(str)
    for character in filter(None, (code.decode("gb2312", "ignore") for code in codes)):
        characters_by_pinyin[anyascii(character)] += character
    return dict(characters_by_pinyin)
