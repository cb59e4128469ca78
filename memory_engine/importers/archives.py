"""File type detection, and size-limited reading of zip and gzip archives."""

import gzip
import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Literal, cast

from memory_engine import InputError

MAX_EXPANSION_RATIO = 200
MAX_UNCHECKED_BYTES = 64_000_000
MAX_MEMBERS = 200_000

type FileType = Literal["zip", "gzip", "workbook", "text"]

_CONVERSATIONS_FILENAME = re.compile(r"conversations([-_ ]?\d+)?\.json", re.IGNORECASE)
_CONVERSATIONS_ZIP_FILENAME = re.compile(r"conversations.*\.zip", re.IGNORECASE)
_ZIP_FILENAME = re.compile(r".*\.zip", re.IGNORECASE)
_CHAT_FILENAME = re.compile(r".*\.(json|jsonl|ndjson|csv|tsv)", re.IGNORECASE)
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"


def detect_file_type(name: str, file: IO[bytes]) -> FileType:
    """Return the type of `file` from its magic bytes, and check its member count and a workbook's size."""
    magic = file.read(4)
    file.seek(0)
    if magic == _OLE_MAGIC:
        raise InputError(
            f"{name}: the file is in .xls format or password-protected. Save it as a plain .xlsx or as CSV."
        )
    if magic.startswith(b"\x1f\x8b"):
        return "gzip"
    if magic not in (b"PK\x03\x04", b"PK\x05\x06"):
        return "text"
    with convert_archive_errors(name), zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if len(members) > MAX_MEMBERS:
        raise InputError(
            f"{name}: the archive has {len(members):,} files, over the limit of {MAX_MEMBERS:,}."
        )
    is_workbook = any(member.filename == "xl/workbook.xml" for member in members)
    if is_workbook:
        _check_members(name, members)
    return "workbook" if is_workbook else "zip"


def open_members(name: str, file: IO[bytes], file_type: FileType) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and stream of each chat file in `file`."""
    if file_type == "zip":
        with zipfile.ZipFile(file) as archive:
            yield from _open_zip_members(name, archive)
    elif file_type == "gzip":
        with _BoundedGzip(name, file) as stream:
            yield name, cast(IO[bytes], stream)
    else:
        yield name, file


@contextmanager
def convert_archive_errors(name: str) -> Iterator[None]:
    """Convert zip and gzip errors to an `InputError` that names the file."""
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(
            f"{name}: the archive is truncated or corrupt ({error}). Download it again, or extract it."
        ) from None


def _open_zip_members(name: str, archive: zipfile.ZipFile) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the `conversations*.json` files of `archive` or of the zips in it, else all its chat files.

    The first two cases exclude the account files of a ChatGPT or Claude export.
    """
    if conversation_files := _select_members(archive, _CONVERSATIONS_FILENAME):
        yield from _open_checked_members(name, archive, conversation_files)
        return
    has_nested_export = False
    for nested_member in _open_nested_exports(name, archive):
        has_nested_export = True
        yield nested_member
    if not has_nested_export:
        if not (chat_files := _select_members(archive, _CHAT_FILENAME)):
            raise InputError(
                f"{name}: the archive has no JSON, CSV or TSV file, and no zip with a conversations.json. "
                "Extract it, and import the chat files."
            )
        yield from _open_checked_members(name, archive, chat_files)


def _open_nested_exports(name: str, archive: zipfile.ZipFile) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the `conversations*.json` files of the zips in `archive`. Deeper zips are not opened."""
    members = _select_members(archive, _CONVERSATIONS_ZIP_FILENAME) or _select_members(archive, _ZIP_FILENAME)
    compressed_size, expanded_size = sum(member.compress_size for member in members), 0
    for nested_name, stream in _open_checked_members(name, archive, members):
        # A zip is read by seeking, which decompresses a member again each time.
        with tempfile.TemporaryFile() as copy, convert_archive_errors(nested_name):
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            if detect_file_type(nested_name, copy) != "zip":
                continue
            with zipfile.ZipFile(copy) as nested_archive:
                conversation_files = _select_members(nested_archive, _CONVERSATIONS_FILENAME)
                expanded_size += sum(member.file_size for member in conversation_files)
                _check_expansion(name, expanded_size, compressed_size)
                yield from _open_checked_members(nested_name, nested_archive, conversation_files)


def _select_members(archive: zipfile.ZipFile, pattern: re.Pattern[str]) -> list[zipfile.ZipInfo]:
    """Return the members whose base name matches `pattern`, except hidden ones, sorted by path."""
    members = [
        member
        for member in archive.infolist()
        if "/." not in f"/{member.filename}" and pattern.fullmatch(PurePosixPath(member.filename).name)
    ]
    return sorted(members, key=lambda member: member.filename)


def _open_checked_members(
    name: str, archive: zipfile.ZipFile, members: list[zipfile.ZipInfo]
) -> Iterator[tuple[str, IO[bytes]]]:
    _check_members(name, members)
    for member in members:
        with convert_archive_errors(name), archive.open(member) as stream:
            yield f"{name}/{member.filename}", stream


def _check_members(name: str, members: list[zipfile.ZipInfo]) -> None:
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{name}: the archive has a password. Extract it, and import its files.")
    _check_expansion(
        name, sum(member.file_size for member in members), sum(member.compress_size for member in members)
    )


def _check_expansion(name: str, size: int, compressed_size: int) -> None:
    if size > max(MAX_UNCHECKED_BYTES, MAX_EXPANSION_RATIO * compressed_size):
        raise InputError(
            f"{name}: the archive expands to over {MAX_EXPANSION_RATIO} times its size, which is the limit. "
            "If you trust it, extract it and import its files."
        )


class _BoundedGzip(gzip.GzipFile):
    """A gzip stream that checks the expansion ratio on each read, since the stored size is unreliable."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        super().__init__(fileobj=file, mode="rb")
        self._name, self._file = name, file

    def read(self, size: int | None = -1) -> bytes:
        _check_expansion(self._name, self.tell(), self._file.tell())
        return super().read(size)

    def read1(self, size: int = io.DEFAULT_BUFFER_SIZE) -> bytes:
        return self.read(size)
