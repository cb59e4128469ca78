"""Exports any sentence-transformers model to ONNX by tracing it."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime.quantization import quantize_dynamic

from memory_engine.models.backend import InferenceBackend, ModelInput, ModelKind, l2_normalize
from memory_engine.models.hub import Checkpoint
from memory_engine.models.onnx_backend import OnnxBackend
from memory_engine.models.probes import PARAPHRASES, VALIDATION_TEXTS
from memory_engine.models.torch_backend import TorchBackend

_MIN_COSINE = 0.98
_MIN_CORRELATION = 0.98


class _SingleInputModule(torch.nn.Module):
    """Wraps a model so that it takes one unpadded sequence and returns one tensor."""

    def __init__(self, model: Any, output_name: str) -> None:
        super().__init__()
        self.model, self.output_name = model, output_name

    def forward(self, token_ids: torch.Tensor, type_ids: torch.Tensor) -> Any:
        features = {"input_ids": token_ids, "attention_mask": torch.ones_like(token_ids)}
        if "token_type_ids" in self.model.tokenizer.model_input_names:
            features["token_type_ids"] = type_ids
        return self.model(features)[self.output_name]


def export_traced(checkpoint: Checkpoint, kind: ModelKind, output_directory: Path) -> None:
    """Write the int8 graph if it matches the checkpoint, else the float32 graph, else `unsupported.txt`."""
    reference = TorchBackend(checkpoint, kind, device="cpu")
    try:
        with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
            _write_files(reference, kind, output_directory, Path(temporary_directory, "float32.onnx"))
    except OSError:
        raise  # not a property of the model, so the next process tries again
    except Exception as error:  # noqa: BLE001 - tracing an unsupported architecture raises arbitrary types
        for file in output_directory.iterdir():
            file.unlink()
        (output_directory / "unsupported.txt").write_text(repr(error))
        print(repr(error), file=sys.stderr)


def _write_files(reference: TorchBackend, kind: ModelKind, output_directory: Path, float_path: Path) -> None:
    model = reference.model
    model.tokenizer.backend_tokenizer.save(str(output_directory / "tokenizer.json"))
    (output_directory / "model.json").write_text(reference.metadata.model_dump_json(), "utf-8")
    token_ids = model.tokenizer(PARAPHRASES[0][0], return_tensors="pt")["input_ids"]
    torch.onnx.export(
        _SingleInputModule(model, "sentence_embedding" if kind == "embedder" else "scores").eval(),
        (token_ids, torch.zeros_like(token_ids)),
        str(float_path),
        input_names=["token_ids", "type_ids"],
        dynamic_axes={"token_ids": {1: "length"}, "type_ids": {1: "length"}},
        dynamo=False,
    )
    graph_path = output_directory / "model.onnx"
    # 7-bit weights (`reduce_range`) cannot overflow on processors without VNNI.
    quantize_dynamic(float_path, graph_path, ["MatMul", "Gather"], per_channel=True, reduce_range=True)
    if not _matches_reference(OnnxBackend(output_directory, thread_count=1), reference, kind):
        float_path.replace(graph_path)
        if not _matches_reference(OnnxBackend(output_directory, thread_count=1), reference, kind):
            raise ValueError("the outputs of the exported graph differ from those of the checkpoint")


def _matches_reference(exported: InferenceBackend, reference: InferenceBackend, kind: ModelKind) -> bool:
    inputs: list[ModelInput] = list(VALIDATION_TEXTS)
    if kind == "cross-encoder":
        statements, paraphrases = zip(*PARAPHRASES, strict=True)
        inputs = [*PARAPHRASES, *zip(statements, paraphrases[1:], strict=False)]
    actual, expected = exported.run_inference(inputs), reference.run_inference(inputs)
    if kind == "cross-encoder":
        return bool(np.corrcoef(actual.ravel(), expected.ravel())[0, 1] >= _MIN_CORRELATION)
    return bool(np.vecdot(l2_normalize(actual), l2_normalize(expected)).min() >= _MIN_COSINE)
