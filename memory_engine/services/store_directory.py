"""Resolving and creating the directory of a store."""

import os
from pathlib import Path

from memory_engine.core.errors import InputError, StoreError
from memory_engine.core.settings import Settings
from memory_engine.storage.database import DATABASE_FILENAME

IN_MEMORY_PATH = ":memory:"


def contains_store(path: str | os.PathLike[str]) -> bool:
    """Return whether the directory `path` contains a store's database file."""
    return Path(path, DATABASE_FILENAME).expanduser().is_file()


def resolve_store_directory(path: str | os.PathLike[str], settings: Settings) -> Path | None:
    """Return the absolute directory for `path`, or None for an in-memory store."""
    if os.fspath(path) != IN_MEMORY_PATH:
        # With PostgreSQL the directory contains only debug recordings, and is created with the first one.
        return Path(path).expanduser().resolve() if settings.database_url else prepare_store_directory(path)
    for field in ("database_url", "chroma_url", "debug"):
        if getattr(settings, field):
            raise InputError(f"{field}: cannot be used with ':memory:'. Unset {field}, or pass a directory.")
    return None


def prepare_store_directory(path: str | os.PathLike[str]) -> Path:
    """Create `path` if necessary, check that a store would overwrite nothing in it, and return it resolved."""
    if not os.fspath(path):
        raise InputError("path: must not be empty. Pass a directory, or ':memory:'.")
    directory = Path(path).expanduser().resolve()  # Chroma must not open one directory under two paths
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"{path}: cannot be used as the store directory: {error.strerror}.") from error
    conflicts = [name for name in ("chroma", "debug") if (directory / name).exists()]
    if conflicts and not contains_store(directory):
        raise StoreError(
            f"{path}: is not a store, and its {conflicts[0]!r} directory would be overwritten. "
            "Use another directory."
        )
    return directory
