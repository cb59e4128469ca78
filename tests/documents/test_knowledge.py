import os
import sys
import threading
from pathlib import Path

import pytest

from memory_engine import InputError
from tests.support.embedders import fake_embedder

PROCEDURE = "To descale the kettle:\n\n" + "\n".join(
    f"{step}. Pour measure number {step} of vinegar into it, wait for the fizzing to stop, and rinse it twice."
    for step in range(1, 15)
)
MANUAL = (
    f"# Kettle manual\n\n## Care\n\nWipe it dry.\n\n{PROCEDURE}\n\n## Warranty\n\nIt lasts for two years.\n"
)


@pytest.fixture
def knowledge(memory):
    return memory.tenant("acme").knowledge


def test_hit_has_heading_path_and_complete_procedure(memory, knowledge):
    knowledge.add(MANUAL, id="manual", source="https://example.com/manual", metadata={"product": "kettle"})
    memory.flush()
    hit = knowledge.search("descale with vinegar")[0]
    assert PROCEDURE in hit.text
    assert "two years" not in hit.text
    assert (hit.document, hit.session, hit.title) == ("manual", None, "Kettle manual")
    assert (hit.headings, hit.source) == (("Kettle manual", "Care"), "https://example.com/manual")
    assert knowledge.search("warranty")[0].text == "It lasts for two years."


def test_replacing_document_embeds_only_changed_passages(open_memory):
    embedded_texts = []

    def embed_and_record(texts):
        embedded_texts.extend(texts)
        return fake_embedder(texts)

    memory = open_memory("store", embedder=embed_and_record, background=False)
    memory.tenant("acme").knowledge.add(MANUAL, id="manual")
    memory.flush()
    memory.close()
    memory = open_memory("store", embedder=embed_and_record, background=False)
    knowledge = memory.tenant("acme").knowledge
    memory.warmup()
    embedded_texts.clear()
    knowledge.add(MANUAL.replace("two years", "three years"), id="manual")
    memory.flush()
    assert embedded_texts == ["Kettle manual › Warranty\nIt lasts for three years."]
    assert [document.id for document in knowledge.list()] == ["manual"]
    assert not any("two years" in hit.text for hit in knowledge.search("years", threshold=0))


def test_document_replacement_is_atomic(open_memory):
    knowledge = open_memory("store").tenant("acme").knowledge

    def write_version(version):
        knowledge.add(f"# A\n\nkettle v{version}\n\n# B\n\nkettle v{version}", id="one")

    write_version(0)
    writer = threading.Thread(target=lambda: [write_version(version) for version in range(1, 25)])
    writer.start()
    while writer.is_alive():
        first, second = knowledge.search("kettle", threshold=0)
        assert first.text == second.text


def test_list_filter_and_delete_documents(knowledge):
    for product in ("kettle", "toaster"):
        knowledge.add(f"The {product} has a warranty.", id=product, metadata={"product": product})
    assert [document.id for document in knowledge.list(where={"product": "toaster"})] == ["toaster"]
    assert [hit.document for hit in knowledge.search("warranty", where={"product": "kettle"})] == ["kettle"]
    assert knowledge.delete("kettle", "unknown") == 1
    assert [hit.document for hit in knowledge.search("warranty", threshold=0)] == ["toaster"]


def test_identical_text_without_id_is_deduplicated(knowledge):
    assert knowledge.add("Once.").id == knowledge.add("Once.").id != knowledge.add("Twice.").id
    assert len(knowledge.list()) == 2


@pytest.mark.parametrize(
    ("text", "error_pattern"), [("  ", "empty"), (b"bytes", "expected text"), (Path("a.md"), "add_file")]
)
def test_invalid_document_does_not_replace_existing(knowledge, text, error_pattern):
    knowledge.add("The good one.", id="one")
    with pytest.raises(InputError, match=error_pattern):
        knowledge.add(text, id="one")
    assert [block.text for block in knowledge.blocks("one")] == ["The good one."]


