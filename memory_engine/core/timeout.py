"""A timeout for blocking calls that do not support one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def call_with_timeout[T](timeout_seconds: float, function: Callable[[], T]) -> T:
    """Return the result of `function`, or raise `TimeoutError`. On timeout the call is not cancelled."""
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 - re-raised in the calling thread
            future.set_exception(error)

    # A daemon thread rather than a pool: a call that hangs must not keep the process alive.
    threading.Thread(target=run_function, daemon=True).start()
    return future.result(timeout_seconds)
