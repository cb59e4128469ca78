import random
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import docx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, Preformatted, SimpleDocTemplate, Table

from memory_engine.core.errors import InputError
from memory_engine.core.results import Block
from memory_engine.documents.decoding import decode_text
from memory_engine.documents.files import MAX_TEXT_FILE_BYTES, SUPPORTED_SUFFIXES, read_file
from memory_engine.documents.markdown import read_markdown
from memory_engine.documents.office import MAX_UNCOMPRESSED_BYTES
from tests.documents.files import get_block_texts, write_file

pdfmetrics.registerFont(UnicodeCIDFont("STSong-Light"))

ENGLISH_PROSE = " ".join(
    ["The router keeps its settings when the power fails, and starts again by itself."] * 5
)
CHINESE_PROSE = "路由器在断电后会保留全部设置，并在供电恢复时自动重新启动。" * 5
GUIDE = """\
# Router

It’s small.

## Reset

To reset it:
1. Unplug it.

```sh
# not a heading
```

2. Wait.

## Prices

| Model | Price |
|---|---|
| A1 | €20 |

> Prices may change.

[shop]: /shop

## Later
"""


def write_pdf(directory, *pages, **options):
    """Write a PDF and return its path. Page items are (height, text), (height, title, level) or an image."""
    canvas = Canvas(str(directory / "drawn.pdf"), **options)
    for number, page in enumerate(pages):
        for item in page:
            match item:
                case (height, text):
                    canvas.drawString(72, height, text)
                case (height, title, level):
                    canvas.bookmarkHorizontalAbsolute(f"{number}{title}", height)
                    canvas.addOutlineEntry(title, f"{number}{title}", level)
                case image:
                    canvas.drawInlineImage(image, 72, 400)
        canvas.showPage()
    canvas.save()
    return directory / "drawn.pdf"


def test_markdown_blocks_preserve_text_and_headings():
    outline = read_markdown(GUIDE)
    procedure = "To reset it:\n1. Unplug it.\n\n```sh\n# not a heading\n```\n\n2. Wait."
    assert outline.title == "Router"
    assert outline.blocks == (
        Block("It’s small.", ("Router",)),
        Block(procedure, ("Router", "Reset"), whole=True),
        Block("| Model | Price |\n|---|---|\n| A1 | €20 |", ("Router", "Prices"), whole=True),
        Block("> Prices may change.", ("Router", "Prices")),
        Block("[shop]: /shop", ("Router", "Prices")),
        Block("Later", ("Router",)),
    )


@pytest.mark.parametrize(
    "text",
    [
        "重置步骤：\n\n1、断开电源\n\n2、等待十秒",
        "第一步 断电\n\n第二步 等待",
        "Step 1: Unplug.\n\nStep 2: Wait.",
        "（1）断电\n（2）等待",
    ],
)
def test_non_markdown_numbered_steps_form_one_block(text):
    assert read_markdown(text).blocks == (Block(text, whole=True),)


@pytest.mark.parametrize(
    "text", ["a_b * 2 <x> &amp; \\n #1", "3.5 million\n4.5 million", "一行\u2028两行\x0c三行"]
)
def test_plain_text_is_unchanged(text):
    assert read_markdown(text).blocks == (Block(text),)


def test_front_matter_sets_title_and_metadata():
    outline = read_markdown('---\nTitle: "Refunds: 2025"\nowner: Li\n---\n# Rules\nSeven days.')
    assert outline.title == "Refunds: 2025"
    assert get_block_texts(outline) == ["Seven days."]
    assert outline.metadata == {"owner": "Li"}
    assert get_block_texts(read_markdown("---\ntitle: Refunds\n---\nSeven days.")) == ["Seven days."]


def test_text_between_thematic_breaks_is_not_front_matter_or_heading():
    assert read_markdown("---\nWe met.\n---\nWe left.").blocks == (Block("We met."), Block("We left."))


PLAIN_LINES = ["{}", "{}:", "a: {}", "    {}", "", "---", "===", "#", "# {}", "### {}", "[{}]: /x", "<div>{}"]
NESTING_LINES = ["1. {}", "2. {}", "- {}", "> {}", "> " * 30 + "{}", "|{}|b|", "|-|-|", "```{}", "```"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PLAIN_LINES + NESTING_LINES)))
def test_markdown_parsing_preserves_every_word(templates):
    text = "\n".join(template.format(f"w{number}w") for number, template in enumerate(templates))
    parsed_text = " ".join(" ".join([*block.headings, block.text]) for block in read_markdown(text).blocks)
    assert all(f"w{number}w" in parsed_text for number, template in enumerate(templates) if "{}" in template)


