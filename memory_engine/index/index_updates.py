"""Loading a scope index from the database, and applying later changes to it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from memory_engine.index.growable_array import MISSING, Array
from memory_engine.index.passage_table import PassageTable
from memory_engine.index.scope_index import ScopeIndex
from memory_engine.index.segment_format import SEGMENT_VERSION, Segment
from memory_engine.storage import passages, segments, sources
from memory_engine.storage.deletion_log import Deletion
from memory_engine.storage.passages import PassageRow
from memory_engine.storage.scopes import Scope
from memory_engine.storage.sources import Source
from memory_engine.text.terms import extract_terms

# Removing a passage tokenizes it again, and its slot stays allocated. Beyond these limits a reload is better.
_MAX_REMOVED_PASSAGES = 5000
_MAX_DELETED_SHARE = 0.5


class IndexUpdate(NamedTuple):
    """The updated index, and the slots of the first passages of the chunks that gained or lost members."""

    scope_index: ScopeIndex
    changed_chunk_slots: Array


def load_index(connection: Connection, scope: Scope) -> ScopeIndex:
    """Read the index of `scope` from its segments, tokenizing only the passages that are in none."""
    source_by_id = {source.id: source for source in sources.list_changed_since(connection, scope, 0)}
    table = PassageTable()
    table.load_parts(_read_parts(connection, scope.id), source_by_id)
    index = ScopeIndex(table, source_by_id)
    if len(table):
        passage_ids, chunk_ids = passages.read_chunk_assignments(connection, scope.id)
        table.chunk_slots.values[table.find_slots(passage_ids)] = table.find_slots(chunk_ids)
        index.append_rows(_sort_by_entry(table, np.arange(len(table))))
    return index


def update_index(
    index: ScopeIndex,
    deletions: Sequence[Deletion],
    changed_sources: Sequence[Source],
    changed_passages: Sequence[PassageRow],
) -> IndexUpdate | None:
    """Apply the changes since `index` was current, or return None if it should be loaded again.

    If no passage was deleted or lost its chunk, `index` is extended. Otherwise the result is a new index that
    shares its table.
    """
    table, chunk_slots = index.table, [np.zeros(0, np.intp)]
    first_new_slot, live_slots = len(table), index.slots.values
    if deletions:
        is_deleted = _match_deletions(index, deletions)
        deleted_slots, live_slots = live_slots[is_deleted], live_slots[~is_deleted]
        if len(deleted_slots) > _MAX_REMOVED_PASSAGES or len(live_slots) <= _MAX_DELETED_SHARE * len(table):
            return None
        for slot in deleted_slots.tolist():
            table.postings.remove_passage(extract_terms(index.get_searchable_text(table.get_passage(slot))))
        chunk_slots.append(table.chunk_slots.values[deleted_slots])
        table.chunk_slots.values[deleted_slots] = MISSING
    index.sources |= {source.id: source for source in changed_sources}

    last_id = table.ids.values.item(-1) if len(table) else 0
    if new_passages := [passage for passage in changed_passages if passage.id > last_id]:
        table.append_passages(new_passages, index.sources)
    changed_slots, has_reassignments = np.zeros(0, np.intp), False
    if assignments := [
        (passage.id, passage.chunk or MISSING)
        for passage in changed_passages
        if passage.chunk or passage.id <= last_id
    ]:
        changed_slots, new_chunk_slots = table.find_slots(np.array(assignments)).T
        old_chunk_slots = table.chunk_slots.values[changed_slots]
        table.chunk_slots.values[changed_slots] = new_chunk_slots
        chunk_slots += [old_chunk_slots, new_chunk_slots]
        has_reassignments = bool(((old_chunk_slots != MISSING) | (new_chunk_slots == MISSING)).any())

    new_slots = np.arange(first_new_slot, len(table))
    if deletions or has_reassignments:
        deleted_ids = {deletion.source_id for deletion in deletions if deletion.entry_id is None}
        index = ScopeIndex(
            table, {id: source for id, source in index.sources.items() if id not in deleted_ids}
        )
        index.append_rows(_sort_by_entry(table, np.concatenate([live_slots, new_slots])))
    elif changed_passages:
        index.append_rows(_sort_by_entry(table, new_slots))
        index.update_chunks(changed_slots)
    changed_chunk_slots = np.unique(np.concatenate(chunk_slots))
    return IndexUpdate(index, changed_chunk_slots[changed_chunk_slots != MISSING])


def _read_parts(connection: Connection, scope_id: int) -> Iterator[Segment | Sequence[PassageRow]]:
    next_id = 0
    for segment, data in segments.read_segments(connection, scope_id, SEGMENT_VERSION):
        yield (
            Segment(data) if data else passages.list_id_range(connection, scope_id, next_id, segment.last_id)
        )
        next_id = segment.last_id + 1
    yield passages.list_id_range(connection, scope_id, next_id)


def _match_deletions(index: ScopeIndex, deletions: Sequence[Deletion]) -> Array:
    """Return a mask of the rows that `deletions` delete."""
    records, slots = index.table.records.values, index.slots.values
    is_deleted = np.zeros(len(index), bool)
    rows = np.flatnonzero(
        np.isin(records["source_id"][slots], np.array([deletion.source_id for deletion in deletions]))
    )
    source_ids, entry_ids = records["source_id"][slots[rows]], records["entry_id"][slots[rows]]
    for source_id, entry_id in set(deletions):
        is_deleted[rows[source_ids == source_id if entry_id is None else entry_ids == entry_id]] = True
    return is_deleted


def _sort_by_entry(table: PassageTable, slots: Array) -> Array:
    """Order `slots` by entry. The passages of one entry are already in order."""
    sorted_slots: Array = slots[np.argsort(table.records.values["entry_id"][slots], kind="stable")]
    return sorted_slots
