"""Import of a memory-engine export. Stored data is never overwritten by older data."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter

from memory_engine import (
    Block,
    Document,
    InputError,
    Memory,
    NotFoundError,
    ProfileDeletion,
    Session,
    Tenant,
    User,
)
from memory_engine.core.errors import as_input_error
from memory_engine.importers.conversation import SourceMessage
from memory_engine.importers.exporting import FORMAT, VERSION, iter_messages
from memory_engine.importers.report import ImportReport
from memory_engine.importers.writing import BATCH_SIZE, BatchWriter

_ARCHIVE_TAG = "replaced-turns"


class _TenantRecord(BaseModel):
    type: Literal["tenant"]
    tenant: str
    policy: dict[str, Any]


class _UserScopedRecord(BaseModel):
    tenant: str
    user: str


class _UserRecord(_UserScopedRecord):
    type: Literal["user"]
    settings: dict[str, str]


class _FactRecord(_UserScopedRecord):
    type: Literal["fact"]
    text: str
    key: str | None
    at: AwareDatetime


class _SessionRecord(_UserScopedRecord):
    type: Literal["session"]
    session: str
    tags: list[str]
    policy: dict[str, Any]


class _MessageRecord(_UserScopedRecord):
    type: Literal["message"]
    session: str
    message: dict[str, Any]


class _ProfileDeletionRecord(_UserScopedRecord):
    type: Literal["profile_deletion"]
    id: str
    session: str
    message_id: str


class _DocumentRecord(BaseModel):
    type: Literal["document"]
    tenant: str
    user: str | None
    id: str
    title: str | None
    source: str | None
    metadata: dict[str, Any]
    at: AwareDatetime
    blocks: list[Block]


class _MarkerRecord(BaseModel):
    type: Literal["export", "end"]
    version: int = 0
    covers: str = "store"


_Record = (
    _TenantRecord
    | _UserRecord
    | _FactRecord
    | _SessionRecord
    | _MessageRecord
    | _ProfileDeletionRecord
    | _DocumentRecord
    | _MarkerRecord
)
_RECORD_ADAPTER: TypeAdapter[_Record] = TypeAdapter(Annotated[_Record, Field(discriminator="type")])


def is_export(first_record: object) -> bool:
    return isinstance(first_record, dict) and first_record.get("format") == FORMAT


class ExportRestorer:
    """Applies export records. `tenant` and `user`, if set, override the ids in the records."""

    def __init__(
        self, memory: Memory, tenant: str | None, user: str | None, report: ImportReport, writer: BatchWriter
    ) -> None:
        self._memory, self._tenant_override, self._user_override = memory, tenant, user
        self._report = report
        self._writer = writer
        self._session_counts = Counter[str]()
        self._documents_by_owner: dict[tuple[str, str | None], dict[str, Document]] = {}
        self._current_session_key: tuple[str, ...] = ()
        self._current_session: Session | None = None
        self._stored_ids: set[str] = set()
        self._unmatched_ids_by_session: dict[tuple[str, ...], tuple[Session, set[str]]] = {}
        """For each session that existed before the import, the stored ids that the export does not have."""
        self._exported_ids_by_archive: dict[tuple[str, ...], set[str]] = {}
        self._pending_messages: list[SourceMessage] = []

    def restore(self, name: str, records: Iterable[tuple[str, Any]]) -> None:
        """Apply `records` in order, and raise `InputError` afterwards if the `end` marker is missing."""
        is_complete = False
        for location, fields in records:
            record = None
            with self._report.catch_record_error(location), as_input_error():
                record = _RECORD_ADAPTER.validate_python(fields)
                self._apply_record(location, record)
            if isinstance(record, _MarkerRecord):
                self._validate_header(location, record)
                is_complete = record.type == "end"
        self._flush_messages()
        if not is_complete:
            raise InputError(
                f"{name}: the export is truncated. The records in the file were stored. Export it again."
            )
        self._archive_replaced_messages()

    def _validate_header(self, location: str, marker: _MarkerRecord) -> None:
        if marker.type == "end":
            return
        if marker.version != VERSION:
            raise InputError(
                f"{location}: the export has version {marker.version}, and only {VERSION} is supported."
            )
        if self._tenant_override is not None and marker.covers == "store":
            raise InputError(f"{location}: --tenant would merge all the tenants of this export. Omit it.")
        if self._user_override is not None and marker.covers in ("store", "tenant"):
            raise InputError(f"{location}: --user would merge all the users of this export. Omit it.")

    def _apply_record(self, location: str, record: _Record) -> None:
        if isinstance(record, _MessageRecord):
            self._restore_message(location, record)
            return
        self._flush_messages()
        match record:
            case _TenantRecord():
                self._restore_tenant_policy(record)
            case _UserRecord():
                self._apply_missing_settings(self._get_user(record).configure, record.settings)
            case _FactRecord():
                self._restore_fact(record)
            case _ProfileDeletionRecord():
                deletion = ProfileDeletion(record.id, record.session, record.message_id)
                with suppress(NotFoundError):  # its message was rejected, which is already reported
                    self._get_user(record).profile.restore_deletion(deletion)
            case _DocumentRecord():
                self._restore_document(record)
            case _SessionRecord():
                session = self._get_user(record).session(record.session)
                session.tag(*record.tags)
                if _ARCHIVE_TAG in record.tags:
                    self._exported_ids_by_archive[record.tenant, record.user, record.session] = set()
                self._apply_missing_settings(session.configure, record.policy)
                self._session_counts[record.tenant] += 1

    def _get_tenant(self, name: str) -> Tenant:
        return self._memory.tenant(self._tenant_override or name)

    def _get_user(self, record: _UserScopedRecord) -> User:
        return self._get_tenant(record.tenant).user(self._user_override or record.user)

    def _apply_missing_settings(
        self, configure: Callable[..., dict[str, Any]], settings: dict[str, Any]
    ) -> None:
        """Apply the `settings` that are unset in the store, and report conflicting ones as skipped."""
        current_settings = configure()
        self._report.skipped.update(
            f"the setting {key!r}, for which the store has its own value"
            for key, value in settings.items()
            if current_settings.get(key, value) != value
        )
        if missing := {key: value for key, value in settings.items() if key not in current_settings}:
            configure(**missing)

    def _restore_tenant_policy(self, record: _TenantRecord) -> None:
        """Apply the policy, except a new `expire_after` that would also delete pre-existing sessions."""
        tenant, policy = self._get_tenant(record.tenant), dict(record.policy)
        adds_expiry = "expire_after" in policy.keys() - tenant.configure().keys()
        if adds_expiry and tenant.stats().sessions > self._session_counts[record.tenant]:
            del policy["expire_after"]
            self._report.skipped["the setting 'expire_after', which would delete other sessions too"] += 1
        self._apply_missing_settings(tenant.configure, policy)

    def _restore_fact(self, record: _FactRecord) -> None:
        facts = self._get_user(record).facts
        if any(
            fact.subject == (record.key or "")
            and (fact.value == record.text or (fact.at >= record.at if record.key else fact.at == record.at))
            for fact in facts.list()
        ):
            self._report.already_stored += 1
        else:
            facts.add(record.text, key=record.key, at=record.at)
            self._report.facts += 1

    def _restore_document(self, record: _DocumentRecord) -> None:
        tenant, owner = self._get_tenant(record.tenant), (record.tenant, record.user)
        user = self._user_override or record.user
        knowledge = tenant.knowledge if user is None else tenant.user(user).knowledge
        if owner not in self._documents_by_owner:
            self._documents_by_owner[owner] = {document.id: document for document in knowledge.list()}
        if (stored := self._documents_by_owner[owner].get(record.id)) and stored.at >= record.at:
            self._report.already_stored += 1
        else:
            knowledge.add(record.blocks, **record.model_dump(exclude={"type", "tenant", "user", "blocks"}))
            self._report.documents += 1

    def _restore_message(self, location: str, record: _MessageRecord) -> None:
        if (session_key := (record.tenant, record.user, record.session)) != self._current_session_key:
            self._flush_messages()
            self._current_session = self._get_user(record).session(record.session)
            self._current_session_key = session_key
            self._load_stored_ids(self._current_session)
        if not isinstance(message_id := record.message.get("id"), str):
            raise InputError("message.id: missing, so the message could be stored twice.")
        if session_key in self._exported_ids_by_archive:
            self._exported_ids_by_archive[session_key].add(message_id)
        if session_key in self._unmatched_ids_by_session:
            self._unmatched_ids_by_session[session_key][1].discard(message_id)
        if message_id in self._stored_ids:
            self._report.already_stored += 1
        else:
            self._pending_messages.append(SourceMessage(location, record.message))
        if len(self._pending_messages) == BATCH_SIZE:
            self._flush_messages()

    def _load_stored_ids(self, session: Session) -> None:
        """Read the ids of `session` and of its archive: an older export must not bring back replaced turns."""
        self._stored_ids = {message.id for message in iter_messages(session)}
        if self._stored_ids:
            self._unmatched_ids_by_session[self._current_session_key] = session, set(self._stored_ids)
            # The archive of the export itself may have been restored first, with copies of current messages.
            archive_key = (*self._current_session_key[:2], session.archive.id)
            archived_ids = {message.id for message in iter_messages(session.archive)}
            self._stored_ids |= archived_ids - self._exported_ids_by_archive.get(archive_key, set())

    def _archive_replaced_messages(self) -> None:
        """Move the stored messages that the export has only in their session's archive."""
        for (tenant, user, _), (session, unmatched_ids) in self._unmatched_ids_by_session.items():
            replaced_ids = unmatched_ids & self._exported_ids_by_archive.get(
                (tenant, user, session.archive.id), set()
            )
            session.archive_messages(replaced_ids)
            self._report.replaced += len(replaced_ids)

    def _flush_messages(self) -> None:
        batch, self._pending_messages = self._pending_messages, []
        if self._current_session:
            self._writer.write_messages(self._current_session, batch)
