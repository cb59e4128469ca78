"""The commands that move data into a store and out of it."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from memory_engine import InputError
from memory_engine.cli import options
from memory_engine.cli.console import (
    create_progress_bar,
    flush_with_progress,
    print_json,
    sanitize_text,
    stderr,
    stdout,
)

if TYPE_CHECKING:
    from memory_engine.importers import ImportReport

commands = Typer()

Column = Annotated[str | None, Option(help="The heading or key.", rich_help_panel="Columns")]

_MAX_PRINTED_PROBLEMS = 20
_INTERRUPTED_EXIT_CODE = 130


class DateOrder(StrEnum):
    dmy = "dmy"
    mdy = "mdy"
    ymd = "ymd"


@commands.command("import")
def import_conversations(
    files: Annotated[list[Path], Argument(help="Chat exports, JSON, JSON Lines, CSV, TSV or Excel files.")],
    store: options.Store = options.DEFAULT_STORE,
    tenant: Annotated[str | None, Option(help="By default the one in our own export, or default.")] = None,
    user: Annotated[str | None, Option(help="By default the one in our own export, or default.")] = None,
    session: Annotated[str | None, Option(help="The name for a conversation that has none.")] = None,
    session_column: Column = None,
    role_column: Column = None,
    content_column: Column = None,
    time_column: Column = None,
    name_column: Column = None,
    id_column: Column = None,
    role: Annotated[list[str] | None, Option(help="What a speaker is, as in Mia=assistant.")] = None,
    timezone: options.Timezone = None,
    date_order: Annotated[DateOrder | None, Option(help="How to read a date such as 03/04/2025.")] = None,
    encoding: Annotated[str | None, Option(help="The files' encoding, such as gbk.")] = None,
    embed: Annotated[bool, Option(help="Embed now, or when the store is next opened.")] = True,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Store what is new in chat files. Exits with 2 if a file or a record is malformed."""
    from memory_engine.importers import ImportReport, import_files
    from memory_engine.importers.importing import validate_file_paths

    columns = {"session": session_column, "role": role_column, "content": content_column}
    columns |= {"time": time_column, "name": name_column, "id": id_column}
    roles, files = dict(map(_parse_role, role or ())), validate_file_paths(files)
    report, progress = ImportReport(), create_progress_bar()
    task = progress.add_task("Importing", total=100)

    def update_progress(latest: ImportReport) -> None:
        nonlocal report
        report = latest
        percent = 100 * report.bytes_read // max(1, report.bytes_total)
        progress.update(task, completed=percent, description=f"{report.messages:,} messages stored")

    with options.open_store(store, config, create=True) as memory:
        try:
            try:
                with progress:
                    import_files(
                        memory,
                        files,
                        tenant=tenant,
                        user=user,
                        session=session,
                        columns={field: name for field, name in columns.items() if name},
                        roles=roles,
                        timezone=timezone,
                        date_order=date_order.value if date_order else None,
                        encoding=encoding,
                        on_progress=update_progress,
                    )
            finally:
                (print_json if as_json else _print_report)(report)
            if embed:
                flush_with_progress(memory)
        except KeyboardInterrupt:
            stderr.print("Stopped. What was stored is searchable, and the same command resumes the import.")
            raise Exit(_INTERRUPTED_EXIT_CODE) from None
    raise Exit(2 if report.problems else 0)


@commands.command()
def export(
    file: Annotated[Path | None, Argument(help="Where to write. By default, standard output.")] = None,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.OptionalTenantId = None,
    user: options.OptionalUserId = None,
    session: options.OptionalSessionId = None,
    all_tenants: Annotated[bool, Option("--all", help="Every tenant of the store.")] = False,
    config: options.Config = None,
) -> None:
    """Write a tenant, a user, a session or the whole store as JSON Lines that import reads."""
    from memory_engine.importers.exporting import export_records, serialize_record, write_export

    if all_tenants and (tenant, user, session) != (None, None, None):
        raise InputError("--all: it covers the whole store. Leave out --tenant, --user and --session.")
    if not all_tenants and tenant is None:
        tenant = "default"
    if session is not None and user is None:
        user = "default"
    with options.open_store(store, config) as memory:
        records = export_records(memory, tenant=tenant, user=user, session=session)
        if file is None or file == Path("-"):
            sys.stdout.buffer.writelines(serialize_record(record).encode() for record in records)
        else:
            counts = write_export(records, file)
            written = ", ".join(_format_count(counts[kind], kind) for kind in ("message", "document", "fact"))
            stdout.print(sanitize_text(f"Wrote {written} to {file}."))


@commands.command()
def backup(
    output_directory: Annotated[Path, Argument(help="A new directory, which will open as a store.")],
    store: options.Store = options.DEFAULT_STORE,
    config: options.Config = None,
) -> None:
    """Copy a consistent snapshot of a store, even while other processes write to it."""
    with options.open_store(store, config) as memory:
        memory.backup(output_directory)
    stdout.print(sanitize_text(f"Backed up to {output_directory}."))


def _parse_role(assignment: str) -> tuple[str, str]:
    speaker, _, role = assignment.rpartition("=")
    if not speaker:
        raise InputError(f"--role: expected a speaker and a role, as in Mia=assistant, got {assignment!r}.")
    return speaker, role


def _print_report(report: ImportReport) -> None:
    stored = [f"{_format_count(report.messages, 'message')} in {_format_count(report.sessions, 'session')}"]
    stored += [
        _format_count(count, noun)
        for count, noun in [(report.documents, "document"), (report.facts, "fact")]
        if count
    ]
    lines = [f"Stored {', '.join(stored)}."]
    if report.already_stored:
        lines.append(f"Skipped {report.already_stored:,}: already stored.")
    lines += [f"Skipped {count:,}: {reason}." for reason, count in report.skipped.most_common()]
    lines += [f"  {problem}" for problem in report.problems[:_MAX_PRINTED_PROBLEMS]]
    if len(report.problems) > _MAX_PRINTED_PROBLEMS:
        lines.append("  Pass --json to see more of these.")
    if report.replaced:
        lines.append(
            f"Archived {_format_count(report.replaced, 'message')} of branches that the user has left."
        )
    lines += [f"Note ({count:,}): {note}." for note, count in report.notes.items()]
    stdout.print(sanitize_text("\n".join(lines)))


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
