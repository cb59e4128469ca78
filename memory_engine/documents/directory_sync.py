"""Synchronization of a knowledge base with a directory."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from memory_engine.core.errors import InputError
from memory_engine.core.results import Document, SyncReport
from memory_engine.core.validation import check_id
from memory_engine.documents.files import READER_VERSION, SUPPORTED_SUFFIXES
from memory_engine.documents.links import build_file_url
from memory_engine.documents.ocr import is_ocr_installed
from memory_engine.documents.outline import NoContentError

type DocumentAttributes = Mapping[str, Any]
type StoreFile = Callable[[Path, str, DocumentAttributes], tuple[Document, bool]]

# Documents that no reader supports are failures. Other unsupported files, such as images, are skipped.
_UNSUPPORTED_DOCUMENT_SUFFIXES = frozenset(
    """.adoc .asciidoc .chm .djvu .doc .docm .dps .eml .epub .et .ipynb .key .mht .mhtml .msg .numbers .odp .ods
    .odt .one .org .pages .pps .ppsx .ppt .pptm .qmd .rmd .rtf .tex .textile .wiki .wps .xls .xlsb .xps""".split()
)
# For a file that identifies a kind of directory, the generated entries beside it.
_GENERATED_NAMES = {
    "searchindex.js": {
        "_sources",
        "_static",
        "_images",
        "_modules",
        "genindex.html",
        "genindex",
        "py-modindex.html",
        "py-modindex",
        "search.html",
        "search",
    },
    "conf.py": {"_build", "_static", "_templates"},
    "package.json": {"node_modules"},
}


def compute_content_hash(value: object) -> str:
    """Return a truncated SHA-256 hash of a JSON-serializable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


