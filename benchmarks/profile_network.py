"""Training of the hidden layer of the profile's sentence classifier."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import dropout

from memory_engine.extraction.classifier import Matrix

PROJECTION_SIZE = 32
HIDDEN_UNIT_COUNT = 192
EPOCH_COUNT = 9
BATCH_SIZE = 128
DROPOUT = 0.3
VECTOR_DROPOUT = 0.15


class Network(NamedTuple):
    """The weights of a network that takes raw vectors. See `NetworkHead` for their layout."""

    projection: Matrix
    hidden_weights: Matrix
    output_weights: Matrix
    output_bias: Matrix


def train_network(ngrams: Any, vectors: Matrix, is_allowed: Any, example_weights: Matrix) -> Network:
    """Maximize the weighted log probability of each example's allowed labels. `ngrams` is a CSR matrix."""
    torch.manual_seed(0)
    mean, deviation = vectors.mean(axis=0), vectors.std(axis=0)
    dense, is_excluded = torch.tensor((vectors - mean) / deviation), torch.tensor(~is_allowed)
    projection = torch.nn.EmbeddingBag(ngrams.shape[1], PROJECTION_SIZE, mode="sum", sparse=True)
    projection.weight.data *= 0.02
    hidden = torch.nn.Linear(PROJECTION_SIZE + vectors.shape[1], HIDDEN_UNIT_COUNT)
    output = torch.nn.Linear(HIDDEN_UNIT_COUNT, is_allowed.shape[1])
    optimizers = (
        torch.optim.AdamW([*hidden.parameters(), *output.parameters()], 0.003),
        torch.optim.Adagrad(projection.parameters(), 0.3),
    )
    batch_count, generator = len(vectors) // BATCH_SIZE, np.random.default_rng(0)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizers[0], EPOCH_COUNT * batch_count)
    for _ in range(EPOCH_COUNT):
        for rows in np.array_split(generator.permutation(len(vectors)), batch_count):
            batch = ngrams[rows]
            projected = projection(
                torch.tensor(batch.indices).long(),
                torch.tensor(batch.indptr[:-1]).long(),
                per_sample_weights=dropout(torch.tensor(batch.data), DROPOUT),
            )
            inputs = torch.cat(
                [dropout(projected, DROPOUT), dropout(dense[rows.tolist()], VECTOR_DROPOUT)], dim=1
            )
            log_probabilities = output(dropout(hidden(inputs).relu(), DROPOUT)).log_softmax(dim=1)
            log_likelihoods = log_probabilities.masked_fill(is_excluded[rows.tolist()], -1e9).logsumexp(dim=1)
            (-(log_likelihoods * torch.tensor(example_weights[rows])).mean()).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            schedule.step()
    weights = hidden.weight.detach().numpy().T.copy()
    weights[PROJECTION_SIZE:] /= deviation[:, None]
    bias = hidden.bias.detach().numpy() - mean @ weights[PROJECTION_SIZE:]
    return Network(
        projection.weight.detach().numpy(),
        np.vstack([weights, bias]),
        output.weight.detach().numpy().T,
        output.bias.detach().numpy(),
    )
