"""The export subprocess: converts a checkpoint into a directory that `OnnxBackend` loads."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from memory_engine.models.backend import ModelKind
from memory_engine.models.granite_export import export_granite, is_granite_checkpoint
from memory_engine.models.hub import Checkpoint
from memory_engine.models.onnx_backend import PROBE_VECTORS_FILE, OnnxBackend
from memory_engine.models.probes import PARAPHRASE_TEXTS


def export_checkpoint(checkpoint: Checkpoint, kind: ModelKind, output_directory: Path) -> None:
    """Create `output_directory` atomically.

    For an unsupported architecture it contains only `unsupported.txt`, so that the export is not repeated.
    """
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "model")
        staging_directory.mkdir()
        if kind == "embedder" and is_granite_checkpoint(checkpoint.directory):
            export_granite(checkpoint, staging_directory)
        else:
            from memory_engine.models.traced_export import export_traced  # imports torch

            export_traced(checkpoint, kind, staging_directory)
        if kind == "embedder" and (staging_directory / "model.onnx").exists():
            probe_vectors = OnnxBackend(staging_directory, thread_count=1).run_inference(PARAPHRASE_TEXTS)
            np.save(staging_directory / PROBE_VECTORS_FILE, probe_vectors)
        staging_directory.rename(output_directory)


if __name__ == "__main__":
    export_checkpoint(
        Checkpoint(Path(sys.argv[1]), sys.argv[2] or None),
        "embedder" if sys.argv[3] == "embedder" else "cross-encoder",
        Path(sys.argv[4]),
    )
