"""Short answers that state something about the user only together with the assistant's question.

An entry has the name of the question's topic and the user's words. No text of the question is copied, and a
yes or a no is not an answer, so that the assistant cannot supply the content of an entry.
"""

import re
from typing import NamedTuple

from memory_engine.core.messages import Message
from memory_engine.extraction.heads import predict_probabilities
from memory_engine.extraction.profile.segmentation import list_own_sentences
from memory_engine.extraction.profile.topics import TOPICS
from memory_engine.text.cues import is_first_person, is_question
from memory_engine.text.searchable import extract_searchable_text
from memory_engine.text.terms import is_chinese

_MAX_ANSWER_BYTES = 60
_MAX_QUESTION_CHARS = 160
_REPLY_TAIL_CHARS = 400
_MIN_TOPIC_PROBABILITY = 0.5
_MIN_VALUE_PROBABILITY = 0.5
_CLAUSE_END = re.compile(r", |[，?？]")


class Answer(NamedTuple):
    """The text of an entry, such as "my allergies: Peanuts.", and its label among `DURABLE_LABELS`."""

    text: str
    label: str


def interpret_answer(text: str, reply: Message) -> Answer | None:
    """Return the user's `text` with its topic, if it answers a question about them at the end of `reply`."""
    text = " ".join(text.split())
    # A first-person sentence can be read alone.
    if not text or len(text.encode()) > _MAX_ANSWER_BYTES or is_question(text) or is_first_person(text):
        return None
    sentences = [
        sentence.text for sentence in list_own_sentences(extract_searchable_text(reply)[-_REPLY_TAIL_CHARS:])
    ]
    questions = list(filter(is_question, sentences))
    # After several questions, it is unknown which one was answered.
    if len(questions) != 1 or len(questions[0]) > _MAX_QUESTION_CHARS:
        return None
    predictions = [
        predict_probabilities("question", clause)
        for clause in {questions[0], *(f"{part}?" for part in _CLAUSE_END.split(questions[0]) if part)}
    ]
    probability, name = max((prediction[name], name) for prediction in predictions for name in TOPICS)
    if (
        probability < _MIN_TOPIC_PROBABILITY
        or predict_probabilities("answer", text)["value"] < _MIN_VALUE_PROBABILITY
    ):
        return None
    topic = TOPICS[name]
    return Answer(f"{topic.chinese}：{text}" if is_chinese(text) else f"{topic.english}: {text}", topic.label)
