"""The operator's options for the proxy, and the options of one request."""

from typing import Annotated, Literal

from pydantic import Field

from memory_engine.core.policy import FrozenModel
from memory_engine.server.schemas import PolicyOverrides, UserRequest

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
MemoryUse = Literal["on", "no-store", "off"]


class ProxyOptions(FrozenModel):
    """How the proxy identifies users, sessions and auxiliary requests.

    Attributes:
        user_header: The header that carries the user's id. If set, nothing else in a request selects a user.
        session_header: The header that carries the session's id, instead of `X-Memory-Session`.
        passthrough_models: Requests for these models are forwarded unchanged and are not stored.
        complete_history: Whether clients always send a conversation from its first message.
        open_webui: Sets the two headers and `complete_history` for Open WebUI, forwards its task requests
            unchanged, and does not store its temporary chats.
    """

    user_header: HeaderName | None = None
    session_header: HeaderName | None = None
    passthrough_models: tuple[str, ...] = ()
    complete_history: bool = False
    open_webui: bool = False


class MemoryOptions(PolicyOverrides, UserRequest):
    """The `memory` field of a request. It is not forwarded."""

    session: str | None = Field(default=None, description="By default the session is found by content.")
    use: MemoryUse | None = Field(default=None, description="`no-store` only reads. `off` only forwards.")
    complete_history: bool | None = Field(
        default=None, description="Whether the messages start at the first message of the conversation."
    )
