"""The input of a search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from memory_engine.core.messages import Message
from memory_engine.storage.passages import Vector

Unit = Literal["chunk", "message"]


@dataclass(frozen=True)
class Query:
    """A search request.

    Attributes:
        now: The reference time for relative dates in `text`.
        limit: The maximum number of hits.
        threshold: The minimum score of a hit.
        history: The dialogue that precedes `text`.
        vector_cache: Memoizes query vectors by text, so that a search of several scopes runs the model once.
    """

    text: str
    now: datetime
    limit: int
    threshold: float
    unit: Unit = "chunk"
    history: Sequence[Message] = ()
    vector_cache: dict[str, Vector] = field(default_factory=dict)
