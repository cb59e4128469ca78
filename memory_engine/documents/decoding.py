"""Text decoding, with the encoding detected by chardet."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TextIO

import chardet

from memory_engine.core.errors import InputError

# The usual encodings, with a weight for chardet's confidence, so that rare ones do not win on a few bytes.
_PRIORS = {
    **dict.fromkeys("utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 gb18030 cp1252".split(), 1.0),
    **dict.fromkeys("big5hkscs cp932 cp949 cp1250 cp1251".split(), 0.9),
    **dict.fromkeys("euc_jis_2004 cp874 cp1253 cp1254 cp1255 cp1256 cp1257 iso8859-2".split(), 0.6),
    "koi8-r": 0.3,  # it decodes any two Chinese characters as a word
}
_HINT = "If it is text, save it as UTF-8 or set the `encoding` option (--encoding), such as gbk or big5."
_MIN_UTF8_RATIO = 5  # of non-ASCII characters to decoding errors
_WINDOW_BYTES = 256 * 1024
_NON_ASCII_WORD = re.compile(rb"[0-~]{0,8}(?:[\x80-\xff][0-~]{0,8})+")


def decode_text(data: bytes, *, name: str, encoding: str | None = None) -> str:
    """Return the text of `data` with LF line endings and no BOM. `name` identifies the file in errors."""
    with open_text(io.BytesIO(data), name=name, encoding=encoding) as file:
        text = file.read()
    if "\0" in text:
        raise InputError(f"{name}: the file holds NUL characters, so it seems to be binary. {_HINT}")
    return text


@contextmanager
def open_text(file: IO[bytes], *, name: str, encoding: str | None = None) -> Iterator[TextIO]:
    """Open the seekable `file` as a text stream, which is decoded as by `decode_text`."""
    encoding = encoding or _detect_encoding(_read_sample(file))
    if encoding is None:
        raise InputError(f"{name}: the file is binary, or its encoding was not recognized. {_HINT}")
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding)
    except LookupError:
        raise InputError(f"{name}: {encoding!r} is not a known text encoding. {_HINT}") from None
    try:
        if text.read(1) != "\ufeff":
            text.seek(0)
        yield text
    except UnicodeDecodeError as error:
        offset = file.tell() - len(error.object) + error.start
        raise InputError(f"{name}: byte {offset:,} is not valid {encoding}. {_HINT}") from None


def _detect_encoding(sample: bytes) -> str | None:
    # chardet rules out UTF-8 for one invalid byte, and any other encoding would garble the rest of the file.
    text = sample.decode(errors="replace")
    if len(text) - len(text.encode("ascii", "ignore")) > _MIN_UTF8_RATIO * text.count("\ufffd") > 0:
        return "utf-8"
    candidates = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_PRIORS, compat_names=False
    )
    return max(candidates, key=lambda item: item["confidence"] * _PRIORS.get(item["encoding"] or "", 1))[
        "encoding"
    ]


def _read_sample(file: IO[bytes]) -> bytes:
    """Return the first words with non-ASCII bytes. The ASCII text around them would dominate detection."""
    window = file.read(_WINDOW_BYTES)
    if b"\0" in window or window.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return window
    while window and window.isascii():
        window = file.read(_WINDOW_BYTES)
    return b" ".join(_NON_ASCII_WORD.findall(window + file.read(_WINDOW_BYTES)))