@pytest.mark.parametrize(
    ("text", "legacy_encoding"),
    [(text, "gbk") for text in ("你好", "退款政策", "订单 A123 已发货", "请在七天内申请退款。")]
    + [(text, "cp1252") for text in ("café", "It’s fine", "£5", "20°C", "A—B", "São Paulo")],
    ids=lambda value: value[-12:],
)
def test_decode_detects_encoding(text, legacy_encoding):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", legacy_encoding):
        assert decode_text(text.replace("\n", "\r\n").encode(encoding), name="a.txt") == text


def test_utf8_detection_uses_entire_file():
    text = "a,b\n" * 100_000 + "请在七天内申请退款。"
    assert decode_text(text.encode(), name="a.txt") == text


@pytest.mark.parametrize(
    ("words", "legacy_encoding"),
    [(words, "gbk") for words in ("请在七天内申请退款。", "你好", "张伟", "好", "价格￥5")]
    + [(words, "cp1252") for words in ("Größte Grüße", "informações", "«été»", "don’t")],
)
@pytest.mark.parametrize("line_count", [100, 50_000])
def test_decode_sparse_legacy_characters_in_english_file(words, legacy_encoding, line_count):
    text = "hello there, user\n" * line_count + f"please tell me about {words} when you can"
    assert decode_text(text.encode(legacy_encoding), name="a.txt") == text


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
@pytest.mark.parametrize("ascii_length", [0, 1, 2, 524_000, 524_001])
def test_decode_character_split_at_sample_boundary(encoding, ascii_length):
    text = "a" * ascii_length + "请在七天内申请退款。" * 30_000
    assert decode_text(text.encode(encoding), name="a.txt") == text


def test_decode_with_explicit_encoding():
    assert decode_text("退款規則".encode("big5"), name="a.txt", encoding="big5") == "退款規則"
    with pytest.raises(InputError, match=r"a\.txt: byte 3 is not valid utf-8"):
        decode_text(b"caf\xe9", name="a.txt", encoding="utf-8")
    with pytest.raises(InputError, match="'klingon' is not a known"):
        decode_text(b"a", name="a.txt", encoding="klingon")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["guide.MD", "guide.txt"])
def test_windows_file_matches_utf8_file(tmp_path, name, encoding):
    assert read_file(
        write_file(tmp_path, name, GUIDE.replace("# R", "#\xa0R").replace("\n", " \r\n").encode(encoding))
    ) == read_markdown(GUIDE)


def test_html_extracts_content_without_boilerplate(tmp_path):
    page = """<title>Help</title><style>p {}</style><nav><a href=/>Home</a><script>menu()</script></nav>
        <h1>Router<a class=headerlink>¶</a></h1><script>track()</script><p hidden>Draft
        <p># of <b>ports</b>:
           4 &amp; <a href="https://example.com/more">more</a><br>断电后
           重启
        <h2>Reset</h2><p>To reset it:<ol start=3><li>Unplug<ul><li>both</ul><li>Run <code>go</code></ol>
        <pre><code>if a &lt; b:\n    <span>go</span>()</code></pre>
        <table><tr><th>Model<th>Price<tr><td rowspan=2>A|1<td>20<tr><td>10<sup>2</sup></table>
        <div role=navigation>Next</div>"""
    outline = read_file(write_file(tmp_path, "help.html", page))
    path = ("Router", "Reset")
    assert outline.title == "Help"
    assert outline.blocks == (
        Block("# of ports: 4 & [more](https://example.com/more)\n断电后重启", ("Router",)),
        Block("To reset it:\n\n3. Unplug\n   - both\n4. Run `go`", path, whole=True),
        Block("```\nif a < b:\n    go()\n```", path, whole=True),
        Block("| Model | Price |\n| --- | --- |\n| A\\|1 | 20 |\n| A\\|1 | 10^2 |", path, whole=True),
    )


def test_html_layout_table_is_flattened(tmp_path):
    page = "<table><tr><td><font><h1>退款</h1><p>七天内可退。</font><td>Call us.</table>"
    outline = read_file(write_file(tmp_path, "old.htm", page.encode("gbk")))
    assert outline.blocks == (Block("七天内可退。", ("退款",)), Block("Call us.", ("退款",)))


