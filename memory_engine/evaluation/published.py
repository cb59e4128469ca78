"""Conversion of the published LoCoMo, LongMemEval and BEIR formats to recall set records."""

import csv
import math
import re
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from memory_engine.core.errors import InputError, as_input_error
from memory_engine.evaluation.data_files import read_records, read_text

type RawRecallSet = dict[str, Any]

_LOCOMO_ADVERSARIAL_CATEGORY = 5  # the cited turn does not answer the question
_LOCOMO_TURN = re.compile(r"D:?(\d+):0*(\d+)")  # also finds the ids in "D8:6; D9:17", "D:11:26" and "D30:05"


class DatasetModel(BaseModel):
    """Base model for data set records. Numeric ids are coerced to strings."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class _LocomoTurn(DatasetModel):
    dia_id: str
    speaker: str
    text: str
    blip_caption: str | None = None


class _LocomoQuestion(DatasetModel):
    question: str
    evidence: list[str] = []
    category: int


class _Locomo(DatasetModel):
    sample_id: str
    conversation: dict[str, str | list[_LocomoTurn]]
    qa: list[_LocomoQuestion]


def convert_locomo(record: dict[str, Any]) -> RawRecallSet:
    """Convert a LoCoMo sample, keeping the questions of categories 1 to 4 whose evidence exists."""
    sample = _Locomo.model_validate(record)
    messages = [
        {
            "id": turn.dia_id,
            "session": session,
            "role": "user",
            "name": turn.speaker,
            "content": turn.text + (f" [photo: {turn.blip_caption}]" if turn.blip_caption else ""),
            "at": _convert_to_iso(
                str(sample.conversation.get(f"{session}_date_time")), "%I:%M %p on %d %B, %Y"
            ),
        }
        for session, turns in sample.conversation.items()
        if isinstance(turns, list)
        for turn in turns
    ]
    known_ids, questions = {message["id"] for message in messages}, []
    for question in sample.qa:
        cited_ids = {
            f"D{session}:{turn}" for session, turn in _LOCOMO_TURN.findall(" ".join(question.evidence))
        }
        if question.category != _LOCOMO_ADVERSARIAL_CATEGORY and (evidence := sorted(cited_ids & known_ids)):
            questions.append(
                {"text": question.question, "evidence": evidence, "kind": f"category-{question.category}"}
            )
    return {"id": sample.sample_id, "messages": messages, "questions": questions}


class _LongMemEvalTurn(DatasetModel):
    role: str
    content: str
    has_answer: bool = False


class _LongMemEval(DatasetModel):
    question_id: str
    question_type: str
    question: str
    question_date: str
    answer_session_ids: list[str]
    haystack_session_ids: list[str]
    haystack_dates: list[str]
    haystack_sessions: list[list[_LongMemEvalTurn]]


def convert_longmemeval(record: dict[str, Any]) -> RawRecallSet:
    """Convert a LongMemEval sample. Sessions are sorted and renumbered, since their ids leak labels."""
    sample = _LongMemEval.model_validate(record)
    if not len(sample.haystack_dates) == len(sample.haystack_session_ids) == len(sample.haystack_sessions):
        raise InputError(
            "haystack_sessions: each needs one entry in haystack_dates and haystack_session_ids."
        )
    date_format = "%Y/%m/%d (%a) %H:%M"
    dates = [_convert_to_iso(date, date_format) for date in sample.haystack_dates]
    haystack = zip(dates, sample.haystack_session_ids, sample.haystack_sessions, strict=True)
    messages, evidence, sessions = [], [], {}
    for number, (at, published_id, turns) in enumerate(sorted(haystack, key=lambda item: item[0]), 1):
        session = f"s{number}"
        for position, turn in enumerate(turns, 1):
            if not turn.content.strip():
                continue
            id = f"{session}:{position}"
            messages.append(
                {"id": id, "session": session, "role": turn.role, "content": turn.content, "at": at}
            )
            if turn.has_answer:
                evidence.append(id)
            if published_id in sample.answer_session_ids:
                sessions[published_id] = session
    question: RawRecallSet = {
        "text": sample.question,
        "at": _convert_to_iso(sample.question_date, date_format),
    }
    if sample.question_id.endswith("_abs"):
        question |= {"kind": "abstention", "evidence": []}
    else:
        question |= {"kind": sample.question_type, "evidence": evidence, "sessions": [*sessions.values()]}
    is_labelled = evidence or question["kind"] == "abstention"
    return {"id": sample.question_id, "messages": messages, "questions": [question] if is_labelled else []}


def _convert_to_iso(date: str, date_format: str) -> str:
    try:
        return f"{datetime.strptime(date, date_format).replace(tzinfo=UTC):%Y-%m-%dT%H:%M:%SZ}"
    except ValueError:
        raise InputError(f"date: {date!r} does not match the format {date_format!r}.") from None


class _BeirText(DatasetModel):
    id: str = Field(alias="_id")
    title: str | None = None
    text: str


def convert_beir(directory: Path) -> RawRecallSet:
    """Convert a BEIR directory, using the qrels of the first available split: test, dev or train."""
    relevant_ids = _read_qrels(
        _find_first_file(directory, "qrels/test.tsv", "qrels/dev.tsv", "qrels/train.tsv")
    )
    documents = [
        {"id": text.id, "title": text.title or None, "text": text.text.strip() or text.title or ""}
        for text in _read_beir_texts(_find_first_file(directory, "corpus.jsonl"))
    ]
    known_ids = {document["id"] for document in documents}
    questions = [
        {"text": query.text, "evidence": evidence}
        for query in _read_beir_texts(_find_first_file(directory, "queries.jsonl"))
        if (evidence := [id for id in relevant_ids[query.id] if id in known_ids])
    ]
    return {"id": directory.resolve().name, "documents": documents, "questions": questions}


def _find_first_file(directory: Path, *names: str) -> Path:
    for file in (directory / f"{name}{suffix}" for name in names for suffix in ("", ".gz")):
        if file.is_file():
            return file
    raise InputError(f"{directory}: a directory is read as a BEIR data set, and this one has no {names[0]}.")


def _read_beir_texts(file: Path) -> list[_BeirText]:
    texts = []
    for location, record in read_records(file):
        with as_input_error(f"{location}: "):
            texts.append(_BeirText.model_validate(record))
    return texts


def _read_qrels(file: Path) -> dict[str, list[str]]:
    """Return the ids of the documents with a positive relevance score, by query id."""
    relevant_ids = defaultdict(list)
    rows = csv.reader(read_text(file).split("\n"), delimiter="\t")
    try:
        for row in ([cell.strip() for cell in row] for row in rows):
            if any(row) and row[0].lower() != "query-id":
                query, document, score, *_ = row
                if math.ceil(float(score)) > 0:  # NaN raises
                    relevant_ids[query].append(document)
    except ValueError, OverflowError, csv.Error:
        raise InputError(
            f"{file}, line {rows.line_num}: expected a query id, a document id and a score, with tabs between."
        ) from None
    return relevant_ids
