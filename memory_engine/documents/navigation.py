"""Detection of tables of contents and navigation bars that have no markup of their own."""

import re
from collections.abc import Sequence
from itertools import pairwise

from memory_engine.documents.outline import ParagraphKind

_MIN_INDEX_LINKS = 8  # a shorter list of links to other pages can be content, such as supported products
_MIN_CONTENTS_ENTRIES = 3
_EXTERNAL_TARGET = re.compile(r"(?i)[a-z][a-z0-9+.-]*:|//")
_DIRECTION_LABEL = re.compile(
    r"(?i)\b(?:prev(?:ious)?|next|back to(?: the)? top)\b(?: (?:page|topic|chapter|section|article))?"
    r"|[上下前后]一[页頁章节節篇]|返回(?:顶部|目录)|[←→«»]"
)
_LETTER = re.compile(r"[^\W\d_]")
_PAGE_REFERENCE = re.compile(r"[\s.|·…]([0-9]{1,4})\Z")
_DOT_LEADER = re.compile(r"(?:[.·] ?){4}|……")
_SECTION_LABEL = re.compile(r"(?i)\A(?:chapter|section|appendix|第.{1,4}?[章节節])")


def classify_links(targets: Sequence[str], link_text: str, other_text: str) -> ParagraphKind:
    """Classify a list or paragraph by its link `targets`, the text in its links, and the text outside them."""
    if not targets or _LETTER.search(_DIRECTION_LABEL.sub("", other_text)):
        return "text"
    internal_count = sum(not _EXTERNAL_TARGET.match(target) for target in targets)
    if internal_count < len(targets):
        return "text"
    has_direction = _DIRECTION_LABEL.search(other_text) or any(
        _DIRECTION_LABEL.match(text.strip())
        and not _LETTER.search(_DIRECTION_LABEL.sub("", text.split(":")[0]))
        for text in link_text.split("\n")
    )
    is_page_contents = len(targets) > 1 and all(target.startswith("#") for target in targets)
    if has_direction or is_page_contents:
        return "navigation"
    return "index" if len(targets) >= _MIN_INDEX_LINKS else "links"


def normalize_title(text: str) -> str:
    """Return the letters of a title, without its section number, page number and punctuation."""
    return "".join(_LETTER.findall(_SECTION_LABEL.sub("", text).casefold()))


def find_printed_contents(lines: Sequence[str], titles: set[str], max_page: int) -> range:
    """Return the indexes of the `lines` that form a table of contents with page numbers.

    An entry ends with a page number of at most `max_page`, and page numbers do not decrease. To exclude
    price lists, half of the entries must be in `titles` (from `normalize_title`), unless there are dot
    leaders and at least ten entries.
    """
    entries = [
        (index, int(match[1]))
        for index, line in enumerate(lines)
        if (match := _PAGE_REFERENCE.search(line[-6:]))
        and int(match[1]) <= max_page
        and (_DOT_LEADER.search(line) or normalize_title(line) in titles)
    ]
    if len(entries) < _MIN_CONTENTS_ENTRIES:
        return range(0)
    indexes = range(entries[0][0], entries[-1][0] + 1)
    decrease_count = sum(first[1] > second[1] for first, second in pairwise(entries))
    title_count = sum(normalize_title(lines[index]) in titles for index, _ in entries)
    is_contents = (
        2 * len(entries) >= len(indexes)
        and decrease_count <= len(entries) // 10
        and (2 * title_count >= len(entries) or len(entries) >= 10)
    )
    return indexes if is_contents else range(0)


def is_title_candidate(line: str) -> bool:
    """Return whether a table of contents could refer to `line`: it is short and has no page reference."""
    return len(line) < 120 and not _PAGE_REFERENCE.search(line[-6:]) and bool(_LETTER.search(line))
