"""Import of chat files into a store, and export of a store's contents."""

from memory_engine.importers.exporting import export_records, write_export
from memory_engine.importers.importing import import_files
from memory_engine.importers.report import ImportReport

__all__ = ["ImportReport", "export_records", "import_files", "write_export"]
