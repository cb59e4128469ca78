"""The handle for a knowledge base."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from memory_engine.api.searchable import Searchable
from memory_engine.core.results import Block, Document, SyncReport
from memory_engine.core.times import TimeLike
from memory_engine.retrieval.filters import Where
from memory_engine.services.documents import Metadata

type TextFormat = Literal["markdown", "mdx", "html", "rst", "csv"]


class Knowledge(Searchable):
    """The shared documents of a tenant (`Tenant.knowledge`), or the private ones of a user (`User.knowledge`)."""

    def add(
        self,
        text: str | Sequence[Block],
        *,
        id: str | None = None,
        title: str | None = None,
        source: str | None = None,
        metadata: Metadata | None = None,
        at: TimeLike | None = None,
        format: TextFormat = "markdown",
    ) -> Document:
        """Store a document.

        Args:
            text: Text in `format`, or blocks from your own converter.
            id: The document's id. An existing document is replaced atomically, and only its changed passages
                are embedded. Defaults to a hash of the content.
            title: Defaults to the title in the text.
            source: The document's origin, such as a URL, for citations.
            metadata: JSON values that `where` can filter on.
            at: The document's time. Defaults to the current time.
            format: How `text` is parsed. Plain text is read as `markdown`.

        Returns:
            The stored document.

        Raises:
            InputError: The document is empty or too long, or an argument is invalid.
        """
        attributes = {"title": title, "source": source, "metadata": metadata}
        return self._runtime.services.documents.add_text(self._scope_name, text, id, attributes, at, format)

    def add_file(
        self,
        path: str | os.PathLike[str],
        *,
        id: str | None = None,
        title: str | None = None,
        metadata: Metadata | None = None,
        encoding: str | None = None,
        source: str | None = None,
        content: bytes | None = None,
    ) -> Document:
        """Store a Markdown, MDX, reStructuredText, text, HTML, CSV, PDF, DOCX, PPTX or XLSX file.

        Args:
            path: The file to read.
            id: The document's id. Defaults to `path` as given.
            title: Defaults to the title in the file, then to the file name without its suffix.
            metadata: JSON values that `where` can filter on.
            encoding: The encoding of a text file. Detected by default.
            source: The document's origin, such as a URL, for citations. Defaults to `path` as given.
            content: The file's bytes, as from an upload. If given, `path` is only a name and is not opened.

        Returns:
            The stored document.

        Raises:
            InputError: The file cannot be parsed, or contains no text.
        """
        name = Path(path).as_posix()
        attributes = {"title": title or None, "source": source or name, "metadata": metadata}
        documents = self._runtime.services.documents
        return documents.add_file(
            self._scope_name, Path(path), id or name, attributes, encoding, content
        ).document

    def sync(
        self,
        folder: str | os.PathLike[str],
        *,
        delete: bool = False,
        name: str | None = None,
        metadata: Metadata | None = None,
        encoding: str | None = None,
        base_url: str | None = None,
        on_file: Callable[[str], None] = lambda document_id: None,
    ) -> SyncReport:
        """Store the new and modified files of a directory tree.

        Args:
            folder: The directory to read.
            delete: Whether to delete the documents whose files no longer exist.
            name: The prefix of each id, before the file's relative path. Defaults to the directory's name.
            metadata: JSON values to store with every document. None keeps those of the previous sync.
            encoding: The encoding of text files. Detected by default.
            base_url: The URL that each file's relative path is appended to, for links in citations. It can
                contain `{path}` or `{stem}` instead. None keeps that of the previous sync, and "" removes it.
            on_file: Called with each file's id after the file is processed.

        Returns:
            The ids by outcome. A file that cannot be read is listed in `failed`, and does not raise.
            The document of a file that has become empty is deleted.

        Raises:
            InputError: `folder` is not a directory, or another directory was synced under the same name.
        """
        return self._runtime.services.documents.sync_directory(
            self._scope_name,
            Path(folder),
            delete=delete,
            name=name,
            metadata=metadata,
            encoding=encoding,
            base_url=base_url,
            on_file=on_file,
        )

    def blocks(self, id: str) -> list[Block]:
        """Return the stored text of the document `id`.

        Raises:
            NotFoundError: The document does not exist.
        """
        return self._runtime.services.documents.list_blocks(self._scope_name, id)

    def delete(self, *ids: str) -> int:
        """Permanently delete the documents `ids`, and return how many of them existed."""
        return self._runtime.services.documents.delete_documents(self._scope_name, ids)

    def list(self, *, where: Where | None = None) -> list[Document]:
        """Return the documents whose metadata matches `where`, sorted by id."""
        return self._runtime.services.documents.list_documents(self._scope_name, where)
