"""Reader for HTML. Lists, tables and code are converted to Markdown.

The DOCX and reStructuredText readers produce HTML for this one.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, groupby, takewhile

from selectolax.lexbor import LexborHTMLParser, LexborNode

from memory_engine.core.errors import InputError
from memory_engine.documents.navigation import classify_links
from memory_engine.documents.outline import (
    Heading,
    Outline,
    Paragraph,
    ParagraphKind,
    Part,
    build_outline,
    format_omissions,
)
from memory_engine.documents.tables import format_table, merge_header_rows
from memory_engine.documents.wrapping import join_wrapped_lines

MAX_NESTING_DEPTH = 200
_MAX_COLUMN_SPAN = 50
_MAX_TABLE_CELLS = 2_000_000

_BOILERPLATE = """script, style, template, noscript, nav, [role=navigation], [role=search], [role=banner],
    [role=contentinfo], body > footer, div.navbar, div.navheader, div.navfooter, div.breadcrumb, ol.breadcrumb,
    ul.breadcrumb, div#nav, a.headerlink, a.hash-link, a.viewcode-link, span.viewcode-link, td.linenos,
    table[summary] td[rowspan="2"][align=center]:has(> img:only-child)"""
_OMITTED_ELEMENTS = {
    "hidden elements": "[hidden]:not([hidden=until-found], [role=tabpanel])",
    "embedded frames and media": "iframe, object, embed, video, audio, canvas",
    "images without alternative text": "img:not([alt])",
    "SVG drawings with text": "svg:has(text)",
}
_CONTENTS_MARKUP = "div.toc, div#toc, ul.toc, .toctree-wrapper, .table-of-contents, [role=doc-toc]"
_ADMONITION_CLASSES = {"note", "tip", "caution", "warning", "important"}
_TOO_DEEP = "body" + " > *" * (MAX_NESTING_DEPTH + 1)
_CONTAINER_TAG = re.compile(r"(?i)<(/?)(?:div|section|article|blockquote|[oud]l|table)\b")
# XHTML's <a id="x"/> is an open tag in HTML, which would wrap the rest of the document.
_SELF_CLOSING_TAG = re.compile(r"(?i)<(a|script|title|iframe|textarea)\b([^<>]*[\s\"'])/>")
_HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCK_TAGS = frozenset(
    """address article aside blockquote caption center dd details dialog div dl dt fieldset figcaption figure
    footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li main menu ol option p pre section summary table
    tbody td tfoot th thead tr ul""".split()
)
_ANY_BLOCK = ", ".join(sorted(_BLOCK_TAGS))
_LINE_BREAK = "\0"  # the parser removes NUL from text, so it distinguishes <br> from a source line break
_WEB_LINK = re.compile(r"https?://|mailto:")


def read_html(text: str, *, name: str) -> Outline:
    """Parse a page as an outline. Nothing that the page refers to is loaded."""
    page = parse_html(text, name)
    title = page.css_first("head > title")
    has_scripts = page.css_first("script") is not None
    has_navigation = page.css_first("nav, [role=navigation]") is not None
    omissions = Counter[str]()
    parts = list(extract_html_parts(page, omissions))
    if not parts and has_scripts and not has_navigation:
        raise InputError(f"{name}: the page has no text. If scripts render it, save the rendered page.")
    return build_outline(
        parts, join_wrapped_lines(title.text()) if title else None, format_omissions(omissions)
    )


def parse_html(text: str, name: str) -> LexborHTMLParser:
    """Parse `text`, or raise `InputError` if it exceeds the limit on nesting or on table cells."""
    # Parsing time is quadratic in the depth, so an estimate of the depth is checked first.
    depths = accumulate(-1 if slash else 1 for slash in _CONTAINER_TAG.findall(text))
    if max(depths, default=0) < 25 * MAX_NESTING_DEPTH:
        page = LexborHTMLParser(_SELF_CLOSING_TAG.sub(r"<\1\2></\1>", text))
        if not page.css_first(_TOO_DEEP):
            spanned_count = sum(width * height for width, height in map(_get_span, page.css("[rowspan]")))
            if spanned_count > _MAX_TABLE_CELLS:
                raise InputError(f"{name}: merged cells cover over the limit of {_MAX_TABLE_CELLS:,} cells.")
            return page
    raise InputError(
        f"{name}: elements nest deeper than the limit of {MAX_NESTING_DEPTH} levels. Flatten it."
    )


def extract_html_parts(page: LexborHTMLParser, omissions: Counter[str]) -> Iterator[Part]:
    """Return the content of `page`, and count the content that is not kept in `omissions`."""
    _remove_nodes(page, _BOILERPLATE)
    for kind, selector in _OMITTED_ELEMENTS.items():
        omissions[kind] += _remove_nodes(page, selector)
    _remove_nodes(page, "svg, math annotation")
    for container in page.css(_CONTENTS_MARKUP):
        link_chars = sum(len(link.text(strip=True)) for link in container.css("a[href]"))
        if 2 * link_chars > len(container.text(strip=True)):
            container.attrs["role"] = "doc-toc"
    return _convert_children(page.body) if page.body else iter(())


def _remove_nodes(page: LexborHTMLParser, selector: str) -> int:
    nodes = list({node.mem_id: node for node in page.css(selector)}.values())
    for node in reversed(nodes):
        node.decompose(recursive=False)
    return len(nodes)


def _convert_children(parent: LexborNode) -> Iterator[Part]:
    for is_block, group in groupby(parent.iter(include_text=True), _is_block):
        nodes = list(group)
        if is_block:
            for node in nodes:
                yield from _convert_block(node)
        elif text := _join_inline_nodes(nodes):
            kind = _classify_nodes(nodes)
            yield from (Paragraph(paragraph, kind=kind) for paragraph in re.split(r"\n{2,}", text))


def _is_block(node: LexborNode) -> bool:
    return node.tag in _BLOCK_TAGS or (node.is_element_node and node.css_first(_ANY_BLOCK) is not None)


def _convert_block(node: LexborNode) -> Iterator[Part]:
    match node.tag:
        case _ if node.attrs.get("role") == "doc-toc":
            yield Paragraph(node.text(), kind="navigation")
        case str(tag) if tag in _HEADING_LEVELS:
            text = join_wrapped_lines(_format_inline(node, with_markup=False).replace(_LINE_BREAK, " "))
            yield Heading(text, _HEADING_LEVELS[tag], fragment=_find_fragment(node))
        case "pre":
            if (
                code := _format_inline(node, with_markup=False)
                .replace(_LINE_BREAK, "\n")
                .strip("\n")
                .rstrip()
            ):
                yield Paragraph(f"```\n{code}\n```", whole=True)
        case "ol" | "ul" | "menu" if not node.css_first("h1, h2"):
            yield Paragraph("\n".join(_format_list_items(node)), whole=True, kind=_classify_nodes([node]))
        case "table" if _is_data_table(node) and not _is_admonition(node):
            caption = node.css_first("caption")
            lines = [_flatten_block(caption) if caption else "", format_table(_extract_rows(node))]
            yield Paragraph("\n".join(filter(None, lines)), whole=True, kind=_classify_nodes([node]))
        case "dl" if (term := _find_signature(node)) is not None:
            yield from _convert_api_entry(node, term)
        case "div" | "table" if _is_admonition(node):
            label, *parts = list(_convert_children(node)) or [Paragraph("")]
            if parts and isinstance(parts[0], Paragraph) and len(label.text) < 60:
                first = parts.pop(0)
                label = replace(first, text=f"{label.text.rstrip(':')}:\n{first.text}")
            yield from (label, *parts)
        case "dl" if not node.css_first("h1, h2, h3") and len(node.css("dl")) == 1:
            yield Paragraph(_flatten_block(node), whole=True, kind=_classify_nodes([node]))
        case _:
            yield from _convert_children(node)


def _is_admonition(node: LexborNode) -> bool:
    """Return whether `node` is a note or warning box of Sphinx, MkDocs or DocBook, whose first part is a label."""
    if node.tag == "table":
        return node.parent is not None and node.parent.attrs.get("class") in _ADMONITION_CLASSES
    return "admonition" in (node.attrs.get("class") or "").split()


def _find_signature(definition_list: LexborNode) -> LexborNode | None:
    """Return the term of a list that documents one API object, as Sphinx generates it."""
    terms = [child for child in definition_list.iter() if child.tag == "dt"]
    is_signature = len(terms) == 1 and (terms[0].id or "sig" in (terms[0].attrs.get("class") or "").split())
    return terms[0] if is_signature and not definition_list.css_first("h1, h2, h3, dl.footnote") else None


def _convert_api_entry(definition_list: LexborNode, term: LexborNode) -> Iterator[Part]:
    """Yield the entry as a section, so that each of its passages is indexed with the object's name."""
    signature = join_wrapped_lines(_format_inline(term, with_markup=False).replace(_LINE_BREAK, " "))
    name, level, ancestor = signature.partition("(")[0] or signature, len(_HEADING_LEVELS), term.parent
    while ancestor is not None:
        level, ancestor = level + (ancestor.tag == "dl"), ancestor.parent
    yield Heading(name, level, fragment=term.id)
    yield Paragraph(signature if signature != name else "")
    for child in definition_list.iter():
        if child.tag != "dt":
            yield from _convert_block(child)
    yield Heading("", level, ends_section=True)


