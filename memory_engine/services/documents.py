"""Adding, listing and deleting the documents of a knowledge base."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from memory_engine.core import validation
from memory_engine.core.errors import InputError, NotFoundError
from memory_engine.core.messages import parse_metadata
from memory_engine.core.results import Block, Document, SyncReport
from memory_engine.core.times import TimeLike, convert_from_epoch
from memory_engine.documents.directory_sync import DirectorySync, compute_content_hash
from memory_engine.documents.files import read_file, read_text
from memory_engine.documents.links import check_base_url
from memory_engine.documents.outline import Outline
from memory_engine.models.counters import TokenCounter
from memory_engine.retrieval.filters import Where, parse_where
from memory_engine.services.erasure import ErasureService
from memory_engine.services.protocols import JobName, JobScheduler
from memory_engine.services.redaction import Redactor
from memory_engine.services.request_context import RequestContextLoader
from memory_engine.services.source_writes import PreparedDocument, upsert_document
from memory_engine.storage import entries, scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.scopes import Scope, ScopeName

type Metadata = Mapping[str, Any]

_MAX_TITLE_CHARS = 4096  # also the limit for `source`


class StoredDocument(NamedTuple):
    """A document after a write, and whether the write added or changed it."""

    document: Document
    has_changed: bool


class DocumentService:
    """Implements `Knowledge`.

    An `attributes` mapping has the keys `title`, `source` and `metadata`. It is stored as JSON with the
    document, along with any other keys.
    """

    def __init__(
        self,
        database: Database,
        requests: RequestContextLoader,
        erasure: ErasureService,
        scheduler: JobScheduler,
        count_tokens: TokenCounter,
    ) -> None:
        self._database = database
        self._requests = requests
        self._erasure = erasure
        self._scheduler = scheduler
        self._count_tokens = count_tokens

    def add_text(
        self,
        scope_name: ScopeName,
        text: str | Sequence[Block],
        document_id: str | None,
        attributes: dict[str, Any],
        at: TimeLike | None,
        text_format: str,
    ) -> Document:
        """Store blocks, or text in `text_format`. The title defaults to the one in the text."""
        if isinstance(text, os.PathLike):
            raise InputError("text: got a path. Use add_file for a file, and sync for a directory.")
        if isinstance(text, Sequence) and text and all(isinstance(block, Block) for block in text):
            blocks = [block for block in text if isinstance(block, Block)]
        else:
            outline = read_text(
                validation.check_text("text", text, validation.MAX_DOCUMENT_CHARS), text_format
            )
            blocks, attributes = list(outline.blocks), _merge_attributes(attributes, outline)
        return self.add_blocks(scope_name, blocks, document_id, attributes, at).document

    def add_file(
        self,
        scope_name: ScopeName,
        path: Path,
        document_id: str,
        attributes: dict[str, Any],
        encoding: str | None,
        content: bytes | None = None,
    ) -> StoredDocument:
        """Parse and store a file. The title defaults to the one in the file, then to the file's stem."""
        if content is not None and not isinstance(content, bytes):
            raise InputError(f"content: expected bytes, got {type(content).__name__}. Use add for text.")
        outline = read_file(path, encoding=encoding, content=content)
        attributes = _merge_attributes(attributes, outline)
        attributes["title"] = attributes["title"] or path.stem
        return self.add_blocks(scope_name, outline.blocks, document_id, attributes, None)

    def add_blocks(
        self,
        scope_name: ScopeName,
        blocks: Sequence[Block],
        document_id: str | None,
        attributes: dict[str, Any],
        at: TimeLike | None,
    ) -> StoredDocument:
        """Validate, redact and store a document. If its content is unchanged, update only its attributes."""
        request = self._requests.load(scope_name.tenant, scope_name.user)
        blocks = _prepare_blocks(blocks, request.redactor)
        content_attributes = _prepare_attributes(attributes, request.redactor)
        block_values = [(block.text, block.headings, block.page, block.whole) for block in blocks]
        content_hash = compute_content_hash([content_attributes, block_values])
        document_id = f"doc_{content_hash}" if document_id is None else validation.check_id("id", document_id)
        fingerprint = compute_content_hash([content_hash, [block.fragment for block in blocks]])
        attributes = attributes | {
            "notes": [request.redactor.redact_text(note) for note in attributes.get("notes", ())]
        }
        timestamp = request.resolve_time(at, field="at").timestamp()
        attributes = attributes | content_attributes | {"fingerprint": fingerprint, "at": timestamp}
        prepared = PreparedDocument(blocks, attributes, self._count_tokens)
        with self._database.write_transaction() as connection:
            scope = scopes.begin_change(connection, scope_name)
            source = sources.find_source(connection, scope, document_id)
            if (
                source
                and (stored := source.attributes)
                and stored["fingerprint"] == fingerprint
                and (at is None or stored["at"] == timestamp)
            ):
                attributes = stored | attributes | {"at": stored["at"]}
                sources.update_source(connection, scope, source.id, attributes=attributes)
                return StoredDocument(_build_document(document_id, attributes), has_changed=False)
            upsert_document(connection, scope, document_id, prepared)
        self._scheduler.wake_jobs(JobName.EMBEDDING)
        return StoredDocument(_build_document(document_id, attributes), has_changed=True)

    def sync_directory(
        self,
        scope_name: ScopeName,
        directory: Path,
        *,
        delete: bool,
        name: str | None,
        metadata: Metadata | None,
        encoding: str | None,
        base_url: str | None,
        on_file: Callable[[str], None],
    ) -> SyncReport:
        """Store the new and modified files of `directory`. With `delete`, also erase the removed ones."""
        options = {
            "metadata": None if metadata is None else parse_metadata("metadata", metadata),
            "base_url": None if base_url is None else check_base_url(base_url),
            "encoding": encoding,
        }

        def store_file(path: Path, document_id: str, attributes: Mapping[str, Any]) -> StoredDocument:
            return self.add_file(scope_name, path, document_id, {"title": None, **attributes}, encoding)

        sync = DirectorySync(directory, name, self._read_attributes(scope_name), options)
        for document_id in sync.sync_files(store_file):
            on_file(document_id)
        report = sync.finish_report(delete=delete)
        if report.deleted:
            self.delete_documents(scope_name, report.deleted)
        return report

    def list_blocks(self, scope_name: ScopeName, document_id: str) -> list[Block]:
        """Return a document's stored blocks, or raise `NotFoundError`."""
        scope = self._find_scope(scope_name)
        with self._database.read_transaction() as connection:
            source = scope and sources.find_source(connection, scope, validation.check_id("id", document_id))
            if not source:
                raise NotFoundError(f"id: there is no document {document_id!r}.")
            return entries.list_blocks(connection, source.id)

    def list_documents(self, scope_name: ScopeName, where: Where | None) -> list[Document]:
        """Return the documents whose metadata matches `where`, sorted by id."""
        predicate = parse_where(where)
        documents = (_build_document(*item) for item in self._read_attributes(scope_name).items())
        return [document for document in documents if predicate is None or predicate(document.metadata)]

    def delete_documents(self, scope_name: ScopeName, document_ids: Iterable[str]) -> int:
        """Permanently delete documents, and return how many existed."""
        return self._erasure.erase_sources(scope_name, validation.check_ids("id", document_ids))

    def _find_scope(self, scope_name: ScopeName) -> Scope | None:
        return self._requests.load(scope_name.tenant, scope_name.user).get_scope("documents")

    def _read_attributes(self, scope_name: ScopeName) -> dict[str, dict[str, Any]]:
        """Return the stored attributes of each document, sorted by id."""
        if (scope := self._find_scope(scope_name)) is None:
            return {}
        with self._database.connect_autocommit() as connection:
            rows = sorted(sources.list_changed_since(connection, scope, 0), key=lambda source: source.name)
        return {source.name: source.attributes or {} for source in rows}


