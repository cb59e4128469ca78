"""Authorization. Routes obtain tenants, users and knowledge bases only through `Access`."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from memory_engine import InputError, Key, Knowledge, Memory, Tenant, User

# Further writes wait on the event loop. Blocked behind a `forget`, they would occupy all 40 threads that
# run routes, and reads would wait too.
MAX_CONCURRENT_WRITES = 16


@dataclass(frozen=True, slots=True)
class Access:
    """The store, and the authenticated key of the current request."""

    memory: Memory
    key: Key

    @property
    def tenant(self) -> Tenant:
        return self.memory.tenant(self.key.tenant)

    def get_user(self, user_id: str | None) -> User:
        """Return `user_id`, or by default the key's user. Respond with 403 if the key excludes it."""
        key_user = self.key.user
        if key_user is not None and user_id not in (None, key_user):
            raise HTTPException(403, "user: this key is limited to another user.")
        if (user_id := key_user or user_id) is None:
            raise InputError("user: missing. It is required unless the key is limited to one user.")
        return self.tenant.user(user_id)

    def get_knowledge(self, user: str | None) -> Knowledge:
        """Return the private knowledge base of `user`, or the tenant's shared one if `user` is None."""
        return (self.tenant if user is None else self.get_user(user)).knowledge

    def get_writable_knowledge(self, user: str | None) -> Knowledge:
        """Like `get_knowledge`, but respond with 403 if a user's key requests the shared knowledge base."""
        if user is None and self.key.user is not None:
            raise HTTPException(403, "user: this key cannot change shared documents. Pass the key's user.")
        return self.get_knowledge(user)


async def _get_read_access(request: Request) -> Access:
    access: Access = request.scope["access"]
    return access


async def _get_write_access(request: Request) -> AsyncIterator[Access]:
    access = await _get_read_access(request)
    if access.key.read_only:
        raise HTTPException(403, "Authorization: this key is read-only.")
    async with request.app.state.write_semaphore:
        yield access


ReadAccess = Annotated[Access, Depends(_get_read_access)]
WriteAccess = Annotated[Access, Depends(_get_write_access, scope="function")]
