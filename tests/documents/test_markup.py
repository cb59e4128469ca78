"""Readers for Markdown, MDX, reStructuredText and HTML: metadata, comments, navigation and includes."""

import subprocess
import sys

import pytest

from memory_engine import InputError
from memory_engine.documents import markdown
from memory_engine.documents.markdown import read_markdown
from tests.documents.files import format_outline, get_block_texts, read_content, write_file


@pytest.mark.parametrize(
    ("front_matter", "title", "metadata"),
    [
        (
            "---\ntitle: Refunds\ntags: [billing, cards]\nweight: 3\n---",
            "Refunds",
            {"tags": ["billing", "cards"], "weight": 3},
        ),
        ("---\ntitle: 退款\n作者: 李明\ndraft: false\n---", "退款", {"作者": "李明", "draft": False}),
        (
            "---\nversion: 1.10\ncountry: NO\nzip: 01234\ndate: 2024-03-01\n---",
            None,
            {"version": "1.10", "country": "NO", "zip": "01234", "date": "2024-03-01"},
        ),
        ('+++\ntitle = "Refunds"\ndate = 2024-03-01\n+++', "Refunds", {"date": "2024-03-01"}),
        (
            "---\n# reviewed\ntitle: 2025\nowner:\n  team: billing\n...",
            "2025",
            {"owner": {"team": "billing"}},
        ),
    ],
)
def test_front_matter_becomes_title_and_metadata(memory, front_matter, title, metadata):
    knowledge = memory.tenant("acme").knowledge
    document = knowledge.add(f"{front_matter}\n\nSeven days.", metadata={"audience": "all"})
    assert (document.title, document.metadata) == (title, metadata | {"audience": "all"})
    assert [block.text for block in knowledge.blocks(document.id)] == ["Seven days."]


@pytest.mark.parametrize(
    "text",
    [
        "<!-- secret -->\nVisible.",
        "Visible.<!-- secret: 内部备注 -->",
        "<!--\n# secret\n\nsecret\n-->\n\nVisible.",
        "- Visible. <!-- secret -->\n- Other",
        "# Title <!-- secret -->\nVisible.",
    ],
)
def test_markdown_comment_is_omitted_and_noted(text):
    outline = read_markdown(text)
    assert "Visible." in format_outline(outline)
    assert "secret" not in format_outline(outline)
    assert outline.notes == ("Not indexed: comments (1).",)


@pytest.mark.parametrize(
    "text", ["```html\n<!-- kept -->\n```", "Write `<!-- kept -->` there.", "a <!-- unclosed"]
)
def test_comment_syntax_in_code_is_kept(text):
    assert get_block_texts(read_markdown(text)) == [text]


@pytest.mark.parametrize(
    ("source", "heading", "fragment"),
    [
        ("Set up {#install}", "Set up", "install"),
        ("安装 { #setup .wide }", "安装", "setup"),
        ('<a name="old"></a>Set up', "Set up", "old"),
        ("What's `new` in 2.0?", "What's `new` in 2.0?", "whats-new-in-20"),
        ("退款 规则", "退款 规则", "退款-规则"),
    ],
)
def test_heading_anchor_becomes_fragment(source, heading, fragment):
    (block,) = read_markdown(f"## {source}\nText.").blocks
    assert (block.headings, block.fragment) == ((heading,), fragment)


@pytest.mark.parametrize(
    ("name", "navigation"),
    [
        ("a.md", "- [Setup](#setup)\n  - [Limits](#limits)"),
        ("a.md", "## 目录\n\n1. [Setup](setup.md)\n2. [限制](limits.md)"),
        ("a.md", "[← Previous](a.md) | [Next: Setup](setup.md)"),
        ("a.md", "上一页：[Setup](a.md) 下一页：[限制](b.md)"),
        ("a.md", "[TOC]"),
        ("a.rst", ".. toctree::\n   :maxdepth: 2\n\n   Setup\n\n.. contents:: Setup"),
        ("a.html", '<p>Contents</p><ul><li><a href="#a">Setup</a><li><a href="#b">Limits</a></ul>'),
        ("a.html", '<div class="toc"><p>目录</p><dl><dt><a href="b.html">Setup</a></dl></div>'),
        (
            "a.html",
            '<table><tr><td><a href="a.html"><img alt="上一页"></a><td><a href="b.html">Setup</a></table>',
        ),
        ("a.html", '<div>Next: <a href="b.html">Setup</a></div>'),
    ],
)
def test_navigation_is_not_indexed(tmp_path, name, navigation):
    assert format_outline(read_content(tmp_path, name, f"{navigation}\n\nPlug it in.\n")) == "Plug it in."


def test_printed_contents_are_omitted_but_price_list_is_kept():
    prices = "Tea ....... 3\nCake ....... 4\nSoup ....... 6"
    contents = "Setup ....... 3\nCare ....... 4\nWarranty ....... 6"
    outline = read_markdown(f"{contents}\n\n# Setup\n{prices}\n# Care\nWipe.\n# Warranty\nTwo years.")
    assert get_block_texts(outline) == [prices, "Wipe.", "Two years."]


@pytest.mark.parametrize(
    "text",
    [
        "Supported databases:\n\n- [PostgreSQL](pg.md)\n- [MySQL](my.md)",
        "- [Setup](#setup): plug it in first\n- [Care](#care): wipe it dry",
        "[Next.js](next.md)",
    ],
)
def test_links_with_content_are_kept(text):
    assert get_block_texts(read_markdown(text)) == [text]