def _find_fragment(heading: LexborNode) -> str | None:
    """Return the id of `heading`, of an anchor in it, or of the section that it starts."""
    if anchor := heading.css_first("[id], a[name]"):
        return anchor.attrs.get("id") or anchor.attrs.get("name")
    section = heading.parent
    if section and section.id and (first := section.css_first(", ".join(_HEADING_LEVELS))):
        return section.id if first.mem_id == heading.mem_id else None
    return None


def _classify_nodes(nodes: list[LexborNode]) -> ParagraphKind:
    links = [link for node in nodes if node.is_element_node for link in node.css("a[href]")]
    if not links:
        return "text"
    return classify_links(
        [link.attrs.get("href") or "" for link in links],
        "\n".join(_format_inline(link, with_markup=False) for link in links),
        " ".join(map(_get_unlinked_text, nodes)),
    )


def _get_unlinked_text(node: LexborNode) -> str:
    if node.is_text_node:
        return node.text_content or ""
    is_link = node.tag == "a" and "href" in node.attrs
    return "" if is_link else " ".join(map(_get_unlinked_text, node.iter(include_text=True)))


def _join_inline_nodes(nodes: Iterable[LexborNode]) -> str:
    lines = "".join(map(_format_inline, nodes)).split(_LINE_BREAK)
    return "\n".join(map(join_wrapped_lines, lines)).strip()


