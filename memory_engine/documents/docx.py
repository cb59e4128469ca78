"""Reader for Word documents. mammoth converts them to HTML, after the text that it would drop is made explicit."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import mammoth

from memory_engine.documents.docx_numbering import WORD_NAMESPACE, ParagraphNumbering, get_value
from memory_engine.documents.equations import MATH_NAMESPACE, format_equation
from memory_engine.documents.html import extract_html_parts, parse_html
from memory_engine.documents.office import convert_package_errors, read_package, write_package
from memory_engine.documents.outline import Outline, build_outline, format_omissions

_NUMBERED_STYLE_ID = "AutomaticallyNumbered"
_STYLE_MAP = "\n".join(
    [
        f"p.{_NUMBERED_STYLE_ID} => dl > dt:fresh",
        "p[style-name='Title'] => h1:fresh",
        *(f"p[style-name='标题 {level}'] => h{level}:fresh" for level in range(1, 7)),
        *(
            f"p[style-name='{style}'] => pre:separator('\\n')"
            for style in ("Code", "Source Code", "HTML Preformatted", "Preformatted Text")
        ),
    ]
)
_HEADING_STYLE = re.compile(r"(?:heading|标题) ?\d|title")
_CONTENTS_STYLE = re.compile(r"(?:toc|目录) ?(?:\d|heading)|table of figures")
_MAIN_PART = re.compile(r"word/document\d*\.xml")
_HEADER_PART = re.compile(r"word/(?:header|footer)\d*\.xml")
_OMITTED_PARTS = {
    "charts": re.compile(r"word/charts/chart\w*\.xml"),
    "SmartArt diagrams": re.compile(r"word/diagrams/data\w*\.xml"),
}
_OMITTED_ELEMENTS = {
    "comments": "commentReference",
    "tracked deletions": "del",
    "embedded objects": "object",
    "embedded documents": "altChunk",
}
_FORMATTING_TAGS = {
    WORD_NAMESPACE + tag
    for tag in """b bCs color contextualSpacing docDefaults i iCs ind jc kern lang latentStyles proofErr qFormat
    rFonts rsid shd spacing sz szCs tabs tblGrid tblPr tblStylePr tcBorders tcW uiPriority""".split()
}


def read_docx(data: bytes, *, name: str) -> Outline:
    """Parse a DOCX file as an outline. Linked files are not read."""
    omissions = Counter[str]()
    with convert_package_errors(name, "Word document"):
        parts = read_package(data, name)
        for kind, pattern in _OMITTED_PARTS.items():
            omissions[kind] = sum(bool(pattern.fullmatch(path)) for path in parts)
        numbering_root, styles = (
            fromstring(parts.get(f"word/{part_name}.xml") or b"<empty/>")
            for part_name in ("numbering", "styles")
        )
        numbering = ParagraphNumbering(numbering_root, styles)
        for path in filter(_MAIN_PART.fullmatch, list(parts)):
            parts[path] = _serialize_for_mammoth(_rewrite_body(fromstring(parts[path]), numbering, omissions))
        parts["word/styles.xml"] = _serialize_for_mammoth(styles)
        html = mammoth.convert_to_html(
            write_package(parts),
            style_map=_STYLE_MAP,
            include_embedded_style_map=False,
            external_file_access=False,
            convert_image=mammoth.images.img_element(lambda _: {}),  # keeps only the alternative text
        ).value
        header_notes = _describe_headers(parts)
    content = list(extract_html_parts(parse_html(html, name), omissions))
    return build_outline(content, notes=[*format_omissions(omissions), *header_notes])


def _rewrite_body(body: Element, numbering: ParagraphNumbering, omissions: Counter[str]) -> Element:
    """Return `body` with numbers and equations as text, and without tables of contents."""
    for kind, tag in _OMITTED_ELEMENTS.items():
        omissions[kind] += sum(1 for _ in body.iter(WORD_NAMESPACE + tag))
    for tag in ("oMathPara", "oMath"):
        for equation in list(body.iter(MATH_NAMESPACE + tag)):
            _replace_with_run(
                equation, "; ".join(map(format_equation, equation.iter(MATH_NAMESPACE + "oMath")))
            )
    for control in list(body.iter(WORD_NAMESPACE + "sdt")):
        if get_value(control, "sdtPr/docPartObj/docPartGallery") == "Table of Contents":
            control.clear()
            omissions["tables of contents"] = 1
    for paragraph in list(body.iter(WORD_NAMESPACE + "p")):
        style_name = numbering.get_style_name(paragraph)
        if _CONTENTS_STYLE.fullmatch(style_name):
            paragraph.clear()
            omissions["tables of contents"] = 1
        elif number := numbering.advance(paragraph):
            _insert_number(paragraph, number, is_heading=bool(_HEADING_STYLE.fullmatch(style_name)))
    return body


def _serialize_for_mammoth(root: Element) -> bytes:
    """Return `root` without its formatting, which is most of the XML, since mammoth's parser is slow."""
    for element in list(root.iter()):
        if len(element):
            element[:] = [child for child in element if child.tag not in _FORMATTING_TAGS]
    xml: bytes = tostring(root, encoding="utf-8")
    return xml


def _replace_with_run(element: Element, text: str) -> Element:
    element.clear()
    element.tag = WORD_NAMESPACE + "r"
    SubElement(element, WORD_NAMESPACE + "t").text = text
    return element


def _insert_number(paragraph: Element, number: str, *, is_heading: bool) -> None:
    """Write `number` into `paragraph`, and stop mammoth from converting it to an item that it would renumber."""
    paragraph.insert(1, _replace_with_run(Element("run"), f"{number} "))
    if not is_heading and (properties := paragraph.find(WORD_NAMESPACE + "pPr")) is not None:
        properties.clear()
        SubElement(properties, WORD_NAMESPACE + "pStyle", {WORD_NAMESPACE + "val": _NUMBERED_STYLE_ID})


def _describe_headers(parts: dict[str, bytes]) -> list[str]:
    texts = (
        " ".join(
            "".join(run.text or "" for run in paragraph.iter(WORD_NAMESPACE + "t"))
            for paragraph in fromstring(parts[path]).iter(WORD_NAMESPACE + "p")
        ).strip()
        for path in filter(_HEADER_PART.fullmatch, parts)
    )
    return [
        f"Not indexed: the page header or footer {text[:300]!r}."
        for text in dict.fromkeys(texts)
        if any(map(str.isalpha, text))
    ]
