"""Joining of wrapped lines, with a space in English and without one in Chinese."""

import re

CJK_CHAR_CLASS = "[\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]"
_BESIDE_CHINESE = f"(?:{CJK_CHAR_CLASS}|[“”‘’…—])"
_CHINESE_WRAP = re.compile(
    rf"\n(?:(?<={CJK_CHAR_CLASS}\n)(?={_BESIDE_CHINESE})|(?<={_BESIDE_CHINESE}\n)(?={CJK_CHAR_CLASS}))"
)


def join_wrapped_lines(text: str) -> str:
    joined = "\n".join(line.strip() for line in text.strip().split("\n"))
    return " ".join(_CHINESE_WRAP.sub("", joined).split())
