"""Directory synchronization: the report, the exit status, and the options that persist."""

import json

import pytest

from memory_engine import InputError
from memory_engine.documents import directory_sync
from tests.documents.files import write_file
from tests.support.stores import NO_EMBEDDER_ENV


@pytest.fixture
def knowledge(memory):
    return memory.tenant("acme").knowledge


@pytest.fixture
def directory(tmp_path):
    return write_file(tmp_path, "help/a.md", "# Refunds\n\n## How long?\n\nFive days.").parent


@pytest.mark.parametrize(
    "content", [b"", b" \r\n", b"\xef\xbb\xbf", "\n".encode("utf-16"), b"<!-- withdrawn -->"]
)
def test_emptied_file_is_removed(knowledge, directory, content):
    knowledge.sync(directory)
    write_file(directory, "a.md", content)
    report = knowledge.sync(directory)
    assert (report.deleted, report.failed, report.stale) == (["help/a.md"], {}, {})
    assert knowledge.search("five days", threshold=0) == []


def test_unreadable_and_missing_files_are_stale(knowledge, directory):
    missing = write_file(directory, "b.md", "退款需要五天")
    knowledge.sync(directory)
    write_file(directory, "a.md", b"\0\1\2")
    write_file(directory, "old.doc", b"x")
    missing.unlink()
    report = knowledge.sync(directory)
    assert (list(report.stale), list(report.failed)) == (
        ["help/a.md", "help/b.md"],
        ["help/a.md", "help/old.doc"],
    )
    assert list(knowledge.sync(directory, delete=True).stale) == ["help/a.md"]


def test_metadata_is_kept_until_replaced(knowledge, directory):
    write_file(directory, "a.md", "---\nowner: Li\ndraft: true\n---\nFive days.")
    knowledge.sync(directory, metadata={"audience": "staff"})
    assert knowledge.sync(directory).unchanged == ["help/a.md"]
    write_file(directory, "a.md", "---\nowner: Wu\n---\nSix days.")
    write_file(directory, "b.md", "New.")
    knowledge.sync(directory)
    assert [item.metadata for item in knowledge.list()] == [
        {"owner": "Wu", "audience": "staff"},
        {"audience": "staff"},
    ]
    knowledge.sync(directory, metadata={})
    assert [item.metadata for item in knowledge.list()] == [{"owner": "Wu"}, {}]


@pytest.mark.parametrize(
    ("base_url", "expected"),
    [
        ("https://example.com/docs/", "https://example.com/docs/a.md#how-long"),
        ("https://example.com/{stem}.html", "https://example.com/a.html#how-long"),
    ],
)
def test_base_url_links_citation_to_heading(memory, knowledge, directory, base_url, expected):
    knowledge.sync(directory, base_url=base_url)
    write_file(directory, "zh/配 送.html", "<h2 id=fee>运费</h2><p>满额免运费")
    knowledge.sync(directory)
    chat = memory.tenant("acme").user("ann").session("chat")
    assert chat.context("five days", threshold=0).sources[0].url == expected
    assert knowledge.search("运费", threshold=0)[0].url.endswith("/zh/%E9%85%8D%20%E9%80%81.html#fee")
    knowledge.sync(directory, base_url="")
    assert knowledge.search("five days", threshold=0)[0].url is None
    with pytest.raises(InputError, match="base_url"):
        knowledge.sync(directory, base_url="example.com")


def test_new_reader_version_reads_files_again(knowledge, directory, monkeypatch):
    write_file(directory, "a.md", "Five days. <!-- noted each time the file is read -->")
    assert [bool(knowledge.sync(directory).notes) for _ in range(2)] == [True, False]
    monkeypatch.setattr(directory_sync, "READER_VERSION", directory_sync.READER_VERSION + 1)
    assert knowledge.sync(directory).notes


def test_generated_sphinx_files_are_ignored(knowledge, directory):
    for name in ("searchindex.js", "genindex.html", "search.html", "_sources/a.rst.txt", "guide/search.html"):
        write_file(directory, name, "Five days.")
    report = knowledge.sync(directory)
    assert report.added == ["help/a.md", "help/guide/search.html"]
    assert report.ignored.keys() == {"help/_sources", "help/genindex.html", "help/search.html"}


def test_cli_adds_directory_and_exits_with_1_for_stale_document(run_cli, directory):
    documents = json.loads(run_cli("knowledge", "add", "help", "--json", env=NO_EMBEDDER_ENV).stdout)
    assert [document["id"] for document in documents] == ["help/a.md"]
    write_file(directory, "a.md", b"\0\1\2")
    assert "Stale: help/a.md" in run_cli("knowledge", "sync", "help", status=1, env=NO_EMBEDDER_ENV).stderr