@pytest.mark.parametrize(
    ("title", "heading", "lead", "step"),
    [("Router", "Reset", "To reset it:", "Unplug <it>"), ("路由器", "重置", "步骤如下：", "断开电源")],
)
def test_docx_preserves_headings_lists_and_tables(tmp_path, title, heading, lead, step):
    document = docx.Document()
    document.add_heading(title, 0)
    document.add_heading(heading, 2)
    document.add_paragraph(lead)
    document.add_paragraph(step, "List Number")
    document.add_paragraph(step, "List Number")
    Image.new("L", (8, 8)).save(tmp_path / "picture.png")
    document.add_picture(str(tmp_path / "picture.png"))
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, (title, "20"), strict=True):
        cell.text = text
    document.save(tmp_path / "guide.docx")
    outline = read_file(tmp_path / "guide.docx")
    assert outline.title == title
    assert outline.blocks == (
        Block(f"{lead}\n\n1. {step}\n2. {step}", (title, heading), whole=True),
        Block(f"| {title} | 20 |\n| --- | --- |", (title, heading), whole=True),
    )


def test_docx_numbering_continues_after_paragraph(tmp_path):
    document = docx.Document()
    for text, list_id in [
        ("Unplug.", 5),
        ("It clicks.", None),
        ("Wait.", 5),
        ("Or else", None),
        ("Call.", 6),
    ]:
        paragraph = document.add_paragraph(text)
        if list_id:
            numbering = paragraph._p.get_or_add_pPr().get_or_add_numPr()
            numbering.get_or_add_ilvl().val = 0
            numbering.get_or_add_numId().val = list_id
    document.save(tmp_path / "steps.docx")
    procedure = "1. Unplug.\n\nIt clicks.\n\n2. Wait."
    assert get_block_texts(read_file(tmp_path / "steps.docx")) == [procedure, "Or else", "1. Call."]


@pytest.mark.parametrize(
    ("font", "wrap", "title", "heading", "prose", "steps"),
    [
        ("Helvetica", None, "Router", "Power", ENGLISH_PROSE, ["To reset it:", "1. Unplug it.", "2. Wait."]),
        (
            "STSong-Light",
            "CJK",
            "路由器",
            "电源",
            CHINESE_PROSE,
            ["重置步骤：", "1、断开电源。", "2、等待。"],
        ),
    ],
    ids=["English", "Chinese"],
)
def test_pdf_headings_from_font_size_with_wrapped_lines(tmp_path, font, wrap, title, heading, prose, steps):
    def make_paragraph(size, text, space=8):
        style = ParagraphStyle(
            "", fontName=font, fontSize=size, leading=1.3 * size, wordWrap=wrap, spaceAfter=space
        )
        return Paragraph(text, style)

    story = [
        make_paragraph(22, title),
        make_paragraph(15, heading),
        make_paragraph(10, prose),
        make_paragraph(10, prose),
    ]
    story += [make_paragraph(10, step, space=0) for step in steps]
    story += [Table([["Model", "Price"], ["A1", "20"]], colWidths=100)]
    story += [Preformatted("if a:\n    go()", ParagraphStyle("", fontName="Courier"))]
    SimpleDocTemplate(str(tmp_path / "guide.pdf")).build(story)
    outline = read_file(tmp_path / "guide.pdf")
    assert outline.title == title
    assert outline.blocks == (
        Block(prose, (title, heading), 1),
        Block(prose, (title, heading), 1),
        Block("\n".join(steps), (title, heading), 1, whole=True),
        Block("| Model | Price |\n| --- | --- |\n| A1 | 20 |", (title, heading), 1, whole=True),
        Block("if a:\n    go()", (title, heading), 1, whole=True),
    )


def test_pdf_headings_from_bookmarks_without_running_headers(tmp_path):
    first = [
        (720, "Setup", 0),
        (700, "1 Setup"),
        (670, "Plug it in."),
        (620, "Cables", 1),
        (600, "Use ours."),
    ]
    second = [(700, "Keep them dry."), (620, "Care", 0), (600, "Care"), (570, "Dust it.")]
    path = write_pdf(
        tmp_path, [(810, "Acme"), *first, (30, "1")], [(810, "Acme"), *second, (30, "Page 2 of 2")]
    )
    assert read_file(path).blocks == (
        Block("Plug it in.", ("1 Setup",), 1),
        Block("Use ours.", ("1 Setup", "Cables"), 1),
        Block("Keep them dry.", ("1 Setup", "Cables"), 2),
        Block("Dust it.", ("Care",), 2),
    )


