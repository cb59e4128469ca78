"""Selection of recall sets and their questions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from memory_engine.core.errors import InputError
from memory_engine.evaluation.datasets import RecallSet


def select(sets: Iterable[RecallSet], *, lines: str = ":", questions: str = ":") -> list[RecallSet]:
    """Return a subset of the recall sets and their questions.

    A selector is `first-half`, `second-half`, `even`, `odd`, or zero-based slices such as `:15,-30:`.

    Args:
        sets: The recall sets, as from `read_sets`.
        lines: The selector for the sets.
        questions: The selector for the questions, applied within each set.

    Returns:
        Copies of the selected sets, in their original order.

    Raises:
        InputError: A selector is invalid.
    """
    return [
        replace(recall_set, questions=_apply_selector(recall_set.questions, questions, "questions"))
        for recall_set in _apply_selector(list(sets), lines, "lines")
    ]


def replace_questions(recall_set: RecallSet, others: Iterable[RecallSet]) -> RecallSet:
    """Return `recall_set` with the questions of `others`.

    Evidence is kept only from a set with identical ids, which is taken to be a translation. Other questions
    become unanswerable, with the kind "off-topic".
    """
    questions = [
        question
        if other.texts.keys() == recall_set.texts.keys()
        else replace(question, evidence=(), locations={}, sessions=(), kind="off-topic", at=None)
        for other in others
        for question in other.questions
    ]
    return replace(recall_set, questions=questions)


def _apply_selector[T](items: Sequence[T], selector: str, field: str) -> list[T]:
    midpoint = len(items) // 2
    named_slices = {"first-half": f":{midpoint}", "second-half": f"{midpoint}:", "even": "::2", "odd": "1::2"}
    indices: set[int] = set()
    for part in selector.split(","):
        try:
            start, stop, *step = (
                int(bound) if bound else None for bound in named_slices.get(part.strip(), part).split(":")
            )
            indices.update(range(len(items))[slice(start, stop, *step)])
        except ValueError, TypeError:
            raise InputError(
                f"{field}: cannot read {part!r}. Use {', '.join(named_slices)}, or slices such as :15,-30:"
            ) from None
    return [items[index] for index in sorted(indices)]
