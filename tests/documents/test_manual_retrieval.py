"""Document retrieval with the real model on a fixed corpus.

`tests/data/manual` is a snapshot of manual pages. Do not update it or edit it to make a query pass.
"""

import pytest

from memory_engine import Memory
from tests.support.paths import TESTS_DIRECTORY


@pytest.fixture(scope="module")
def reader_session():
    with Memory(":memory:") as memory:
        assert (
            memory.tenant("us").knowledge.sync(TESTS_DIRECTORY / "data" / "manual", name="docs").failed == {}
        )
        memory.flush()
        yield memory.tenant("us").user("reader").session("questions")


@pytest.mark.parametrize(
    ("question", "page", "expected_text"),
    [
        ("How do I import a ChatGPT export?", "import-export.md", "ChatGPT"),
        ("How do I run it on PostgreSQL?", "deployment.md", "PostgreSQL"),
        ("How many anchors can a session have?", "context.md", "max_anchors"),
        ("How do I revoke a key?", "http.md", "revoke"),
        ("How do I use it with LangChain?", "integrations.md", "LangChain"),
        ("When does a passage join the open chunk?", "architecture.md", "pause"),
        ("Where does one chunk end and the next begin?", "architecture.md", "pause"),
        ("怎么从 Excel 导入聊天记录？", "import-export.md", "Excel"),
    ],
)
def test_relevant_passage_is_in_top_three_sources(reader_session, question, page, expected_text):
    top_sources = reader_session.context(question).sources[:3]
    assert any(source.document == f"docs/{page}" and expected_text in source.text for source in top_sources)