def _merge_attributes(attributes: Mapping[str, Any], outline: Outline) -> dict[str, Any]:
    """Add the title, metadata and notes of `outline` to `attributes`, whose own values take precedence."""
    metadata = parse_metadata("metadata", attributes["metadata"])
    return {
        **attributes,
        "title": outline.title if attributes["title"] is None else attributes["title"],
        "metadata": {**outline.metadata, **metadata},
        "front_matter_keys": [key for key in outline.metadata if key not in metadata],
        "notes": outline.notes,
    }


def _prepare_blocks(blocks: Sequence[Block], redactor: Redactor) -> list[Block]:
    """Validate `blocks`, and return the non-empty ones redacted."""
    char_count = sum(len(validation.check_text("text", block.text)) for block in blocks)
    validation.check_size(
        "text", char_count, validation.MAX_DOCUMENT_CHARS, "characters", "Split it into several documents."
    )
    redacted_blocks = [
        replace(
            block,
            text=redactor.redact_text(block.text),
            fragment=block.fragment if _is_safe_fragment(block, redactor) else None,
            headings=tuple(redactor.redact_json(validation.to_json_value("headings", block.headings))),
        )
        for block in blocks
        if block.text.strip()
    ]
    if not redacted_blocks:
        raise InputError("text: the document is empty. To remove one, use delete.")
    return redacted_blocks


def _is_safe_fragment(block: Block, redactor: Redactor) -> bool:
    """Return False if the block's fragment could reveal redacted text, as the slug of a heading does."""
    if block.fragment is None:
        return True
    texts = [validation.check_text("fragment", block.fragment, _MAX_TITLE_CHARS), *block.headings]
    return bool(redactor.redact_json(texts) == texts)


def _prepare_attributes(attributes: Mapping[str, Any], redactor: Redactor) -> dict[str, Any]:
    """Return the `title`, `source` and `metadata` of `attributes`, validated and redacted."""
    prepared: dict[str, Any] = dict.fromkeys(("title", "source"))
    for field in prepared:
        if (value := attributes[field]) is not None:
            prepared[field] = redactor.redact_text(validation.check_text(field, value, _MAX_TITLE_CHARS))
    return prepared | {"metadata": redactor.redact_json(parse_metadata("metadata", attributes["metadata"]))}


def _build_document(document_id: str, attributes: Mapping[str, Any]) -> Document:
    return Document(
        document_id,
        attributes["title"],
        attributes["source"],
        attributes["metadata"],
        convert_from_epoch(attributes["at"]),
        tuple(attributes.get("notes", ())),
    )
