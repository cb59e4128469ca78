"""The progress and result of an import."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from memory_engine import InputError

MAX_PROBLEMS = 1000
MALFORMED = "malformed"


class AmbiguousFileError(Exception):
    """The file can be read in several ways. Unlike a malformed record, this aborts the file."""


@dataclass(slots=True)
class ImportReport:
    """Counts of committed data. `sessions` counts the sessions that gained a message."""

    messages: int = 0
    sessions: int = 0
    documents: int = 0
    facts: int = 0
    already_stored: int = 0
    replaced: int = 0
    """The number of messages moved to their session's archive, because they are on an abandoned branch."""
    skipped: Counter[str] = field(default_factory=Counter)
    """The number of skipped records, by reason."""
    problems: list[str] = field(default_factory=list)
    """The location and error of the first `MAX_PROBLEMS` malformed records."""
    notes: Counter[str] = field(default_factory=Counter)
    """The assumptions that the import made, with their counts."""
    bytes_read: int = 0
    bytes_total: int = 0

    def add_problem(self, location: str, error: object) -> None:
        """Count a malformed record, and list it unless `problems` has reached `MAX_PROBLEMS`."""
        self.skipped[MALFORMED] += 1
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(f"{location}: {error}")

    @contextmanager
    def catch_record_error(self, location: str) -> Iterator[None]:
        """Suppress an `InputError` in the block, and report the record at `location` as malformed."""
        try:
            yield
        except InputError as error:
            self.add_problem(location, error)
