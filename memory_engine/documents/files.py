"""Selection of a document reader by file suffix. Each reader is imported on first use."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from memory_engine.core.errors import InputError
from memory_engine.core.extras import MissingExtraError, require_extra
from memory_engine.core.validation import MAX_DOCUMENT_CHARS, check_size
from memory_engine.documents.outline import NoContentError, Outline

READER_VERSION = 2
"""Increment this when any reader's output changes, so that the next sync reads every file again."""

MAX_TEXT_FILE_BYTES = 20_000_000
MAX_RST_FILE_BYTES = 2_000_000  # docutils is much slower than the other parsers
MAX_BINARY_FILE_BYTES = 200_000_000  # mostly images


class _Format(NamedTuple):
    """The reader of a format is the function `read_NAME` in the module `NAME`."""

    name: str
    max_bytes: int
    is_text: bool


_FORMATS = {
    suffix: document_format
    for suffixes, document_format in {
        ".md .markdown .txt .text": _Format("markdown", MAX_TEXT_FILE_BYTES, True),
        ".mdx": _Format("mdx", MAX_TEXT_FILE_BYTES, True),
        ".html .htm .xhtml": _Format("html", MAX_TEXT_FILE_BYTES, True),
        ".rst .rest": _Format("rst", MAX_RST_FILE_BYTES, True),
        ".csv .tsv": _Format("csv", MAX_TEXT_FILE_BYTES, True),
        ".pdf": _Format("pdf", MAX_BINARY_FILE_BYTES, False),
        ".docx": _Format("docx", MAX_BINARY_FILE_BYTES, False),
        ".pptx": _Format("pptx", MAX_BINARY_FILE_BYTES, False),
        ".xlsx .xlsm": _Format("xlsx", MAX_BINARY_FILE_BYTES, False),
    }.items()
    for suffix in suffixes.split()
}
SUPPORTED_SUFFIXES = frozenset(_FORMATS)
_TEXT_FORMATS = {item.name: item for item in _FORMATS.values() if item.is_text}
_TRAILING_SPACE = re.compile(r"(?m)(?<![ \t])[ \t]++$")


def read_file(path: Path, *, encoding: str | None = None, content: bytes | None = None) -> Outline:
    """Read a file as an outline.

    Args:
        path: The file. Its suffix selects the reader.
        encoding: Overrides detection for text formats.
        content: The file's bytes. If given, `path` is not opened.

    Raises:
        NoContentError: The file is empty, or has only navigation and comments.
        InputError: The file cannot be read.
    """
    name, document_format = str(path), _get_format(path)
    data = _read_bytes(path, document_format.max_bytes) if content is None else content
    check_size(name, len(data), document_format.max_bytes, "bytes", "Split the file.")
    if not data:
        raise NoContentError(f"{name}: the file is empty. Save it again with its content, or omit it.")
    source = _decode_document(data, name, document_format, encoding) if document_format.is_text else data
    outline = _load_reader(document_format, name)(source, name=name)
    if not outline.blocks:
        # The content of an Office file without text can be in its images, so the file is not known to be empty.
        error_type = NoContentError if document_format.is_text or not outline.notes else InputError
        raise error_type(" ".join([f"{name}: the file contains no text.", *outline.notes]))
    char_count = sum(len(block.text) for block in outline.blocks)
    check_size(name, char_count, MAX_DOCUMENT_CHARS, "characters", "Split the file.")
    return outline


def read_text(text: str, format_name: str) -> Outline:
    """Read a string in a text format, such as `markdown` or `html`."""
    if not (document_format := _TEXT_FORMATS.get(format_name)):
        raise InputError(f"format: expected one of {', '.join(_TEXT_FORMATS)}, got {format_name!r}.")
    check_size("text", len(text), document_format.max_bytes, "characters", "Split it into several documents.")
    return _load_reader(document_format, "text")(text, name="text")


def _get_format(path: PurePath) -> _Format:
    if (suffix := path.suffix.lower()) not in _FORMATS:
        raise InputError(
            f"{path}: the file type {suffix!r} is not supported. Save it as {', '.join(sorted(_FORMATS))}."
        )
    return _FORMATS[suffix]


def _load_reader(document_format: _Format, name: str) -> Callable[..., Outline]:
    try:
        with require_extra("documents"):
            module: Any = import_module(f"memory_engine.documents.{document_format.name}")
    except MissingExtraError as error:  # as an InputError, it fails only this file in a directory sync
        raise InputError(f"{name}: {error}") from None
    reader: Callable[..., Outline] = getattr(module, f"read_{document_format.name}")
    return reader


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if not path.is_file():
            raise InputError(f"{path}: there is no such file. Check the path.")
        check_size(str(path), path.stat().st_size, max_bytes, "bytes", "Split the file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path and its permissions.") from None


def _decode_document(data: bytes, name: str, document_format: _Format, encoding: str | None) -> str:
    from memory_engine.documents.decoding import decode_text

    if data.startswith(b"%PDF-"):  # a PDF can decode as valid text
        raise InputError(f"{name}: the file is a PDF, not text. Rename it to end in .pdf.")
    text = decode_text(data, name=name, encoding=encoding)
    # Editors insert no-break spaces, and one after "#" or "1." would invalidate the heading or list marker.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    return text if document_format.name == "csv" else _TRAILING_SPACE.sub("", text)
