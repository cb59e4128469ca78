"""Keeping the start of a prompt the same between calls, in every process.

`context` writes nothing to the store. It leaves a draft in memory, and the `add` that stores the model's reply
stores the draft as a pin, in the same transaction. A "round" pin has the prefix of a tool loop, and is deleted
when the round ends. A "summary" pin has the summary that the cache layout shows until the window is trimmed.
"""

import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from cachetools import TTLCache
from pydantic import TypeAdapter

from memory_engine.context.context import Context
from memory_engine.context.prefix_outline import PrefixOutline
from memory_engine.context.steps import compute_prompt_digest, group_into_rounds, is_awaiting_model
from memory_engine.context.tool_loop import ThinkingBinding
from memory_engine.core.messages import Message
from memory_engine.core.results import Summary
from memory_engine.services.request_context import RequestContext, SessionKey
from memory_engine.services.session_transactions import LockedSession
from memory_engine.storage import prompt_pins, scopes
from memory_engine.storage.database import Database
from memory_engine.storage.prompt_pins import Pin, PinKind
from memory_engine.storage.scopes import ScopeSnapshot

_DRAFT_TTL_SECONDS = 3600  # longer than a model call
_MAX_ROUND_DRAFTS = 4  # for each session; a tool may build contexts for other questions during the loop
_DRAFT_BYTES, _BYTES_PER_TOKEN = 16_384, 16
_SUMMARY_ADAPTER = TypeAdapter(Summary)


class PinnedRound(NamedTuple):
    """`outline` is None if its text was erased, or if it was built for other arguments."""

    binding: ThinkingBinding
    outline: PrefixOutline | None


@dataclass(frozen=True)
class _RoundDraft:
    snapshot: ScopeSnapshot
    arguments_digest: str
    binding: ThinkingBinding
    outline: PrefixOutline | None
    size: int

    @property
    def last_turn(self) -> int:
        return self.snapshot.session.last_turn if self.snapshot.session else 0


@dataclass(frozen=True)
class _SummaryDraft:
    snapshot: ScopeSnapshot
    window_start: int
    summary: Summary


@dataclass(frozen=True)
class _SessionDrafts:
    rounds: dict[int, _RoundDraft] = field(default_factory=dict)  # keyed by the hash of the question's text
    summary: _SummaryDraft | None = None

    def estimate_size(self) -> int:
        return _DRAFT_BYTES + sum(draft.size for draft in self.rounds.values())