def test_mdx_keeps_component_children_and_code(tmp_path):
    source = """---
title: Install
---
import Tabs from '@theme/Tabs';
import {
  Item,
} from './item';

# Install \\{#setup}

{/* secret */}

<Tabs groupId="os" onChange={(value) => track({value})}>
    <Item value="mac" label="macOS">
        用 Homebrew 安装 `<Tool>`。
    </Item>
</Tabs>

import duties are extra, if a < b.

<PriceChart plan="pro" />

```js
import x from 'y'; <App />
```
"""
    outline = read_content(tmp_path, "install.mdx", source)
    assert [" ".join(text.split()) for text in get_block_texts(outline)] == [
        "macOS 用 Homebrew 安装 `<Tool>`。",
        "import duties are extra, if a < b.",
        "```js import x from 'y'; <App /> ```",
    ]
    assert outline.blocks[0].headings == ("Install",)
    assert "PriceChart" in " ".join(outline.notes)


def test_rst_keeps_sphinx_markup_and_tables(tmp_path):
    source = """:owner: 李明

Router
======

.. secret comment

Call :func:`~router.reset` on |name|, as in :ref:`the guide <guide>`. 断电后
重启。

.. |name| replace:: the A1

Settings
--------

.. py:data:: TIMEOUT

   Seconds to wait.

   .. versionadded:: 2.0

.. code-block:: python
   :linenos:

   reset(<now>)

.. warning:: It erases everything.

.. list-table::
   :header-rows: 1

   * - Model
     - Price
   * - A1
     - 20
"""
    outline = read_content(tmp_path, "router.rst", source)
    assert (outline.title, outline.metadata) == ("Router", {"owner": "李明"})
    assert format_outline(outline).split("\n") == [
        "Router > Call `reset` on the A1, as in the guide. 断电后重启。",
        "Router > Settings > TIMEOUT > Seconds to wait.",
        "Router > Settings > TIMEOUT > Added in version 2.0",
        "Router > Settings > ```",
        "reset(<now>)",
        "```",
        "Router > Settings > Warning: It erases everything.",
        "Router > Settings > | Model | Price |",
        "| --- | --- |",
        "| A1 | 20 |",
    ]
    assert outline.blocks[-1].fragment == "settings"


@pytest.mark.parametrize(
    "directive",
    [
        ".. include:: {}",
        ".. literalinclude:: {}",
        ".. raw:: html\n   :file: {}",
        ".. csv-table::\n   :file: {}",
    ],
)
def test_rst_does_not_read_other_files(tmp_path, directive):
    other = write_file(tmp_path, "other.txt", "secret")
    outline = read_content(tmp_path, "a.rst", f"Visible.\n\n{directive.format(other)}\n")
    assert get_block_texts(outline) == ["Visible."]
    assert "directive" in outline.notes[0]


def test_html_table_header_rows_are_merged(tmp_path):
    page = """<table><tr><th rowspan=2>Plan<th colspan=2>Price<tr><th>EUR<th>USD
        <tr><td>Pro<td>29<td><pre>31</pre></table><iframe src=a.html></iframe>"""
    outline = read_content(tmp_path, "a.html", page)
    assert get_block_texts(outline)[0].startswith(
        "| Plan | Price / EUR | Price / USD |\n| --- | --- | --- |\n| Pro | 29 |"
    )
    assert outline.notes == ("Not indexed: embedded frames and media (1).",)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.html", "<table><tr><td rowspan=999999999 colspan=50>a<td>b</table>"),
        ("a.rst", "a" * 10_001),
        ("a.csv", "a,b\n" * 200_001),
    ],
    ids=["html", "rst", "csv"],
)
def test_input_over_limit_is_rejected(tmp_path, name, content):
    with pytest.raises(InputError, match="over the limit"):
        read_content(tmp_path, name, content)


def test_markdown_windows_preserve_blocks(monkeypatch):
    sections = "".join(
        f"## Part {n}\n\nText {n}.\n\n```\n# code\n\nx\n```\n\n- a\n- b\n\n" for n in range(60)
    )
    expected = read_markdown(sections)
    long_list = "\n".join(f"- item {n}" for n in range(200))
    assert get_block_texts(read_markdown(f"{long_list}\n# Next\nText.")) == [long_list, "Text."]
    monkeypatch.setattr(markdown, "_WINDOW_CHARS", 200)
    assert read_markdown(sections) == expected
    rows = [f"| row{n} | {n} |" for n in range(100)]
    texts = get_block_texts(read_markdown("\n".join(["| a | b |", "|---|---|", *rows])))
    assert all(text.startswith("| a | b |\n|---|---|\n") for text in texts)
    assert [row for text in texts for row in text.split("\n")[2:]] == rows


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_markdown_list_at_size_limit_uses_under_600_megabytes():
    script = """
from memory_engine import Memory, Settings
line = "- The kettle on this shelf has a serial number and a warranty, which the shop records here.\\n"
with Memory(":memory:", Settings(background=False), embedder=lambda texts: [[1.0]] * len(texts)) as memory:
    memory.tenant("acme").knowledge.add(line * (20_000_000 // len(line)))
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0], flush=True)
    __import__("os")._exit(0)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert int(output) < 600_000
