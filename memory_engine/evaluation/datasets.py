"""Recall sets: messages or documents, with questions whose evidence is labelled."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field
from pydantic_core import to_json

from memory_engine.api.user import User
from memory_engine.core import validation
from memory_engine.core.errors import InputError, as_input_error
from memory_engine.core.messages import parse_message
from memory_engine.core.results import Block
from memory_engine.core.times import parse_time
from memory_engine.documents.markdown import read_markdown
from memory_engine.evaluation.data_files import read_records
from memory_engine.evaluation.evidence import EvidenceLocation, has_heading, join_tokens
from memory_engine.evaluation.published import (
    DatasetModel,
    RawRecallSet,
    convert_beir,
    convert_locomo,
    convert_longmemeval,
)
from memory_engine.text.excerpts import truncate_line

# Other keys may contain labels, which must not leak to the engine.
_MESSAGE_FIELDS = ("role", "name", "content", "at", "tool_calls", "tool_call_id")
_MAX_LABEL_TEXT_CHARS = 80

type QuestionSource = Literal["labelled", "csv", "llm", "extracted"]


@dataclass(frozen=True)
class Question:
    """A benchmark question. If `evidence` is empty, the correct result is no hits."""

    text: str
    evidence: tuple[str, ...]
    """One label for each required piece of evidence: a message or document id, or a key of `locations`."""
    kind: str = ""
    at: datetime | None = None
    history: tuple[dict[str, Any], ...] = ()
    sessions: tuple[str, ...] = ()
    """The evidence sessions, if the data set labels them separately from the messages."""
    locations: Mapping[str, tuple[EvidenceLocation, ...]] = field(default_factory=dict)
    """The alternative locations of each label that is more specific than an id."""

    @classmethod
    def from_locations(cls, text: str, evidence: Iterable[Sequence[EvidenceLocation]], **fields: Any) -> Self:
        """Create a question that requires one location from each item of `evidence`."""
        locations = {_format_label(alternatives): tuple(alternatives) for alternatives in evidence}
        return cls(text, tuple(locations), locations=locations, **fields)

    def get_locations(self, label: str) -> tuple[EvidenceLocation, ...]:
        """Return the locations of which any one satisfies the evidence `label`."""
        return self.locations.get(label) or (EvidenceLocation(label),)

    @property
    def has_partial_evidence(self) -> bool:
        """Whether some evidence is a passage or a section."""
        return any(location.is_partial for item in self.locations.values() for location in item)


def _format_label(alternatives: Sequence[EvidenceLocation]) -> str:
    first, *others = alternatives
    parts = [first.id, first.section, first.text and truncate_line(first.text, _MAX_LABEL_TEXT_CHARS)]
    return " › ".join(filter(None, parts)) + (f" (or {len(others)} more)" if others else "")


@dataclass(frozen=True)
class RecallSet:
    """Either `messages` or `documents`, with the `questions` to evaluate on them."""

    id: str
    messages: list[dict[str, Any]] = field(default_factory=list)
    documents: list[dict[str, Any]] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    question_source: QuestionSource = "labelled"

    @cached_property
    def texts(self) -> dict[str, str]:
        """The text of each message or document, by id."""
        message_texts = {
            message["id"]: parse_message(message, UTC, "message").text for message in self.messages
        }
        return message_texts | {
            document["id"]: document.get("text") or "\n\n".join(b["text"] for b in document.get("blocks", ()))
            for document in self.documents
        }

    @cached_property
    def blocks(self) -> dict[str, Sequence[Block]]:
        """The blocks of each document, by id."""
        return {
            document["id"]: _parse_blocks(document) or read_markdown(document.get("text", "")).blocks
            for document in self.documents
        }

    @cached_property
    def _token_texts(self) -> dict[str, str]:
        return {id: join_tokens(text) for id, text in self.texts.items()}

    def find_passage(self, text: str) -> list[EvidenceLocation]:
        """Return a location for each message or document that contains the words of `text`."""
        return [EvidenceLocation(id, text) for id in self.texts if self.contains_passage(id, text)]

    def contains_passage(self, id: str, text: str) -> bool:
        """Return whether the message or document `id` contains the words of `text`."""
        tokens = join_tokens(text)
        return not tokens.isspace() and tokens in self._token_texts[id]

    @cached_property
    def end_time(self) -> datetime:
        """The time of the last message. A message without a time counts as the current time."""
        times = [message.get("at") or datetime.now(UTC) for message in self.messages]
        return max((parse_time("at", time, UTC) for time in times), default=datetime.now(UTC))


def get_question_time(recall_set: RecallSet, question: Question) -> datetime:
    """Return the time of `question`, by default one minute after the last message."""
    return question.at or recall_set.end_time + timedelta(minutes=1)


def store_recall_set(recall_set: RecallSet, user: User) -> None:
    """Store the messages and documents for `user`. Call `Memory.flush` to wait for embedding."""
    sessions = defaultdict(list)
    for message in recall_set.messages:
        sessions[message["session"]].append(message)
    for session, messages in sessions.items():
        user.session(session).add(messages, timezone=UTC)
    for document in recall_set.documents:
        if recall_set.texts[document["id"]].strip():
            content = _parse_blocks(document) or document["text"]
            user.knowledge.add(content, id=document["id"], title=document.get("title"))


def _parse_blocks(document: Mapping[str, Any]) -> list[Block]:
    return [Block(**block) for block in document.get("blocks", ())]


def serialize_sets(sets: Iterable[RecallSet]) -> bytes:
    """Return `sets` as an indented JSON array that `read_sets` reads, with the questions first for editing."""
    records = [
        {
            "id": recall_set.id,
            "question_source": recall_set.question_source,
            "questions": [_serialize_question(question) for question in recall_set.questions],
            "messages": recall_set.messages,
            "documents": recall_set.documents,
        }
        for recall_set in sets
    ]
    return to_json(records, indent=1) + b"\n"


def _serialize_question(question: Question) -> dict[str, Any]:
    evidence = []
    for label in question.evidence:
        alternatives = [_drop_empty_values(asdict(location)) for location in question.get_locations(label)]
        evidence.append(alternatives[0] if len(alternatives) == 1 else {"any": alternatives})
    return _drop_empty_values(asdict(question) | {"locations": None}) | {"evidence": evidence}


def _drop_empty_values(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value}


def read_sets(path: str | os.PathLike[str]) -> Iterator[RecallSet]:
    """Read the recall sets of a data set.

    Args:
        path: A recall set, LoCoMo or LongMemEval file, optionally gzipped, or a BEIR directory.

    Yields:
        One recall set for each record.

    Raises:
        InputError: The file is unreadable or a record is invalid. The message includes the location.
    """
    path = Path(path)
    records = [(str(path), convert_beir(path))] if path.is_dir() else read_records(path)
    for number, (location, record) in enumerate(records, 1):
        try:
            with as_input_error():
                recall_set = _build_recall_set(
                    _RecallSetRecord.model_validate({"id": number} | _convert_record(record))
                )
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        yield recall_set


def _convert_record(record: dict[str, Any]) -> RawRecallSet:
    if "qa" in record:
        return convert_locomo(record)
    return convert_longmemeval(record) if "haystack_sessions" in record else record


class _Evidence(DatasetModel, extra="forbid"):
    id: str | None = None
    text: str | None = None
    section: str | None = None
    any: list[_EvidenceItem] = Field(default_factory=list)


type _EvidenceItem = Annotated[
    _Evidence, BeforeValidator(lambda value: value if isinstance(value, dict) else {"id": value})
]


class _Question(DatasetModel):
    text: str
    evidence: list[_EvidenceItem]
    expected: Any = None
    kind: str | None = None
    at: Any = None
    history: list[dict[str, Any]] | None = None
    sessions: list[str] = Field(default_factory=list)


class _Message(DatasetModel, extra="allow"):
    id: str
    session: str = "session"


class _Document(DatasetModel):
    id: str
    text: str | None = None
    blocks: list[Block] | None = None
    title: str | None = None


class _RecallSetRecord(DatasetModel):
    id: str
    messages: list[_Message] = Field(default_factory=list)
    documents: list[_Document] = Field(default_factory=list)
    questions: list[_Question] = Field(default_factory=list)
    question_source: QuestionSource = "labelled"


def _build_recall_set(record: _RecallSetRecord) -> RecallSet:
    if bool(record.messages) == bool(record.documents):
        raise InputError("a recall set holds either `messages` or `documents`, with its `questions`.")
    field_name = "messages" if record.messages else "documents"
    entries: list[_Message | _Document] = [*record.messages, *record.documents]
    id_counts = Counter(
        validation.check_id(f"{field_name}.{index}.id", entry.id) for index, entry in enumerate(entries)
    )
    if duplicate_ids := [id for id, count in id_counts.items() if count > 1]:
        raise InputError(f"{field_name}: the id {duplicate_ids[0]!r} is used more than once.")
    messages = [
        {"id": message.id, "session": validation.check_id(f"messages.{index}.session", message.session)}
        | _strip_labels(message.model_extra or {}, f"messages.{index}")
        for index, message in enumerate(record.messages)
    ]
    sessions = {message.session for message in record.messages}
    for index, question in enumerate(record.questions):
        if unknown_ids := [id for id in question.sessions if id not in sessions]:
            raise InputError(f"questions.{index}.sessions: there is no session {unknown_ids[0]!r}.")
    for index, document in enumerate(record.documents):
        if (document.text is None) == (document.blocks is None):
            raise InputError(f"documents.{index}.text: a document needs either `text` or `blocks`.")
    documents = [document.model_dump(exclude_none=True) for document in record.documents]
    recall_set = RecallSet(record.id, messages, documents, question_source=record.question_source)
    recall_set.questions.extend(
        _build_question(question, recall_set, f"questions.{index}")
        for index, question in enumerate(record.questions)
    )
    return recall_set


def _locate_evidence(item: _Evidence, recall_set: RecallSet, field: str) -> list[EvidenceLocation]:
    """Return the alternative locations of `item`, or raise `InputError` if it is not in `recall_set`."""
    if item.any:
        return [location for option in item.any for location in _locate_evidence(option, recall_set, field)]
    if item.id is not None and item.id not in recall_set.texts:
        entry_kind = "documents" if recall_set.documents else "messages"
        raise InputError(f"{field}: none of the {entry_kind} has the id {item.id!r}.")
    if not (item.id or item.text or item.section):
        raise InputError(f"{field}: expected `id`, `text`, `section` or `any`.")
    ids = [item.id] if item.id else list(recall_set.texts)
    if item.text:
        ids = [id for id in ids if recall_set.contains_passage(id, item.text)]
    if item.section:
        blocks = recall_set.blocks
        ids = [id for id in ids if any(has_heading(b.headings, item.section) for b in blocks.get(id, ()))]
    if not ids:
        raise InputError(f"{field}: {item.model_dump(exclude_defaults=True)} matches no passage or section.")
    return [EvidenceLocation(id, item.text, item.section) for id in ids]


def _build_question(question: _Question, recall_set: RecallSet, field: str) -> Question:
    evidence = [_locate_evidence(item, recall_set, f"{field}.evidence") for item in question.evidence]
    locations = {_format_label(alternatives): tuple(alternatives) for alternatives in evidence}
    # `expected` narrows an id to the passages that it lists, and keeps the id as the label.
    expected = question.expected if isinstance(question.expected, list) else [question.expected]
    for id in locations.keys() & recall_set.texts.keys():
        passages = [
            text for text in expected if isinstance(text, str) and recall_set.contains_passage(id, text)
        ]
        locations[id] = tuple(EvidenceLocation(id, text) for text in passages)
    return Question(
        validation.check_text(f"{field}.text", question.text, validation.MAX_QUERY_CHARS),
        tuple(locations),
        question.kind or "",
        None if question.at is None else parse_time(f"{field}.at", question.at, UTC),
        tuple(
            _strip_labels(turn, f"{field}.history.{index}")
            for index, turn in enumerate(question.history or ())
        ),
        tuple(dict.fromkeys(question.sessions)),
        {label: alternatives for label, alternatives in locations.items() if alternatives},
    )


def _strip_labels(raw_message: dict[str, Any], field: str) -> dict[str, Any]:
    """Return the validated message with only the keys in `_MESSAGE_FIELDS`."""
    message = {name: raw_message[name] for name in _MESSAGE_FIELDS if name in raw_message}
    parse_message(message, UTC, field)  # validate now, while the file location is known
    return message
