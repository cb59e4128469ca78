"""The format-independent document outline, and its construction from headings and paragraphs."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any, Literal

from memory_engine.core.errors import InputError
from memory_engine.core.results import Block

type ParagraphKind = Literal["text", "links", "index", "navigation"]

MAX_HEADING_CHARS = 200
_MAX_INTRODUCTION_CHARS = 200
_MAX_PARAGRAPHS_BETWEEN_STEPS = 2  # such as a command and its explanation
_INTRODUCTION_END = re.compile(r"[:：][*_\s]*\Z")
_NUMBER = r"\d{1,3}|[一二三四五六七八九十]"
_STEP = re.compile(
    rf"(?im)^[^\S\n]*(?:\*\*)?(?:(?:step |步骤 ?|第(?=.{{1,3}}步))({_NUMBER})"
    rf"|[(（]?(\d{{1,3}})(?:[)）、．]|\.(?!\d)))"
)
_BULLET = re.compile(r"(?m)^[^\S\n]*(?:[•●○◦▪■·]|[-*–] )")
_CONTENTS_TITLE = re.compile(
    r"(?i)[\W\d_]*(?:(?:table of )?contents|toc|on this page|in this (?:article|section|guide)"
    r"|list of (?:tables|figures|examples)|(?:本[页文章]|表格|插图)?(?:目 ?[录錄次]|清单))[\W_]*"
)


class NoContentError(InputError):
    """The file was read completely, and has no content: it is empty, or has only navigation or comments."""


@dataclass(frozen=True, slots=True)
class Outline:
    """A document's blocks in reading order. `notes` describe content that was not kept."""

    title: str | None
    blocks: tuple[Block, ...]
    notes: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Heading:
    """A section heading. `fragment` is the URL fragment that links to it.

    With `ends_section`, it has no text, and only ends the open sections of its level and deeper.
    """

    text: str
    level: int
    page: int | None = None
    fragment: str | None = None
    ends_section: bool = False


@dataclass(frozen=True, slots=True)
class Paragraph:
    """A non-heading element. `gap` is the separator from the previous paragraph in the source.

    A paragraph of kind `navigation` is omitted. One of kind `links` has only links within the site, and is
    omitted if it follows a title such as "Contents". One of kind `index` has many such links, and is also
    omitted unless a sentence with a colon introduces it.
    """

    text: str
    whole: bool = False
    page: int | None = None
    gap: str = "\n\n"
    kind: ParagraphKind = "text"


Part = Heading | Paragraph


def starts_with_list_marker(text: str) -> bool:
    """Return whether `text` starts with a bullet or a step number, such as "2.", "2、" or "Step 2"."""
    return bool(_STEP.match(text) or _BULLET.match(text))


def format_omissions(omissions: Counter[str]) -> list[str]:
    """Return one note for each kind of omitted content that has a positive count."""
    return [f"Not indexed: {kind} ({count})." for kind, count in omissions.items() if count > 0]


def build_outline(
    parts: Iterable[Part],
    title: str | None = None,
    notes: Iterable[str] = (),
    metadata: Mapping[str, Any] | None = None,
) -> Outline:
    """Group paragraphs into blocks under their headings. `title` defaults to the first level-1 heading."""
    omissions = Counter[str]()
    parts = (part for part in parts if part.text.strip() or (isinstance(part, Heading) and part.ends_section))
    parts = _remove_navigation(map(_demote_long_heading, parts), omissions)
    top_headings = (part.text for part in parts if isinstance(part, Heading) and part.level == 1)
    return Outline(
        title or next(top_headings, None),
        tuple(_build_blocks(parts)),
        (*notes, *format_omissions(omissions)),
        metadata or {},
    )


def _demote_long_heading(part: Part) -> Part:
    is_too_long = isinstance(part, Heading) and len(part.text) > MAX_HEADING_CHARS
    return Paragraph(part.text, page=part.page) if is_too_long else part


