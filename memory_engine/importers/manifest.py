"""The manifest of a Claude export that comes in parts. It lists zip files, and has no conversations itself."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, Field, ValidationError

from memory_engine import InputError

_MAX_MANIFEST_BYTES = 1_000_000


class _Part(BaseModel):
    filename: str | None = None
    category: str = ""

    @property
    def has_conversations(self) -> bool:
        """False for the parts with account data, projects and memories."""
        return not self.category or "conversation" in f"{self.category} {self.filename}".casefold()


class _Manifest(BaseModel):
    data_files: list[_Part] = Field(min_length=1)


def is_manifest(record: object) -> bool:
    """Return whether `record` is the JSON object of a manifest."""
    return isinstance(record, dict) and isinstance(record.get("data_files"), list)


def build_manifest_error(name: str, missing_parts: str = "its conversation parts") -> InputError:
    """Return the error for the manifest `name`, whose parts cannot be found."""
    return InputError(
        f"{name}: this is the manifest of a Claude export, and the conversations are in separate files. "
        f"Download {missing_parts} from the links in it, and import the downloaded zip files."
    )


def expand_manifest(path: Path) -> list[Path]:
    """Return the conversation parts beside the manifest `path`, or `[path]` if it is not a manifest.

    Raises:
        InputError: A part is not in the manifest's directory. Nothing is downloaded.
    """
    if path.stat().st_size <= _MAX_MANIFEST_BYTES:
        with suppress(ValidationError):
            parts = _Manifest.model_validate_json(path.read_text("utf-8-sig", errors="replace")).data_files
            names = [PurePosixPath(part.filename or "").name for part in parts if part.has_conversations]
            if not (names and all(names)):
                raise build_manifest_error(str(path))
            if missing_names := [name for name in names if not (path.parent / name).is_file()]:
                raise build_manifest_error(str(path), ", ".join(missing_names))
            return [path.parent / name for name in names]
    return [path]
