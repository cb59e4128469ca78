"""Builds the ONNX graph of the Granite R2 encoder (ModernBERT with CLS pooling) from its weights.

The graph uses ONNX Runtime's fused attention, rotary embedding and quantized matrix multiplication
operators, and has about 200 nodes where tracing produces 1,700. Its inputs are the token embeddings of one
unpadded sequence and the sliding-window attention bias.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from memory_engine.models.backend import FloatArray

MAX_TOKENS = 512

# The `config.json` values that this graph implements.
EXPECTED_CONFIG: Mapping[str, Any] = {
    "model_type": "modernbert",
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "hidden_size": 384,
    "hidden_activation": "silu",
    "global_attn_every_n_layers": 3,
    "local_attention": 128,
    "global_rope_theta": 150000.0,
    "local_rope_theta": 160000.0,
    "norm_eps": 1e-05,
    "norm_bias": False,
    "attention_bias": False,
    "mlp_bias": False,
}
LAYER_COUNT: int = EXPECTED_CONFIG["num_hidden_layers"]
_HEAD_COUNT: int = EXPECTED_CONFIG["num_attention_heads"]
_HIDDEN_SIZE: int = EXPECTED_CONFIG["hidden_size"]
_CONTRIB_DOMAIN = "com.microsoft"
_CONTRIB_OPERATORS = {"DynamicQuantizeMatMul", "MultiHeadAttention", "QuickGelu", "RotaryEmbedding"}
# Without VNNI, the sum of two uint8 x int8 products saturates int16 if a weight exceeds this magnitude.
_MAX_QUANTIZED_WEIGHT = 64


def build_graph(weights: Mapping[str, FloatArray], *, quantize: bool) -> onnx.ModelProto:
    """Return the encoder, whose first output is the CLS vector.

    Args:
        weights: The checkpoint's tensors by name.
        quantize: Whether linear layers run in int8. If False, the input of each linear layer is an
            additional output, named after that layer, for SmoothQuant calibration.
    """
    return _GraphBuilder(weights, quantize).build_model()


class _GraphBuilder:
    def __init__(self, weights: Mapping[str, FloatArray], quantize: bool) -> None:
        self._weights, self._quantize = weights, quantize
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._calibration_outputs: list[str] = []
        self._zero, self._one, self._last_axis = (self._add_constant(np.array([n])) for n in (0, 1, -1))
        self._global_rotation = self._add_rotation_tables(EXPECTED_CONFIG["global_rope_theta"])
        self._local_rotation = self._add_rotation_tables(EXPECTED_CONFIG["local_rope_theta"])

    def build_model(self) -> onnx.ModelProto:
        hidden = self._add_layer_norm("token_embeddings", "embeddings.norm")
        for layer_index in range(LAYER_COUNT):
            hidden = self._add_encoder_layer(hidden, layer_index)
        output_names = [self._add_layer_norm(hidden, "final_norm"), *self._calibration_outputs]
        input_shapes: dict[str, list[int | str]] = {
            "token_embeddings": [1, "length", _HIDDEN_SIZE],
            "window_bias": [1, 1, "length", "length"],
        }
        dtype = onnx.TensorProto.FLOAT
        graph = helper.make_graph(
            self._nodes,
            "granite",
            [helper.make_tensor_value_info(name, dtype, shape) for name, shape in input_shapes.items()],
            [helper.make_tensor_value_info(name, dtype, None) for name in output_names],
            self._initializers,
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _add_encoder_layer(self, hidden: str, layer_index: int) -> str:
        prefix = f"layers.{layer_index}"
        normalized = self._add_layer_norm(hidden, f"{prefix}.attn_norm") if layer_index else hidden
        is_global = layer_index % EXPECTED_CONFIG["global_attn_every_n_layers"] == 0
        attended = self._add_attention(self._add_linear(normalized, f"{prefix}.attn.Wqkv"), is_global)
        if layer_index == LAYER_COUNT - 1:  # only the CLS position is needed from here on
            attended, hidden = (
                self._add_node("Slice", tensor, self._zero, self._one, self._one)
                for tensor in (attended, hidden)
            )
        hidden = self._add_node("Add", hidden, self._add_linear(attended, f"{prefix}.attn.Wo"))
        expanded = self._add_linear(self._add_layer_norm(hidden, f"{prefix}.mlp_norm"), f"{prefix}.mlp.Wi")
        activation, gate = self._add_split(expanded, 2)
        gated = self._add_node("Mul", self._add_node("QuickGelu", activation, alpha=1.0), gate)  # SiLU
        return self._add_node("Add", hidden, self._add_token_scaled_linear(gated, f"{prefix}.mlp.Wo"))

    def _add_attention(self, projections: str, is_global: bool) -> str:
        query, key, value = self._add_split(projections, 3)
        rotation = self._global_rotation if is_global else self._local_rotation
        query, key = (
            self._add_node("RotaryEmbedding", tensor, self._zero, *rotation, num_heads=_HEAD_COUNT)
            for tensor in (query, key)
        )
        optional_inputs = () if is_global else ("", "", "window_bias")
        return self._add_node(
            "MultiHeadAttention", query, key, value, *optional_inputs, num_heads=_HEAD_COUNT
        )

    def _add_token_scaled_linear(self, tensor: str, name: str) -> str:
        """Add a linear layer whose input is quantized per token, since a few tokens have large outliers."""
        if not self._quantize:
            return self._add_linear(tensor, name)
        scale = self._add_node("ReduceMax", self._add_node("Abs", tensor), self._last_axis)
        return self._add_node("Mul", self._add_linear(self._add_node("Div", tensor, scale), name), scale)

    def _add_linear(self, tensor: str, name: str) -> str:
        matrix = self._weights[f"{name}.weight"].T
        if not self._quantize:
            self._nodes.append(helper.make_node("Identity", [tensor], [name]))
            self._calibration_outputs.append(name)
            return self._add_node("MatMul", tensor, self._add_constant(matrix))
        scales = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / _MAX_QUANTIZED_WEIGHT
        quantized = self._add_constant(np.round(matrix / scales).astype(np.int8))
        return self._add_node("DynamicQuantizeMatMul", tensor, quantized, self._add_constant(scales))

    def _add_layer_norm(self, tensor: str, name: str) -> str:
        scale = self._add_constant(self._weights[f"{name}.weight"])
        return self._add_node("LayerNormalization", tensor, scale, epsilon=EXPECTED_CONFIG["norm_eps"])

    def _add_rotation_tables(self, theta: float) -> list[str]:
        head_size = _HIDDEN_SIZE // _HEAD_COUNT
        angles = np.outer(np.arange(MAX_TOKENS), theta ** -(np.arange(0, head_size, 2) / head_size))
        return [self._add_constant(function(angles).astype(np.float32)) for function in (np.cos, np.sin)]

    def _add_split(self, tensor: str, count: int) -> list[str]:
        outputs = [f"{tensor}_{index}" for index in range(count)]
        self._nodes.append(helper.make_node("Split", [tensor], outputs, axis=-1, num_outputs=count))
        return outputs

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}_{len(self._nodes)}"
        domain = _CONTRIB_DOMAIN if operator in _CONTRIB_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, inputs, [output], domain=domain, **attributes))
        return output

    def _add_constant(self, value: ArrayLike) -> str:
        name = f"constant_{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name
