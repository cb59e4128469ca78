"""The PDF reader: tables, forms, running headers, tables of contents and OCR."""

import sys

import pypdfium2
import pytest
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import SimpleDocTemplate, Table

from memory_engine import InputError
from memory_engine.documents.files import read_file
from tests.documents.files import get_block_texts

pdfmetrics.registerFont(UnicodeCIDFont("STSong-Light"))

GRID = [("GRID", (0, 0), (-1, -1), 0.5, "black")]
INNER_RULES = [
    ("INNERGRID", (0, 0), (-1, -1), 0.5, "black"),
    ("LINEABOVE", (0, 0), (-1, 0), 0.5, "black"),
    ("LINEBELOW", (0, -1), (-1, -1), 0.5, "black"),
]
COLUMN_RULES = [
    ("BOX", (0, 0), (-1, -1), 0.5, "black"),
    ("LINEAFTER", (0, 0), (-1, -1), 0.5, "black"),
    ("LINEBELOW", (0, 0), (-1, 0), 0.5, "black"),
]


def read_table(directory, rows, style, **options):
    SimpleDocTemplate(str(directory / "a.pdf")).build([Table(rows, colWidths=130, style=style, **options)])
    return read_file(directory / "a.pdf")


def parse_rows(text):
    return [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in text.split("\n") if "---" not in line
    ]


@pytest.mark.parametrize("style", [GRID, INNER_RULES])
def test_wrapped_and_empty_cells_stay_in_their_row(tmp_path, style):
    rows = [
        ["Company", "City", "Action"],
        ["Acme Tool\nand Die", "", "Layoff\nPermanent"],
        ["Zenith", "Reno", "Closure"],
    ]
    (text,) = get_block_texts(read_table(tmp_path, rows, style))
    assert parse_rows(text) == [[cell.replace("\n", " ") for cell in row] for row in rows]


def test_table_drawn_by_column_has_one_row_per_line(tmp_path):
    rows = [["型号", "状态"], ["甲型", "停产"], ["乙型", "在售"]]
    canvas = Canvas(str(tmp_path / "a.pdf"))
    canvas.setFont("STSong-Light", 10)
    canvas.grid([70, 170, 270], [700, 680, 660, 640])
    for column in (1, 0):
        for index, row in enumerate(rows):
            canvas.drawString(75 + 100 * column, 686 - 20 * index, row[column])
    canvas.save()
    assert parse_rows(get_block_texts(read_file(tmp_path / "a.pdf"))[0]) == rows


def test_cell_that_spans_rows_is_repeated(tmp_path):
    outline = read_table(
        tmp_path, [["Region", "Plan"], ["EU", "Basic"], ["", "Pro"]], [*GRID, ("SPAN", (0, 1), (0, 2))]
    )
    assert parse_rows(outline.blocks[0].text)[1:] == [["EU", "Basic"], ["EU", "Pro"]]


@pytest.mark.parametrize(("style", "repeat_rows"), [(GRID, 0), (GRID, 1), (COLUMN_RULES, 0), ([], 0)])
def test_table_has_header_on_every_page(tmp_path, style, repeat_rows):
    rows = [["Part", "Bin", "Stock"], *([f"P-{n}", f"B{n * 7}", str(n * 3)] for n in range(100))]
    blocks = read_table(tmp_path, rows, style, repeatRows=repeat_rows).blocks
    assert [block.page for block in blocks] == [1, 2, 3]
    assert all(parse_rows(block.text)[0] == rows[0] for block in blocks)
    assert [row for block in blocks for row in parse_rows(block.text)[1:]] == rows[1:]


def test_empty_cell_in_unruled_table_keeps_its_column(tmp_path):
    rows = [["Plan", "Setup", "Monthly"], ["Basic", "", "9"], ["Pro", "50", "29"]]
    assert parse_rows(read_table(tmp_path, rows, []).blocks[0].text) == rows


def test_unruled_table_keeps_header_after_group_label(tmp_path):
    rows = [
        ["Reaction", "Adults"],
        ["Rash", "Rare"],
        ["Stomach", ""],
        ["Nausea", "Common"],
        ["Cramp", "Common"],
    ]
    assert parse_rows(read_table(tmp_path, rows, []).blocks[-1].text) == [rows[0], *rows[3:]]


def test_form_values_are_kept_with_labels(tmp_path):
    canvas = Canvas(str(tmp_path / "a.pdf"))
    canvas.drawString(72, 700, "Applicant:")
    canvas.acroForm.textfield(name="Text1", value="Ann Lee", x=150, y=695, height=18)
    canvas.acroForm.textfield(name="Text2", tooltip="Policy number", value="PX-4471", x=150, y=650, height=18)
    for y, label, is_checked in ((600, "Dental", True), (570, "Vision", False)):
        canvas.acroForm.checkbox(name=f"Box{y}", checked=is_checked, x=72, y=y - 5)
        canvas.drawString(100, y, label)
    canvas.textAnnotation("Check this", Rect=(0, 0, 20, 20))
    canvas.save()
    outline = read_file(tmp_path / "a.pdf")
    assert outline.blocks[-1].text == "Applicant: Ann Lee\nPolicy number: PX-4471\n[x] Dental\n[ ] Vision"
    assert outline.notes == ("Not indexed: comments and other annotations (1).",)


@pytest.mark.parametrize("header", ["Acme manual", "Acme manual - page {}", "用户手册 第 {} 页"])
@pytest.mark.parametrize("leader", [" . . . . . . ", " "])
def test_running_headers_and_contents_are_omitted(tmp_path, header, leader):
    sections = {"Setup": "Plug it in.", "保养": "请擦干。", "Warranty": "Two years."}
    canvas = Canvas(str(tmp_path / "a.pdf"))
    contents = ["Contents", *(f"{title}{leader}{page}" for page, title in enumerate(sections, 2))]
    for page, (title, *lines) in enumerate([contents, *sections.items()], 1):
        canvas.setFont("STSong-Light", 16)
        canvas.drawString(72, 700, title)
        canvas.setFont("STSong-Light", 10)
        canvas.drawString(72, 810, header.format(page))
        for index, line in enumerate(lines):
            canvas.drawString(72, 670 - 14 * index, line)
        canvas.showPage()
    canvas.save()
    outline = read_file(tmp_path / "a.pdf")
    assert {block.headings[-1]: block.text for block in outline.blocks} == sections
    assert header.format(1) in outline.notes[0]


def test_scanned_page_is_recognized_or_reported(tmp_path, monkeypatch):
    pytest.importorskip("rapidocr")
    canvas = Canvas(str(tmp_path / "text.pdf"), pagesize=(600, 150))
    canvas.drawString(40, 100, "Refunds take five working days.")
    canvas.drawString(40, 50, "Order PX-4471 costs $1,299.50.")
    canvas.save()
    pypdfium2.PdfDocument(tmp_path / "text.pdf")[0].render(scale=2).to_pil().save(
        tmp_path / "scan.pdf", resolution=144
    )
    outline = read_file(tmp_path / "scan.pdf")
    assert (
        " ".join(get_block_texts(outline)) == "Refunds take five working days. Order PX-4471 costs $1,299.50."
    )
    assert outline.notes == ("Read by OCR, which can make errors: page 1.",)
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    with pytest.raises(InputError, match=r'scan.*pip install "\.\[ocr\]"'):
        read_file(tmp_path / "scan.pdf")
