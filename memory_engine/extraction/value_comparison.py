"""Comparison of exact values. It is separate from their recognition, which loads a vocabulary."""

_FORMATTING = str.maketrans("", "", " ,()-")


def is_same_value(first: str, second: str) -> bool:
    """Return whether two values differ at most in case, spaces and separators."""
    return first.translate(_FORMATTING).casefold() == second.translate(_FORMATTING).casefold()
