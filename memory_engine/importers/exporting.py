"""Export of a session, user, tenant or store as records that `import_files` reads."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from memory_engine import InputError, Knowledge, Memory, Message, NotFoundError, Session, Tenant, User

FORMAT = "memory-engine"
VERSION = 1

type Record = dict[str, Any]

_PAGE_SIZE = 500
_DERIVED_FIELDS = ("session", "seq", "tokens")


def export_records(
    memory: Memory, *, tenant: str | None, user: str | None = None, session: str | None = None
) -> Iterator[Record]:
    """Return the export records of a session, user, tenant or the whole store.

    Args:
        memory: The store to export from.
        tenant: The tenant id, or None for the whole store.
        user: Restricts the export to this user. Requires `tenant`.
        session: Restricts the export to this session and its archive. Requires `user`.

    Returns:
        A lazy iterator of JSON-serializable records, from an `export` header to an `end` marker.

    Raises:
        InputError: `user` or `session` is set without its parent.
        NotFoundError: The tenant, user or session does not exist. Raised before iteration starts.
    """
    if tenant is None:
        if user is not None or session is not None:
            raise InputError(
                f"tenant: required when user or session is set (user={user!r}, session={session!r})."
            )
        return _add_header_and_footer(
            "store", (record for name in memory.tenants() for record in _export_tenant(memory.tenant(name)))
        )
    if tenant not in memory.tenants():
        raise NotFoundError(f"tenant: {tenant!r} does not exist.")
    if user is None:
        if session is not None:
            raise InputError(f"user: required when session is set (session={session!r}).")
        return _add_header_and_footer("tenant", _export_tenant(memory.tenant(tenant)))
    if user not in memory.tenant(tenant).users():
        raise NotFoundError(f"user: {user!r} does not exist in the tenant {tenant!r}.")
    user_handle = memory.tenant(tenant).user(user)
    if session is None:
        return _add_header_and_footer("user", _export_user(tenant, user_handle))
    if (info := user_handle.session(session).info()) is None:
        raise NotFoundError(f"session: {session!r} does not exist.")
    infos = filter(None, [info, user_handle.session(session).archive.info()])
    return _add_header_and_footer(
        "session",
        [_build_user_record(tenant, user_handle)],
        *(_export_session(tenant, user_handle, info.id, info.tags) for info in infos),
        _export_profile_deletions(tenant, user_handle, session),
    )


def serialize_record(record: Record) -> str:
    """Serialize `record` as one JSON Lines line, including the newline."""
    return json.dumps(record, ensure_ascii=False) + "\n"


def write_export(records: Iterable[Record], path: str | os.PathLike[str]) -> Counter[str]:
    """Write records atomically as a JSON Lines file with mode 0600.

    Args:
        records: The result of `export_records`.
        path: The output file. An existing file is replaced.

    Returns:
        The number of records of each type.

    Raises:
        InputError: `path` is not a regular file, or its directory does not exist.
    """
    output_path, counts = Path(path), Counter[str]()
    if (output_path.exists() and not output_path.is_file()) or not output_path.parent.is_dir():
        raise InputError(f"{path}: expected the path of a file in an existing directory.")
    with tempfile.TemporaryDirectory(dir=output_path.parent, prefix=".export-") as temporary_directory:
        temporary_file = Path(temporary_directory, "draft")
        temporary_file.touch(0o600)
        with temporary_file.open("w", encoding="utf-8", newline="\n") as file:
            for record in records:
                file.write(serialize_record(record))
                counts[record["type"]] += 1
            file.flush()
            os.fsync(file.fileno())
        temporary_file.replace(output_path)
    return counts


def iter_messages(session: Session) -> Iterator[Message]:
    """Yield all messages of `session` in turn order, one page at a time."""
    last_turn = 0
    while page := session.messages(after_turn=last_turn, limit=_PAGE_SIZE):
        yield from page
        last_turn = page[-1].turn


def _add_header_and_footer(scope: str, *parts: Iterable[Record]) -> Iterator[Record]:
    yield {"type": "export", "format": FORMAT, "version": VERSION, "covers": scope}
    for part in parts:
        yield from part
    yield {"type": "end"}  # lets the importer detect a truncated file


def _export_tenant(tenant: Tenant) -> Iterator[Record]:
    yield from _export_documents({"tenant": tenant.id, "user": None}, tenant.knowledge)
    for name in tenant.users():
        yield from _export_user(tenant.id, tenant.user(name))
    # The policy comes last, so that on import its redaction does not apply to text that predates it.
    yield {"type": "tenant", "tenant": tenant.id, "policy": tenant.configure()}


def _export_user(tenant: str, user: User) -> Iterator[Record]:
    owner = {"tenant": tenant, "user": user.id}
    yield _build_user_record(tenant, user)
    for fact in user.facts.list():
        fields = {"text": fact.value, "key": fact.subject or None, "at": fact.at.isoformat()}
        yield {"type": "fact", **owner, **fields}
    yield from _export_documents(owner, user.knowledge)
    for info in user.sessions():
        yield from _export_session(tenant, user, info.id, info.tags)
    yield from _export_profile_deletions(tenant, user)


def _export_profile_deletions(tenant: str, user: User, session: str | None = None) -> Iterator[Record]:
    """Yield the deleted entries. The profile itself is derived again from the imported messages."""
    for deletion in user.profile.list_deletions():
        if session in (None, deletion.session):
            yield {"type": "profile_deletion", "tenant": tenant, "user": user.id, **asdict(deletion)}


def _build_user_record(tenant: str, user: User) -> Record:
    return {"type": "user", "tenant": tenant, "user": user.id, "settings": user.configure()}


def _export_session(tenant: str, user: User, name: str, tags: Iterable[str]) -> Iterator[Record]:
    session, owner = user.session(name), {"tenant": tenant, "user": user.id, "session": name}
    yield {"type": "session", **owner, "tags": sorted(tags), "policy": session.configure()}
    for message in iter_messages(session):
        fields = {key: value for key, value in message.to_dict().items() if key not in _DERIVED_FIELDS}
        yield {"type": "message", **owner, "message": fields | {"turn": message.turn}}


def _export_documents(owner: Record, knowledge: Knowledge) -> Iterator[Record]:
    for document in knowledge.list():
        with suppress(NotFoundError):  # deleted since it was listed
            blocks = [
                asdict(block) | {"headings": list(block.headings)} for block in knowledge.blocks(document.id)
            ]
            yield {"type": "document", **owner, **document.to_dict(), "blocks": blocks}
