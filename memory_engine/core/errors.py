"""Exception types. `InputError` reports misuse; the other errors report failures at run time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from pydantic._internal._model_construction import ModelMetaclass
from pydantic_settings import SettingsError


class MemoryEngineError(Exception):
    """The base class of every error that this package raises."""


class InputError(MemoryEngineError, ValueError):
    """An argument is invalid. The call stored nothing."""

    @property
    def field(self) -> str | None:
        """The path of the first invalid field, such as `messages[0].content`, or None if there is none."""
        return parse_field_path(str(self))


class FieldValidationError(InputError):
    """A pydantic model rejected its input. `args` has one `"field: reason"` string per invalid field."""

    def __str__(self) -> str:
        return "; ".join(self.args)


class NotFoundError(InputError):
    """The requested message, document or fact does not exist."""


class BudgetError(InputError):
    """Content that cannot be truncated exceeds the token budget.

    Attributes:
        needed: The number of tokens that the content requires.
        budget: The token budget of the call.
    """

    def __init__(self, content_description: str, needed: int, budget: int) -> None:
        super().__init__(content_description, needed, budget)
        self.needed = needed
        self.budget = budget

    def __str__(self) -> str:
        return (
            f"budget: {self.args[0]} need {self.needed} tokens, but the budget is {self.budget}. "
            "Increase the budget or shorten the input."
        )


class StoreError(MemoryEngineError):
    """The store cannot be opened, read or written."""


class ChromaError(StoreError):
    """Chroma is unavailable. Search falls back to the database."""


class ModelError(MemoryEngineError):
    """An embedder, cross-encoder or LLM is unavailable, or does not match the store."""


class InputErrorMetaclass(ModelMetaclass):
    """Makes the constructor of a pydantic model raise `InputError` instead of `ValidationError`.

    Overriding `__init__` would not work: pydantic also calls a custom `__init__` for nested models, which
    would drop the inner field names from the error locations.
    """

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except ValidationError as error:
            raise FieldValidationError(*_format_field_errors(error)) from None
        except SettingsError as error:  # an environment variable is not valid JSON
            raise InputError(f"MEMORY_ENGINE_* variable: {error}; expected JSON") from None


def parse_field_path(message: str) -> str | None:
    """Return the field in an error message of the form `"field: reason"`, or None for any other message."""
    field, separator, _ = message.partition(": ")
    return field if separator and " " not in field else None


@contextmanager
def as_input_error(prefix: str = "") -> Iterator[None]:
    """Re-raise a pydantic validation failure as one `InputError`, with `prefix` before each field path."""
    try:
        yield
    except (ValidationError, FieldValidationError) as error:
        messages = _format_field_errors(error) if isinstance(error, ValidationError) else error.args
        raise InputError("; ".join(prefix + message for message in messages)) from None


def _format_field_errors(error: ValidationError) -> Iterator[str]:
    """Yield `"field: reason"` for each failure, or only the reason for a model-level failure."""
    for detail in error.errors():
        path = ".".join(map(str, detail["loc"]))
        reason = detail["msg"].removeprefix("Value error, ").removeprefix(f"{path}: ")
        yield f"{path}: {reason}" if path else reason