def _remove_navigation(parts: Iterable[Part], omissions: Counter[str]) -> list[Part]:
    """Return `parts` without navigation, and without the title of a table of contents."""
    kept: list[Part] = []
    follows_navigation = False
    for part in parts:
        if isinstance(part, Heading) or part.kind == "text":
            kept.append(part)
            follows_navigation = False
            continue
        has_title = bool(kept and len(kept[-1].text) < 60 and _CONTENTS_TITLE.fullmatch(kept[-1].text))
        is_index = part.kind == "index" and not (kept and _INTRODUCTION_END.search(kept[-1].text[-20:]))
        if has_title or follows_navigation or is_index or part.kind == "navigation":
            omissions["tables of contents and navigation links"] += not follows_navigation
            follows_navigation = True
            if has_title:
                kept.pop()
        else:
            kept.append(part)
    return kept


def _build_blocks(parts: list[Part]) -> Iterator[Block]:
    heading_stack: list[Heading] = []
    section: list[Paragraph] = []
    has_children = False
    for part in [*parts, Heading("", level=0)]:  # the sentinel closes all open sections
        if isinstance(part, Paragraph):
            section.append(part)
            continue
        headings = tuple(heading.text for heading in heading_stack)
        fragment = next((heading.fragment for heading in reversed(heading_stack) if heading.fragment), None)
        if heading_stack and not section and not has_children and part.level <= heading_stack[-1].level:
            yield Block(headings[-1], headings[:-1], heading_stack[-1].page, fragment=fragment)
        for page, paragraphs in groupby(section, lambda paragraph: paragraph.page):
            for first, *rest in _group_paragraphs(paragraphs):
                text = first.text + "".join(paragraph.gap + paragraph.text for paragraph in rest)
                yield Block(text, headings, page, bool(rest) or _is_atomic(first), fragment)
        heading_stack = [heading for heading in heading_stack if heading.level < part.level]
        heading_stack += [] if part.ends_section else [part]
        section, has_children = [], part.ends_section


def _group_paragraphs(paragraphs: Iterable[Paragraph]) -> list[list[Paragraph]]:
    """Group each list with its introduction, and numbered steps with the paragraphs between them."""
    groups: list[list[Paragraph]] = []
    next_step, procedure_index = None, 0
    for paragraph in paragraphs:
        steps = _parse_step_numbers(paragraph.text)
        is_list_content = _is_atomic(paragraph) or starts_with_list_marker(paragraph.text)
        if (
            steps
            and steps[0] == next_step
            and len(groups) - procedure_index - 1 <= _MAX_PARAGRAPHS_BETWEEN_STEPS
        ):
            groups[procedure_index].extend([*chain(*groups[procedure_index + 1 :]), paragraph])
            del groups[procedure_index + 1 :]
        elif groups and is_list_content and _is_continuation(groups[-1][-1], paragraph):
            groups[-1].append(paragraph)
        else:
            groups.append([paragraph])
        if steps:
            next_step, procedure_index = steps[-1] + 1, len(groups) - 1
    return groups


def _is_continuation(previous: Paragraph, current: Paragraph) -> bool:
    if len(previous.text) <= _MAX_INTRODUCTION_CHARS and _INTRODUCTION_END.search(previous.text):
        return True
    return bool(_BULLET.match(previous.text) and _BULLET.match(current.text))


def _is_atomic(paragraph: Paragraph) -> bool:
    return paragraph.whole or any(len(marker.findall(paragraph.text)) > 1 for marker in (_STEP, _BULLET))


def _parse_step_numbers(text: str) -> list[int]:
    numerals = [prefixed or bare for prefixed, bare in _STEP.findall(text)] if _STEP.match(text) else []
    return [
        int(numeral) if numeral.isdecimal() else "一二三四五六七八九十".index(numeral) + 1
        for numeral in numerals
    ]
