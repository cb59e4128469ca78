"""A table's header in the index, the hit and the prompt."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memory_engine.core.tables import join_table_passages
from memory_engine.text.block_passages import split_block_passages
from tests.support.embedders import fake_embedder


def build_table(header, row_template, text_format):
    rows = [header, *([cell.format(n) for cell in row_template] for n in range(400))]
    if text_format == "html":
        return "<table>" + "".join("<tr><td>" + "<td>".join(row) for row in rows) + "</table>"
    return "Stock:\n\n" + "\n".join(" | ".join(row) for row in [rows[0], ["---"] * len(header), *rows[1:]])


@pytest.mark.parametrize("text_format", ["markdown", "html"])
@pytest.mark.parametrize("budget", [250, 4000])
@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        (["Part", "Warehouse", "Lead time"], ["ZX{}Q", "Hall {}", "{} days"]),
        (["零件", "仓库", "交期"], ["ZX{}Q", "第{}库", "{}天"]),
    ],
)
def test_deep_row_has_header_in_index_hit_and_prompt(open_memory, header, row_template, budget, text_format):
    embedded_texts = []

    def embed_and_record(texts):
        embedded_texts.extend(texts)
        return fake_embedder(texts)

    memory = open_memory(embedder=embed_and_record, background=False)
    tenant = memory.tenant("acme")
    tenant.knowledge.add(build_table(header, row_template, text_format), format=text_format)
    memory.flush()
    header_line, row_line = " | ".join(header), " | ".join(row_template).replace("{}", "317")
    assert [header_line in text for text in embedded_texts if row_line in text] == [True]
    hit = tenant.knowledge.search("ZX317Q", threshold=0)[0]
    assert (hit.text.count(header_line), row_line in hit.text) == (1, True)
    context = tenant.user("ann").session("chat").context("ZX317Q", budget=budget, threshold=0)
    assert header_line in context.sources[0].text.partition(row_line)[0]
    assert row_line in context.to_text()


LINES = ["| a | b |\n|---|---|", "| x | 1 |", "| 很长 " + "字。" * 200 + " |", "Some prose. " * 30, "", "---"]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(LINES), max_size=12))
def test_passages_restore_every_row(lines):
    text = "\n".join(["Title", *lines])
    restored = join_table_passages(split_block_passages(text))
    assert restored.replace(LINES[0], "").split() == text.replace(LINES[0], "").split()
