"""Downloads from the Hugging Face Hub. Every model and tokenizer is fetched through this module."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

logger = logging.getLogger(__name__)

_PINNED_REVISIONS = {
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1": "1427fd652930e4ba29e8149678df786c240d8825",
    "ibm-granite/granite-embedding-97m-multilingual-r2": "d0638e6c9b1f30388df3fd3187951b547c422883",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_CONFIG_PATTERNS = ["*.json", "*.txt", "*.model"]
_WEIGHT_SUFFIXES = (".safetensors", ".bin")  # in order of preference
_IGNORED_PATTERNS = ["onnx/*", "openvino/*"]
_MAX_TIMEOUT_SECONDS = 3600


class Checkpoint(NamedTuple):
    """A model on disk. `revision` is its commit hash, or None if it did not come from the hub."""

    directory: Path
    revision: str | None


def parse_model_name(name: str) -> tuple[str, str | None]:
    """Split `NAME[@REVISION]` into a directory or repository id, and the requested or pinned revision."""
    if Path(name).is_dir():
        return name, None
    repository, _, revision = name.partition("@")
    if "/" not in repository:
        repository = f"sentence-transformers/{repository}"
    return repository, revision or _PINNED_REVISIONS.get(repository)


def find_cached_checkpoint(repository: str, revision: str | None) -> Checkpoint | None:
    """Return a checkpoint from a local directory or the hub cache, or None. No request is sent."""
    if Path(repository).is_dir():
        return Checkpoint(Path(repository), None)
    for suffix in _WEIGHT_SUFFIXES:
        with suppress(OSError):
            directory = _fetch_snapshot(repository, revision, suffix, local_files_only=True)
            if any(directory.rglob(f"*{suffix}")):
                return Checkpoint(directory, directory.name)
    return None


def download_checkpoint(repository: str, revision: str | None) -> Checkpoint:
    """Return a checkpoint from a local directory or the hub cache, or else log its size and download it."""
    if checkpoint := find_cached_checkpoint(repository, revision):
        return checkpoint
    _clamp_timeouts()
    from huggingface_hub import snapshot_download

    for suffix in _WEIGHT_SUFFIXES:
        files = snapshot_download(
            repository,
            revision=revision,
            allow_patterns=[*_CONFIG_PATTERNS, f"*{suffix}"],
            ignore_patterns=_IGNORED_PATTERNS,
            dry_run=True,
        )
        if any(file.filename.endswith(suffix) for file in files):
            megabytes = sum(file.file_size or 0 for file in files if file.will_download) / 1e6
            logger.warning("Downloading %s (%.0f MB) from huggingface.co, once.", repository, megabytes)
            directory = _fetch_snapshot(repository, revision, suffix, local_files_only=False)
            return Checkpoint(directory, directory.name)
    raise FileNotFoundError(f"the repository has no weight file with a suffix in {_WEIGHT_SUFFIXES}")


def download_file(repository: str, filename: str) -> str:
    """Return the path of one file of `repository` in the hub cache, downloading it if necessary."""
    _clamp_timeouts()
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, filename)


def _fetch_snapshot(repository: str, revision: str | None, suffix: str, *, local_files_only: bool) -> Path:
    """Return the snapshot's directory. An offline lookup succeeds only with the download's patterns."""
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            repository,
            revision=revision,
            allow_patterns=[*_CONFIG_PATTERNS, f"*{suffix}"],
            ignore_patterns=_IGNORED_PATTERNS,
            local_files_only=local_files_only,
        )
    )


def _clamp_timeouts() -> None:
    """Cap the `HF_HUB_*_TIMEOUT` values: the HTTP client passes them to `poll`, which overflows at 25 days."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)
