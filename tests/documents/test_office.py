"""Readers for DOCX, PPTX, XLSX and CSV."""

import datetime

import docx
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from memory_engine import InputError
from memory_engine.documents.files import read_file
from tests.documents.files import (
    create_workbook,
    get_block_texts,
    read_content,
    replace_part,
    save_and_read,
    write_file,
)

FAQ_ROWS = [
    ["Question", "Answer"],
    ["Can I pay by card?", "Yes, Visa; no Amex."],
    ["多久发货？", "两天内。\n节假日除外。"],
]
FAQ_TEXTS = [
    "Question: Can I pay by card?\nAnswer: Yes, Visa; no Amex.",
    "Question: 多久发货？\nAnswer: 两天内。\n节假日除外。",
]


def test_docx_header_footer_and_comments_are_noted(tmp_path):
    document = docx.Document()
    document.add_comment(document.add_paragraph("Seven days.").runs, text="Check this")
    document.sections[0].header.paragraphs[0].text = "Acme, confidential"
    document.sections[0].footer.paragraphs[0].text = "第二版"
    document.styles.add_style("toc 1", 1)
    document.add_paragraph("Refunds\t3", "toc 1")
    outline = save_and_read(document, tmp_path / "a.docx")
    assert get_block_texts(outline) == ["Seven days."]
    for expected in ("comments (1)", "Acme, confidential", "第二版", "tables of contents"):
        assert expected in " ".join(outline.notes)


@pytest.mark.parametrize(
    ("number_format", "template", "expected"),
    [
        ("decimal", "%1", ["1", "2", "2.1"]),
        ("chineseCounting", "第%1章", ["第一章", "第二章", "二.1"]),
        ("upperRoman", "Part %1", ["Part I", "Part II", "II.1"]),
    ],
)
def test_docx_automatic_heading_numbers_are_kept(tmp_path, number_format, template, expected):
    document = docx.Document()
    levels = "".join(
        f'<w:lvl w:ilvl="{index}"><w:numFmt w:val="{name}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for index, (name, text) in enumerate([(number_format, template), ("decimal", "%1.%2")])
    )
    numbering = document.part.numbering_part.element
    numbering.insert(
        0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{levels}</w:abstractNum>')
    )
    list_id = numbering.add_num(90).numId
    for level in (1, 2):
        properties = document.styles[f"Heading {level}"].element.get_or_add_pPr().get_or_add_numPr()
        properties.get_or_add_ilvl().val, properties.get_or_add_numId().val = level - 1, list_id
    for level in (1, 1, 2):
        document.add_heading("Scope", level)
        document.add_paragraph("Text.")
    blocks = save_and_read(document, tmp_path / "a.docx").blocks
    assert [block.headings[-1] for block in blocks] == [f"{number} Scope" for number in expected]


def test_docx_checkboxes_and_equations_are_kept(tmp_path):
    document = docx.Document()
    for state, label in ((1, "Tea"), (0, "咖啡")):
        paragraph = document.add_paragraph(label)
        checkbox = f'<w14:checkbox><w14:checked w14:val="{state}"/></w14:checkbox>'
        content = "<w:sdtContent><w:r><w:t>☐</w:t></w:r></w:sdtContent>"
        paragraph._p.insert(
            0, parse_xml(f"<w:sdt {nsdecls('w', 'w14')}><w:sdtPr>{checkbox}</w:sdtPr>{content}</w:sdt>")
        )
    fraction = "<m:f><m:num><m:r><m:t>a+b</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
    document.add_paragraph("Mean: ")._p.append(parse_xml(f"<m:oMath {nsdecls('m')}>{fraction}</m:oMath>"))
    assert get_block_texts(save_and_read(document, tmp_path / "a.docx")) == [
        "[x] Tea",
        "[ ] 咖啡",
        "Mean: ((a+b)/2)",
    ]


def test_pptx_slide_has_page_table_chart_and_notes(tmp_path):
    deck = pptx.Presentation()
    for title in ("Plans", "Draft", "销量"):
        deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = title
    plans, draft, sales = deck.slides
    table = plans.shapes.add_table(2, 2, 0, 900, 500, 500).table
    for cell, text in zip(table.iter_cells(), ["Plan", "Price", "Pro", "29"], strict=True):
        cell.text = text
    plans.shapes.add_group_shape().shapes.add_textbox(0, 100, 50, 50).text = "Per month"
    plans.notes_slide.notes_text_frame.text = "Mention the trial."
    draft.element.set("show", "0")
    data = CategoryChartData()
    data.categories = ["一月", "二月"]
    data.add_series("台数", [12, 15.5])
    sales.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 500, 500, data)
    outline = save_and_read(deck, tmp_path / "a.pptx")
    assert [(block.page, block.headings, block.text) for block in outline.blocks] == [
        (
            1,
            ("Plans",),
            "Per month\n\n| Plan | Price |\n| --- | --- |\n| Pro | 29 |\n\nSpeaker notes: Mention the trial.",
        ),
        (3, ("销量",), "|  | 台数 |\n| --- | --- |\n| 一月 | 12 |\n| 二月 | 15.5 |"),
    ]
    assert outline.notes == ("Not indexed: hidden slides (1).",)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize(
    ("prefix", "encoding"), [("", "utf-8-sig"), ("sep={}\r\n", "utf-16"), ("\r\n", "gbk")]
)
def test_csv_row_is_block_with_column_names(tmp_path, delimiter, prefix, encoding):
    text = prefix.format(delimiter) + "\r\n".join(
        delimiter.join(f'"{cell}"' for cell in row) for row in FAQ_ROWS
    )
    assert get_block_texts(read_content(tmp_path, "faq.csv", text.encode(encoding))) == FAQ_TEXTS


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Price list,,,\n,,,\nItem,Colour,Net,Gross", "Item: Kettle\nColour: red\nNet: 10\nGross: 12"),
        ("Author,Li\nStatus,final\n\nItem,Colour,Net,Gross", "Item: Kettle\nColour: red\nNet: 10\nGross: 12"),
        (
            "Author,Li\nItem,Colour,Net,Gross\nPot,blue,1,2\n\nPan,none,n/a,n/a\nLid,red,1,n/a",
            "Item: Kettle\nColour: red\nNet: 10\nGross: 12",
        ),
        ("Item,Colour,Net,Gross\n,,$,€", "Item: Kettle\nColour: red\nNet ($): 10\nGross (€): 12"),
        (
            "商品,,价格,\n名称,颜色,税前,税后",
            "商品 / 名称: Kettle\n商品 / 颜色: red\n价格 / 税前: 10\n价格 / 税后: 12",
        ),
    ],
)
def test_csv_header_is_found_among_title_and_unit_rows(tmp_path, header, expected):
    assert get_block_texts(read_content(tmp_path, "a.csv", f"{header}\nKettle,red,10,12\n"))[-1] == expected