class PromptPinService:
    """Holds the drafts, in at most `max_bytes`, and reads and writes the pins."""

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._drafts: TTLCache[SessionKey, _SessionDrafts] = TTLCache(
            max(max_bytes, 2**20), _DRAFT_TTL_SECONDS, getsizeof=_SessionDrafts.estimate_size
        )
        self._lock = threading.Lock()

    def get_pinned_round(
        self, request: RequestContext, question: Message, arguments_digest: str
    ) -> PinnedRound | None:
        """Return the pin of the round that the stored `question` starts, if there is one."""
        if (pin := self._read_pin(request, "round", question.turn)) is None:
            return self._get_drafted_round(request, question, arguments_digest)
        is_usable = pin.body is not None and pin.header["arguments"] == arguments_digest
        outline = PrefixOutline.from_json(pin.body) if is_usable else None
        return PinnedRound(ThinkingBinding(**pin.header["binding"]), outline)

    def save_round_draft(
        self,
        request: RequestContext,
        question: Message,
        arguments_digest: str,
        prefix: Context | None,
        context: Context,
    ) -> None:
        """Keep `context`, which starts with `prefix`, in memory until the reply to it is added."""
        steps = context.steps
        # A proxy builds the context before it stores the latest tool results.
        step_count = len(steps) - bool(steps and steps[-1].has_missing_results)
        draft = _RoundDraft(
            request.snapshot,
            arguments_digest,
            ThinkingBinding(
                compute_prompt_digest(steps[:step_count]), step_count, context.thinking_from_turn
            ),
            PrefixOutline.from_context(prefix) if prefix else None,
            _DRAFT_BYTES + _BYTES_PER_TOKEN * (prefix.tokens - prefix.blocks["window"] if prefix else 0),
        )
        question_hash = hash(request.redactor.redact_text(question.text).strip())
        with self._lock:
            drafts = self._drafts.get(request.key, _SessionDrafts())
            others = [item for item in drafts.rounds.items() if item[0] != question_hash]
            rounds = dict([*others[1 - _MAX_ROUND_DRAFTS :], (question_hash, draft)])
            self._put_drafts(request.key, replace(drafts, rounds=rounds))

    def freeze_summary(self, request: RequestContext, window_start: int, summary: Summary) -> Summary:
        """Return the summary that was first shown before a window that starts at the turn `window_start`."""
        if (pin := self._read_pin(request, "summary", window_start)) and pin.body is not None:
            return _SUMMARY_ADAPTER.validate_python(pin.body)
        with self._lock:
            drafts = self._drafts.get(request.key, _SessionDrafts())
            draft = drafts.summary
            if (
                draft
                and draft.window_start == window_start
                and _is_unchanged(request.snapshot, _list_versions(draft.snapshot))
            ):
                return draft.summary
            draft = _SummaryDraft(request.snapshot, window_start, summary)
            self._put_drafts(request.key, replace(drafts, summary=draft))
        return summary

    def store_pins(
        self, request: RequestContext, session: LockedSession, new_messages: Sequence[Message]
    ) -> None:
        """Store or delete the session's pins, in the transaction that has appended `new_messages`."""
        roles = {message.effective_role for message in new_messages}
        if roles.isdisjoint(("user", "assistant")):
            return
        drafts = _SessionDrafts()
        if "assistant" in roles:
            with self._lock:
                drafts = self._drafts.pop(request.key, drafts)
        if (summary := drafts.summary) and _is_current(request, session, summary.snapshot):
            body = _SUMMARY_ADAPTER.dump_python(summary.summary, mode="json")
            _write_pin(request, session, "summary", Pin(summary.window_start, {}, body))
        if session.is_new and not drafts.rounds:
            return  # there is no round pin to store or to delete
        last_speaker = next(m for m in reversed(new_messages) if m.effective_role in ("user", "assistant"))
        if not any(map(is_awaiting_model, group_into_rounds([last_speaker]))):
            prompt_pins.delete_pin(session.connection, session.source.id, "round")
        elif drafts.rounds:
            self._store_round_pin(request, session, drafts)

    def evict_scopes(self, *scope_ids: int) -> None:
        """Discard the text of the drafts that may quote `scope_ids`. Their digests stay."""

        def is_affected(snapshot: ScopeSnapshot) -> bool:
            return any(scope.id in scope_ids for scope in snapshot.scopes.values())

        with self._lock, self._drafts.timer:  # freezes the clock, so no entry expires during the loop
            self._drafts.expire()
            for key, drafts in list(self._drafts.items()) if scope_ids else ():
                if any(
                    is_affected(draft.snapshot)
                    for draft in (*drafts.rounds.values(), drafts.summary)
                    if draft
                ):
                    rounds = {
                        question: replace(draft, outline=None) for question, draft in drafts.rounds.items()
                    }
                    self._put_drafts(key, _SessionDrafts(rounds))

    def _get_drafted_round(
        self, request: RequestContext, question: Message, arguments_digest: str
    ) -> PinnedRound | None:
        """Return this process's draft, which is still in memory if another process added the reply."""
        with self._lock:
            draft = self._drafts.get(request.key, _SessionDrafts()).rounds.get(hash(question.text.strip()))
        if draft is None or draft.last_turn < question.turn - 1:
            return None
        is_current = _is_unchanged(request.snapshot, _list_versions(draft.snapshot))
        is_usable = is_current and draft.arguments_digest == arguments_digest
        return PinnedRound(draft.binding, draft.outline if is_usable else None)

    def _store_round_pin(
        self, request: RequestContext, session: LockedSession, drafts: _SessionDrafts
    ) -> None:
        for question in session.transcript.list_latest_by_role("user", 1):
            if (draft := drafts.rounds.get(hash(question.text.strip()))) is None:
                return
            if draft.last_turn < min(question.turn, session.source.last_turn) - 1:
                return  # it was built for an earlier round with the same question
            outline = draft.outline if _is_current(request, session, draft.snapshot) else None
            # Stored text is already redacted, but live items are not.
            if outline and any(request.redactor.redact_text(text) != text for text in outline.memory_texts):
                outline = None
            header = {"arguments": draft.arguments_digest, "binding": asdict(draft.binding)}
            _write_pin(request, session, "round", Pin(question.turn, header, outline and outline.to_json()))

    def _put_drafts(self, key: SessionKey, drafts: _SessionDrafts) -> None:
        if drafts.estimate_size() > self._drafts.maxsize:
            drafts = _SessionDrafts(
                {key: replace(draft, outline=None, size=0) for key, draft in drafts.rounds.items()}
            )
        self._drafts[key] = drafts

    def _read_pin(self, request: RequestContext, kind: PinKind, turn: int) -> Pin | None:
        """Return the session's pin, without its body if anything that it may quote was edited or deleted."""
        if (row := request.snapshot.session) is None:
            return None
        with self._database.connect_autocommit() as connection:
            pin = prompt_pins.get_pin(connection, row.id, kind, turn)
        return (
            pin._replace(body=None)
            if pin and not _is_unchanged(request.snapshot, pin.header["versions"])
            else pin
        )


def _write_pin(request: RequestContext, session: LockedSession, kind: PinKind, pin: Pin) -> None:
    header: dict[str, Any] = pin.header | {"versions": _list_versions(_reload_snapshot(request, session))}
    prompt_pins.replace_pin(
        session.connection, session.scope.id, session.source.id, kind, pin._replace(header=header)
    )


def _is_current(request: RequestContext, session: LockedSession, snapshot: ScopeSnapshot) -> bool:
    return _is_unchanged(_reload_snapshot(request, session), _list_versions(snapshot))


def _reload_snapshot(request: RequestContext, session: LockedSession) -> ScopeSnapshot:
    return scopes.load_scope_snapshot(session.connection, request.key.tenant, request.key.user)


def _list_versions(snapshot: ScopeSnapshot) -> list[tuple[int, int, int]]:
    """Return, for each scope, the values that an edit or a deletion changes and an addition does not."""
    return [(scope.id, scope.epoch, snapshot.erasure_counts[scope.id]) for scope in snapshot.scopes.values()]


def _is_unchanged(snapshot: ScopeSnapshot, versions: Sequence[Sequence[int]]) -> bool:
    return set(map(tuple, versions)) <= set(_list_versions(snapshot))
