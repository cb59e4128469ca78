"""The in-memory index of one scope: columns with one row per passage, and the keyword index."""

from collections.abc import Collection, Iterator, Sequence
from datetime import tzinfo
from typing import Literal

import numpy as np

from memory_engine.index.growable_array import MISSING, Array, GrowableArray, map_indices
from memory_engine.index.keyword_index import KeywordIndex
from memory_engine.index.passage_table import PassageTable, get_searchable_text
from memory_engine.index.segment_format import CUE_DETECTORS, ROLES
from memory_engine.storage.passages import PassageRow
from memory_engine.storage.sources import Source

__all__ = ["CUE_DETECTORS", "GROUP_LEVELS", "MISSING", "ROLES", "GroupLevel", "ScopeIndex"]

type GroupLevel = Literal["entry", "chunk", "source"]

GROUP_LEVELS: tuple[GroupLevel, ...] = ("entry", "chunk", "source")
_BYTES_PER_ROW = 150
_MAX_PRECOMPUTED_CUE_ROWS = 20_000


class PassageView:
    """The passages of a scope index, by row."""

    def __init__(self, table: PassageTable, slots: GrowableArray) -> None:
        self._table = table
        self._slots = slots

    def __len__(self) -> int:
        return len(self._slots.values)

    def __getitem__(self, row: int) -> PassageRow:
        return self._table.get_passage(self._slots.values.item(row))

    def __iter__(self) -> Iterator[PassageRow]:
        return map(self._table.get_passage, self._slots.values.tolist())


