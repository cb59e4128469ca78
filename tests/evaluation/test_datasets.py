import gzip
import json
from datetime import UTC, datetime

import pytest

from memory_engine import InputError
from memory_engine.evaluation.datasets import (
    Question,
    RecallSet,
    get_question_time,
    read_sets,
    store_recall_set,
)
from memory_engine.evaluation.selection import replace_questions, select
from tests.support.paths import RECALL_DATASET

MESSAGE = {"id": "a", "role": "user", "content": "I keep bees.", "at": "2025-01-01T10:00:00Z"}
RECORD = {"messages": [MESSAGE], "questions": [{"text": "What do I keep?", "evidence": ["a"]}]}


@pytest.fixture
def read_dataset(tmp_path):
    def write_and_read(content):
        file = tmp_path / "data"
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return list(read_sets(file))

    return write_and_read


@pytest.mark.parametrize(
    "serialize",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("gb18030"),
        lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=2).encode(),
    ],
    ids=["gzip", "windows", "utf-16", "gb18030", "array"],
)
def test_read_with_any_encoding_or_compression(read_dataset, serialize):
    assert read_dataset(serialize(RECALL_DATASET.read_text("utf-8"))) == list(read_sets(RECALL_DATASET))


def test_load_does_not_store_labels(read_dataset, memory):
    (recall_set,) = read_dataset(RECORD | {"messages": [MESSAGE | {"has_answer": True, "values": ["bees"]}]})
    store_recall_set(recall_set, memory.user("u"))
    (stored,) = memory.user("u").session("session").messages()
    assert (stored.id, stored.to_payload()) == ("a", {"role": "user", "content": "I keep bees."})
    assert get_question_time(recall_set, recall_set.questions[0]) == datetime(2025, 1, 1, 10, 1, tzinfo=UTC)


def test_read_accepts_numeric_ids(read_dataset):
    (recall_set,) = read_dataset(
        {"documents": [{"id": 7, "text": "x"}], "questions": [{"text": "?", "evidence": [7]}]}
    )
    assert recall_set.questions[0].evidence == ("7",)


def test_locomo_normalizes_evidence_and_skips_unscorable_questions(read_dataset):
    turns = [{"speaker": "Ana", "dia_id": f"D1:{n}", "text": f"Turn {n}"} for n in (1, 2, 3)]
    turns[0]["blip_caption"] = "a kite"
    cited = [(["D1:1; D1:2"], 1), (["D:1:3", "D9:9"], 2), (["D1:02"], 4), ([], 3), (["D1:1"], 5)]
    sample = {
        "sample_id": "c",
        "conversation": {
            "speaker_a": "Ana",
            "session_1_date_time": "1:56 pm on 8 May, 2023",
            "session_1": turns,
        },
        "qa": [{"question": "?", "evidence": evidence, "category": kind} for evidence, kind in cited],
    }
    (recall_set,) = read_dataset([sample])
    assert [question.evidence for question in recall_set.questions] == [
        ("D1:1", "D1:2"),
        ("D1:3",),
        ("D1:2",),
    ]
    assert recall_set.messages[0] == {
        "id": "D1:1",
        "session": "session_1",
        "role": "user",
        "name": "Ana",
        "content": "Turn 1 [photo: a kite]",
        "at": "2023-05-08T13:56:00Z",
    }


def test_longmemeval_sessions_are_sorted_and_renumbered(read_dataset):
    sample = {
        "question_id": "q",
        "question_type": "multi-session",
        "question": "?",
        "question_date": "2023/05/30 (Tue) 18:40",
        "answer_session_ids": ["answer_1", "answer_2"],
        "haystack_session_ids": ["answer_1", "twice", "twice", "answer_2"],
        "haystack_dates": [f"2023/05/{day} (Sat) 02:02" for day in (27, 13, 20, "06")],
        "haystack_sessions": [
            [{"role": "user", "content": "late", "has_answer": True}],
            [{"role": "user", "content": ""}, {"role": "assistant", "content": "second"}],
            [{"role": "user", "content": "third"}],
            [{"role": "user", "content": "early"}],
        ],
    }
    answerable, unanswerable = read_dataset([sample, sample | {"question_id": "q_abs"}])
    assert answerable.texts == {"s1:1": "early", "s2:2": "second", "s3:1": "third", "s4:1": "late"}
    assert "answer" not in json.dumps(answerable.messages)
    at = datetime(2023, 5, 30, 18, 40, tzinfo=UTC)
    assert answerable.questions == [Question("?", ("s4:1",), "multi-session", at, sessions=("s1", "s4"))]
    assert unanswerable.questions == [Question("?", (), "abstention", at)]


