"""Result types. They are plain values, with no reference to the store."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from datetime import datetime
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from memory_engine.core.messages import Message
from memory_engine.core.tables import join_table_passages

Route = Literal["cache", "chroma", "record", "keywords"]


_NOT_SERIALIZED = {"serialize": False}
_get_turn = attrgetter("turn")


def list_serialized_fields(result: Any) -> list[Field[Any]]:
    """Return the fields of a result dataclass, or of an instance, that its `to_dict` includes."""
    return [item for item in fields(result) if item.metadata.get("serialize", True)]


@cache
def _list_serialized_names(result_type: Hashable) -> list[str]:
    return [item.name for item in list_serialized_fields(result_type)]


def _to_json_dict(result: Any) -> dict[str, Any]:
    values = {name: getattr(result, name) for name in _list_serialized_names(result.__class__)}
    json_values: dict[str, Any] = to_jsonable_python(values)
    return json_values


@dataclass(frozen=True, slots=True)
class Passage:
    """The unit of scoring: a message, or a segment of a long message or of a document."""

    text: str
    score: float
    message_id: str
    speaker: str
    seq: int
    turn: int
    position: int
    is_last: bool
    at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Hit:
    """A retrieved span of one session or document. `metadata` and `signals` are those of its top passage."""

    text: str = field(init=False)
    score: float
    session: str | None = None
    document: str | None = None
    turns: tuple[int, int] = field(init=False)
    start: datetime = field(init=False)
    end: datetime = field(init=False)
    message_ids: tuple[str, ...] = field(init=False)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    signals: Mapping[str, float] = field(default_factory=dict)
    title: str | None = None
    headings: tuple[str, ...] = ()
    page: int | None = None
    source: str | None = None
    url: str | None = None
    passages: tuple[Passage, ...] = field(repr=False, metadata=_NOT_SERIALIZED)

    def __post_init__(self) -> None:
        passages, is_document = self.passages, self.document is not None
        join_passages = join_table_passages if is_document else "".join
        entries = [
            join_passages([passage.text for passage in group]) for _, group in groupby(passages, _get_turn)
        ]
        times = [passage.at for passage in passages]
        derived = {
            "text": ("\n\n" if is_document else "\n").join(entries),
            "turns": (passages[0].turn, passages[-1].turn),
            "start": min(times),
            "end": max(times),
            "message_ids": () if is_document else tuple({p.message_id: None for p in passages}),
        }
        for name, value in derived.items():
            object.__setattr__(self, name, value)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return _to_json_dict(self)


class Hits(list[Hit]):
    """Hits in descending order of score.

    Attributes:
        degraded: The components that were unavailable for this search.
        route: The source of the vectors, or `keywords` if none were used.
        below_threshold: The hits that scored below the threshold.
    """

    def __init__(
        self,
        hits: Iterable[Hit] = (),
        *,
        degraded: Iterable[str] = (),
        route: Route = "keywords",
        below_threshold: Iterable[Hit] = (),
    ) -> None:
        super().__init__(hits)
        self.degraded = tuple(degraded)
        self.route = route
        self.below_threshold = tuple(below_threshold)


PERSONAL_KEY_PREFIX = "my "
"""The prefix of the `attribute_key` of a user's own attribute, which is the same in every session."""


@dataclass(frozen=True, slots=True)
class Fact:
    """An exact `value` and its surrounding text, `words`. `session` is None for a fact added explicitly.

    A later fact with the same non-empty `attribute_key` supersedes this one.
    """

    kind: str
    value: str
    subject: str
    words: str
    attribute_key: str = field(metadata=_NOT_SERIALIZED)
    speaker: str
    at: datetime
    session: str | None = None
    turn: int | None = None
    id: int = 0
    current: bool = True

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return _to_json_dict(self)


