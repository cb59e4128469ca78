"""The commands for a knowledge base."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Exit, Option, Typer

from memory_engine import Document, InputError, Knowledge, Memory
from memory_engine.cli import options
from memory_engine.cli.console import (
    create_progress_bar,
    flush_with_progress,
    print_json,
    print_table,
    sanitize_text,
    stderr,
    stdout,
)
from memory_engine.cli.conversations import parse_json_option, print_hits
from memory_engine.core.results import SyncReport
from memory_engine.documents.links import build_file_url, check_base_url

knowledge = Typer(help="Add, sync, search, list and delete documents.", no_args_is_help=True)
commands = Typer()
commands.add_typer(knowledge, name="knowledge")

Owner = Annotated[str | None, Option("--user", help="This user's private documents, not the tenant's.")]
Metadata = Annotated[str | None, Option(help="A JSON object to store with each document.")]
Where = Annotated[str | None, Option(help='A filter on metadata, such as {"product": "kettle"}.')]
Encoding = Annotated[str | None, Option(help="The text files' encoding, if detection fails.")]
BaseUrl = Annotated[
    str | None, Option(help="The URL that the files are published under, for links in citations.")
]


@knowledge.command()
def add(
    paths: Annotated[list[Path], Argument(help="Documents, or directories of them.")],
    id: Annotated[str | None, Option(help="The id for a single file. By default, its path.")] = None,
    metadata: Metadata = None,
    encoding: Encoding = None,
    base_url: BaseUrl = None,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: Owner = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Store files, replacing any document with the same id. A directory is synced, without --delete."""
    if id is not None and (len(paths) > 1 or paths[0].is_dir()):
        raise InputError(f"--id: applies to one file, got {len(paths)} files or a directory.")
    parsed_metadata, has_failures = parse_json_option("--metadata", metadata), False
    documents: list[Document] = []
    with options.open_store(store, config, create=True) as memory:
        knowledge_base = _get_knowledge_base(memory, tenant, user)
        for path in paths:
            if path.is_dir():
                report = _sync_with_progress(
                    knowledge_base, path, metadata=parsed_metadata, encoding=encoding, base_url=base_url
                )
                _print_report(report, stderr if as_json else stdout)
                has_failures |= bool(report.failed)
                stored_ids = {*report.added, *report.updated, *report.unchanged}
                documents += (document for document in knowledge_base.list() if document.id in stored_ids)
                continue
            source = build_file_url(check_base_url(base_url), Path(path.name)) if base_url else None
            document = knowledge_base.add_file(
                path, id=id, metadata=parsed_metadata, encoding=encoding, source=source
            )
            documents.append(document)
            if not as_json:
                stdout.print(sanitize_text(" ".join([f"Stored {document.id}.", *document.notes])))
        flush_with_progress(memory)
    if as_json:
        print_json([document.to_dict() for document in documents])
    raise Exit(1 if has_failures else 0)


@knowledge.command()
def sync(
    directory: Path,
    delete: Annotated[bool, Option("--delete", help="Also delete documents whose files are gone.")] = False,
    name: Annotated[
        str | None, Option(help="What the ids start with. By default, the directory's name.")
    ] = None,
    metadata: Metadata = None,
    encoding: Encoding = None,
    base_url: BaseUrl = None,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: Owner = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Store a directory's new and modified files. Exits with 1 if a document could not be read."""
    with options.open_store(store, config, create=True) as memory:
        report = _sync_with_progress(
            _get_knowledge_base(memory, tenant, user),
            directory,
            delete=delete,
            name=name,
            metadata=parse_json_option("--metadata", metadata),
            encoding=encoding,
            base_url=base_url,
        )
        flush_with_progress(memory)
    if as_json:
        print_json(asdict(report))
    else:
        _print_report(report, stdout)
    raise Exit(1 if report.failed else 0)


def _sync_with_progress(knowledge_base: Knowledge, directory: Path, **sync_options: Any) -> SyncReport:
    with create_progress_bar() as progress:
        task = progress.add_task("Reading", total=None)
        return knowledge_base.sync(directory, on_file=lambda _: progress.advance(task), **sync_options)


def _print_report(report: SyncReport, summary_console: Console) -> None:
    """Print the number of files for each outcome, and the details to standard error."""
    counts = (f"{len(ids)} {outcome}" for outcome, ids in asdict(report).items() if outcome != "notes")
    summary_console.print(", ".join(counts) + ".")
    if suffix_counts := Counter(Path(document_id).suffix or "no suffix" for document_id in report.skipped):
        listed = ", ".join(f"{suffix} ({count})" for suffix, count in suffix_counts.most_common())
        stderr.print(sanitize_text(f"Skipped, as not documents: {listed}."))
    notes = {document_id: " ".join(texts) for document_id, texts in report.notes.items()}
    for label, reasons in {
        "Note": notes,
        "Ignored": report.ignored,
        "Stale": report.stale,
        "Failed": report.failed,
    }.items():
        for document_id, reason in reasons.items():
            stderr.print(sanitize_text(f"{label}: {document_id}: {reason}"))


@knowledge.command()
def search(
    query: str,
    limit: int = 5,
    threshold: Annotated[float | None, Option(help="The minimum score, from 0 (off) to 1.")] = None,
    where: Where = None,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: Owner = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Search the documents."""
    with options.open_store(store, config) as memory:
        hits = _get_knowledge_base(memory, tenant, user).search(
            query, limit=limit, threshold=threshold, where=parse_json_option("--where", where)
        )
    print_hits(hits, hits.degraded, as_json)


@knowledge.command("list")
def list_documents(
    where: Where = None,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: Owner = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """List the documents."""
    with options.open_store(store, config) as memory:
        documents = _get_knowledge_base(memory, tenant, user).list(where=parse_json_option("--where", where))
    if as_json:
        print_json([document.to_dict() for document in documents])
    else:
        print_table(
            ("id", "title", "stored (UTC)"),
            ((document.id, document.title or "", f"{document.at:%Y-%m-%d %H:%M}") for document in documents),
        )


@knowledge.command()
def delete(
    ids: list[str],
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: Owner = None,
    config: options.Config = None,
) -> None:
    """Delete documents permanently."""
    with options.open_store(store, config) as memory:
        knowledge_base = _get_knowledge_base(memory, tenant, user)
        if unknown_ids := set(ids) - {document.id for document in knowledge_base.list()}:
            raise InputError(f"there is no document {min(unknown_ids)!r}, so nothing was deleted.")
        stdout.print(f"Deleted {knowledge_base.delete(*ids)}.")
        flush_with_progress(memory)


def _get_knowledge_base(memory: Memory, tenant: str, user: str | None) -> Knowledge:
    tenant_handle = memory.tenant(tenant)
    return tenant_handle.knowledge if user is None else tenant_handle.user(user).knowledge
