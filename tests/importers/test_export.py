import json
from datetime import timedelta

import pytest

from memory_engine import InputError, NotFoundError
from memory_engine.importers import export_records, import_files, write_export

NOW = "2025-03-20T09:00:00Z"


def populate_store(memory):
    shop = memory.tenant("shop")
    ann = shop.user("ann")
    ann.configure(timezone="Asia/Shanghai")
    ann.facts.add("Ann is vegetarian.", key="diet", at="2025-01-01")
    ann.facts.add("Ann has a cat.", at="2025-01-02")
    ann.knowledge.add("# Lease\nThe rent is 900.", id="lease", metadata={"kind": "legal"})
    shop.knowledge.add("# Refunds\n## Steps\n1. Ask within 7 days.\n2. Wait.", source="wiki")
    chat = ann.session("order")
    texts = ["Mail ann@example.com", "drop me", "My order is A1234\u2028退款", "The refund is on its way"]
    for n, text in enumerate(texts):
        fields = {"id": f"m{n}", "at": f"2025-03-0{n + 1}T20:00Z", "anchor": n == 0, "metadata": {"n": n}}
        chat.add({"role": "user", "content": text, "extra": [n]} | fields)
    chat.forget_message("m1")
    chat.tag("billing")
    chat.configure(budget=900)
    ann.session("empty").tag("later")
    shop.user("bob").session("order").add({"role": "user", "content": "Bob's secret"})
    shop.configure(max_hits=3, redaction={"presets": ["email"]}, expire_after=timedelta(days=9))
    memory.user("ann").session("other").add({"role": "user", "content": "Another tenant"})
    return memory


@pytest.fixture
def source(open_memory):
    return populate_store(open_memory())


@pytest.fixture
def export_path(tmp_path):
    return tmp_path / "export.jsonl"


def test_export_round_trip_is_lossless_and_idempotent(source, memory, export_path):
    write_export(export_records(source, tenant=None), export_path)
    report = import_files(memory, export_path)
    assert (report.messages, report.documents, report.facts, report.skipped) == (5, 2, 2, {})
    second_report = import_files(memory, export_path)
    assert (
        second_report.messages,
        second_report.documents,
        second_report.facts,
        second_report.already_stored,
    ) == (0, 0, 0, 9)
    assert list(export_records(memory, tenant=None)) == list(export_records(source, tenant=None))
    chats = [store.tenant("shop").user("ann").session("order") for store in (source, memory)]
    assert [(m.turn, m.anchor, m.extra) for m in chats[1].messages()] == [
        (1, 1, [0]),
        (3, 0, [2]),
        (4, 0, [3]),
    ]
    assert source.flush() == memory.flush() == ()
    before, after = (c.context("Refund steps?", now=NOW, threshold=0).to_openai() for c in chats)
    assert before == after
    assert all(substring in str(after) for substring in ("vegetarian", "7 days", "A1234"))


def test_export_contains_only_requested_scope(source):
    user = str(list(export_records(source, tenant="shop", user="ann")))
    session = str(list(export_records(source, tenant="shop", user="ann", session="order")))
    assert "rent" in user and "A1234" in session and "rent" not in session
    assert not any(substring in user for substring in ("Bob", "Another", "Refunds"))


@pytest.mark.parametrize("owner", [{"tenant": "x"}, {"user": "x"}, {"user": "ann", "session": "x"}])
def test_unknown_scope_raises_before_first_record(source, owner):
    with pytest.raises(NotFoundError):
        export_records(source, **({"tenant": "shop"} | owner))


def test_import_renames_but_never_merges_scopes(source, memory, export_path):
    write_export(export_records(source, tenant=None), export_path)
    with pytest.raises(InputError, match="--tenant would merge"):
        import_files(memory, export_path, tenant="new")
    write_export(export_records(source, tenant="shop"), export_path)
    with pytest.raises(InputError, match="--user would merge"):
        import_files(memory, export_path, user="new")
    write_export(export_records(source, tenant="shop", user="ann"), export_path)
    import_files(memory, export_path, tenant="new", user="anna")
    assert (memory.tenants(), memory.tenant("new").users()) == (["new"], ["anna"])


def test_import_preserves_existing_data(source, memory, export_path):
    write_export(export_records(source, tenant="shop"), export_path)
    shop = memory.tenant("shop")
    shop.configure(max_hits=7)
    shop.user("ann").facts.add("Ann eats fish.", key="diet")
    shop.user("ann").knowledge.add("The rent is 950.", id="lease")
    shop.user("cy").session("old").add({"role": "user", "content": "Keep me"})
    assert import_files(memory, export_path).skipped.total() == 2
    assert shop.configure() == {"max_hits": 7, "redaction": {"presets": ["email"]}}
    assert {fact.value for fact in shop.user("ann").facts.list()} == {"Ann eats fish.", "Ann has a cat."}
    assert shop.user("ann").knowledge.blocks("lease")[0].text == "The rent is 950."


def test_truncated_or_newer_version_export_is_rejected(source, memory, export_path):
    lines = [json.dumps(record) for record in export_records(source, tenant="shop")]
    export_path.write_text("\n".join(lines).replace('"version": 1', '"version": 2'))
    with pytest.raises(InputError, match="version 2"):
        import_files(memory, export_path)
    export_path.write_text("\n".join(lines[:-2]))
    with pytest.raises(InputError, match="export is truncated"):
        import_files(memory, export_path)
    assert memory.stats().messages == 4


def test_failed_export_preserves_previous_file(source, export_path):
    write_export(export_records(source, tenant="shop"), export_path)
    original_bytes = export_path.read_bytes()
    with pytest.raises(TypeError):
        write_export([{"type": "export"}, {"type": object()}], export_path)
    assert (export_path.read_bytes(), list(export_path.parent.iterdir())) == (original_bytes, [export_path])
    assert export_path.stat().st_mode & 0o077 == 0


def test_export_and_backup_commands_with_open_store(open_memory, run_cli, export_path):
    open_store = populate_store(open_memory("memory", background=False))
    run_cli("backup", "copy")
    assert (
        "5 messages, 2 documents, 2 facts"
        in run_cli("export", export_path, "--all", "--store", "copy").stdout
    )
    output_lines = run_cli("export", "--tenant", "shop").stdout.rstrip("\n").split("\n")
    assert [json.loads(line) for line in output_lines] == list(export_records(open_store, tenant="shop"))
