"""Batched writing of imported messages."""

from collections.abc import Callable, Sequence
from itertools import batched

from memory_engine import InputError, Session
from memory_engine.importers.conversation import SourceMessage
from memory_engine.importers.report import ImportReport

BATCH_SIZE = 1000


class BatchWriter:
    def __init__(self, report: ImportReport, timezone: str | None, on_batch: Callable[[], None]) -> None:
        self._report = report
        self._timezone = timezone
        self._on_batch = on_batch
        self._updated_sessions: set[str] = set()

    def write_messages(self, session: Session, entries: Sequence[SourceMessage]) -> None:
        for batch in batched(entries, BATCH_SIZE, strict=False):
            self._write_batch(session, batch)
            self._on_batch()

    def _write_batch(self, session: Session, entries: Sequence[SourceMessage]) -> None:
        """Add `entries` atomically. A rejected batch is bisected to isolate the invalid messages."""
        messages = [entry.message for entry in entries]
        try:
            added = session.add(messages, timezone=self._timezone, keep_turns=True)
        except InputError as error:
            if len(entries) == 1:
                self._report.add_problem(entries[0].location, str(error).replace("messages[0]", "message"))
            else:
                self._write_batch(session, entries[: len(entries) // 2])
                self._write_batch(session, entries[len(entries) // 2 :])
            return
        self._report.messages += len(added.new)
        self._report.already_stored += len(added) - len(added.new)
        if added.new:
            self._updated_sessions.add(repr(session))
            self._report.sessions = len(self._updated_sessions)
