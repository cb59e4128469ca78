"""Memory for LLM applications: remember a conversation, recall it, and build the prompt."""

import os

from memory_engine.api.asynchronous import AsyncMemory
from memory_engine.api.history import ResentHistory
from memory_engine.api.knowledge import Knowledge
from memory_engine.api.memory import Memory
from memory_engine.api.profile import Profile
from memory_engine.api.session import Session
from memory_engine.api.tenant import Tenant
from memory_engine.api.user import User
from memory_engine.context.context import Context
from memory_engine.core.errors import (
    BudgetError,
    InputError,
    MemoryEngineError,
    ModelError,
    NotFoundError,
    StoreError,
)
from memory_engine.core.messages import Message
from memory_engine.core.policy import Policy, Redaction, Rollout, Shares, TenantPolicy
from memory_engine.core.results import (
    Block,
    Citation,
    Document,
    Event,
    Fact,
    Hit,
    Hits,
    Key,
    Live,
    ProfileDeletion,
    ProfileEntry,
    SessionInfo,
    Stats,
    Summary,
)
from memory_engine.core.settings import Settings
from memory_engine.models.embedder import Embedder, load_embedder

# Dependencies read these variables at import time. They are imported lazily, after this module.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__all__ = [
    "AsyncMemory",
    "Block",
    "BudgetError",
    "Citation",
    "Context",
    "Document",
    "Embedder",
    "Event",
    "Fact",
    "Hit",
    "Hits",
    "InputError",
    "Key",
    "Knowledge",
    "Live",
    "Memory",
    "MemoryEngineError",
    "Message",
    "ModelError",
    "NotFoundError",
    "Policy",
    "Profile",
    "ProfileDeletion",
    "ProfileEntry",
    "Redaction",
    "ResentHistory",
    "Rollout",
    "Session",
    "SessionInfo",
    "Settings",
    "Shares",
    "Stats",
    "StoreError",
    "Summary",
    "Tenant",
    "TenantPolicy",
    "User",
    "load_embedder",
]
