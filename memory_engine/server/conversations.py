"""Routes for conversations and facts. Ids are parameters, because a URL path cannot represent every id."""

from itertools import batched
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from memory_engine import Hits, InputError, Key, NotFoundError, SessionInfo
from memory_engine.importers.exporting import export_records, serialize_record
from memory_engine.server import schemas
from memory_engine.server.access import ReadAccess, WriteAccess
from memory_engine.server.responses import build_json_response

router = APIRouter(prefix="/v1", tags=["conversations"])

_EXPORT_BATCH_LINES = 1000


@router.post("/search", response_model=schemas.SearchResponse)
def search_conversations(access: ReadAccess, request: schemas.ConversationSearchRequest) -> Response:
    """Search a user's conversations."""
    user = access.get_user(request.user)
    return build_search_response(
        (user if request.session is None else user.session(request.session)).search(**request.to_kwargs())
    )


@router.post("/context", response_model=schemas.ContextResponse)
def build_context(access: ReadAccess, request: schemas.ContextRequest) -> Response:
    """Build the prompt for a query. Nothing is stored."""
    context = access.get_user(request.user).session(request.session).context(**request.to_kwargs("format"))
    prompt = context.to_dict()
    if request.format != "openai":
        del prompt["messages"]
        prompt |= context.to_anthropic() if request.format == "anthropic" else {"text": context.to_text()}
    return build_json_response(prompt)


@router.post("/messages", response_model=schemas.AddMessagesResponse)
def add_messages(access: WriteAccess, request: schemas.AddMessagesRequest) -> Response:
    """Store messages atomically. A message whose `id` is already stored is skipped."""
    added = access.get_user(request.user).session(request.session).add(**request.to_kwargs())
    return build_json_response({"messages": [message.to_dict() for message in added], "new": len(added.new)})


@router.get("/messages", response_model=schemas.Page[schemas.Json])
def list_messages(access: ReadAccess, request: Annotated[schemas.SessionPageParams, Query()]) -> Response:
    """List a session's messages in order. `after` and `before` are turn numbers."""
    session = access.get_user(request.user).session(request.session)
    if request.before is None:
        messages = session.messages(after_turn=request.after, limit=request.limit + 1)
        page, cursor_index = messages[: request.limit], -1
    else:
        messages = session.messages(
            after_turn=request.after, before_turn=request.before, last=request.limit + 1
        )
        page, cursor_index = messages[-request.limit :], 0
    return build_json_response(
        {
            "items": [message.to_dict() for message in page],
            "next": page[cursor_index].turn if len(messages) > len(page) else None,
        }
    )


@router.get("/key", response_model=Key)
def get_key(access: ReadAccess) -> Response:
    """Return the tenant and the permissions of the request's key."""
    return build_json_response(access.key)


@router.get("/users", response_model=schemas.Page[str])
def list_users(access: ReadAccess, request: Annotated[schemas.PageParams, Query()]) -> Response:
    """List the ids of the users that the key can access."""
    return build_json_response(
        request.paginate(access.tenant.users() if access.key.user is None else [access.key.user])
    )


@router.get("/sessions", response_model=schemas.Page[SessionInfo])
def list_sessions(access: ReadAccess, request: Annotated[schemas.UserPageParams, Query()]) -> Response:
    """List a user's sessions, oldest first."""
    return build_json_response(request.paginate(access.get_user(request.user).sessions()))


@router.get("/session", response_model=schemas.SessionResponse)
def get_session(access: ReadAccess, request: Annotated[schemas.SessionRequest, Query()]) -> Response:
    """Return a session's statistics, chunks, summary and facts."""
    user = access.get_user(request.user)
    session = user.session(request.session)
    if (info := session.info()) is None:
        raise NotFoundError(f"session: {request.session!r} does not exist.")
    facts = [fact.to_dict() for fact in session.facts()]
    is_indexing = user.stats().unembedded_passages > 0  # read before the chunks, so that False is final
    return build_json_response(
        {
            "info": info,
            "chunks": session.chunks(),
            "indexing": is_indexing,
            "summary": session.summary(),
            "facts": facts,
        }
    )


@router.post("/facts", response_model=schemas.FactSchema)
def add_fact(access: WriteAccess, request: schemas.AddFactRequest) -> Response:
    """Add a fact that applies to every session of a user."""
    return build_json_response(access.get_user(request.user).facts.add(**request.to_kwargs()).to_dict())


@router.get("/facts", response_model=schemas.Page[schemas.FactSchema])
def list_facts(access: ReadAccess, request: Annotated[schemas.UserPageParams, Query()]) -> Response:
    """List the facts added for a user."""
    return build_json_response(
        request.paginate([fact.to_dict() for fact in access.get_user(request.user).facts.list()])
    )


@router.delete("/facts", status_code=204)
def delete_fact(access: WriteAccess, request: Annotated[schemas.FactRequest, Query()]) -> None:
    """Delete a fact that was added for a user."""
    access.get_user(request.user).facts.delete(request.id)


@router.get(
    "/export", response_class=StreamingResponse, responses={200: {"content": {"application/jsonl": {}}}}
)
def export_data(access: ReadAccess, request: Annotated[schemas.ExportRequest, Query()]) -> Response:
    """Export JSON Lines for `memory-engine import`. Without `user`, export all that the key can read."""
    is_whole_tenant = request.user is None and request.session is None and access.key.user is None
    user = None if is_whole_tenant else access.get_user(request.user).id
    records = export_records(access.memory, tenant=access.key.tenant, user=user, session=request.session)
    lines = map(serialize_record, records)
    # Each chunk of a streamed response costs a thread switch, so lines are sent in batches.
    return StreamingResponse(
        map("".join, batched(lines, _EXPORT_BATCH_LINES, strict=False)), media_type="application/jsonl"
    )


@router.post("/forget", status_code=204)
def forget_data(access: WriteAccess, request: schemas.ForgetRequest) -> None:
    """Permanently delete a message, a session, or all of a user's data."""
    user = access.get_user(request.user)
    match request.what, request.session, request.message:
        case "message", str(session), str(message):
            user.session(session).forget_message(message)
        case "session", str(session), None:
            user.session(session).forget()
        case "user", None, None:
            user.forget()
        case _:
            raise InputError(
                f"what: the ids do not match what={request.what!r}. 'message' requires session and message, "
                "'session' requires only session, and 'user' accepts neither."
            )


def build_search_response(hits: Hits) -> Response:
    return build_json_response(
        {
            "hits": [hit.to_dict() for hit in hits],
            "below_threshold": [hit.to_dict() for hit in hits.below_threshold],
            "degraded": hits.degraded,
        }
    )
