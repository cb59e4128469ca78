"""Token counters: the default one on the bundled vocabulary, and those that `Settings.tokenizer` names."""

import math
import re
from collections.abc import Callable
from pathlib import Path

import tiktoken

from memory_engine.core.errors import ModelError
from memory_engine.models.hub import download_file
from memory_engine.models.vocabulary import encode_text

type TokenCounter = Callable[[str], int]

_MARGIN_PERCENT = 5
_MAX_CACHED_LINES = 16_384
_MAX_CACHED_LINE_CHARS = 2000
# No token spans such a line break, so the counts of the lines add up to the count of the text.
_TOKEN_BOUNDARY = re.compile(r"\n(?=[^\s/]|\Z)")

# Keyed by hash, so that the cache holds no text. Prompt assembly counts the same lines many times.
_token_count_by_hash: dict[int, int] = {}


def count_tokens(text: str) -> int:
    """Return the token count of `text` in the bundled vocabulary, plus a margin of 5%, rounded up."""
    *lines, remainder = _TOKEN_BOUNDARY.split(text)
    token_count = len(encode_text(remainder)) if remainder else 0
    for line in lines:
        token_count += _token_count_by_hash.get(hash(line)) or _count_line_tokens(line)
    return math.ceil(token_count * (100 + _MARGIN_PERCENT) / 100)


def _count_line_tokens(line: str) -> int:
    """Return the token count of `line` with its line break, and cache it unless `line` is long."""
    token_count = len(encode_text(f"{line}\n"))
    if len(line) <= _MAX_CACHED_LINE_CHARS:
        if len(_token_count_by_hash) >= _MAX_CACHED_LINES:
            _token_count_by_hash.clear()
        _token_count_by_hash[hash(line)] = token_count
    return token_count


def load_counter(name: str | None) -> TokenCounter:
    """Return the counter for `tiktoken:ENCODING`, a hub model name, a `tokenizer.json` path, or None.

    Raises:
        ModelError: The tokenizer cannot be downloaded or loaded.
    """
    if not name:
        return count_tokens
    try:
        if name.startswith("tiktoken:"):
            return _load_tiktoken_counter(name.removeprefix("tiktoken:"))
        return _load_hugging_face_counter(name)
    except Exception as error:
        raise ModelError(f"cannot load the tokenizer {name!r}: {error}") from error


def _load_tiktoken_counter(encoding_name: str) -> TokenCounter:
    encode = tiktoken.get_encoding(encoding_name).encode_ordinary
    return lambda text: len(encode(text))


def _load_hugging_face_counter(name: str) -> TokenCounter:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(name if Path(name).is_file() else download_file(name, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # "<|endoftext|>" in a message is ordinary text
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False).ids)
