"""Detection of durable statements in user messages.

The lexical classifier discards most sentences, so that few are embedded. The embedder's classifier scores
the others. A statement is then rejected if the rest of its message shows that it is pasted or invented text.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memory_engine.core.content_parts import TextPart
from memory_engine.core.messages import Message
from memory_engine.core.results import ProfileEntry
from memory_engine.extraction.classifier import (
    CORE_COLUMNS,
    DISOWNED_COLUMNS,
    DURABLE_LABELS,
    LABELS,
    Matrix,
    SentenceClassifier,
    load_lexical_classifier,
)
from memory_engine.extraction.profile.answers import interpret_answer
from memory_engine.extraction.profile.segmentation import Sentence, find_passage_position, list_own_sentences
from memory_engine.extraction.profile.statement import Statement, compute_entry_id, select_kind
from memory_engine.text.cues import is_first_person, is_question
from memory_engine.text.passages import split_passages
from memory_engine.text.searchable import extract_searchable_text

_MIN_PROBABILITY = 0.25
_MIN_PROBABILITY_WITHOUT_EMBEDDER = 0.6
_MIN_ODDS_AGAINST_DISOWNED = 1.5
_MIN_LEXICAL_PROBABILITY = 0.25
_MIN_LONE_LEXICAL_PROBABILITY = 0.04
_MIN_LEXICAL_CORE_PROBABILITY = 0.12
_MIN_CLAUSE_PROBABILITY = 0.75
_CLAUSE_WEIGHT = 0.5
_MIN_FRAME_PROBABILITY = 0.5
_MIN_CLOSING_FRAME_PROBABILITY = 0.85
_MIN_LEXICAL_FRAME_PROBABILITY = 0.1
_MAX_MEAN_PASTED_PROBABILITY = 0.45
_MAX_ENTRY_CHARS = 400
_MAX_MESSAGE_CHARS = 5000  # more than `list_own_sentences` reads
_LLM_FINDING_PROBABILITY = 0.9
_ANSWER_PROBABILITY = 0.95
_DURABLE_COUNT = len(DURABLE_LABELS)
_LONE_EVENT_WEIGHT = 0.4
_MAX_OPENING_TURN = 2  # after a system prompt or a greeting
_MAX_OPENING_SENTENCES = 2
_OPENING_INSTRUCTION_WEIGHT = 3.0
_FOLLOW_UP_INSTRUCTION_WEIGHT = 0.5
_IMPERSONAL_QUESTION_WEIGHT = 0.05
_SELF_DESCRIPTIONS = [LABELS.index(label) for label in DURABLE_LABELS if label != "instruction"]
_NAMED_SPEAKER_INSTRUCTION_WEIGHT = 0.25
# After a sentence about the user's family or pets, "she" is rarely a third party.
_HOUSEHOLD = [LABELS.index(label) for label in ("attribute:family", "attribute:other", "constraint")]
_REPORTED, _CONTACT = map(LABELS.index, ("reported", "attribute:contact"))
_OWN_IDENTITY = [LABELS.index("attribute:name"), _CONTACT]
_INSTRUCTION, _EVENT, _REQUEST, _PASTED = map(LABELS.index, ("instruction", "event", "request", "pasted"))
# In log odds, for each other sentence of the message that has the label.
_PASTED_PENALTY = 1.0
_REQUEST_PENALTY = 1.0
_MAX_PENALTY = 3.0

_ATTACHMENT_TYPES = ("document", "search_result", "text-plain")  # the last is LangChain's
_CLAUSE_BOUNDARY = re.compile(r"[,;] | [-–—] |[，；—]")
_TEXT_BEFORE_COLON = re.compile(r".+?(?::(?!\S)|：)")
_LEADING_PRONOUN = re.compile(r"(?i)(?:he|she|it|they|his|her|their|that|this|those)\b|[他她它这這那]")


class _ScoredSentence(NamedTuple):
    sentence: Sentence
    scores: Matrix


class StatementDetector:
    """Finds the statements of messages. `embed` returns a passage vector per text, or raises `ModelError`."""

    def __init__(
        self, classifier: SentenceClassifier, embed: Callable[[Sequence[str]], Sequence[Matrix]] | None
    ) -> None:
        self._classifier = classifier
        self._lexical_classifier = load_lexical_classifier()
        self._embed = embed
        self._min_probability = _MIN_PROBABILITY if embed else _MIN_PROBABILITY_WITHOUT_EMBEDDER
        self._text_by_seq: dict[int, str] = {}
        self._vector_by_text: dict[str, Matrix] = {}

    def detect_statements(
        self,
        messages: Sequence[Message],
        findings: Mapping[int, Sequence[str]],
        preceding_replies: Mapping[int, Message],
    ) -> list[Statement]:
        """Return the statements of the user messages among `messages`, in order and without links.

        `findings` maps the `seq` of a message to what an LLM extracted from it, and `preceding_replies` to the
        assistant message directly before it.
        """
        messages = [message for message in messages if _is_user_text(message)]
        self._text_by_seq = {
            message.seq: extract_searchable_text(message)[:_MAX_MESSAGE_CHARS] for message in messages
        }
        sentence_lists = [list_own_sentences(_mask_attachments(message)) for message in messages]
        texts = [sentence.text for sentences in sentence_lists for sentence in sentences]
        scores = self._lexical_classifier.predict_labels(texts)
        if self._classifier.requires_vectors:
            rows = list(_iter_rows_to_embed(messages, sentence_lists, scores))
            scores[rows] = self._predict_labels([texts[row] for row in rows])
            self._apply_clause_scores(texts, scores)
        statements: dict[str, Statement] = {}
        score_rows = iter(scores)
        for message, sentences in zip(messages, sentence_lists, strict=True):
            scored = [_ScoredSentence(sentence, next(score_rows)) for sentence in sentences]
            message_statements = list(self._iter_statements(message, scored, findings.get(message.seq, ())))
            if reply := preceding_replies.get(message.seq):
                message_statements = self._list_answers(message, sentences, reply) or message_statements
            for statement in message_statements:
                statements.setdefault(statement.entry.id, statement)
        return list(statements.values())

    def _list_answers(
        self, message: Message, sentences: Sequence[Sentence], reply: Message
    ) -> list[Statement]:
        """Return the statement that `message` makes as a short answer to `reply`, if it is one."""
        text = self._text_by_seq[message.seq].strip()
        has_only_own_text = "".join(text.split()) == "".join("".join(item.text for item in sentences).split())
        if not (has_only_own_text and (answer := interpret_answer(text, reply))):
            return []
        scores = np.zeros(len(LABELS), np.float32)
        scores[[LABELS.index(answer.label), _EVENT]] = _ANSWER_PROBABILITY, 1 - _ANSWER_PROBABILITY
        return [self._build_statement(message, answer.text, Sentence(answer.text, 0), scores)]

    def _apply_clause_scores(self, texts: Sequence[str], scores: Matrix) -> None:
        """Mix into `scores` those of a clause that states something durable inside a request or a remark."""
        rows, clauses = [], []
        for row, text in enumerate(texts):
            is_undecided = (
                scores[row, :_DURABLE_COUNT].sum() < _CLAUSE_WEIGHT
                and scores[row, DISOWNED_COLUMNS].sum() < _MIN_PROBABILITY
            )
            candidates = _CLAUSE_BOUNDARY.split(text) if is_undecided else []
            if len(candidates) > 1 and (candidates := list(filter(is_first_person, candidates))):
                probabilities = self._lexical_classifier.predict_labels(candidates)[:, :_DURABLE_COUNT].sum(
                    axis=1
                )
                if probabilities.max() >= _MIN_CLAUSE_PROBABILITY:
                    rows.append(row)
                    clauses.append(candidates[int(probabilities.argmax())])
        for row, clause_scores in zip(rows, self._predict_labels(clauses), strict=True):
            if clause_scores[:_DURABLE_COUNT].sum() >= _MIN_CLAUSE_PROBABILITY:
                scores[row] += _CLAUSE_WEIGHT * (clause_scores - scores[row])

    def _iter_statements(
        self, message: Message, scored: list[_ScoredSentence], findings: Sequence[str]
    ) -> Iterator[Statement]:
        if not (
            findings or any(self._is_durable(scores) for _, scores in _apply_message_prior(message, scored))
        ):
            return
        own_sentences = _apply_message_prior(message, self._remove_framed_text(scored))
        quotations: dict[int, tuple[Sentence, _ScoredSentence]] = {}
        for index, current in enumerate(own_sentences):
            if self._is_durable(current.scores):
                quotation = _extend_to_antecedent(self._text_by_seq[message.seq], own_sentences, index)
                # An antecedent that is a statement itself shares the entry.
                _, antecedent = quotations.get(quotation.offset, (None, current))
                best = max(antecedent, current, key=lambda item: item.scores[:_DURABLE_COUNT].max())
                quotations[quotation.offset] = quotation, best
        for quotation, (sentence, scores) in quotations.values():
            yield self._build_statement(message, sentence.text, quotation, scores)
        own_text = "\n".join(sentence.text for sentence, _ in own_sentences)
        for finding, scores in zip(findings, self._predict_labels(findings), strict=True):
            value = finding.partition(": ")[2]
            if value in own_text:
                scores[_DURABLE_COUNT:] *= (1 - _LLM_FINDING_PROBABILITY) / scores[_DURABLE_COUNT:].sum()
                scores[:_DURABLE_COUNT] *= _LLM_FINDING_PROBABILITY / scores[:_DURABLE_COUNT].sum()
                quotation = Sentence(finding, max(0, self._text_by_seq[message.seq].find(value)))
                yield self._build_statement(message, finding, quotation, scores)

    def _is_durable(self, scores: Matrix) -> bool:
        """A misread request or event is at least true of the user, so disowned text has the stricter limit."""
        threshold = max(self._min_probability, _MIN_ODDS_AGAINST_DISOWNED * scores[DISOWNED_COLUMNS].sum())
        return bool(scores[:_DURABLE_COUNT].sum() >= threshold)

    def _remove_framed_text(self, scored: list[_ScoredSentence]) -> list[_ScoredSentence]:
        """Return the sentences before the first one that introduces pasted, quoted or invented text."""
        frames = [
            match[0] if (match := _TEXT_BEFORE_COLON.match(sentence.text)) else sentence.text
            for sentence, _ in scored
        ]
        if len(scored) == 1 and frames[0] == scored[0].sentence.text:
            return scored
        probabilities = self._lexical_classifier.predict_frames(frames)
        if self._classifier.frame_head.dense_weights is not None:
            rows = np.flatnonzero(probabilities >= _MIN_LEXICAL_FRAME_PROBABILITY)
            texts = [frames[row] for row in rows]
            probabilities[rows] = self._classifier.predict_frames(texts, self._get_vectors(texts))
        for index, (sentence, _) in enumerate(scored):
            has_colon = frames[index].endswith((":", "："))
            if has_colon or index < len(scored) - 1:
                if probabilities[index] >= _MIN_FRAME_PROBABILITY:
                    scored = scored[: index + (frames[index] == sentence.text)]
                    break
            elif index > 1 and probabilities[index] >= _MIN_CLOSING_FRAME_PROBABILITY:
                return []
        if (
            len(scored) > 1
            and np.mean([scores[_PASTED] for _, scores in scored]) > _MAX_MEAN_PASTED_PROBABILITY
        ):
            return []
        return scored

    def _build_statement(self, message: Message, text: str, quotation: Sentence, scores: Matrix) -> Statement:
        vectors = self._get_vectors([text])
        entry = ProfileEntry(
            id=compute_entry_id(message.session, message.id, text),
            kind=select_kind(scores),
            text=quotation.text,
            at=message.at,
            session=message.session,
            message_id=message.id,
            turn=message.turn,
            speaker=message.name,
        )
        return Statement(
            entry=entry,
            seq=message.seq,
            position=find_passage_position(split_passages(self._text_by_seq[message.seq]), quotation.offset),
            offset=quotation.offset,
            metadata=message.metadata,
            scores=scores.astype(np.float16).astype(np.float32),  # the stored precision
            change_probability=round(float(self._classifier.predict_changes([text], vectors)[0]), 3),
            vector=vectors[0],
        )

    def _predict_labels(self, texts: Sequence[str]) -> Matrix:
        return self._classifier.predict_labels(texts, self._get_vectors(texts))

    def _get_vectors(self, texts: Sequence[str]) -> Matrix:
        if self._embed is None or not texts:
            return np.zeros((len(texts), 0), np.float32)
        if missing := [text for text in dict.fromkeys(texts) if text not in self._vector_by_text]:
            self._vector_by_text.update(zip(missing, self._embed(missing), strict=True))
        return np.stack([self._vector_by_text[text] for text in texts])


def _iter_rows_to_embed(
    messages: Sequence[Message], sentence_lists: Sequence[Sequence[Sentence]], lexical_scores: Matrix
) -> Iterator[int]:
    """Yield the rows of the sentences that may be durable. A lone sentence reuses its passage's vector."""
    first_row = 0
    for message, sentences in zip(messages, sentence_lists, strict=True):
        scored = list(map(_ScoredSentence, sentences, lexical_scores[first_row:], strict=False))
        threshold = _MIN_LONE_LEXICAL_PROBABILITY if len(sentences) == 1 else _MIN_LEXICAL_PROBABILITY
        for row, (_, scores) in enumerate(_apply_message_prior(message, scored), first_row):
            if (
                scores[:_DURABLE_COUNT].sum() >= threshold
                or scores[CORE_COLUMNS].sum() >= _MIN_LEXICAL_CORE_PROBABILITY
            ):
                yield row
        first_row += len(sentences)