def _format_inline(node: LexborNode, *, with_markup: bool = True) -> str:
    """Return the text of `node`. `with_markup` adds backticks to code and the URL to external links."""
    if node.is_text_node:
        return node.text_content or ""
    text = "".join([_format_inline(child, with_markup=with_markup) for child in node.iter(include_text=True)])
    match node.tag:
        case "br":
            return _LINE_BREAK
        case "div" | "p" if not text.endswith((_LINE_BREAK, "\n")):
            return text + _LINE_BREAK
        case "img":
            return f" {alt} " if (alt := node.attributes.get("alt")) else ""
        case "input" if node.attributes.get("type") == "checkbox":
            return "[x] " if "checked" in node.attributes else "[ ] "
        case "math":
            return node.attributes.get("alttext") or text
        case "sup" if text.strip().isdecimal():  # 10², not 102
            return f"^{text}"
        case "del" | "s" | "strike" if text.strip():
            return f"~~{text}~~"
        case "code" if with_markup and text.strip():
            return f"`{text}`"
        case "a" if with_markup and text.strip() and _WEB_LINK.match(url := node.attrs.get("href") or ""):
            return text if text.strip() == url.removeprefix("mailto:") else f"[{text.strip()}]({url})"
    return text


def _flatten_block(node: LexborNode) -> str:
    return "\n".join(part.text for part in _convert_children(node) if part.text)


def _get_integer(node: LexborNode, attribute: str, default: int) -> int:
    value = (node.attrs.get(attribute) or "").strip()
    return int(value) if value.isdecimal() and len(value) < 10 else default


def _format_list_items(list_node: LexborNode) -> Iterator[str]:
    number = _get_integer(list_node, "start", 1)
    for child in list_node.iter(include_text=True):
        if child.tag == "li":
            number = _get_integer(child, "value", number)
            marker = f"{number}. " if list_node.tag == "ol" else "- "
            number += 1
            text = _flatten_block(child)
        elif _is_block(child):  # editors put a nested list after its item instead of inside it
            marker, text = "   ", "\n".join(part.text for part in _convert_block(child))
        else:
            marker, text = "   ", _join_inline_nodes([child])
        if text:
            yield marker + text.replace("\n", "\n" + " " * len(marker))


def _is_data_table(table: LexborNode) -> bool:
    """Return False for a table that is used for layout, as in older pages and emails."""
    if table.attributes.get("role") == "presentation" or table.css_first("h1, h2"):
        return False
    rows = _list_rows(table)
    has_header = bool(rows) and len(cells := _list_cells(rows[0])) > 1 and cells[-1].tag == "th"
    is_simple = len(table.css("table")) == 1 and not table.css_first("h3, pre")
    return has_header or (is_simple and len(table.css("td, th")) > 1)


def _list_rows(table: LexborNode) -> list[LexborNode]:
    return [row for group in table.iter() for row in group.iter() if row.tag == "tr"]


def _list_cells(row: LexborNode) -> list[LexborNode]:
    return [cell for cell in row.iter() if cell.tag in ("td", "th")]


def _get_span(cell: LexborNode) -> tuple[int, int]:
    return min(_get_integer(cell, "colspan", 1), _MAX_COLUMN_SPAN) or 1, _get_integer(cell, "rowspan", 1) or 1


def _extract_rows(table: LexborNode) -> list[list[str]]:
    """Return the cell texts by row, with one header row. A cell that spans rows is repeated in each."""
    rows = [_list_cells(row) for row in _list_rows(table)]
    header_count = len(list(takewhile(lambda cells: all(cell.tag == "th" for cell in cells), rows[:-1][:4])))
    if rows and header_count <= 1 and any(_get_span(cell)[0] > 1 for cell in rows[0]):
        header_count = max(header_count, min(max(_get_span(cell)[1] for cell in rows[0]), len(rows) - 1, 4))
    grid: list[dict[int, str]] = [{} for _ in rows]
    for index, cells in enumerate(rows):
        column = 0
        for cell in cells:
            while column in grid[index]:
                column += 1
            text = _flatten_block(cell)
            width, height = _get_span(cell)
            filler = text if index < header_count and len(cells) > 1 else ""
            for spanned_row in grid[index : index + height]:
                spanned_row |= dict.fromkeys(range(column, column + width), filler) | {column: text}
    texts = [[row.get(column, "") for column in range(max(row, default=-1) + 1)] for row in grid]
    return [merge_header_rows(texts[:header_count]), *texts[header_count:]]