class DirectorySync:
    """One synchronization run.

    Args:
        directory: The directory to read.
        name: The prefix of the document ids. Defaults to the directory's name.
        stored_attributes: The attributes of each stored document, by id.
        options: `metadata` and `base_url`, for which None keeps the stored value, and `encoding`.
    """

    def __init__(
        self,
        directory: Path,
        name: str | None,
        stored_attributes: Mapping[str, DocumentAttributes],
        options: DocumentAttributes,
    ) -> None:
        self.report = SyncReport()
        self._root = directory.resolve()
        if not self._root.is_dir():
            raise InputError(f"{directory}: no such directory.")
        self._name = check_id("name", name or self._root.name)
        root_hash = None if name else compute_content_hash(str(self._root))
        self._origin_attributes = {"folder": self._name, "root": root_hash}
        self._stored_attributes = stored_attributes
        self._options = {key: value for key, value in options.items() if value is not None}
        self._synced_attributes = {
            document_id: attributes
            for document_id, attributes in stored_attributes.items()
            if attributes.get("folder") == self._name
        }
        self._newest_attributes = max(
            self._synced_attributes.values(), key=lambda item: item["at"], default={}
        )
        self._has_ocr = is_ocr_installed()
        self._seen_ids: set[str] = set()
        self._emptied_ids: list[str] = []
        if not name and any(
            item["root"] not in (None, root_hash) for item in self._synced_attributes.values()
        ):
            raise InputError(
                f"{directory}: another directory named {self._name!r} was synced before. Pass the name "
                f"{self._name!r} if it was moved here, or a different name to keep both."
            )

    def sync_files(self, store_file: StoreFile) -> Iterator[str]:
        """Store new and changed files, yielding each document id."""
        for file in self._walk_files():
            self._seen_ids.add(document_id := self._build_document_id(file))
            try:
                self._sync_file(file, document_id, store_file)
            except NoContentError as error:
                self.report.ignored[document_id] = str(error).removeprefix(f"{file}: ")
                if document_id in self._synced_attributes:
                    self._emptied_ids.append(document_id)
            except (InputError, OSError) as error:
                self.report.failed[document_id] = str(error).removeprefix(f"{file}: ")
            yield document_id

    def finish_report(self, *, delete: bool) -> SyncReport:
        """Fill `stale`, and fill `deleted` with the ids that the caller must delete."""
        report, deleted_ids = self.report, list(self._emptied_ids)
        failed_prefixes = tuple(f"{document_id.removesuffix('/.')}/" for document_id in report.failed)
        ignored_prefixes = tuple(f"{document_id}/" for document_id in report.ignored)
        for document_id in self._synced_attributes:
            if document_id in report.failed or document_id.startswith(failed_prefixes):
                report.stale[document_id] = "the file could not be read, so its earlier text is still stored."
            elif document_id in self._seen_ids:
                continue
            elif delete:
                deleted_ids.append(document_id)
            elif document_id in report.ignored or document_id.startswith(ignored_prefixes):
                report.stale[document_id] = "the file is now ignored. Sync with `delete` to remove its text."
            else:
                report.stale[document_id] = (
                    "the file no longer exists. Sync with `delete` to remove its text."
                )
        report.deleted = sorted(deleted_ids)
        return report

    def _walk_files(self) -> Iterator[Path]:
        """Yield every file in order, except hidden files, Office lock files and generated files."""
        for parent, subdirectories, filenames in os.walk(self._root, onerror=self._record_walk_error):
            generated_names = set[str]().union(*(_GENERATED_NAMES.get(name, ()) for name in filenames))
            for names in (subdirectories, filenames):
                for name in sorted(generated_names.intersection(names)):
                    self.report.ignored[self._build_document_id(Path(parent, name))] = (
                        "a build tool generated it."
                    )
                names[:] = sorted(
                    name for name in set(names) - generated_names if not name.startswith((".", "~$"))
                )
            for link in (Path(parent, name) for name in subdirectories if Path(parent, name).is_symlink()):
                if link.resolve().is_relative_to(self._root):
                    self.report.ignored[self._build_document_id(link)] = "it links to a synced directory."
                else:
                    self.report.failed[self._build_document_id(link)] = (
                        "the link's target is outside the directory. Sync the target directly."
                    )
            yield from (Path(parent, name) for name in filenames)

    def _sync_file(self, file: Path, document_id: str, store_file: StoreFile) -> None:
        if (suffix := file.suffix.lower()) not in SUPPORTED_SUFFIXES | _UNSUPPORTED_DOCUMENT_SUFFIXES:
            self.report.skipped.append(document_id)
            return
        if not file.resolve().is_relative_to(self._root):
            raise InputError("the link's target is outside the directory. Add the target file directly.")
        stored = self._synced_attributes.get(document_id, {})
        options = _get_stored_options(stored or self._newest_attributes) | self._options
        file_stat = file.stat()
        stat_values = [file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns]
        reader = [READER_VERSION, suffix == ".pdf" and self._has_ocr]
        stamp = compute_content_hash([stat_values, reader, self._origin_attributes])
        options_hashes = {key: compute_content_hash(value) for key, value in options.items()}
        stored_hashes = stored.get("option_hashes", {})
        has_changed = stored.get("stamp") != stamp or any(
            stored_hashes.get(key) != options_hashes[key] for key in self._options
        )
        if has_changed:
            relative_path = file.relative_to(self._root)
            source = (
                build_file_url(options["base_url"], relative_path) if options["base_url"] else document_id
            )
            attributes = {"source": source, "stamp": stamp, "option_hashes": options_hashes}
            attributes |= {"metadata": options["metadata"], "base_url": options["base_url"]}
            document, has_changed = store_file(file, document_id, self._origin_attributes | attributes)
            if document.notes:
                self.report.notes[document_id] = document.notes
        changed_ids = self.report.updated if document_id in self._stored_attributes else self.report.added
        (changed_ids if has_changed else self.report.unchanged).append(document_id)

    def _build_document_id(self, path: Path) -> str:
        return f"{self._name}/{path.relative_to(self._root).as_posix()}"

    def _record_walk_error(self, error: OSError) -> None:
        self.report.failed[self._build_document_id(Path(error.filename))] = str(error)


def _get_stored_options(attributes: DocumentAttributes) -> dict[str, Any]:
    """Return the options that a document was synced with. Metadata from its front matter is excluded."""
    file_keys = attributes.get("front_matter_keys", ())
    metadata = {key: value for key, value in attributes.get("metadata", {}).items() if key not in file_keys}
    return {"metadata": metadata, "base_url": attributes.get("base_url", "")}
