"""Debug recordings of contexts, from which `replay` rebuilds them."""

from dataclasses import asdict
from typing import Any

from memory_engine.context.context import Context
from memory_engine.context.state import ContextRequest, SessionState
from memory_engine.core.policy import Policy
from memory_engine.services.context_arguments import RecallFilters
from memory_engine.services.request_context import RequestContext, RequestContextLoader, SessionKey
from memory_engine.storage import scopes
from memory_engine.storage.database import Database
from memory_engine.storage.recordings import RecordingStore


class RecordingService:
    """Writes and reads debug recordings."""

    def __init__(
        self, database: Database, recordings: RecordingStore, requests: RequestContextLoader
    ) -> None:
        self._database = database
        self._recordings = recordings
        self._requests = requests

    def list_recordings(self, key: SessionKey) -> list[dict[str, Any]]:
        """Return the session's recordings, oldest first."""
        self._requests.load(*key)  # deletes the recordings of expired sessions
        return self._recordings.read_recordings(*key)

    def record_context(
        self,
        request: RequestContext,
        state: SessionState,
        prompt_request: ContextRequest,
        policy: Policy,
        filters: RecallFilters,
        context: Context,
    ) -> None:
        """Write a redacted recording, unless data that it may quote changed since `request` was loaded."""
        redactor, question = request.redactor, prompt_request.question
        arguments = {
            "query": redactor.redact_payload(question.to_payload()) if question else None,
            "system": redactor.redact_json(prompt_request.system),
            "live": redactor.redact_json([asdict(item) for item in prompt_request.live]),
            "now": prompt_request.now.isoformat(),
            "timezone": getattr(prompt_request.now.tzinfo, "key", None),
        }
        recording = {
            **request.key._asdict(),
            "trace_id": context.trace_id,
            "after_turn": state.last_turn,
            "arguments": arguments | redactor.redact_json(asdict(filters)),
            "policy": policy.model_dump(mode="json"),
            "summary": asdict(state.summary),
            "prompt": redactor.redact_text(context.to_text()),
            "explanation": context.explain().splitlines(),
        }
        with (
            self._database.write_transaction() as connection
        ):  # the write transaction serializes this with erasures
            if scopes.is_snapshot_current(
                connection, (request.key.tenant, request.key.user), request.snapshot
            ):
                self._recordings.write_recording(request.key, context.trace_id, recording)
