"""Chroma clients: embedded in one process that locks the directory, or connected to a shared server."""

import json
import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from memory_engine.core.errors import ChromaError
from memory_engine.core.settings import Settings
from memory_engine.core.timeout import call_with_timeout
from memory_engine.index.hnsw_files import HnswFileScrubber
from memory_engine.storage.permissions import PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE, restrict_permissions

_MIN_BACKOFF_SECONDS = 2.0
_BACKOFF_FACTOR = 5  # Backoff per second of the failed call, which bounds the time lost to a hung server.

# Chroma's threads do not survive a fork, and a child of a process that started them cannot start new ones.
_chroma_process_ids: set[int] = set()


class ChromaClient(Protocol):
    max_results: int
    """The largest number of records that one read may request."""

    def try_acquire(self) -> bool:
        """Try to acquire access to Chroma, and return whether this process has it."""

    def call[T](self, action: Callable[[Any], T]) -> T:
        """Return the result of `action(chromadb_client)`. Raise `ChromaError` on any failure."""

    def delete_local_files(self) -> None:
        """Delete the Chroma files that this process owns."""

    def close(self) -> None:
        """Close the chromadb client and release the access."""


def _build_chroma_settings(**values: object) -> Any:
    """Return Chroma settings with telemetry off. `model_construct` skips `./.env` and the environment."""
    from chromadb.config import Settings as ChromaSettings

    return ChromaSettings.model_construct(anonymized_telemetry=False, **values)  # type: ignore[arg-type]


def _convert_errors[T](action: Callable[[], T]) -> T:
    """Return `action()`, and convert any error to `ChromaError`."""
    try:
        return action()
    except KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # A panic in Chroma's Rust core is not an `Exception`.
        raise ChromaError(f"Chroma failed with {type(error).__name__}: {str(error)[:200]}") from error


class EmbeddedChromaClient:
    """Runs Chroma in this process.

    Concurrent processes corrupt the directory, so the first user holds a file lock until `close`.
    """

    max_results = 5000

    def __init__(self, directory: Path) -> None:
        restrict_permissions(directory, directory.with_suffix(".seal"))
        self._directory = directory
        self._fingerprint_path = directory.with_suffix(".seal")
        self._staging_root = directory.with_suffix(".next")
        self._file_lock = FileLock(directory.with_suffix(".lock"), mode=PRIVATE_FILE_MODE, thread_local=False)
        self._scrubber = HnswFileScrubber(directory)
        self._lock = threading.RLock()
        self._client: Any = None
        self._is_closed = False

    def try_acquire(self) -> bool:
        with self._lock:
            if not self._file_lock.is_locked and not self._is_closed and _chroma_process_ids <= {os.getpid()}:
                with suppress(Timeout, PermissionError):  # another user's process may own the directory
                    self._file_lock.acquire(blocking=False)
            return self._file_lock.is_locked

    def call[T](self, action: Callable[[Any], T]) -> T:
        with self._lock:
            if not self.try_acquire():
                raise ChromaError(f"Chroma directory {str(self._directory)!r} is locked by another process")
            try:
                result = _convert_errors(lambda: action(self._get_client()))
                _convert_errors(self._scrubber.scrub_new_segments)  # A read can also create segment files.
                return result
            except ChromaError:
                self.delete_local_files()  # The files may be corrupt, so `close` must not fingerprint them.
                raise

    def delete_local_files(self) -> None:
        with self._lock:
            self._close_client()
            shutil.rmtree(self._directory, ignore_errors=True)

    def open_staging(self) -> EmbeddedChromaClient:
        """Return a client on a new, empty directory for `replace_with_staging`."""
        self.delete_staging()
        self._staging_root.mkdir(PRIVATE_DIRECTORY_MODE)
        return EmbeddedChromaClient(self._staging_root / self._directory.name)

    def replace_with_staging(self, staging: EmbeddedChromaClient) -> None:
        """Close `staging` and move its files into this client's directory. An interruption causes a rebuild."""
        staging.close()
        with self._lock:
            self.delete_local_files()
            _convert_errors(lambda: staging._directory.rename(self._directory))
            _convert_errors(lambda: staging._fingerprint_path.replace(self._fingerprint_path))
        self.delete_staging()

    def delete_staging(self) -> None:
        """Delete the staging directory, if it exists."""
        shutil.rmtree(self._staging_root, ignore_errors=True)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._client is not None:
                self._close_client()
                with suppress(OSError):
                    self._fingerprint_path.touch(PRIVATE_FILE_MODE)
                    self._fingerprint_path.write_text(self._compute_fingerprint())
            self._file_lock.release(force=True)

    def _get_client(self) -> Any:
        if self._client is not None and not (self._directory / "chroma.sqlite3").exists():
            self.delete_local_files()
        if self._client is None:
            import chromadb

            # Chroma does not save atomically, and corrupt files can crash the process that reads them.
            # Open them only if they match the fingerprint that the last `close` wrote.
            if (
                not self._fingerprint_path.exists()
                or self._fingerprint_path.read_bytes() != self._compute_fingerprint().encode()
            ):
                self.delete_local_files()
            self._fingerprint_path.unlink(missing_ok=True)
            _chroma_process_ids.add(os.getpid())
            self._directory.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)
            self._client = chromadb.PersistentClient(self._directory, _build_chroma_settings())
            restrict_permissions(*self._directory.iterdir())
        return self._client

    def _close_client(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(ChromaError):
                _convert_errors(client.close)

    def _compute_fingerprint(self) -> str:
        """Return the name, size and modification time of every file, as JSON."""
        files = sorted(
            (file.parts[-2:], file.stat()) for file in self._directory.rglob("*") if file.is_file()
        )
        return json.dumps([(name, stat.st_size, stat.st_mtime_ns) for name, stat in files])


class HttpChromaClient:
    """Connects to a Chroma server, with a timeout on each call and a backoff after a failure."""

    max_results = 300  # the quota of Chroma Cloud

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: Any = None
        self._retry_at = 0.0

    def try_acquire(self) -> bool:
        return True

    def call[T](self, action: Callable[[Any], T]) -> T:
        if time.monotonic() < self._retry_at:
            raise ChromaError("the Chroma server call was skipped during the backoff after a failure")
        import chromadb  # noqa: F401 - a slow import must not count against the timeout

        started_at = time.monotonic()
        try:
            # Chroma's HTTP client has no timeout, and makes its first requests before one can be set.
            return _convert_errors(
                lambda: call_with_timeout(self._settings.server_timeout, lambda: action(self._get_client()))
            )
        except ChromaError:
            now = time.monotonic()
            self._retry_at = now + max(_MIN_BACKOFF_SECONDS, _BACKOFF_FACTOR * (now - started_at))
            raise

    def delete_local_files(self) -> None:
        """Do nothing: the server owns its files."""

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    def _get_client(self) -> Any:
        if self._client is None:
            import chromadb

            settings = self._settings
            self._client = chromadb.HttpClient(
                str(settings.chroma_url),
                headers={name: value.get_secret_value() for name, value in settings.chroma_headers.items()},
                settings=_build_chroma_settings(),
                tenant=settings.chroma_tenant,
                database=settings.chroma_database,
            )
            # Ends a timed-out call, which releases its thread and socket.
            self._client._server._session.timeout = settings.server_timeout
        return self._client
