"""Exact lookup of the identifiers in a query, such as order numbers and booking codes."""

from collections.abc import Iterator

import numpy as np

from memory_engine.index.growable_array import Array
from memory_engine.index.scope_index import ScopeIndex
from memory_engine.retrieval.query_parser import ParsedQuery
from memory_engine.text.terms import extract_terms, extract_weighted_terms

_MAX_IDENTIFIERS = 8
_MAX_LATEST_MENTIONS = 2
_CASE_SAMPLE_SIZE = 8


def find_identifier_rows(index: ScopeIndex, query: ParsedQuery) -> Iterator[Array]:
    """Yield the rows that contain the identifier, for each identifier of `query` that occurs in `index`.

    If a whole identifier occurs, its parts and other spellings are skipped, as they match similar ones too.
    """
    identifiers = query.identifiers[:_MAX_IDENTIFIERS]
    known = [
        identifier for identifier in identifiers if index.keyword_index.get_document_frequency(identifier)
    ]
    for identifier in identifiers:
        joined = identifier.replace("-", "").replace("_", "")
        if any(joined in other for other in known if other != identifier):
            continue
        rows = index.keyword_index.find_rows(
            extract_terms(identifier)[0] if identifier.isupper() else identifier
        )
        if len(rows) and (not identifier.isalpha() or _is_usually_uppercase(index, identifier, rows)):
            yield rows


def is_identifier_lookup(index: ScopeIndex, query: ParsedQuery) -> bool:
    """Return whether `query` has no content but identifiers that occur in `index`.

    The vector of such a query would only find other identifiers that look similar.
    """
    if not query.identifiers:
        return False
    remainder = query.text.lower()
    for identifier in sorted(query.identifiers, key=len, reverse=True):
        remainder = remainder.replace(identifier.lower(), " ")
    return (
        not extract_weighted_terms(remainder)
        and all(index.keyword_index.get_document_frequencies(list(query.term_weights)))
        and next(find_identifier_rows(index, query), None) is not None
    )


def find_latest_mentions(index: ScopeIndex, query: ParsedQuery, row_mask: Array | None) -> list[int]:
    """Return one row from each of the latest messages that mention each identifier, oldest first."""
    mention_rows: list[int] = []
    for all_rows in find_identifier_rows(index, query):
        rows = all_rows if row_mask is None else all_rows[row_mask[all_rows]]
        entry_rows, first_indices = np.unique(index.group_ids["entry"].values[rows], return_index=True)
        latest = np.argsort(index.timestamps.values[entry_rows], kind="stable")[-_MAX_LATEST_MENTIONS:]
        mention_rows += rows[first_indices[latest]].tolist()
    return mention_rows


def _is_usually_uppercase(index: ScopeIndex, word: str, rows: Array) -> bool:
    """Return whether most recent occurrences match `word` in case, which tells a code from an emphasized word."""
    recent_rows = rows[-_CASE_SAMPLE_SIZE:]
    return 2 * sum(word in index.passages[row].text for row in recent_rows) > len(recent_rows)
