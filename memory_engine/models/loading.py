"""Resolves a model name to an inference backend: download, export once, and share within the process."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import threading
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from memory_engine.core.errors import ModelError
from memory_engine.core.settings import Settings
from memory_engine.models.backend import InferenceBackend, ModelKind
from memory_engine.models.hub import Checkpoint, download_checkpoint, find_cached_checkpoint, parse_model_name

logger = logging.getLogger(__name__)

_EXPORT_FORMAT = 2

_locks_by_pid: dict[int, threading.Lock] = {}  # a fork can copy a lock in the locked state
_backends: dict[tuple[object, ...], InferenceBackend] = {}


def load_backend(
    name: str, kind: ModelKind, settings: Settings, revision: str | None = None
) -> InferenceBackend:
    """Return the process-wide backend of a model, at `revision` if it is given.

    Raises:
        ModelError: The model cannot be downloaded or loaded.
    """
    repository, default_revision = parse_model_name(name)
    revision = revision or default_revision
    key = (repository, revision, kind, settings.runtime, settings.threads, settings.model_cache)
    with _locks_by_pid.setdefault(os.getpid(), threading.Lock()):
        if key not in _backends:
            try:
                _backends[key] = _create_backend(repository, revision, kind, settings)
            except Exception as error:
                raise ModelError(f"cannot load the {kind} {name!r}: {error}") from error
        return _backends[key]


def is_model_cached(name: str, kind: ModelKind, settings: Settings, revision: str | None = None) -> bool:
    """Return whether `load_backend` needs neither a download nor an export."""
    repository, default_revision = parse_model_name(name)
    revision = revision or default_revision
    uses_export = settings.runtime == "auto" and not _has_usable_gpu()
    if uses_export and (settings.model_cache / _get_export_name(repository, revision, kind)).exists():
        return True
    if (checkpoint := find_cached_checkpoint(repository, revision)) is None:
        return False
    export_directory = settings.model_cache / _get_export_name(repository, checkpoint.revision, kind)
    return not uses_export or export_directory.exists()


def _create_backend(
    repository: str, revision: str | None, kind: ModelKind, settings: Settings
) -> InferenceBackend:
    if settings.runtime == "auto" and not _has_usable_gpu():
        export_directory = _ensure_export(repository, revision, kind, settings.model_cache)
        if (export_directory / "model.onnx").exists():
            from memory_engine.models.onnx_backend import OnnxBackend

            return OnnxBackend(export_directory, settings.threads)
    checkpoint = download_checkpoint(repository, revision)
    from memory_engine.models.torch_backend import TorchBackend

    return TorchBackend(checkpoint, kind)


def _has_usable_gpu() -> bool:
    """Return whether torch can use a CUDA device. The cheap checks avoid importing torch on most machines."""
    if not shutil.which("nvidia-smi") or version("torch").endswith("+cpu"):
        return False
    import torch

    return torch.cuda.is_available()


def _ensure_export(repository: str, revision: str | None, kind: ModelKind, cache_directory: Path) -> Path:
    """Return the model's export directory, exporting it first if necessary."""
    export_directory = cache_directory / _get_export_name(repository, revision, kind)
    if export_directory.exists():
        return export_directory
    checkpoint = download_checkpoint(repository, revision)
    export_directory = cache_directory / _get_export_name(repository, checkpoint.revision, kind)
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{export_directory}.lock"):  # one process exports and the others wait
        if not export_directory.exists():
            _run_export(checkpoint, kind, export_directory)
    return export_directory


def _get_export_name(repository: str, revision: str | None, kind: ModelKind) -> str:
    """Return a name that changes with the revision, or with the files of a local directory."""
    files = sorted((str(file), file.stat().st_mtime_ns) for file in Path(repository).glob("*.*"))
    key_hash = hashlib.sha256(repr((_EXPORT_FORMAT, repository, revision, kind, files)).encode()).hexdigest()
    return f"{Path(repository).name}-{key_hash[:12]}"


def _run_export(checkpoint: Checkpoint, kind: ModelKind, output_directory: Path) -> None:
    """Export in a subprocess, which keeps torch and the float32 weights out of the application's memory."""
    logger.warning("Preparing the %s for this CPU, once. This can take half a minute.", kind)
    arguments = [checkpoint.directory, checkpoint.revision or "", kind, output_directory]
    command = [sys.executable, "-P", "-m", "memory_engine.models.export", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    if not (output_directory / "model.onnx").exists():
        reason = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        logger.warning("The export failed (%s), so the %s runs on sentence-transformers.", reason, kind)
