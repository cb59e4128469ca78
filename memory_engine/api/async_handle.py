"""Typed adapters from which the async handles are declared."""

import asyncio
import contextvars
import functools
import inspect
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, get_args, get_origin

# These may wait for the database's write lock. On the event loop's executor they would delay every read.
_WRITE_METHOD_PREFIXES = (
    "add",
    "anchor",
    "archive_",
    "configure",
    "delete",
    "edit",
    "forget",
    "sync",
    "tag",
    "undo",
    "untag",
)
_MAX_WRITE_THREADS = 16


class AsyncHandle[HandleT]:
    """Wraps a synchronous handle.

    A subclass of `AsyncHandle[SomeHandle]` must declare every public method and annotated attribute of
    `SomeHandle`. A missing one is a `TypeError` at import time.
    """

    def __init__(self, handle: HandleT) -> None:
        self._handle = handle

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            if get_origin(base) is AsyncHandle:
                (handle_class,) = get_args(base)
                names = {*dir(handle_class), *inspect.get_annotations(handle_class)} - vars(cls).keys()
                if missing_names := sorted(name for name in names if not name.startswith("_")):
                    raise TypeError(f"{cls.__name__} has no async form of {', '.join(missing_names)}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._handle!r})"

    @property
    def sync(self) -> HandleT:
        """The wrapped synchronous handle."""
        return self._handle


def to_async[**P, R](
    method: Callable[Concatenate[Any, P], R],
) -> Callable[Concatenate[AsyncHandle[Any], P], Coroutine[Any, Any, R]]:
    """Return a coroutine method with the signature of `method`, which calls it on the handle in a thread."""

    @functools.wraps(method)
    async def call_in_thread(self: AsyncHandle[Any], /, *args: P.args, **kwargs: P.kwargs) -> R:
        bound_method: Callable[P, R] = getattr(self._handle, method.__name__)
        executor = (
            _get_write_executor(os.getpid()) if method.__name__.startswith(_WRITE_METHOD_PREFIXES) else None
        )
        call = functools.partial(bound_method, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(
            executor, contextvars.copy_context().run, call
        )

    return call_in_thread


@functools.cache
def _get_write_executor(_process_id: int) -> ThreadPoolExecutor:
    """Return the executor of one process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(_MAX_WRITE_THREADS, "memory-engine-write")
