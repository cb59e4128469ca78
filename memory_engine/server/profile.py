"""Routes for a user's profile."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from memory_engine import ProfileEntry
from memory_engine.server import schemas
from memory_engine.server.access import ReadAccess, WriteAccess
from memory_engine.server.responses import build_json_response

router = APIRouter(prefix="/v1", tags=["profile"])


class ProfilePageParams(schemas.UserPageParams):
    include_superseded: bool = False


class ProfileEntryRequest(schemas.UserRequest):
    id: str


@router.get("/profile", response_model=schemas.Page[ProfileEntry])
def list_profile(access: ReadAccess, request: Annotated[ProfilePageParams, Query()]) -> Response:
    """List the durable statements that were detected in a user's messages, oldest first."""
    entries = access.get_user(request.user).profile.list(include_superseded=request.include_superseded)
    return build_json_response(request.paginate(entries))


@router.delete("/profile", status_code=204)
def delete_profile_entry(access: WriteAccess, request: Annotated[ProfileEntryRequest, Query()]) -> None:
    """Permanently delete a profile entry. Its source message is not changed."""
    access.get_user(request.user).profile.delete(request.id)
