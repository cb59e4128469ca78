"""Rebuilding of a session's past prompts from only the data available at each turn."""

import difflib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from pydantic import AwareDatetime, BaseModel

from memory_engine import BudgetError, InputError, Memory, Message, ModelError, NotFoundError, Policy, Summary
from memory_engine.core.errors import as_input_error

# A replay calls no endpoint and writes to no server or file.
_OFFLINE_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("database_url", "chroma_url", "llm_url", "llm_model")),
    **{"vector_search": "auto", "background": False, "debug": False},
}


class _Arguments(BaseModel):
    query: dict[str, Any] | None
    system: str | None
    live: list[dict[str, Any]]
    now: AwareDatetime
    timezone: str | None
    since: float | None
    until: float | None
    where: dict[str, Any] | None
    document_where: dict[str, Any] | None


class Recording(BaseModel):
    """One `context` call, as recorded under the `debug` setting."""

    tenant: str
    user: str
    session: str
    after_turn: int
    arguments: _Arguments
    policy: Policy
    summary: Summary
    prompt: str

    @classmethod
    def from_file(cls, file: str | os.PathLike[str]) -> Self:
        with as_input_error(f"{file} is not a recording: "):
            return cls.model_validate_json(Path(file).read_bytes().decode("utf-8-sig", "replace"))


@dataclass(frozen=True)
class Comparison:
    """Two prompts for the question at `turn`."""

    turn: int
    before: str
    after: str

    @property
    def differs(self) -> bool:
        return self.before != self.after

    def diff(self) -> list[str]:
        lines = difflib.unified_diff(self.before.split("\n"), self.after.split("\n"), n=1, lineterm="")
        return list(lines)[2:]


class Replay:
    """Compares the prompts of one session.

    Args:
        memory: The store that contains the session. It is not modified.
        user: The user id.
        session: The session id.
        tenant: The tenant id.
        **functions: The callables that `memory` was constructed with, such as `embedder` or `counter`.
    """

    def __init__(
        self, memory: Memory, user: str, session: str, *, tenant: str = "default", **functions: Any
    ) -> None:
        self._memory, self._ids, self._functions = memory, (tenant, user, session), functions
        self._session = memory.tenant(tenant).user(user).session(session)

    def between(self, first: Policy, second: Policy) -> Iterator[Comparison]:
        """Compare the prompts for each user message under two policies.

        Args:
            first: Overrides of the session's policy for `Comparison.before`.
            second: Overrides of the session's policy for `Comparison.after`.

        Yields:
            One comparison for each user message.

        Raises:
            NotFoundError: The session has no messages.
        """
        if not (messages := self._session.messages()):
            raise NotFoundError(
                f"session: {self._session.id!r} has no messages for the user {self._ids[1]!r}."
            )
        session_policy = Policy(**dict(self._session.policy()))
        with self._create_temporary_memory() as temporary_memory:
            history = _HistoricalMemory(self._memory, temporary_memory, *self._ids)
            for question in (message for message in messages if message.effective_role == "user"):
                history.advance_to(question.turn - 1, question.at, _make_precedes_predicate(question))
                before, after = (
                    history.build_prompt(
                        query=question, now=question.at, policy=session_policy.apply_overrides(policy)
                    )
                    for policy in (first, second)
                )
                yield Comparison(question.turn, before, after)

    def against(self, recordings: Iterable[Recording] | None = None) -> Iterator[Comparison]:
        """Compare recorded prompts with the prompts that the current code builds.

        Args:
            recordings: Defaults to all recordings of the session.

        Yields:
            One comparison for each recording, in turn order.

        Raises:
            InputError: There are no recordings.
        """
        if recordings is None:
            recordings = map(Recording.model_validate, self._session.recordings())
        if not (sorted_recordings := sorted(recordings, key=lambda recording: recording.after_turn)):
            raise InputError(
                f"session: {self._session.id!r} has no recordings. Turn on the debug setting, or compare policies."
            )
        messages = self._session.messages()
        with self._create_temporary_memory() as temporary_memory:
            history = _HistoricalMemory(self._memory, temporary_memory, *self._ids)
            for recording in sorted_recordings:
                now = recording.arguments.now
                history.advance_to(recording.after_turn, now, _make_stored_predicate(recording, messages))
                options = dict(recording.arguments) | {"timezone": recording.arguments.timezone or now.tzinfo}
                rebuilt = history.build_prompt(**options, policy=recording.policy, summary=recording.summary)
                yield Comparison(recording.after_turn + 1, recording.prompt, rebuilt)

    def _create_temporary_memory(self) -> Memory:
        settings = self._memory.settings.replace(**_OFFLINE_SETTINGS)
        if spec := self._memory.embedder_spec:
            settings = settings.replace(query_prefix=spec.query_prefix, passage_prefix=spec.passage_prefix)
            if "embedder" not in self._functions:
                name = f"{spec.name.partition('@')[0]}@{spec.revision}" if spec.revision else spec.name
                settings = settings.replace(embedder=name)
        return Memory(":memory:", settings, **self._functions)


