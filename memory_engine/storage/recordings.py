"""Debug recordings of contexts, stored by tenant, user and session so that `forget` can delete them."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from memory_engine.storage.permissions import PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE, restrict_permissions


class RecordingStore:
    """JSON files under `store_directory/debug`. Every method is a no-op for an in-memory store."""

    def __init__(self, store_directory: Path | None) -> None:
        self._root = store_directory / "debug" if store_directory else None
        if self._root:
            restrict_permissions(self._root)

    def write_recording(self, ids: tuple[str, str, str], trace_id: str, recording: Mapping[str, Any]) -> None:
        """Write `recording` to a new file for `ids`, which is `(tenant, user, session)`."""
        if directory := self._get_directory(*ids):
            # `mkdir(parents=True)` would apply the mode to the last directory only.
            for ancestor in (*reversed(directory.parents[: len(ids) + 1]), directory):
                ancestor.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
            path = directory / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{trace_id}.json"
            path.touch(PRIVATE_FILE_MODE)
            path.write_text(json.dumps(recording, ensure_ascii=False, indent=1), "utf-8")

    def read_recordings(self, *ids: str) -> list[dict[str, Any]]:
        """Return the recordings of a session, oldest first."""
        directory = self._get_directory(*ids)
        return (
            [json.loads(file.read_bytes()) for file in sorted(directory.glob("*.json"))] if directory else []
        )

    def delete_recordings(self, *ids: str) -> None:
        """Delete the recordings of the tenant, user or session that `ids` identifies."""
        if (directory := self._get_directory(*ids)) and directory.exists():
            shutil.rmtree(directory)

    def _get_directory(self, *ids: str) -> Path | None:
        """Return the directory for `ids`.

        Ids are hashed, because they may contain any character and file systems may be case-insensitive.
        """
        return self._root and self._root.joinpath(
            *(hashlib.sha256(identifier.encode()).hexdigest()[:24] for identifier in ids)
        )
