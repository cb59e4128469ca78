"""Conversion of unlabelled data to recall sets: a directory of documents, a store, or an export."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from memory_engine import Block, InputError, Knowledge, Memory, Settings, User
from memory_engine.evaluation.data_files import read_records
from memory_engine.evaluation.datasets import RecallSet, read_sets
from memory_engine.importers import import_files

_BLOCK_ADAPTER = TypeAdapter(Block)
_RECALL_SET_KEYS = {"questions", "documents", "qa", "haystack_sessions"}
_CHAT_LOG_SUFFIXES = {".zip", ".csv", ".tsv", ".xlsx"}


def read_corpus(
    path: str | os.PathLike[str], *, tenant: str | None = None, user: str | None = None
) -> tuple[list[RecallSet], list[str]]:
    """Read any input of the `bench` command as recall sets, with or without questions.

    Args:
        path: A data set that `read_sets` reads, a directory of documents, a store, or a file that
            `import_files` reads.
        tenant: Restricts a store or an export to this tenant.
        user: Restricts a store or an export to this user.

    Returns:
        The recall sets, and a description of each file or record that could not be read. Unlabelled data
        gives one set for each knowledge base and one for each user's conversations.

    Raises:
        InputError: `path` is unreadable, or contains no messages or documents.
    """
    path, problems = Path(path), []
    if _is_data_set(path):
        return list(read_sets(path)), []
    # Only stored text is read, so the configured models and servers are not needed.
    settings = Settings(
        embedder=None,
        background=False,
        database_url=None,
        chroma_url=None,
        debug=False,
        llm_url=None,
        llm_model=None,
        llm_facts=False,
    )
    with Memory(path if Memory.exists(path) else ":memory:", settings) as memory:
        if path.is_file():
            problems = list(import_files(memory, [path]).problems)
        elif not Memory.exists(path):
            failures = memory.tenant("default").knowledge.sync(path).failed
            problems = [f"{document_id}: {reason}" for document_id, reason in failures.items()]
        sets = [item for item in _export_sets(memory, tenant, user) if item.messages or item.documents]
    if not sets:
        reason = f" The first problem was: {problems[0]}" if problems else ""
        raise InputError(f"{path}: no messages or documents found ({tenant=}, {user=}).{reason}")
    return sets, problems


def _is_data_set(path: Path) -> bool:
    if path.is_dir():
        return (path / "corpus.jsonl").exists()
    if path.suffix.lower() in _CHAT_LOG_SUFFIXES:
        return False
    with closing(read_records(path)) as records:
        return next((not _RECALL_SET_KEYS.isdisjoint(record) for _, record in records), True)


def _export_sets(memory: Memory, tenant_id: str | None, user_id: str | None) -> Iterator[RecallSet]:
    for tenant in map(memory.tenant, memory.tenants() if tenant_id is None else [tenant_id]):
        if user_id is None:
            yield RecallSet(f"{tenant.id} documents", documents=_export_documents(tenant.knowledge))
        for user in map(tenant.user, tenant.users() if user_id is None else [user_id]):
            yield RecallSet(f"{tenant.id}/{user.id}", messages=_export_messages(user))
            yield RecallSet(f"{tenant.id}/{user.id} documents", documents=_export_documents(user.knowledge))


def _export_documents(knowledge: Knowledge) -> list[dict[str, Any]]:
    return [
        {
            "id": item.id,
            "title": item.title,
            "blocks": [
                _BLOCK_ADAPTER.dump_python(block, exclude_none=True) for block in knowledge.blocks(item.id)
            ],
        }
        for item in knowledge.list()
    ]


def _export_messages(user: User) -> list[dict[str, Any]]:
    """Return the user's messages, with ids that are unique across sessions."""
    return [
        message.to_payload() | {"id": f"{number}:{message.turn}", "session": info.id, "at": message.at}
        for number, info in enumerate(user.sessions(), 1)
        for message in user.session(info.id).messages()
    ]