def _make_precedes_predicate(question: Message) -> Callable[[Message], bool]:
    """Return a predicate for the messages that precede `question` by time, then by sequence number."""
    return lambda other: (other.at, other.seq) < (question.at, question.seq)


def _make_stored_predicate(
    recording: Recording, session_messages: list[Message]
) -> Callable[[Message], bool]:
    """Return a predicate for the messages that were stored when `recording` was made.

    Sequence numbers decide, except between two turns of the session, where timestamps do.
    """
    last_seq = max(
        (message.seq for message in session_messages if message.turn <= recording.after_turn), default=0
    )
    next_seq = min(
        (message.seq for message in session_messages if message.turn > recording.after_turn),
        default=float("inf"),
    )
    return lambda other: (
        other.seq < last_seq or (other.seq < next_seq and other.at <= recording.arguments.now)
    )


class _HistoricalMemory:
    """A copy of one user's memory that is populated incrementally in chronological order."""

    def __init__(
        self, memory: Memory, temporary_memory: Memory, tenant: str, user: str, session: str
    ) -> None:
        source, self._user = memory.tenant(tenant).user(user), temporary_memory.tenant(tenant).user(user)
        self._temporary_memory, self._session_id = temporary_memory, session
        self._user.configure(timezone=source.configure().get("timezone"))
        self._pending_facts = source.facts.list()
        self._pending_messages = {}
        for info in source.sessions():
            self._pending_messages[info.id] = deque(source.session(info.id).messages())
            self._user.session(info.id).tag(*info.tags)
        self._pending_documents = [
            (document, source_knowledge, target_knowledge)
            for source_knowledge, target_knowledge in (
                (memory.tenant(tenant).knowledge, temporary_memory.tenant(tenant).knowledge),
                (source.knowledge, self._user.knowledge),
            )
            for document in source_knowledge.list()
        ]

    def advance_to(self, turn: int, now: datetime, is_available: Callable[[Message], bool]) -> None:
        """Copy the session up to `turn`, and facts and documents up to `now`.

        Messages of other sessions are copied while `is_available` returns True.
        """
        due_messages = []
        for session, pending in self._pending_messages.items():
            while pending and (
                pending[0].turn <= turn if session == self._session_id else is_available(pending[0])
            ):
                due_messages.append(pending.popleft())
        for session, messages in groupby(
            sorted(due_messages, key=lambda message: message.seq), lambda message: message.session
        ):
            self._user.session(session).add(messages, keep_turns=True)
        for fact in self._pending_facts:
            if fact.at <= now:
                self._user.facts.add(fact.value, key=fact.subject or None, at=fact.at)
        self._pending_facts = [fact for fact in self._pending_facts if fact.at > now]
        for document, source_knowledge, target_knowledge in self._pending_documents:
            if document.at <= now:
                attributes = {
                    name: getattr(document, name) for name in ("id", "title", "source", "metadata", "at")
                }
                target_knowledge.add(source_knowledge.blocks(document.id), **attributes)
        self._pending_documents = [item for item in self._pending_documents if item[0].at > now]
        if failed_jobs := self._temporary_memory.flush():
            raise ModelError(f"cannot replay, since these jobs failed: {', '.join(failed_jobs)}.")

    def build_prompt(self, **options: Any) -> str:
        try:
            return self._user.session(self._session_id).context(**options).to_text()
        except BudgetError as error:
            return f"Error: {error}"
