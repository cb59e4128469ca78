"""Prompt-building policies, and resolution of the policy that applies to a session."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, model_validator

from memory_engine.core.errors import InputErrorMetaclass, as_input_error

Mode = Literal["stateless", "full", "window", "summary", "retrieval", "auto"]
Layout = Literal["chronological", "cache"]
RedactionPreset = Literal["phone", "email", "address", "card", "chinese_id", "api_key"]
Fraction = Annotated[float, Field(ge=0, le=1)]

DEFAULT_BUDGET = 4000
DEFAULT_THRESHOLD = 0.2


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


RegexPattern = Annotated[str, Field(min_length=1), AfterValidator(_check_pattern)]


class FrozenModel(BaseModel, metaclass=InputErrorMetaclass):
    """An immutable model that rejects unknown fields. Its constructor raises `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Shares(FrozenModel):
    """Each block's relative share of the token budget. Unused tokens go to the other blocks.

    `profile` is not relative: it is the largest fraction of the budget that the profile may use.
    """

    system: Fraction = 0.10
    summary: Fraction = 0.15
    recall: Fraction = 0.30
    window: Annotated[float, Field(gt=0, le=1)] = 0.25
    live: Fraction = 0.20
    profile: Fraction = 0.30

    @property
    def total(self) -> float:
        return self.system + self.summary + self.recall + self.window + self.live


class Policy(FrozenModel):
    """Options for building a prompt. Applied over another policy, it overrides only the fields that were set.

    Raises:
        InputError: A field is unknown or has an invalid value.
    """

    name: str = ""
    mode: Mode = "retrieval"
    layout: Layout = "chronological"

    budget: PositiveInt | None = None
    context_size: PositiveInt | None = None
    reply_tokens: PositiveInt = 1024
    tool_tokens: int | None = Field(default=None, ge=0)
    shares: Shares = Shares()
    media_tokens: int = Field(default=1000, ge=0)

    window_tokens: PositiveInt | None = None
    window_rounds: PositiveInt | None = None
    max_anchors: int = Field(default=5, ge=0)
    max_messages: PositiveInt = 1000
    overflow: Literal["drop_oldest", "error"] = "drop_oldest"

    summary_after_tokens: PositiveInt | None = None
    summary_after_rounds: PositiveInt = 5
    raw_rounds: PositiveInt = 2

    threshold: Fraction = DEFAULT_THRESHOLD
    max_hits: int = Field(default=12, ge=0)
    recall_from: Literal["user", "session"] = "user"
    exclude_tags: tuple[str, ...] = ()
    documents: bool | None = None
    profile: bool | None = None
    language: Literal["auto", "en", "zh"] = "auto"

    @property
    def token_budget(self) -> int:
        """`budget` if set, else `context_size` minus the tokens reserved for the reply, else the default."""
        if self.budget is None and self.context_size is not None:
            return self.context_size - min(self.reply_tokens, self.context_size // 2)
        return self.budget or DEFAULT_BUDGET

    @property
    def summary_trigger_tokens(self) -> int:
        """`summary_after_tokens` if set, else half of the window's tokens."""
        window_tokens = self.window_tokens or self.token_budget * self.shares.window / self.shares.total
        return self.summary_after_tokens or int(window_tokens / 2)

    def get_overrides(self) -> dict[str, Any]:
        """Return the `Policy` fields that were set explicitly."""
        return {name: getattr(self, name) for name in self.model_fields_set if name in _POLICY_FIELDS}

    def apply_overrides(self, layer: Policy, default_name: str = "") -> Policy:
        """Return this policy with the explicitly set fields of `layer` applied.

        The result's name is the first that is set of `layer.name`, `default_name` and `layer.mode`.
        """
        if not (layer.model_fields_set or default_name):
            return self
        changes = layer.get_overrides()
        if "context_size" in changes:
            changes.setdefault("budget", None)
        if name := layer.name or default_name or changes.get("mode"):
            changes["name"] = name
        return self.model_copy(update=changes)


class Rollout(FrozenModel):
    """Routes a stable `share` of sessions to `policy`. Increasing `share` only adds sessions."""

    share: Fraction
    policy: Policy
    salt: str = ""

    def includes_session(self, tenant: str, user: str, session: str) -> bool:
        """Return whether the session is routed to this rollout's policy."""
        session_hash = hashlib.sha256(json.dumps([self.salt, tenant, user, session]).encode()).digest()
        return int.from_bytes(session_hash[:6]) / 2**48 < self.share


class RoutingPolicy(Policy):
    """A policy with rules that route some sessions to other policies."""

    rollout: Rollout | None = None
    by_tag: dict[str, Policy] = Field(default_factory=dict)


class Redaction(FrozenModel):
    """The values to replace with a placeholder before anything is stored or embedded."""

    presets: tuple[RedactionPreset, ...] = ()
    patterns: tuple[RegexPattern, ...] = ()
    metadata_fields: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.presets or self.patterns or self.metadata_fields):
            raise ValueError("nothing to redact: set at least one of presets, patterns and metadata_fields")
        return self


class TenantPolicy(RoutingPolicy):
    """A tenant's policy. It is stored in the database, so it applies to every process."""

    redaction: Redaction | None = None
    expire_after: Annotated[timedelta, Field(gt=timedelta(0))] | None = None


def resolve_policy(
    store: RoutingPolicy,
    tenant: RoutingPolicy,
    session: Policy,
    *,
    ids: tuple[str, str, str],
    tags: Collection[str],
) -> Policy:
    """Merge policies in increasing precedence: store, tenant, rollout, session, tags.

    `ids` is `(tenant, user, session)`, and `tags` are the session's tags.
    """

    def iter_layers() -> Iterator[tuple[Policy, str]]:
        yield store, ""
        yield tenant, ""
        rollout = tenant.rollout if "rollout" in tenant.model_fields_set else store.rollout
        if rollout and rollout.includes_session(*ids):
            yield rollout.policy, "rollout"
        yield session, ""
        for tag, tag_policy in (store.by_tag | tenant.by_tag).items():
            if tag in tags:
                yield tag_policy, f"tag:{tag}"

    policy = _DEFAULT_POLICY
    for layer, default_name in iter_layers():
        policy = policy.apply_overrides(layer, default_name)
    return policy


_DEFAULT_POLICY = Policy(name="retrieval")
_POLICY_FIELDS = frozenset(Policy.model_fields)


def parse_policy[P: Policy](policy_type: type[P], fields: Mapping[str, Any]) -> P:
    """Validate `fields` as a `policy_type`. Raise `InputError` if they are invalid."""
    with as_input_error():
        return policy_type.model_validate(fields)


def merge_settings(
    policy_type: type[Policy], stored: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
    """Apply `changes` to `stored`, validate the result, and return it as JSON values. None unsets a field."""
    fields = {
        name: value
        for name, value in {**stored, **changes}.items()
        if value is not None or name not in policy_type.model_fields
    }
    return parse_policy(policy_type, fields).model_dump(mode="json", exclude_unset=True)