class ScopeIndex:
    """The live passages of a `PassageTable`, in the order of their entries.

    A passage is identified by its row. A group (an entry, a chunk or a source) is identified by the row of
    its first passage. Rows are only appended: an edit or a deletion creates a new index over the same table,
    so that a running search can keep using this one.

    Attributes:
        slots: The table slot of each row. `row_by_slot` is its inverse.
        pending_rows: The rows that have no chunk yet.
        group_ids: For each group level, the group of each row.
        previous_rows: The preceding row in the same source, or `MISSING`. `next_rows` is its inverse.
        speaker_ids: Each row's value of `speaker_id_by_name`, or `MISSING`.
        role_ids: Each row's index into `ROLES`.
    """

    def __init__(self, table: PassageTable, sources: dict[int, Source]) -> None:
        self.table = table
        self.sources = sources
        self.slots = GrowableArray(np.intp)
        self.row_by_slot = GrowableArray(np.intp)
        self.passages = PassageView(table, self.slots)
        self.first_row_by_source_name: dict[str, int] = {}
        self.speaker_id_by_name: dict[str, int] = {}
        self.pending_rows: set[int] = set()
        self.keyword_index = KeywordIndex(table.postings, self.row_by_slot)
        self.group_ids = {level: GrowableArray(np.intp) for level in GROUP_LEVELS}
        self.previous_rows = GrowableArray(np.intp)
        self.next_rows = GrowableArray(np.intp)
        self.turns = GrowableArray(np.int32)
        self.speaker_ids = GrowableArray(np.int32)
        self.role_ids = GrowableArray(np.int8)
        self.timestamps = GrowableArray(np.float64)
        self._last_row_by_source_id: dict[int, int] = {}
        self._group_lengths: dict[GroupLevel, tuple[Array, float]] = {}

    def __len__(self) -> int:
        return len(self.slots.values)

    @property
    def is_document_scope(self) -> bool:
        return bool(self.role_ids.values[0] == ROLES.index("document"))

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + _BYTES_PER_ROW * len(self)

    def append_rows(self, slots: Array) -> None:
        """Append a row for each of `slots`, which must be whole entries in order, with its current chunk."""
        self.row_by_slot.extend(np.full(len(self.table) - len(self.row_by_slot.values), MISSING))
        if not len(slots):
            return
        records, rows = self.table.records.values.take(slots), np.arange(len(self), len(self) + len(slots))
        self.slots.extend(slots)
        self.row_by_slot.values[slots] = rows
        self.turns.extend(records["turn"])
        self.role_ids.extend(records["role_id"])
        self.timestamps.extend(records["at"])
        self.speaker_ids.extend(records["speaker_id"])
        self.keyword_index.append_rows(records["term_count"])
        self.group_ids["entry"].extend(rows - records["position"])
        self.group_ids["chunk"].extend(rows)
        self._link_source_rows(rows, np.ascontiguousarray(records["source_id"]))
        if len(self.speaker_id_by_name) < len(all_speakers := self.table.speaker_id_by_name):
            row_counts = np.bincount(self.speaker_ids.values[rows] + 1, minlength=len(all_speakers) + 1)[1:]
            self.speaker_id_by_name |= {name: id for name, id in all_speakers.items() if row_counts[id]}
        is_pending = self.table.chunk_slots.values[slots] == MISSING
        self.pending_rows.update(rows[is_pending].tolist())
        self._copy_chunk_ids(slots[~is_pending])

    def update_chunks(self, slots: Array) -> None:
        """Apply the chunks that the pending passages at `slots` now have in the table."""
        self._copy_chunk_ids(slots)
        self.pending_rows.difference_update(self.row_by_slot.values[slots].tolist())
        self.pending_rows = (
            self.pending_rows or set()
        )  # An emptied set keeps its capacity, which slows iteration.

    def build_source_mask(self, source_ids: Collection[int]) -> Array:
        """Return a boolean mask of the rows that belong to `source_ids`."""
        names = (self.sources[source_id].name for source_id in source_ids)
        first_rows = [self.first_row_by_source_name.get(name, MISSING) for name in names]
        return np.isin(self.group_ids["source"].values, first_rows)

    def find_passage_rows(self, passage_ids: Sequence[int]) -> Array:
        """Return the rows of `passage_ids`, omitting the passages that are not in this scope."""
        slots = self.table.find_slots(passage_ids)
        rows = map_indices(self.row_by_slot.values, slots[slots != MISSING])
        live_rows: Array = rows[rows != MISSING]
        return live_rows

    def get_source(self, row: int) -> Source:
        """Return the session or document that contains `row`."""
        return self.sources[self.passages[row].source_id]

    def get_searchable_text(self, passage: PassageRow) -> str:
        """Return the text to index and embed. For a document, it includes the title and headings."""
        return get_searchable_text(passage, self.sources)

    def get_group_rows(self, level: GroupLevel, row: int) -> list[int]:
        """Return the rows of the group that contains `row`, in order."""
        group_ids, next_rows = self.group_ids[level].values, self.next_rows.values
        group_id = member = group_ids.item(row)
        rows = []
        while member != MISSING and group_ids.item(member) == group_id:
            rows.append(member)
            member = next_rows.item(member)
        return rows

    def get_group_lengths(self, level: GroupLevel) -> tuple[Array, float]:
        """Return the term count of each group, indexed by group id, and the mean of the nonzero counts."""
        if level not in self._group_lengths:
            lengths = np.bincount(self.group_ids[level].values, self.keyword_index.lengths.values, len(self))
            mean_length = float(lengths.sum() / np.count_nonzero(lengths)) if lengths.any() else 1.0
            self._group_lengths[level] = lengths, mean_length
        return self._group_lengths[level]

    def precompute_columns(self, timezone: tzinfo) -> None:
        """Compute the cue flags and date mentions of a chat scope, which a search otherwise computes lazily."""
        if len(self) and not self.is_document_scope:
            self.get_cue_flags(np.arange(max(len(self) - _MAX_PRECOMPUTED_CUE_ROWS, 0), len(self)))
            self.get_date_mentions(timezone)

    def get_cue_flags(self, rows: Array) -> Array:
        """Return a matrix with one row per item of `rows` and one column per item of `CUE_DETECTORS`."""
        return self.table.get_cue_flags(self.slots.values[rows])

    def get_date_mentions(self, timezone: tzinfo) -> Array:
        """Return `(row, start, end)` for each date expression, resolved against its passage's timestamp."""
        mentions = self.table.get_date_mentions(timezone)
        rows = map_indices(self.row_by_slot.values, mentions[:, 0].astype(np.intp))
        live_mentions: Array = np.column_stack([rows, mentions[:, 1:]])[rows != MISSING]
        return live_mentions

    def _copy_chunk_ids(self, slots: Array) -> None:
        row_by_slot = self.row_by_slot.values
        self.group_ids["chunk"].values[row_by_slot[slots]] = row_by_slot[self.table.chunk_slots.values[slots]]
        self._group_lengths.clear()

    def _link_source_rows(self, rows: Array, source_ids: Array) -> None:
        """Extend the source, previous and next columns with the new `rows`."""
        order = np.argsort(source_ids, kind="stable")
        rows, source_ids = rows[order], source_ids[order]
        starts = np.flatnonzero(np.diff(source_ids, prepend=MISSING))
        ends = np.append(starts[1:], len(rows))
        previous_rows, first_rows, continued_rows = np.roll(rows, 1), [], []
        runs = zip(source_ids[starts].tolist(), rows[starts].tolist(), rows[ends - 1].tolist(), strict=True)
        for source_id, first_row, last_row in runs:
            first_rows.append(
                self.first_row_by_source_name.setdefault(self.sources[source_id].name, first_row)
            )
            continued_rows.append(self._last_row_by_source_id.get(source_id, MISSING))
            self._last_row_by_source_id[source_id] = last_row
        previous_rows[starts] = continued_rows
        columns = self.group_ids["source"], self.previous_rows, self.next_rows
        for column, values in zip(
            columns, (np.repeat(first_rows, ends - starts), previous_rows, MISSING), strict=True
        ):
            column.resize(len(self))
            column.values[rows] = values
        has_previous = previous_rows != MISSING
        self.next_rows.values[previous_rows[has_previous]] = rows[has_previous]
