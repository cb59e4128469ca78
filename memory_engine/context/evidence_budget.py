"""The number of tokens that search hits may use in a prompt, which grows with the best hit's score."""

import sys
from collections.abc import Sequence

import numpy as np

from memory_engine.core.results import Hit

_STRONG_EVIDENCE_SCORE = 0.75
# Token limits at the best hit's score, interpolated geometrically. The first fits one passage with its label.
_DOCUMENT_TOKENS_BY_SCORE = {0.2: 120, _STRONG_EVIDENCE_SCORE: 2900}
# A personal question whose answer was never stored usually scores below the second point.
_CHAT_TOKENS_BY_SCORE = {0.2: 90, 0.45: 120, _STRONG_EVIDENCE_SCORE: 800}


def compute_evidence_budget(hits: Sequence[Hit], threshold: float) -> int:
    """Return the token limit for `hits`, which are sorted by descending score.

    There is no limit for strong evidence, or if `threshold` is 0.
    """
    if not hits or not threshold or hits[0].score >= _STRONG_EVIDENCE_SCORE:
        return sys.maxsize
    tokens_by_score = _CHAT_TOKENS_BY_SCORE if hits[0].document is None else _DOCUMENT_TOKENS_BY_SCORE
    log_tokens = np.interp(hits[0].score, list(tokens_by_score), np.log(list(tokens_by_score.values())))
    return round(np.exp(log_tokens).item())
