"""Reports which extra to install when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from memory_engine.core.errors import MemoryEngineError


class MissingExtraError(MemoryEngineError, ImportError):
    """A feature was used without its optional dependencies."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Re-raise `ModuleNotFoundError` as a `MissingExtraError` with the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This feature needs {error.name}, from the {extra!r} extra. "
            f'In your clone of memory-engine, run: pip install ".[{extra}]"'
        ) from None