def test_read_beir_directory(tmp_path):
    (tmp_path / "corpus.jsonl").write_text(
        '{"_id": "a", "title": "T", "text": "x"}\n{"_id": "b", "text": "y"}'
    )
    (tmp_path / "queries.jsonl").write_text('{"_id": "1", "text": "judged"}\n{"_id": "2", "text": "not"}')
    with pytest.raises(InputError, match=r"has no qrels/test\.tsv"):
        list(read_sets(tmp_path))
    (tmp_path / "qrels").mkdir()
    qrels_path = tmp_path / "qrels" / "test.tsv"
    qrels_path.write_text("Query-ID\tCorpus-ID\tScore\n1\ta\t2\t\n1\tb\t0\n")
    (recall_set,) = read_sets(tmp_path)
    assert recall_set.documents == [{"id": "a", "title": "T", "text": "x"}, {"id": "b", "text": "y"}]
    assert recall_set.questions == [Question("judged", ("a",))]
    qrels_path.write_text("1\ta\t1\n1,b,1\n")
    with pytest.raises(InputError, match=r"test\.tsv, line 2: expected a query id"):
        list(read_sets(tmp_path))


@pytest.mark.parametrize(
    ("second_line", "error_message"),
    [
        ('{"messages": [}', "line 2: not valid JSON at column 15"),
        ("[3]", "line 2, item 1: expected a JSON object"),
        ("[" * 100_000, "line 2: nested deeper than the limit of 64 levels"),
        ({"questions": []}, "line 2: a recall set holds either"),
        (RECORD | {"messages": [MESSAGE, MESSAGE]}, "line 2: messages: the id 'a' is used more than once"),
        (RECORD | {"messages": [MESSAGE | {"at": "Tuesday"}]}, "line 2: messages.0.at: cannot read"),
        (RECORD | {"messages": [MESSAGE | {"role": "me"}]}, "line 2: messages.0.role"),
        (RECORD | {"questions": [{"text": "?"}]}, "line 2: questions.0.evidence: Field required"),
        (RECORD | {"questions": [{"text": "?", "evidence": ["b"]}]}, "line 2: questions.0.evidence: none"),
        ({"qa": [], "sample_id": "c"}, "line 2: conversation: Field required"),
    ],
    ids=range(10),
)
def test_invalid_file_error_includes_location(read_dataset, second_line, error_message):
    text = second_line if isinstance(second_line, str) else json.dumps(second_line)
    with pytest.raises(InputError, match=f"data, {error_message}"):
        read_dataset(f"{json.dumps(RECORD)}\n{text}".encode())


def test_truncated_gzip_is_rejected(read_dataset):
    with pytest.raises(InputError, match="data: the gzip file is corrupt or truncated"):
        read_dataset(gzip.compress(RECALL_DATASET.read_bytes())[:-40])


@pytest.mark.parametrize(
    ("selector", "expected"),
    [("first-half", "01"), ("second-half", "234"), ("even", "024"), ("odd", "13"), (":1,-2:,3:", "034")],
)
def test_select_subset(selector, expected):
    sets = [RecallSet(id, questions=[Question(text, ()) for text in "01234"]) for id in "01234"]
    selected = select(sets, lines=selector, questions=selector)
    assert "".join(recall_set.id for recall_set in selected) == expected
    assert "".join(question.text for question in selected[0].questions) == expected


@pytest.mark.parametrize("selector", ["half", "3", "::0", "1:2:3:4"])
def test_invalid_selector_is_rejected(selector):
    with pytest.raises(InputError, match="lines: cannot read"):
        select([], lines=selector)


def test_borrowed_questions_keep_evidence_only_for_translations():
    def make_document_set(*ids):
        return RecallSet("s", [], [{"id": id, "text": "x"} for id in ids], [Question("?", ("a",))])

    borrowed = replace_questions(
        make_document_set("a", "b"), [make_document_set("b", "a"), make_document_set("a", "c")]
    )
    assert [question.evidence for question in borrowed.questions] == [("a",), ()]
