"""Chunk boundary detection.

Each decision uses only earlier passages, so the chunks do not depend on how writes are batched.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from memory_engine.core.settings import DEFAULT_EMBEDDER, Settings
from memory_engine.models.backend import l2_normalize
from memory_engine.models.embedder import Embedder, SimilarityCalibration
from memory_engine.storage.passages import PassageRow, Vector
from memory_engine.text.cues import has_topic_shift_cue, is_question

# The similarity that a passage needs to join a chunk. Tuned on the first half of TIAGE's dialogues.
_SIMILARITY_THRESHOLD = 0.3
# The default model scores unrelated dialogue turns about this much higher than its calibration predicts.
_DEFAULT_MODEL_SIMILARITY_OFFSET = 0.2
_SHORT_PASSAGE_BYTES = 200  # One short passage is weak evidence of a topic, so it halves the threshold.
_ANSWER_BONUS = 0.35
_QUESTION_PENALTY = 0.3
_LENGTH_PENALTY = 0.15  # Long passages have higher similarities regardless of topic.
_NEW_TOPIC_PENALTY = 0.3
_MIN_TOPIC_BYTES = 16  # A shorter passage, such as "OK, thanks", has no topic.
_WHOLE_BLOCK_SIZE_FACTOR = 3


@dataclass(frozen=True)
class EmbeddedPassage:
    """A passage with its vector, which is empty if the passage was not embedded."""

    row: PassageRow
    vector: Vector

    @property
    def size_bytes(self) -> int:
        """The size of the text in UTF-8 bytes."""
        return len(self.row.text.encode())


@dataclass(frozen=True)
class Chunker:
    """Groups consecutive passages by size, time gap, document structure and similarity."""

    settings: Settings
    calibration: SimilarityCalibration | None
    similarity_offset: float = 0.0

    @classmethod
    def from_embedder(cls, settings: Settings, embedder: Embedder | None) -> Self:
        """Return a chunker that is calibrated for `embedder`. Without one, it ignores topics."""
        if embedder is None:
            return cls(settings, None)
        offset = _DEFAULT_MODEL_SIMILARITY_OFFSET if embedder.name == DEFAULT_EMBEDDER else 0.0
        return cls(settings, embedder.passage_calibration, offset)

    def should_extend_chunk(self, chunk: Sequence[EmbeddedPassage], passage: EmbeddedPassage) -> bool:
        """Return whether `passage` extends `chunk`. Otherwise it starts a new chunk."""
        if not chunk:
            return False
        previous, current, max_bytes = chunk[-1].row, passage.row, self.settings.chunk_bytes
        total_bytes = sum(member.size_bytes for member in chunk) + passage.size_bytes
        if self.settings.chunking == "fixed":
            return total_bytes <= max_bytes
        if current.block_location and previous.block_location:
            if current.block_location["headings"] != previous.block_location["headings"]:
                return False
            if current.block_location["whole"]:
                # A procedure or table starts a new chunk unless it fits, and may then exceed `chunk_bytes`.
                if current.entry_id == previous.entry_id:
                    return total_bytes <= _WHOLE_BLOCK_SIZE_FACTOR * max_bytes
                return total_bytes <= max_bytes
        if total_bytes > max_bytes or abs(current.at - previous.at) > self.settings.chunk_pause:
            return False
        return passage.size_bytes < _MIN_TOPIC_BYTES or self._is_same_topic(chunk, passage)

    def _is_same_topic(self, chunk: Sequence[EmbeddedPassage], passage: EmbeddedPassage) -> bool:
        recent_vectors = [member.vector for member in chunk[-3:] if member.vector.size]
        if self.calibration is None or not recent_vectors or not passage.vector.size:
            return True
        centroid = l2_normalize(np.sum(recent_vectors, axis=0))
        cosine = max(recent_vectors[-1] @ passage.vector, centroid @ passage.vector)
        previous, current = chunk[-1].row, passage.row
        is_short_chunk = len(chunk) == 1 and chunk[0].size_bytes < _SHORT_PASSAGE_BYTES
        threshold = _SIMILARITY_THRESHOLD + _QUESTION_PENALTY * is_question(current.text)
        threshold *= 0.5 if is_short_chunk else 1
        is_new_entry = current.entry_id != previous.entry_id
        if is_new_entry and (is_question(previous.text) or current.effective_role in ("assistant", "tool")):
            threshold -= _ANSWER_BONUS
        is_long_passage = passage.size_bytes >= _SHORT_PASSAGE_BYTES
        threshold += _LENGTH_PENALTY * is_long_passage + _NEW_TOPIC_PENALTY * has_topic_shift_cue(
            current.text
        )
        return bool(self.calibration(cosine) - self.similarity_offset >= threshold)
