"""The searchable text of a message: what is indexed, summarized, extracted from and recalled.

The stored message is never changed.
"""

import json
import re

from memory_engine.core.messages import Message

_REASONING_TAG = "think|thinking|thought|reasoning"
# Code is matched first, so that a reply about these tags keeps them. An unclosed block is a truncated reply.
_CODE_OR_REASONING = re.compile(
    rf"(?P<code>```.*?(?:```|\Z)|`[^`\n]*+`)"
    rf"|\A\s*+<(?P<first>{_REASONING_TAG})>.*?(?:</(?P=first)>\s*+|\Z)"
    rf"|<(?P<tag>{_REASONING_TAG})>(?:(?!<(?P=tag)>).)*?</(?P=tag)>\s*+",
    re.DOTALL | re.IGNORECASE,
)
# Some chat templates put the opening tag in the prompt, so that the reply has only the closing tag.
_UNOPENED_REASONING = re.compile(r"\A(?:(?!<think>).)*?</think>[ \t]*+\r?\n\s*+", re.DOTALL)

_BASE64_LINE = r"(?:[A-Za-z0-9+/_-]|\\/|%2[BbFf])++"
_DATA_URI = re.compile(
    r"\bdata:(?P<type>[a-z]{1,20})\\?/[\w.+-]{1,100}(?:;[\w.=+-]{1,60}){0,4}?"
    rf"(?:;base64,(?:[A-Za-z0-9+/]{{60,80}}+(?:\r?\n|\\n))*{_BASE64_LINE}(?:=|%3[Dd]){{0,2}}"
    r"""|,[^\s"')]{200,}+)""",
    re.IGNORECASE,
)
_MIN_BASE64_CHARS = 400
_BARE_BASE64 = re.compile(rf"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{{{_MIN_BASE64_CHARS},}}+={{0,2}}")
_BASE64_CHARACTER_CLASSES = tuple(map(re.compile, ("[a-z]", "[A-Z]", "[0-9]")))

_JSON_START = re.compile(r"""\s*+(?:\w++ )?(?:\{\s*+"|\[\s*+["\[{]|")""")  # after a tool's name, if any
_JSON_KEY = re.compile(r'\{\s*+\\*+"[^"\n]{1,200}+"\s*+:')
# JSON inside a JSON string doubles the backslash of each escape.
_ESCAPE = re.compile(r"(?P<code_units>(?:\\{1,4}+u[0-9a-fA-F]{4})++)|\\(?P<character>.)")
_SHORT_ESCAPES = {"n": "\n", "r": "", "t": "\t", "/": "/"}
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff]")


def extract_searchable_text(message: Message) -> str:
    """Return `message.text` without inline reasoning, with JSON escapes decoded and binary data replaced."""
    text = message.text
    if "<" in text and message.effective_role == "assistant":
        text = remove_reasoning(text)
    if "\\" in text and (message.effective_role == "tool" or _JSON_KEY.search(text)):
        text = _decode_json_escapes(text)
    return replace_binary_data(text).replace("\0", " ")


def remove_reasoning(text: str) -> str:
    """Return the reply `text` without its `<think>` blocks and their variants."""
    if "</think>" in text:
        text = _UNOPENED_REASONING.sub("", text)
    return _CODE_OR_REASONING.sub(lambda match: match["code"] or "", text)


def replace_binary_data(text: str) -> str:
    """Replace each data URI and each long base64 string in `text` with a placeholder such as `[image]`."""
    if "data:" in text:
        text = _DATA_URI.sub(_format_placeholder, text)
    return _BARE_BASE64.sub(_replace_base64, text) if len(text) >= _MIN_BASE64_CHARS else text


def _format_placeholder(data_uri: re.Match[str]) -> str:
    media_type = data_uri["type"].lower()
    return f"[{media_type if media_type in ('image', 'audio', 'video') else 'file'}]"


def _replace_base64(match: re.Match[str]) -> str:
    """Return a placeholder, unless `match` lacks a character class of base64, as a DNA sequence does."""
    return "[file]" if all(pattern.search(match[0]) for pattern in _BASE64_CHARACTER_CLASSES) else match[0]


def _decode_json_escapes(text: str) -> str:
    """Decode Unicode escapes, and whitespace escapes if `text` is JSON as opposed to, say, source code.

    `text` is not parsed, because tool results are often truncated. Quotes and backslashes stay escaped.
    """
    short_escapes = _SHORT_ESCAPES if _JSON_START.match(text) else {}

    def decode_escape(match: re.Match[str]) -> str:
        if not match["code_units"]:
            return short_escapes.get(match["character"], match[0])
        literal = match["code_units"].replace("\\", "").replace("u", "\\u")
        return _UNPRINTABLE.sub(" ", json.loads(f'"{literal}"'))

    return _ESCAPE.sub(decode_escape, text)