def _is_user_text(message: Message) -> bool:
    return message.effective_role == "user" and any(isinstance(part, TextPart) for part in message.parts)


def _mask_attachments(message: Message) -> str:
    """Return the searchable text with newlines in place of attached documents, so that offsets are unchanged."""
    text = extract_searchable_text(message)
    for part in message.parts:
        if isinstance(part, TextPart) and part.block and part.block.get("type") in _ATTACHMENT_TYPES:
            if part.text not in text:  # it was normalized, so its extent is unknown
                return ""
            text = text.replace(part.text, "\n" * len(part.text), 1)
    return text[:_MAX_MESSAGE_CHARS]


def _apply_message_prior(message: Message, scored: Sequence[_ScoredSentence]) -> list[_ScoredSentence]:
    """Lower each sentence's odds of being durable by the pasted text and the requests around it.

    An imperative beside a task usually applies to that task alone. One that opens a session has no earlier
    answer to revise, so it is more often standing. An event that is the whole message was told for its own
    sake, so it more often has lasting consequences. A named speaker may be addressing another person. A
    question that does not mention the speaker rarely describes them.
    """
    totals = sum((scores for _, scores in scored), np.zeros(len(LABELS), np.float32))
    adjusted = []
    for index, (sentence, scores) in enumerate(scored):
        pasted_count, request_count = (totals - scores)[[_PASTED, _REQUEST]]
        weights = scores.copy()
        weights[:_DURABLE_COUNT] *= np.exp(-min(_PASTED_PENALTY * pasted_count, _MAX_PENALTY))
        weights[_INSTRUCTION] *= np.exp(-min(_REQUEST_PENALTY * request_count, _MAX_PENALTY))
        if message.turn > _MAX_OPENING_TURN:
            weights[_INSTRUCTION] *= _FOLLOW_UP_INSTRUCTION_WEIGHT
        elif len(scored) <= _MAX_OPENING_SENTENCES and scores[:_DURABLE_COUNT].argmax() == _INSTRUCTION:
            weights[_INSTRUCTION] *= _OPENING_INSTRUCTION_WEIGHT
        if is_question(sentence.text) and not is_first_person(sentence.text):
            weights[_SELF_DESCRIPTIONS] *= _IMPERSONAL_QUESTION_WEIGHT
        if message.name:
            weights[_INSTRUCTION] *= _NAMED_SPEAKER_INSTRUCTION_WEIGHT
        if index and _is_listed_contact(scored[: index + 1]):
            weights[_PASTED] += weights[_CONTACT]
            weights[_CONTACT] = 0
        if len(scored) == 1 and is_first_person(sentence.text):
            weights[_EVENT] *= _LONE_EVENT_WEIGHT
        if (
            index
            and _LEADING_PRONOUN.match(sentence.text)
            and scored[index - 1].scores[_HOUSEHOLD].sum() > 0.5
        ):
            weights[:_DURABLE_COUNT] *= 1 + weights[_REPORTED] / (weights[:_DURABLE_COUNT].sum() + 1e-9)
            weights[_REPORTED] = 0
        adjusted.append(_ScoredSentence(sentence, weights / weights.sum()))
    return adjusted


def _is_listed_contact(scored: Sequence[_ScoredSentence]) -> bool:
    """Return whether a contact in the last sentence would follow only impersonal lines, as on a business card."""
    return not any(is_first_person(sentence.text) for sentence, _ in scored) and all(
        scores[_OWN_IDENTITY].sum() < _MIN_CLAUSE_PROBABILITY for _, scores in scored[:-1]
    )


def _extend_to_antecedent(text: str, scored: Sequence[_ScoredSentence], index: int) -> Sentence:
    """Return the sentence at `index`, with the one before it if it starts with a pronoun."""
    sentence = scored[index].sentence
    if index and _LEADING_PRONOUN.match(sentence.text):
        previous = scored[index - 1].sentence
        is_adjacent = not text[previous.end : sentence.offset].strip()
        if is_adjacent and sentence.end - previous.offset <= _MAX_ENTRY_CHARS:
            return Sentence(text[previous.offset : sentence.end], previous.offset)
    return sentence
