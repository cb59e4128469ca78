"""Reading of data set and report files, which may be gzipped."""

import gzip
import io
import zlib
from collections.abc import Generator
from pathlib import Path
from typing import Any

from memory_engine.core.errors import InputError
from memory_engine.documents.decoding import decode_text, open_text
from memory_engine.documents.json_records import read_json_records

_GZIP_MAGIC = b"\x1f\x8b"


def read_text(path: Path) -> str:
    """Return the decoded text of `path`."""
    return decode_text(_read_bytes(path), name=str(path))


def read_records(path: Path) -> Generator[tuple[str, dict[str, Any]]]:
    """Yield each object of a JSON or JSON Lines file with its location, or raise `InputError`."""
    with open_text(io.BytesIO(_read_bytes(path)), name=str(path)) as text:
        for location, value in read_json_records(str(path), text):
            if isinstance(value, list):
                records = {f"{location}, item {number}": item for number, item in enumerate(value, 1)}
            else:
                records = {location: value}
            for record_location, record in records.items():
                if not isinstance(record, dict):
                    raise InputError(
                        f"{record_location}: expected a JSON object, got {type(record).__name__}."
                    )
                yield record_location, record


def _read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is corrupt or truncated ({error}).") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
