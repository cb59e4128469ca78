"""Polling for conditions that another thread or process satisfies."""

import time


def wait_until(condition, timeout=60):
    """Return the first truthy result of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition not met within timeout={timeout} seconds"
        time.sleep(0.05)
    return result
