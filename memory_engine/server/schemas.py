"""Request and response schemas. No request can specify a tenant, a file or a model."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from memory_engine import Citation, Fact, Hit, Live, ProfileEntry, SessionInfo, Summary
from memory_engine.core.results import list_serialized_fields

Json = dict[str, Any]
Timestamp = Annotated[str | float | None, Field(description="ISO text or epoch seconds.")]
Fraction = Annotated[float, Field(ge=0, le=1)]
UserId = Annotated[str | None, Field(description="Optional if the key is limited to one user.")]
DocumentOwner = Annotated[
    str | None, Field(description="Selects this user's private documents instead of the shared ones.")
]
MetadataFilter = Annotated[Json | None, Field(description="A filter on metadata, in Chroma's syntax.")]


class StrictRequest(BaseModel):
    """A request that rejects unknown fields."""

    model_config = ConfigDict(extra="forbid")

    def to_kwargs(self, *excluded: str) -> Json:
        """Return the non-null fields that were set, except `user`, `session` and `excluded`."""
        names = self.model_fields_set - {"user", "session", *excluded}
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class UserRequest(StrictRequest):
    user: UserId = None


class SessionRequest(UserRequest):
    session: str


class PageParams(StrictRequest):
    after: int = Field(default=0, ge=0, le=10**9, description="The `next` of the previous page.")
    limit: int = Field(default=100, ge=1, le=1000)

    def paginate(self, items: Sequence[Any]) -> Json:
        """Return the requested page of `items`, and the offset of the next page."""
        end = self.after + self.limit
        return {"items": items[self.after : end], "next": end if end < len(items) else None}


class UserPageParams(PageParams, UserRequest): ...


class SessionPageParams(PageParams, SessionRequest):
    before: int | None = Field(
        default=None, ge=1, description="Page backward from this turn. Pass `next` as `before` to continue."
    )


class DocumentPageParams(PageParams):
    user: DocumentOwner = None


class AddMessagesRequest(SessionRequest):
    messages: list[Json] = Field(
        max_length=10_000,
        description="In OpenAI's or Anthropic's format, with optional `id`, `at`, `anchor` and `metadata`.",
        examples=[[{"role": "user", "content": "My order is A-1042.", "id": "m1"}]],
    )
    timezone: str | None = None


class FilterParams(StrictRequest):
    since: Timestamp = None
    until: Timestamp = None
    where: MetadataFilter = None
    now: Timestamp = None
    timezone: str | None = None


class SearchParams(FilterParams):
    query: str
    limit: int = Field(default=5, ge=1, le=100)
    threshold: Fraction | None = None
    unit: Literal["chunk", "message"] = "chunk"
    history: list[Json | str] | None = Field(default=None, max_length=1000)


class ConversationSearchRequest(SearchParams, UserRequest):
    session: str | None = Field(default=None, description="Only this session.")


class DocumentSearchRequest(SearchParams):
    user: DocumentOwner = None


class PolicyOverrides(FilterParams):
    """The policy fields that a request can override."""

    mode: Literal["stateless", "full", "window", "summary", "retrieval", "auto"] | None = None
    budget: int | None = Field(default=None, ge=1, le=200_000)
    threshold: Fraction | None = None
    max_hits: int | None = Field(default=None, ge=0, le=100)
    window_rounds: int | None = Field(default=None, ge=1, le=1000)
    layout: Literal["chronological", "cache"] | None = None
    tool_tokens: int | None = None
    recall_from: Literal["user", "session"] | None = None
    documents: bool | None = None
    profile: bool | None = None
    language: Literal["auto", "en", "zh"] | None = None
    document_where: MetadataFilter = None


class ContextRequest(PolicyOverrides, SessionRequest):
    query: str | Json | None = None
    system: str | None = None
    live: list[Live] | None = Field(default=None, max_length=1000)
    format: Literal["openai", "anthropic", "text"] = "openai"


class AddDocumentRequest(StrictRequest):
    user: DocumentOwner = None
    text: str = Field(description="Plain text or Markdown.")
    id: str | None = None
    title: str | None = None
    source: str | None = Field(default=None, description="A label for citations. It is never opened.")
    metadata: Json | None = None
    at: Timestamp = None


class DocumentRequest(StrictRequest):
    user: DocumentOwner = None
    id: str


class AddFactRequest(UserRequest):
    text: str
    key: str | None = Field(default=None, description="A fact with the same key is replaced.")
    at: Timestamp = None


class FactRequest(UserRequest):
    id: int


class ExportRequest(UserRequest):
    session: str | None = None


class ForgetRequest(UserRequest):
    what: Literal["message", "session", "user"] = Field(
        description="The kind of target. Required, so that a missing id cannot widen a deletion."
    )
    session: str | None = None
    message: str | None = None


def _create_result_schema(result_type: Any) -> Any:
    """Return a pydantic model that describes the output of `result_type.to_dict`."""
    fields: Json = {field.name: (field.type, ...) for field in list_serialized_fields(result_type)}
    return create_model(result_type.__name__, **fields)


HitSchema = _create_result_schema(Hit)
FactSchema = _create_result_schema(Fact)


class Page[T](BaseModel):
    items: list[T]
    next: int | None = Field(description="Pass it as `after` for the next page. Null on the last.")


class AddMessagesResponse(BaseModel):
    messages: list[Json]
    new: int = Field(description="The number of messages that were not already stored.")


class SearchResponse(BaseModel):
    hits: list[HitSchema]  # type: ignore[valid-type]
    below_threshold: list[HitSchema]  # type: ignore[valid-type]
    degraded: list[str]


class SessionResponse(BaseModel):
    info: SessionInfo
    chunks: list[tuple[int, int]] = Field(description="The first and last turn of each chunk.")
    indexing: bool = Field(description="Whether the user has text that is not embedded and chunked yet.")
    summary: Summary
    facts: list[FactSchema]  # type: ignore[valid-type]


class ContextResponse(BaseModel):
    """A `Context`. The prompt is in `messages`, in `system` and `messages`, or in `text`, by `format`."""

    model_config = ConfigDict(extra="allow")

    messages: list[Json] = []
    system: str | list[Json] = ""
    text: str = ""
    tokens: int
    budget: int
    blocks: dict[str, int]
    hits: list[HitSchema]  # type: ignore[valid-type]
    facts: list[FactSchema]  # type: ignore[valid-type]
    profile: list[ProfileEntry]
    sources: list[Citation]
    dropped: list[Json]
    degraded: list[str]