ProfileKind = Literal["instruction", "constraint", "attribute", "preference", "goal"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ProfileEntry:
    """A durable statement by the user, quoted from the message `message_id` of `session`.

    Attributes:
        speaker: The `name` of the message, if it has one.
        superseded_by: The id of the later entry that replaces this one, or None if this one is current.
    """

    id: str
    kind: ProfileKind
    text: str
    at: datetime
    session: str
    message_id: str
    turn: int
    speaker: str | None = None
    superseded_by: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return _to_json_dict(self)


@dataclass(frozen=True, slots=True)
class ProfileDeletion:
    """The record that the profile entry `id` was deleted. It has none of the entry's text."""

    id: str
    session: str
    message_id: str


@dataclass(frozen=True, slots=True)
class Live:
    """Text for a single prompt, such as a web search result. If `score` is None, it is scored with BM25."""

    text: str
    title: str | None = None
    source: str | None = None
    score: float | None = None


@dataclass(frozen=True, slots=True)
class Citation:
    """The source that `[number]` refers to in a prompt. `document` is None for a `Live` item."""

    number: int
    text: str
    score: float | None
    document: str | None = None
    title: str | None = None
    headings: tuple[str, ...] = ()
    page: int | None = None
    source: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    url: str | None = None
    """A link to the section or page, if `source` is an HTTP URL."""


SummarySectionName = Literal["goal", "entities", "confirmed", "open"]


@dataclass(frozen=True, slots=True)
class SummaryLine:
    """One line of a summary. `turn` is the turn that it quotes, or None if an LLM wrote it."""

    section: SummarySectionName
    text: str
    weight: float
    turn: int | None = None


@dataclass(frozen=True, slots=True)
class Summary:
    """A session's rolling summary, which covers every turn up to and including `through`."""

    lines: tuple[SummaryLine, ...] = ()
    through: int = 0

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Summary:
        return cls(tuple(SummaryLine(**line) for line in data["lines"]), data["through"])


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """A session's message count, token count, time range and tags."""

    id: str
    messages: int
    tokens: int
    start: datetime | None
    end: datetime | None
    tags: frozenset[str]
    title: str | None = None
    """The `title` in the metadata of the first message, which imports set."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return _to_json_dict(self)


@dataclass(frozen=True, slots=True)
class Block:
    """A span of a document under one heading. If `whole` is true, it is not split when it fits in a chunk."""

    text: str
    headings: tuple[str, ...] = ()
    page: int | None = None
    whole: bool = False
    fragment: str | None = field(default=None, compare=False)
    """The URL fragment of the block's section, without "#"."""


@dataclass(frozen=True, slots=True)
class Document:
    """The attributes of a stored document."""

    id: str
    title: str | None
    source: str | None
    metadata: Mapping[str, Any]
    at: datetime
    notes: tuple[str, ...] = ()
    """The content of the file that was not indexed, such as images, comments and page headers."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return _to_json_dict(self)


@dataclass(slots=True)
class SyncReport:
    """Document ids, grouped by the result of a sync. The mappings give a reason for each id.

    Attributes:
        skipped: Files that are not documents, such as images and scripts.
        failed: Documents that could not be read.
        notes: The content that was not indexed, for the files that this sync read.
        stale: Stored documents that are out of date, because their file is unreadable or missing.
        ignored: Files and directories that are empty or generated.
    """

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    notes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    stale: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Stats:
    """Row counts and indexing backlog. `lag_seconds` is the age of the oldest unembedded passage."""

    users: int
    sessions: int
    messages: int
    tokens: int
    documents: int
    passages: int
    chunks: int
    facts: int
    unembedded_passages: int
    unindexed_chunks: int
    lag_seconds: float


@dataclass(frozen=True, slots=True)
class Key:
    """The permissions of an API key for the HTTP service. If `user` is None, it covers the whole tenant."""

    id: str
    name: str
    tenant: str
    user: str | None
    read_only: bool
    created: datetime


EventKind = Literal["create", "update", "trim", "destroy"]


@dataclass(frozen=True, slots=True)
class Event:
    """The argument of a hook. `messages` are copies of the added, edited, removed or trimmed messages."""

    kind: EventKind
    tenant: str
    user: str
    session: str
    messages: tuple[Message, ...] = ()
