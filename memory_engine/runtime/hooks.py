"""Delivery of session events to the application's hooks."""

import inspect
import logging
from collections.abc import Callable, Iterable
from typing import get_args

from memory_engine.core.errors import InputError
from memory_engine.core.messages import Message
from memory_engine.core.results import Event, EventKind

logger = logging.getLogger(__name__)

type Hook = Callable[[Event], object]


class HookRegistry:
    """The hooks registered with `Memory.on`. Implements `EventEmitter`."""

    def __init__(self) -> None:
        self._hooks_by_kind: dict[str, list[Hook]] = {kind: [] for kind in get_args(EventKind)}

    def register_hook(self, kind: EventKind, hook: Hook) -> None:
        """Validate `hook` and append it to the hooks of `kind`."""
        if kind not in self._hooks_by_kind:
            raise InputError(f"event: {kind!r} is unknown. Use one of {', '.join(self._hooks_by_kind)}.")
        if not callable(hook) or inspect.iscoroutinefunction(hook):
            raise InputError(
                f"hook: expected a synchronous function, got {hook!r}. "
                "To call into an event loop, use call_soon_threadsafe."
            )
        self._hooks_by_kind[kind].append(hook)

    def has_hooks(self, kind: EventKind) -> bool:
        """Return whether a hook is registered for `kind`."""
        return bool(self._hooks_by_kind[kind])

    def emit_event(
        self, kind: EventKind, key: tuple[str, str, str], messages: Iterable[Message] = ()
    ) -> None:
        """Call each hook of `kind` with its own copy of `messages`. Exceptions are logged, not raised."""
        messages = tuple(messages)
        for hook in self._hooks_by_kind[kind]:
            try:
                hook(Event(kind, *key, tuple(message.model_copy(deep=True) for message in messages)))
            except Exception as error:  # noqa: BLE001 - the change is already committed
                # The exception's message may quote user text, so only its type is logged.
                logger.error(
                    "The %s hook %s raised %s.", kind, getattr(hook, "__qualname__", ""), type(error).__name__
                )
