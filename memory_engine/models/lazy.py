"""Thread-safe lazy loading of a model, with a retry delay after a failure."""

import logging
import threading
import time
from collections.abc import Callable

from memory_engine.core.errors import ModelError

logger = logging.getLogger(__name__)

_RETRY_DELAY_SECONDS = 60


class LazyModel[T]:
    def __init__(self, load_model: Callable[[], T]) -> None:
        self._load_model = load_model
        self._lock = threading.Lock()
        self._model: T | None = None
        self._error_message = ""
        self._retry_at = 0.0

    @property
    def is_loaded(self) -> bool:
        return self._model is not None

    def get_model(self) -> T:
        """Return the model, loading it if necessary. Raise the last `ModelError` during the retry delay."""
        with self._lock:
            if self._model is None and time.monotonic() >= self._retry_at:
                try:
                    self._model = self._load_model()
                except ModelError as error:
                    logger.warning("%s", error)
                    self._error_message = str(error)
                    self._retry_at = time.monotonic() + _RETRY_DELAY_SECONDS
            if self._model is None:
                raise ModelError(self._error_message)
            return self._model

    def reset_after_fork(self) -> None:
        """Replace the lock, whose owning thread does not exist in the child process."""
        self._lock = threading.Lock()
