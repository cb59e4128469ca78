"""Validation of the ZIP packages that DOCX, PPTX and XLSX files are."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from zipfile import ZipFile

from memory_engine.core.errors import InputError
from memory_engine.core.validation import check_size

MAX_UNCOMPRESSED_BYTES = 30_000_000  # of XML that is parsed into a tree; media is never decompressed
_MAX_PART_COUNT = 20_000
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"


def read_package(data: bytes, name: str, max_bytes: int = MAX_UNCOMPRESSED_BYTES) -> dict[str, bytes]:
    """Return the parts of a package by path. Parts that are not XML, such as images, are empty."""
    if data.startswith(_OLE_SIGNATURE):
        raise InputError(
            f"{name}: the file is encrypted, or in the format of Office 2003. Save it again with no password."
        )
    with ZipFile(BytesIO(data)) as archive:
        check_size(name, len(archive.infolist()), _MAX_PART_COUNT, "parts", "Split the file.")
        members = [member for member in archive.infolist() if member.filename.endswith((".xml", ".rels"))]
        byte_count = sum(member.file_size for member in members)
        check_size(name, byte_count, max_bytes, "bytes of uncompressed XML", "Split the file.")
        parts = dict.fromkeys(archive.namelist(), b"")
        for member in members:
            with archive.open(member) as file:
                parts[member.filename] = xml = file.read(member.file_size)
            if any("<!DOCTYPE".encode(encoding) in xml for encoding in ("utf-8", "utf-16-le", "utf-16-be")):
                raise InputError(
                    f"{name}: {member.filename} has a DOCTYPE, which Office files must not have."
                )
    return parts


def write_package(parts: dict[str, bytes]) -> BytesIO:
    """Return an uncompressed package of `parts`, for a library to open."""
    file = BytesIO()
    with ZipFile(file, "w") as archive:
        for path, content in parts.items():
            archive.writestr(path, content)
    return file


@contextmanager
def convert_package_errors(name: str, description: str) -> Iterator[None]:
    """Raise `InputError` for a file that is not a valid `description`, such as "Word document"."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and extensions
            yield
    except InputError:
        raise
    except Exception as error:  # these libraries report corrupt input with arbitrary built-in exceptions
        raise InputError(f"{name}: the file is damaged or is not a {description}. Save it again.") from error
