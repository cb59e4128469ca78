"""Removal of uninitialized process memory from Chroma's HNSW files.

Chroma 1.5 creates a segment's files by writing buffers that it allocated but did not initialize. They can
contain anything that the process freed earlier, including deleted vectors and text.
"""

import struct
from pathlib import Path

from memory_engine.storage.permissions import restrict_permissions

_HEADER_PREFIX = struct.Struct("=IQQQ")  # format version, level 0 offset, capacity, element count
_SUPPORTED_FORMAT_VERSION = 1
_BUFFER_FILE_NAMES = ("data_level0.bin", "length.bin")


class HnswFileScrubber:
    """Overwrites the buffer files of empty segments in the Chroma directory `directory` with zeros."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._checked_mtimes: dict[Path, int] = {}

    def scrub_new_segments(self) -> None:
        """Scrub the segments whose header changed since the last call, and restrict their permissions.

        Chroma must be idle.
        """
        mtimes = {path: path.stat().st_mtime_ns for path in self._directory.glob("*/header.bin")}
        for header_path, _ in mtimes.items() - self._checked_mtimes.items():
            restrict_permissions(header_path.parent, *header_path.parent.iterdir())
            version, _, _, element_count = _HEADER_PREFIX.unpack_from(header_path.read_bytes())
            # Later saves write only initialized elements, so one pass over the empty segment is enough.
            if version == _SUPPORTED_FORMAT_VERSION and element_count == 0:
                for name in _BUFFER_FILE_NAMES:
                    path = header_path.with_name(name)
                    with path.open("r+b") as file:
                        file.write(bytes(path.stat().st_size))
        self._checked_mtimes = mtimes
