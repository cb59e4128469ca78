"""Reader for Markdown and plain text that preserves the source text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from markdown_it import MarkdownIt
from markdown_it.token import Token

from memory_engine.documents.front_matter import split_front_matter
from memory_engine.documents.html import extract_html_parts, parse_html
from memory_engine.documents.navigation import (
    classify_links,
    find_printed_contents,
    is_title_candidate,
    normalize_title,
)
from memory_engine.documents.outline import (
    Heading,
    Outline,
    Paragraph,
    ParagraphKind,
    Part,
    build_outline,
    format_omissions,
)

# A fenced code block or a code span. A pattern that edits Markdown matches this first, to skip it.
CODE_PATTERN = (
    r"(?P<code>^[ \t>]*+(?P<fence>`{3,}+(?=[^`\n]*+$)|~{3,}+).*\n(?:.*\n)*?(?:[ \t>]*+(?P=fence)|.*\Z)"
    r"|(?<!`)(?P<ticks>`++)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`))"
)

# Inline parsing is disabled, since only the line ranges of blocks are used.
_PARSER = MarkdownIt("commonmark").enable("table").disable(["inline", "text_join"])
_WINDOW_CHARS = 200_000  # the parser's tokens take over 100 bytes for each character of a list
_LIST_TOKEN_TYPES = {"ordered_list_open", "bullet_list_open"}
_ATOMIC_TOKEN_TYPES = {*_LIST_TOKEN_TYPES, "table_open", "fence", "code_block"}
_REPEATED_LINE_COUNTS = {"table_open": 2, "fence": 1}
_LIST_ITEM_START = r"(?:[-*+]|\d{1,9}[.)]) [\w\[`]"
_LIST_RUN = re.compile(
    rf"(?m)^(?P<first>{_LIST_ITEM_START}.*\n)(?P<inner>(?:{_LIST_ITEM_START}.*\n(?={_LIST_ITEM_START})){{50,}}+)"
)
_PROSE_PATTERN = re.compile(r"[.。,，;；]\Z|\n")
_COMMENT = re.compile(
    rf"{CODE_PATTERN}|(?P<indented>^(?: {{4}}|\t)<!--.*\n(?= {{4}}|\t))|<!--(?s:.*?)-->|(?P<unclosed><!--(?s:.*))",
    re.M,
)
_HTML_BLOCK = re.compile(r"(?is)\s*<(script|style|nav|table)\b.*</\1>\s*")
_LINK = re.compile(r"(?<!!)\[([^\[\]\n]{0,300}+)\]\(<?([^()\s>]{0,1000}+)[^()\n]{0,200}+\)")
_CONTENTS_DIRECTIVE = re.compile(r"(?i)\[{1,2}_?toc_?\]{1,2}")
_HEADING_ATTRIBUTES = re.compile(
    r"\\?\{:? *#([^\s{}\\]+)[^{}]*\}\Z|<a +(?:id|name)=[\"']([^\"']+)[\"'] */?>(?:</a>)?"
)
_MAX_CONTENTS_LINES = 500


def read_markdown(text: str, *, name: str = "text") -> Outline:
    """Parse `text` as an outline. Front matter becomes its title and metadata."""
    return parse_markdown(text, name, _PARSER, lambda body, omissions: body)


def parse_markdown(
    text: str, name: str, parser: MarkdownIt, preprocess: Callable[[str, Counter[str]], str]
) -> Outline:
    """Parse a dialect of Markdown. `preprocess` converts the body, and counts the content that it omits."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    title, metadata, body = split_front_matter(text)
    omissions = Counter[str]()
    body = _remove_comments(preprocess(body, omissions), omissions)
    parts: list[Part] = []
    for part in _parse_parts(body, parser):
        if isinstance(part, Paragraph) and _HTML_BLOCK.fullmatch(part.text):
            parts.extend(extract_html_parts(parse_html(part.text, name), omissions))
        else:
            parts.append(part)
    if not any(part.text for part in parts) and (title or metadata):  # the front matter is the only content
        parts = [Paragraph("\n".join(f"{key}: {value}" for key, value in metadata.items()) or title or "")]
    parts = _assign_fragments(_mark_printed_contents(parts))
    return build_outline(parts, title, format_omissions(omissions), metadata)


def _remove_comments(text: str, omissions: Counter[str]) -> str:
    def replace_match(match: re.Match[str]) -> str:
        kept_text = match["code"] or match["indented"] or match["unclosed"] or ""
        omissions["comments"] += not kept_text
        return kept_text

    return _COMMENT.sub(replace_match, text) if "<!--" in text else text