def test_pdf_table_with_non_embedded_font_preserves_cells(tmp_path):
    rows = [["型号", "无线", "有线"], ["甲型", "支持", "支持"], ["乙型", "支持", "否"], ["丙型", "是", "是"]]
    table = Table(rows, colWidths=100, style=[("FONT", (0, 0), (-1, -1), "STSong-Light")])
    SimpleDocTemplate(str(tmp_path / "table.pdf")).build([table])
    assert get_block_texts(read_file(tmp_path / "table.pdf")) == [
        "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * 3, *rows[1:]])
    ]


def test_pdf_wrapped_lines_are_joined_on_rotated_page(tmp_path):
    lines = ["A landscape page has a long line of text which wraps on", "to the next one."]
    canvas = Canvas(str(tmp_path / "turned.pdf"))
    canvas.setPageRotation(90)
    canvas.transform(0, 1, -1, 0, 500, 0)
    for number, line in enumerate(lines):
        canvas.drawString(72, 400 - 14 * number, line)
    canvas.save()
    assert get_block_texts(read_file(tmp_path / "turned.pdf")) == [" ".join(lines)]


def test_pdf_dehyphenation_preserves_compound_words(tmp_path):
    lines = [
        (700, "A well-known set of instruc-"),
        (686, "tions is just as much well-"),
        (672, "known as that."),
    ]
    assert get_block_texts(read_file(write_pdf(tmp_path, lines))) == [
        "A well-known set of instructions is just as much well-known as that."
    ]


def test_pdf_pages_without_text_are_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    scan = [Image.new("L", (8, 8))]
    outline = read_file(write_pdf(tmp_path, scan, [(700, "Signed.")], scan, scan))
    assert outline.blocks == (Block("Signed.", page=2),)
    assert "pages 1, 3-4" in outline.notes[0]
    for page in (scan, [*scan, (20, "Scanned with an app")]):
        with pytest.raises(InputError, match=r"drawn\.pdf.*scan.*OCR"):
            read_file(write_pdf(tmp_path, page, page))


def test_encrypted_pdf_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"drawn\.pdf.*encrypted.*password"):
        read_file(write_pdf(tmp_path, [(700, "Private.")], encrypt="secret"))


def test_pdf_reading_is_thread_safe(tmp_path):
    path = write_pdf(tmp_path, *([(700, f"This is sheet {number}.")] for number in range(20)))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read_file, [path] * 16)) == {read_file(path)}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        *((f"empty{suffix}", b"", "empty") for suffix in sorted(SUPPORTED_SUFFIXES)),
        ("blank.md", b"\xef\xbb\xbf \r\n", "no text"),
        ("app.html", b"<script>render()</script>", "no text"),
        ("deep.html", b"<div>" * 300 + b"a", "limit of 200"),
        ("noise.txt", random.Random(0).randbytes(4000), "binary"),
        ("renamed.txt", b"%PDF-1.4\n1 0 obj", "Rename"),
        ("cut.pdf", b"%PDF-1.4\n1 0 obj", "damaged"),
        ("cut.docx", b"PK\x03\x04abc", "damaged"),
        ("locked.docx", b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
        ("sheet.xls", b"a", r"Save it as .*\.xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_includes_name_and_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_file(write_file(tmp_path, name, content))


def test_missing_or_oversized_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"gone\.md: there is no such file"):
        read_file(tmp_path / "gone.md")
    with pytest.raises(InputError, match=r"big\.txt.*over the limit"):
        read_file(write_file(tmp_path, "big.txt", b"a" * (MAX_TEXT_FILE_BYTES + 1)))
    with zipfile.ZipFile(tmp_path / "big.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", bytes(MAX_UNCOMPRESSED_BYTES + 1))
    with pytest.raises(InputError, match=r"big\.docx.*over the limit"):
        read_file(tmp_path / "big.docx")


@pytest.mark.parametrize(
    ("suffix", "converter"), [("pdf", "pypdfium2"), ("docx", "mammoth"), ("rst", "docutils")]
)
def test_missing_converter_error_names_extra(tmp_path, monkeypatch, suffix, converter):
    for module in [
        module for module in sys.modules if module.startswith(f"memory_engine.documents.{suffix}")
    ]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, converter, None)
    with pytest.raises(InputError, match=r'pip install "\.\[documents\]"'):
        read_file(write_file(tmp_path, f"guide.{suffix}", b"a"))
