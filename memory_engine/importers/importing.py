"""Import of chat files, with the format detected from the content."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from memory_engine import InputError, Memory
from memory_engine.core.times import parse_timezone
from memory_engine.documents.decoding import open_text
from memory_engine.documents.json_records import read_json_records
from memory_engine.importers import archives
from memory_engine.importers.chatgpt import parse_chatgpt_conversation
from memory_engine.importers.claude import parse_claude_conversation
from memory_engine.importers.claude_code import is_transcript_record, parse_transcript
from memory_engine.importers.conversation import Conversation
from memory_engine.importers.fields import ColumnMapping
from memory_engine.importers.json_wrappers import unwrap_records
from memory_engine.importers.logs import LogReader
from memory_engine.importers.manifest import build_manifest_error, expand_manifest, is_manifest
from memory_engine.importers.merging import ConversationMerger
from memory_engine.importers.report import AmbiguousFileError, ImportReport
from memory_engine.importers.restoring import ExportRestorer, is_export
from memory_engine.importers.tables import TableReader
from memory_engine.importers.timestamps import DateOrder, TimestampParser
from memory_engine.importers.writing import BatchWriter

type PathLike = str | os.PathLike[str]
type Records = Iterator[tuple[str, Any]]

_MAX_LEADING_RECORDS = 100  # a transcript may start with titles and snapshots
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{"\d])')


def import_files(
    memory: Memory,
    paths: PathLike | Iterable[PathLike],
    *,
    tenant: str | None = None,
    user: str | None = None,
    session: str | None = None,
    columns: Mapping[str, str] | None = None,
    roles: Mapping[str, str] | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    encoding: str | None = None,
    on_progress: Callable[[ImportReport], None] = lambda report: None,
) -> ImportReport:
    """Store the new messages from chat exports, chat logs and memory-engine exports.

    Messages are searchable as soon as they are stored. A malformed record is skipped and listed in the
    report.

    Args:
        memory: The destination store.
        paths: One or more JSON, JSON Lines, CSV, TSV, XLSX, zip or gzip files.
        tenant: The destination tenant. Defaults to the one in a memory-engine export, else "default".
        user: The destination user, with the same default as `tenant`.
        session: The session id for a conversation that has no name.
        columns: The column name for each field, such as `{"content": "body"}`.
        roles: The role for each speaker label, such as `{"Mia": "assistant"}`.
        timezone: The time zone of timestamps without an offset.
        date_order: "dmy", "mdy" or "ymd", for ambiguous dates.
        encoding: The text encoding. Detected by default.
        on_progress: Called with the current report as the import advances.

    Returns:
        The counts of stored and skipped records.

    Raises:
        InputError: An argument is invalid or a file cannot be read. Messages stored before the error are
            kept, and a second run skips them.
    """
    files = [part for file in validate_file_paths(paths) for part in expand_manifest(file)]
    if timezone is not None:
        parse_timezone(timezone)
    owner = memory.tenant("default" if tenant is None else tenant).user("default" if user is None else user)
    report = ImportReport(bytes_total=sum(file.stat().st_size for file in files))
    column_mapping = ColumnMapping(columns or {}, roles or {})
    writer = BatchWriter(report, timezone, lambda: on_progress(report))
    merger = ConversationMerger(owner, report, writer.write_messages)
    on_progress(report)
    for name, records in _FileReader(column_mapping, encoding, report, on_progress).read_files(files):
        if (first_record := next(records, None)) is None:
            report.notes[f"{name}: it holds no records"] += 1
        elif is_export(first_record[1]):
            ExportRestorer(memory, tenant, user, report, writer).restore(name, chain([first_record], records))
        elif is_manifest(first_record[1]):
            raise build_manifest_error(name)
        else:
            merger.start_file()
            with closing(LogReader(column_mapping, TimestampParser(date_order), report)) as log_reader:
                for conversation in _parse_conversations(chain([first_record], records), log_reader, report):
                    with report.catch_record_error(conversation.location):
                        merger.merge(conversation, session)
    return report


def validate_file_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return `paths` as a list, or raise `InputError` if one is not a regular file."""
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    for file in files:
        if not file.is_file():
            reason = (
                "expected a file, got a directory or a pipe" if file.exists() else "there is no such file"
            )
            raise InputError(f"{file}: {reason}.")
    return files


def _parse_conversations(
    records: Records, log_reader: LogReader, report: ImportReport
) -> Iterator[Conversation]:
    """Parse each record by its format, then yield the conversations of buffered standalone messages."""
    leading_records = _read_leading_records(records)
    records = chain(leading_records, records)
    if any(is_transcript_record(record) for _, record in leading_records):
        yield from parse_transcript(records, report)
        return
    try:
        for location, record in records:
            conversation = None
            with report.catch_record_error(location):
                match record:
                    case {"mapping": _} if "role" not in record:
                        conversation = parse_chatgpt_conversation(location, record, report)
                    case {"chat_messages": _}:
                        conversation = parse_claude_conversation(location, record, report)
                    case _:
                        conversation = log_reader.parse_record(location, record)
            if conversation:
                yield conversation
        yield from log_reader.iter_buffered_conversations()
    except AmbiguousFileError as error:
        raise InputError(str(error)) from None


def _read_leading_records(records: Records) -> list[tuple[str, Any]]:
    """Consume and return the records that determine the format: up to the first that is not a bare event."""
    leading_records = []
    for location, record in islice(records, _MAX_LEADING_RECORDS):
        leading_records.append((location, record))
        if not isinstance(record, dict) or "type" not in record or record.keys() & {"uuid", "role"}:
            break
    return leading_records


class _FileReader:
    """Splits files into records, and tracks progress in `ImportReport.bytes_read`."""

    def __init__(
        self,
        column_mapping: ColumnMapping,
        encoding: str | None,
        report: ImportReport,
        on_progress: Callable[[ImportReport], None],
    ) -> None:
        self._table_reader = TableReader(column_mapping, report)
        self._encoding = encoding
        self._report = report
        self._on_progress = on_progress

    def read_files(self, paths: list[Path]) -> Iterator[tuple[str, Records]]:
        for path in paths:
            start_offset = self._report.bytes_read
            with path.open("rb") as file:
                file_type = archives.detect_file_type(str(path), file)
                for name, member_file in archives.open_members(str(path), file, file_type):
                    records = self._read_records(name, member_file, file_type)
                    yield name, self._track_progress(records, file, start_offset)
            self._report.bytes_read = start_offset + path.stat().st_size

    def _track_progress(self, records: Records, file: IO[bytes], start_offset: int) -> Records:
        for record in records:
            if (position := start_offset + file.tell()) > self._report.bytes_read:
                self._report.bytes_read = position
                self._on_progress(self._report)
            yield record

    def _read_records(self, name: str, file: IO[bytes], file_type: archives.FileType) -> Records:
        with archives.convert_archive_errors(name):
            if file_type == "workbook":
                yield from self._table_reader.read_workbook(name, file)
                return
            with open_text(file, name=name, encoding=self._encoding) as text:
                start, prefix = text.tell(), text.read(4096)
                text.seek(start)
                if not prefix:
                    raise InputError(f"{name}: the file is empty.")
                if _JSON_START.match(prefix):
                    yield from read_json_records(
                        name, text, on_invalid_line=self._report.add_problem, expand_object=unwrap_records
                    )
                else:
                    yield from self._table_reader.read_delimited(name, text)
