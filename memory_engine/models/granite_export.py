"""Exports the Granite R2 embedder to int8 with SmoothQuant (Xiao et al. 2023), without importing torch."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401 - registers bfloat16 with numpy, for safetensors
import numpy as np
import onnxruntime
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from memory_engine.models.backend import FloatArray, ModelMetadata, l2_normalize
from memory_engine.models.granite_graph import EXPECTED_CONFIG, LAYER_COUNT, MAX_TOKENS, build_graph
from memory_engine.models.hub import Checkpoint
from memory_engine.models.onnx_backend import OnnxBackend
from memory_engine.models.onnx_inputs import EMBEDDING_TABLE_FILE, GraniteInputBuilder, encode_granite_input
from memory_engine.models.probes import VALIDATION_TEXTS

_MIN_COSINE = 0.99
_MIN_ACTIVATION = 1e-4
# For each linear layer, the tensor whose last rows produce its input and absorb the inverse smoothing scale.
_PRODUCER_BY_LINEAR = {
    "attn.Wqkv": "attn_norm",
    "attn.Wo": "attn.Wqkv",  # the value projection
    "mlp.Wi": "mlp_norm",
    "mlp.Wo": "mlp.Wi",  # the gate projection
}


def is_granite_checkpoint(directory: Path) -> bool:
    """Return whether `directory` has the architecture, pooling and tokenizer that the graph implements."""
    try:
        config, modules, pooling = (
            json.loads((directory / name).read_bytes())
            for name in ("config.json", "modules.json", "1_Pooling/config.json")
        )
    except FileNotFoundError:
        return False
    pooling_modes = [name for name, value in pooling.items() if name.startswith("pooling_mode") and value]
    if not (
        EXPECTED_CONFIG.items() <= config.items()
        and [module["path"] for module in modules] == ["", "1_Pooling", "2_Normalize"]
        and pooling_modes == ["pooling_mode_cls_token"]
    ):
        return False
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    return all(tokenizer.encode(text).ids == encode_granite_input(text) for text in VALIDATION_TEXTS)


def export_granite(checkpoint: Checkpoint, output_directory: Path) -> None:
    """Write the embedding table, the metadata and the int8 graph.

    Raises:
        ValueError: The cosine between an int8 vector and its float32 vector is below 0.99.
    """
    tensors = load_file(checkpoint.directory / "model.safetensors")
    table = tensors.pop("embeddings.tok_embeddings.weight")
    np.save(output_directory / EMBEDDING_TABLE_FILE, table.astype(np.float16))
    config = json.loads((checkpoint.directory / "config_sentence_transformers.json").read_bytes())
    metadata = ModelMetadata(
        max_tokens=MAX_TOKENS,
        revision=checkpoint.revision,
        prompts={name: prompt for name, prompt in config.get("prompts", {}).items() if prompt},
        architecture="granite",
    )
    (output_directory / "model.json").write_text(metadata.model_dump_json(), "utf-8")

    weights = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    expected, activation_maxima = _run_calibration(weights, GraniteInputBuilder(output_directory, MAX_TOKENS))
    _smooth_weights(weights, activation_maxima)
    (output_directory / "model.onnx").write_bytes(build_graph(weights, quantize=True).SerializeToString())

    actual = OnnxBackend(output_directory, thread_count=1).run_inference(VALIDATION_TEXTS)
    min_cosine = np.vecdot(l2_normalize(actual), l2_normalize(expected)).min()
    if not min_cosine >= _MIN_COSINE:
        raise ValueError(f"the int8 graph has cosine {min_cosine:.4f} to float32; expected {_MIN_COSINE}")


def _run_calibration(
    weights: dict[str, FloatArray], input_builder: GraniteInputBuilder
) -> tuple[FloatArray, dict[str, FloatArray]]:
    """Return the float32 vectors of `VALIDATION_TEXTS`, and each linear layer's maximum input per channel."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = build_graph(weights, quantize=False).SerializeToString()
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    linear_names = [output.name for output in session.get_outputs()[1:]]
    vectors = []
    maxima: dict[str, FloatArray] = {}
    for text in VALIDATION_TEXTS:
        vector, *activations = session.run(None, input_builder.build_inputs(text))
        vectors.append(vector.ravel())
        for name, activation in zip(linear_names, activations, strict=True):
            maxima[name] = np.maximum(maxima.get(name, _MIN_ACTIVATION), np.abs(activation).max(axis=(0, 1)))
    return np.array(vectors), maxima


def _smooth_weights(weights: dict[str, FloatArray], activation_maxima: dict[str, FloatArray]) -> None:
    """Move activation outliers into the weights in place (alpha 0.5). Float32 outputs are unchanged."""
    for layer_index in range(LAYER_COUNT):
        for linear_name, producer_name in _PRODUCER_BY_LINEAR.items():
            producer = weights.get(f"layers.{layer_index}.{producer_name}.weight")
            if producer is None:  # the first layer has no attention norm
                continue
            name = f"layers.{layer_index}.{linear_name}"
            matrix = weights[f"{name}.weight"]
            scales = np.sqrt(activation_maxima[name] / np.abs(matrix).max(axis=0))
            matrix *= scales
            producer.T[..., -len(scales) :] /= scales