def test_csv_without_header_keeps_first_row(tmp_path):
    outline = read_content(tmp_path, "a.csv", "Basic,9\nPro,29\n")
    assert get_block_texts(outline) == ["Basic | 9", "Pro | 29"]
    assert outline.notes == ("No header row was found.",)


def test_csv_unclosed_quote_is_rejected_with_line(tmp_path):
    with pytest.raises(InputError, match="line 2: a quoted cell"):
        read_content(tmp_path, "a.csv", 'a,b\n"x,1\ny,2\n')


def test_each_faq_row_is_separate_hit(memory, tmp_path):
    create_workbook([["Help centre"], [], *FAQ_ROWS], "FAQ").save(tmp_path / "faq.xlsx")
    knowledge = memory.tenant("acme").knowledge
    knowledge.add_file(tmp_path / "faq.xlsx")
    memory.flush()
    assert [
        knowledge.search(query, threshold=0)[0].text for query in ("pay by card", "多久发货")
    ] == FAQ_TEXTS


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.155, "0.0%", "15.5%"),
        (1234, "00000", "01234"),
        (0.1 + 0.2, "General", "0.3"),
        (1299.5, '"$"#,##0.00', "$1299.50"),
        (-8, "#,##0 [$€-407];[Red]-#,##0", "-8 €"),
        (3, '0"天"', "3天"),
        (13800138000, "General", "13800138000"),
        (datetime.date(2025, 3, 4), "d/m/yy", "2025-03-04"),
    ],
)
def test_xlsx_number_format_is_applied(tmp_path, value, number_format, expected):
    workbook = create_workbook([["Item", "Value"], ["a", value]])
    workbook.active["B2"].number_format = number_format
    assert get_block_texts(save_and_read(workbook, tmp_path / "a.xlsx")) == [f"Item: a\nValue: {expected}"]


def test_xlsx_merged_cells_second_table_and_omissions(tmp_path):
    workbook = create_workbook(
        [
            ["Region", "Price", None],
            [None, "Net", "Gross"],
            ["EU", 10, 12],
            [None, 20, "=B4*1.2"],
            [],
            ["Fees"],
            ["Card", "Fee"],
            ["Visa", 2],
        ]
    )
    for cells in ("A1:A2", "B1:C1", "A3:A4"):
        workbook.active.merge_cells(cells)
    workbook.create_sheet("Costs").sheet_state = "hidden"
    outline = save_and_read(workbook, tmp_path / "a.xlsx")
    assert get_block_texts(outline) == [
        "Region: EU\nPrice / Net: 10\nPrice / Gross: 12",
        "Region: EU\nPrice / Net: 20",
        "Fees",
        "Card: Visa\nFee: 2",
    ]
    assert outline.notes == (
        "Not indexed: the hidden sheet 'Costs'.",
        "Not indexed: formulas with no saved result (1).",
    )


@pytest.mark.parametrize(
    ("name", "create_document", "part_name"),
    [
        ("a.docx", docx.Document, "word/document.xml"),
        ("a.pptx", pptx.Presentation, "ppt/presentation.xml"),
        ("a.xlsx", lambda: create_workbook(FAQ_ROWS), "xl/worksheets/sheet1.xml"),
    ],
)
def test_office_file_with_entity_or_oversized_part_is_rejected(tmp_path, name, create_document, part_name):
    create_document().save(path := tmp_path / name)
    other = write_file(tmp_path, "other.txt", "secret")
    replace_part(path, part_name, lambda _: f'<!DOCTYPE a [<!ENTITY e SYSTEM "{other}">]><a>&e;</a>')
    with pytest.raises(InputError, match="DOCTYPE"):
        read_file(path)
    replace_part(path, part_name, lambda _: bytes(100_000_001 if name == "a.xlsx" else 30_000_001))
    with pytest.raises(InputError, match="uncompressed XML is over the limit"):
        read_file(path)
