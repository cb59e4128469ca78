"""The lexical heads that classify sentences for the summary, for facts and for short answers.

They need no embedder, so a read can catch up on unprocessed messages without running a model.
"""

import re
from collections.abc import Mapping

from memory_engine.extraction.classifier import DATA_DIRECTORY, compute_softmax, load_shipped_heads
from memory_engine.extraction.profile.topics import TOPICS

HEADS_PATH = DATA_DIRECTORY / "session_heads.npz"
LABELS_BY_HEAD: Mapping[str, tuple[str, ...]] = {
    "summary_user": ("goal", "entities", "confirmed", "open", "none"),
    "summary_assistant": ("entities", "confirmed", "open", "none"),
    "value_user": ("fact", "none"),
    "value_assistant": ("fact", "none"),
    "exercise": ("exercise", "none"),
    "owner": ("own", "other"),
    "status": ("current", "change", "inactive"),
    "question": (*TOPICS, "none"),
    "answer": ("value", "none"),
}
_CONTRACTIONS = {"am": "'m", "are": "'re", "have": "'ve", "will": "'ll", "would": "'d"}
_PRONOUN_AND_AUXILIARY = re.compile(rf"\b(I|[Ww]e) ({'|'.join(_CONTRACTIONS)})\b")


def normalize_contractions(text: str) -> str:
    """Return `text` with "I am" as "I'm" and so on, so that both spellings have the same features."""
    return _PRONOUN_AND_AUXILIARY.sub(
        lambda match: match[1] + _CONTRACTIONS[match[2]], text.replace("’", "'")
    )


def predict_probabilities(head: str, text: str) -> dict[str, float]:
    """Return the probability of each label of `head` for `text`."""
    heads = load_shipped_heads(HEADS_PATH)  # type: ignore[arg-type]  # a Traversable is hashable
    logits = heads[head].compute_logits([normalize_contractions(text)])
    return dict(zip(LABELS_BY_HEAD[head], compute_softmax(logits)[0].tolist(), strict=True))
