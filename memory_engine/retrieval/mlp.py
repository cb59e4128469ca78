"""The multilayer perceptrons in `weights.json`."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from memory_engine.index.growable_array import Array


@dataclass(frozen=True)
class MLP:
    """A linear term plus one hidden ReLU layer.

    `weights` has one row per item of `input_names`. Column 0 is the linear term, and the other columns are
    the hidden units, which `output_weights` combines.
    """

    input_names: tuple[str, ...]
    weights: Array
    biases: Array
    output_weights: Array

    def __call__(self, inputs: Array) -> Array:
        """Return one logit for each vector in the last axis of `inputs`."""
        activations = inputs @ self.weights + self.biases
        logits: Array = activations[..., 0] + np.maximum(activations[..., 1:], 0) @ self.output_weights
        return logits


@cache
def load_mlp(name: str) -> MLP:
    """Return the model that `weights.json` stores under `name`."""
    saved = json.loads(files(__package__).joinpath("weights.json").read_bytes())[name]
    arrays = (list(saved["inputs"].values()), saved["biases"], saved["outputs"])
    return MLP(tuple(saved["inputs"]), *(np.array(values, np.float32) for values in arrays))
