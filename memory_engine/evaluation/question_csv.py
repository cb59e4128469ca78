"""Reader for a CSV file of questions with their expected answer text."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from memory_engine.core.errors import InputError
from memory_engine.core.validation import MAX_QUERY_CHARS, check_text
from memory_engine.documents.csv import parse_csv_rows
from memory_engine.evaluation.data_files import read_text
from memory_engine.evaluation.datasets import Question, RecallSet
from memory_engine.evaluation.evidence import join_tokens

_FIELD_BY_COLUMN = {
    join_tokens(column): field
    for field, columns in {
        "question": ("question", "query", "问题"),
        "answer": ("answer", "expected", "expected answer", "答案", "预期答案"),
        "kind": ("kind", "category", "类型"),
    }.items()
    for column in columns
}
_MAX_REPORTED_ROWS = 10


def add_csv_questions(sets: Sequence[RecallSet], path: str | os.PathLike[str]) -> list[RecallSet]:
    """Replace the questions of `sets` by those of a CSV file.

    The evidence is every passage that contains the row's answer text. Rows with the same question are
    alternatives, and an empty answer means that the right result is nothing.

    Args:
        sets: The recall sets. A question goes to each one that contains its answer, or else to the first.
        path: A file with the columns `question`, `answer` and optionally `kind`.

    Returns:
        The sets that received questions.

    Raises:
        InputError: A column is missing, or an answer occurs in none of `sets`.
    """
    answers_by_question: dict[tuple[str, str], list[str]] = defaultdict(list)
    unmatched_rows = []
    for number, row in _read_rows(Path(path)):
        question = check_text(f"{path}, row {number}", row["question"], MAX_QUERY_CHARS)
        answers = answers_by_question[question, row.get("kind", "")]
        if answer := row.get("answer"):
            answers.append(answer)
            if not any(recall_set.find_passage(answer) for recall_set in sets):
                unmatched_rows.append(number)
    if unmatched_rows:
        raise InputError(
            f"{path}: {len(unmatched_rows)} answers do not occur in the data, in rows "
            f"{unmatched_rows[:_MAX_REPORTED_ROWS]}. Copy each answer's words from one message or document."
        )
    updated_sets = []
    for recall_set in sets:
        questions = []
        for (text, kind), answers in answers_by_question.items():
            if locations := [location for answer in answers for location in recall_set.find_passage(answer)]:
                questions.append(Question.from_locations(text, [locations], kind=kind))
            elif not answers and recall_set is sets[0]:
                questions.append(Question(text, (), kind))
        if questions:
            updated_sets.append(replace(recall_set, questions=questions, question_source="csv"))
    return updated_sets


def _read_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the number and the fields of each row that follows the header."""
    rows = enumerate(parse_csv_rows(read_text(path), name=str(path)), 1)
    for _, header in rows:
        fields = [_FIELD_BY_COLUMN.get(join_tokens(cell), "") for cell in header]
        if {"question", "answer"}.issubset(fields):
            break
    else:
        raise InputError(f"{path}: no row is a header with the columns `question` and `answer`.")
    for number, cells in rows:
        if any(cells[len(fields) :]):
            raise InputError(f"{path}, row {number}: got {len(cells)} cells for {len(fields)} columns.")
        row = dict(zip(fields, cells, strict=False))
        if join_tokens(row.get("question", "")).strip() and list(cells) != list(header):
            yield number, row
        elif row.get("answer") and list(cells) != list(header):
            raise InputError(f"{path}, row {number}: the question has no words.")
