"""How much of a sequence of prompts a provider's prefix cache can serve."""

from collections.abc import Iterable
from itertools import pairwise
from os.path import commonprefix


def measure_prefix_reuse(prompts: Iterable[str]) -> float:
    """Return the share of UTF-8 bytes that repeat the previous prompt's start. The first prompt is not counted."""
    pairs = list(pairwise(prompt.encode() for prompt in prompts))
    total_bytes = sum(len(prompt) for _, prompt in pairs)
    return sum(len(commonprefix(pair)) for pair in pairs) / max(total_bytes, 1)  # noqa: RUF071