def _parse_parts(text: str, parser: MarkdownIt) -> Iterator[Part]:
    """Parse `text` in windows of whole lines. The incomplete last block of each starts the next window."""
    offset, carried_lines, follows_text = 0, list[str](), False
    while offset < len(text):
        end = text.find("\n", offset + _WINDOW_CHARS) + 1 or len(text)
        lines = [*carried_lines, *text[offset:end].removesuffix("\n").split("\n")]
        tokens, offset = parser.parse(_blank_inner_items("\n".join(lines))), end
        line_count, carried_lines = _split_window(lines, tokens) if end < len(text) else (len(lines), [])
        parts = _convert_tokens(lines[:line_count], tokens)
        if follows_text:
            yield from (
                replace(part, gap="\n") if isinstance(part, Paragraph) else part for part in islice(parts, 1)
            )
        yield from parts
        follows_text = line_count > 0 and bool(lines[line_count - 1].strip())


def _blank_inner_items(text: str) -> str:
    """Blank the inner lines of long runs of list items, which are slow to parse and cannot end the list."""
    return _LIST_RUN.sub(lambda run: run["first"] + "\n" * run["inner"].count("\n"), text)


def _split_window(lines: list[str], tokens: list[Token]) -> tuple[int, list[str]]:
    """Return the number of complete `lines`, and the lines that start the next window."""
    last = next((token for token in reversed(tokens) if token.level == 0 and token.map), None)
    if last is None or last.map is None:
        return len(lines), []
    start = last.map[0]
    if start > len(lines) // 2 or sum(map(len, lines[start:])) < _WINDOW_CHARS // 2:
        return start, lines[start:]
    if last.type in _LIST_TOKEN_TYPES:
        item_start = max(token.map[0] for token in tokens if token.level == 1 and token.map)
        return (item_start, lines[item_start:]) if item_start > start else (len(lines), [])
    is_open = last.map[1] >= len(lines) and not (last.type == "fence" and lines[-1].strip() == last.markup)
    return len(lines), lines[start : start + _REPEATED_LINE_COUNTS.get(last.type, 0) * is_open]


def _convert_tokens(lines: list[str], tokens: list[Token]) -> Iterator[Part]:
    next_line = 0
    for index, token in enumerate(tokens):
        if token.level > 0 or token.map is None or token.map[0] >= len(lines):
            continue
        start, end = token.map
        if next_line < start:
            yield _build_paragraph(lines, next_line, start)  # link definitions have no token
        next_line = end
        if token.type == "heading_open":
            heading_text = tokens[index + 1].content
            is_prose_above_rule = token.markup in "-=" and _PROSE_PATTERN.search(heading_text)
            yield Paragraph(heading_text) if is_prose_above_rule else _build_heading(heading_text, token)
        elif token.type != "hr":
            yield _build_paragraph(lines, start, end, whole=token.type in _ATOMIC_TOKEN_TYPES)
    yield _build_paragraph(lines, next_line, len(lines))


def _build_heading(text: str, token: Token) -> Heading:
    fragment = None
    if match := _HEADING_ATTRIBUTES.search(text[:1000]):
        text, fragment = text[: match.start()] + text[match.end() :], match[1] or match[2]
    return Heading(_LINK.sub(r"\1", text).strip(), int(token.tag[1]), fragment=fragment)


def _build_paragraph(lines: list[str], start: int, end: int, *, whole: bool = False) -> Paragraph:
    gap = "\n" if 0 < start <= len(lines) and lines[start - 1].strip() else "\n\n"
    text = "\n".join(lines[start:end]).lstrip("\n").rstrip()
    return Paragraph(text, whole, gap=gap, kind=_classify_paragraph(text))


def _classify_paragraph(text: str) -> ParagraphKind:
    if _CONTENTS_DIRECTIVE.fullmatch(text):
        return "navigation"
    if "](" not in text:
        return "text"
    links = _LINK.findall(text)
    return classify_links(
        [url for _, url in links], "\n".join(label for label, _ in links), _LINK.sub("", text)
    )


def _mark_printed_contents(parts: list[Part]) -> list[Part]:
    """Mark the paragraphs that are tables of contents with page numbers, as in text exported from a PDF."""
    titles: set[str] | None = None
    for index, part in enumerate(parts):
        if isinstance(part, Heading) or "...." not in part.text.replace(". ", ".").replace("…", "..."):
            continue
        if titles is None:
            titles = {normalize_title(other.text) for other in parts if is_title_candidate(other.text)}
        lines = part.text.split("\n")
        if len(lines) <= _MAX_CONTENTS_LINES and len(find_printed_contents(lines, titles, 9999)) >= max(
            len(lines) - 1, 1
        ):
            parts[index] = replace(part, kind="navigation")
    return parts


def _assign_fragments(parts: list[Part]) -> list[Part]:
    """Give each heading without an explicit id the slug that GitHub generates for it."""
    slug_counts = Counter[str]()
    for index, part in enumerate(parts):
        if isinstance(part, Heading) and part.fragment is None:
            slug = re.sub(r"[^\w\- ]", "", part.text.lower()).replace(" ", "-")
            parts[index] = replace(
                part, fragment=f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug
            )
            slug_counts[slug] += 1
    return parts
