"""Training and serialization of the MLPs in `memory_engine/retrieval/weights.json`."""

import json
from collections.abc import Callable, Sequence

import numpy as np
import torch

from memory_engine.index.growable_array import Array
from memory_engine.retrieval.mlp import MLP

# Receives a batch's logits and the indices of its examples.
type Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def train_mlp(
    names: Sequence[str],
    inputs: Array,
    weights: Array,
    compute_loss: Loss,
    hidden_units: int,
    decay: tuple[float, float],
    batch_size: int,
    step_count: int,
    seed: int = 0,
) -> MLP:
    """Train with Adam on standardized inputs, sampling by `weights`. The returned model takes raw inputs."""
    generator = torch.Generator().manual_seed(seed)
    flat = inputs.reshape(-1, len(names))[::3]
    mean, std = flat.mean(axis=0), np.maximum(flat.std(axis=0), 0.15)
    x = torch.from_numpy(inputs - mean).div_(torch.from_numpy(std))
    input_weights = (0.05 * torch.randn(len(names), 1 + hidden_units, generator=generator)).requires_grad_()
    biases = torch.zeros(1 + hidden_units, requires_grad=True)
    output_weights = torch.tensor([0.3, -0.3] * (hidden_units // 2), dtype=torch.float32, requires_grad=True)
    optimizer = torch.optim.Adam([input_weights, biases, output_weights], 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    batches = torch.multinomial(torch.tensor(weights), step_count * batch_size, True, generator=generator)
    for batch in batches.view(step_count, batch_size):
        activations = x[batch] @ input_weights + biases
        penalty = decay[0] * input_weights[:, 0].square().sum() + decay[1] * (
            input_weights[:, 1:].square().sum() + output_weights.square().sum()
        )
        optimizer.zero_grad()
        (
            compute_loss(activations[..., 0] + activations[..., 1:].relu() @ output_weights, batch) + penalty
        ).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()
    scaled = input_weights.detach().numpy() / std[:, None]
    return MLP(tuple(names), scaled, biases.detach().numpy() - mean @ scaled, output_weights.detach().numpy())


def average_models(models: Sequence[MLP]) -> MLP:
    """Return one model whose output is the mean of the outputs of `models`, which have the same inputs."""

    def merge_columns(arrays: Sequence[Array]) -> Array:
        linear_term = np.mean([array[..., :1] for array in arrays], axis=0)
        return np.concatenate([linear_term, *(array[..., 1:] for array in arrays)], axis=-1)

    return MLP(
        models[0].input_names,
        merge_columns([model.weights for model in models]),
        merge_columns([model.biases for model in models]),
        np.concatenate([model.output_weights for model in models]) / len(models),
    )


def serialize_models(models: dict[str, MLP]) -> str:
    """Return JSON with one line per input, so that diffs are readable."""

    def format_row(values: Array) -> str:
        return json.dumps([round(value, 3) + 0.0 for value in values.tolist()])

    def format_model(name: str, model: MLP) -> str:
        lines = ",\n".join(
            f'   "{n}": {format_row(values)}'
            for n, values in zip(model.input_names, model.weights, strict=True)
        )
        return (
            f' "{name}": {{\n  "inputs": {{\n{lines}\n  }},\n'
            f'  "biases": {format_row(model.biases)},\n  "outputs": {format_row(model.output_weights)}\n }}'
        )

    return "{\n" + ",\n".join(format_model(*named) for named in models.items()) + "\n}\n"