def test_context_cites_shared_and_private_documents(memory):
    acme = memory.tenant("acme")
    acme.knowledge.add("The kettle warranty lasts two years.", id="shared", metadata={"kind": "policy"})
    acme.user("alice").knowledge.add("Alice's kettle warranty began in May.", id="hers")
    acme.user("bob").knowledge.add("Bob's kettle warranty began in June.", id="his")
    memory.tenant("other").knowledge.add("Another kettle warranty.", id="theirs")
    acme.user("alice").session("before").add({"role": "user", "content": "I lost my kettle warranty card."})
    chat = acme.user("alice").session("now")

    context = chat.context("kettle warranty", budget=300)

    assert {source.document for source in context.sources} == {"shared", "hers"}
    prompt = context.to_openai()[-1]["content"]
    assert "warranty card" in prompt
    assert prompt.endswith("\nkettle warranty")
    assert all(f"[{s.number}] {s.document}\n{s.text}" in prompt for s in context.sources)
    assert [
        s.document for s in chat.context("kettle warranty", document_where={"kind": "policy"}).sources
    ] == ["shared"]
    assert chat.context("kettle warranty", documents=False).sources == ()


def test_sync_detects_added_modified_and_deleted_files(knowledge, tmp_path):
    directory = tmp_path / "help"
    (directory / "zh").mkdir(parents=True)
    files = {
        "a.md": "# A\n\nalpha",
        "b.txt": "beta",
        "zh/c.html": "<p>退款需要五天</p>",
        ".hidden.md": "x",
        "logo.png": "x",
    }
    for name, text in files.items():
        (directory / name).write_text(text, "utf-8")
    knowledge.add("Added by hand.", id="help/by-hand")
    first = knowledge.sync(directory)
    assert (first.added, first.skipped) == (["help/a.md", "help/b.txt", "help/zh/c.html"], ["help/logo.png"])

    (directory / "a.md").write_text("# A\n\nomega")
    (directory / "b.txt").unlink()
    os.utime(directory / "zh/c.html")
    second = knowledge.sync(directory)
    assert (second.updated, second.unchanged, second.deleted) == (["help/a.md"], ["help/zh/c.html"], [])
    assert knowledge.search("omega")[0].source == "help/a.md"

    (directory / "a.md").write_bytes(b"\0\1\2")
    third = knowledge.sync(directory, delete=True)
    assert (list(third.failed), third.deleted) == (["help/a.md"], ["help/b.txt"])
    assert [document.id for document in knowledge.list()] == ["help/a.md", "help/by-hand", "help/zh/c.html"]


def test_sync_rejects_directory_name_collision(knowledge, tmp_path):
    for product in ("kettle", "toaster"):
        (tmp_path / product / "docs").mkdir(parents=True)
        (tmp_path / product / "docs/index.md").write_text(product)
    knowledge.sync(tmp_path / "kettle/docs")
    with pytest.raises(InputError, match="another directory"):
        knowledge.sync(tmp_path / "toaster/docs", delete=True)
    assert knowledge.sync(tmp_path / "toaster/docs", name="toaster").added == ["toaster/index.md"]


def test_sync_reports_scanned_pdf_and_cites_page(memory, knowledge, tmp_path, monkeypatch):
    from reportlab.pdfgen.canvas import Canvas

    monkeypatch.setitem(sys.modules, "rapidocr", None)
    scan, text = Canvas(str(tmp_path / "scan.pdf")), Canvas(str(tmp_path / "text.pdf"))
    scan.rect(10, 10, 200, 200, fill=1)
    scan.save()
    for line in ("Unpack the kettle first.", "The warranty lasts two years."):
        text.drawString(72, 500, line)
        text.showPage()
    text.save()
    report = knowledge.sync(tmp_path, name="pdfs")
    memory.flush()
    assert (report.added, list(report.failed)) == (["pdfs/text.pdf"], ["pdfs/scan.pdf"])
    assert memory.tenant("acme").user("a").session("s").context("warranty").sources[0].page == 2
