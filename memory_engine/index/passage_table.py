"""The passages that a process has loaded for one scope, in an append-only table."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, tzinfo

import numpy as np

from memory_engine.index.growable_array import MISSING, Array, GrowableArray
from memory_engine.index.posting_lists import PostingLists
from memory_engine.index.segment_format import CUE_DETECTORS, RECORD, Segment, build_records, detect_cues
from memory_engine.storage.passages import PassageRow
from memory_engine.storage.sources import Source
from memory_engine.text.dates import find_periods
from memory_engine.text.terms import extract_terms
from memory_engine.text.titles import prepend_heading_path

_DECODED_PASSAGE_BYTES = 500  # in addition to the text


def get_searchable_text(passage: PassageRow, sources: Mapping[int, Source]) -> str:
    """Return the text to index and embed. For a document, it includes the title and headings."""
    if attributes := sources[passage.source_id].attributes:
        return prepend_heading_path(passage.text, attributes["title"], passage.block_location)
    return passage.text


class PassageTable:
    """Passages in id order, each at a fixed slot. A deleted passage keeps its slot.

    Attributes:
        records: The `RECORD` of each slot.
        ids: The passage id of each slot.
        chunk_slots: The slot of the first passage of each slot's chunk, or `MISSING` if it has no chunk.
    """

    def __init__(self) -> None:
        self.records = GrowableArray(RECORD)
        self.ids = GrowableArray(np.int64)
        self.chunk_slots = GrowableArray(np.intp)
        self.postings = PostingLists()
        self.speaker_id_by_name: dict[str, int] = {}
        self._passages: list[PassageRow | None] = []
        self._segments: list[Segment] = []
        self._segment_slots: list[int] = []
        self._unpacked_slots: list[int] = []
        self._text_bytes = 0
        self._cue_flags = GrowableArray(np.int8, len(CUE_DETECTORS))
        self._has_cue_flags = GrowableArray(np.bool_)
        self._date_mentions: dict[tzinfo, tuple[int, GrowableArray]] = {}  # (parsed count, mentions)

    def __len__(self) -> int:
        return len(self._passages)

    @property
    def nbytes(self) -> int:
        return self._text_bytes + self.records.values.nbytes + self.postings.nbytes

    @property
    def has_segments(self) -> bool:
        return bool(self._segments)

    def load_parts(
        self, parts: Iterable[Segment | Sequence[PassageRow]], sources: Mapping[int, Source]
    ) -> None:
        """Fill an empty table with segments and unpacked passages, which must be in id order."""
        for part in parts:
            if isinstance(part, Segment):
                self._append_segment(part)
            else:
                self.append_passages(part, sources)
        data = (segment.data for segment in self._segments)
        self.postings.load_segments(list(zip(self._segment_slots, data, strict=True)))

    def append_passages(self, passages: Sequence[PassageRow], sources: Mapping[int, Source]) -> None:
        """Tokenize and append `passages`, whose ids must be higher than those in the table."""
        passages = sorted(passages, key=lambda passage: passage.id)
        terms = (extract_terms(get_searchable_text(passage, sources)) for passage in passages)
        term_counts = self.postings.add_passages(len(self), terms)
        self._unpacked_slots += range(len(self), len(self) + len(passages))
        self._passages += passages
        self._text_bytes += sum(map(_estimate_passage_bytes, passages))
        self._append_records(build_records(passages, term_counts, self.speaker_id_by_name))

    def find_slots(self, passage_ids: Array | Sequence[int]) -> Array:
        """Return the slot of each id, or `MISSING`. The table must not be empty."""
        slots = self.ids.values.searchsorted(passage_ids)
        return np.where(self.ids.values.take(slots, mode="clip") == passage_ids, slots, MISSING)

    def get_passage(self, slot: int) -> PassageRow:
        """Return the passage at `slot`, decoding it from its segment on the first call."""
        if (passage := self._passages[slot]) is None:
            index = bisect_right(self._segment_slots, slot) - 1
            passage = self._passages[slot] = self._segments[index].decode_passage(
                slot - self._segment_slots[index]
            )
            self._text_bytes += _estimate_passage_bytes(passage)
        return passage

    def get_cue_flags(self, slots: Array) -> Array:
        """Return a matrix with one column per item of `CUE_DETECTORS`. Segments store theirs."""
        if len(new_slots := slots[~self._has_cue_flags.values[slots]]):
            self._cue_flags.values[new_slots] = detect_cues(map(self.get_passage, new_slots.tolist()))
            self._has_cue_flags.values[new_slots] = True
        flags: Array = self._cue_flags.values[slots]
        return flags

    def get_date_mentions(self, timezone: tzinfo) -> Array:
        """Return `(slot, start, end)` for each date expression, resolved against its passage's timestamp."""
        parsed_count, mentions = self._date_mentions.get(timezone) or (
            0,
            self._resolve_packed_mentions(timezone),
        )
        new_mentions = [
            (slot, period.start.timestamp(), period.end.timestamp())
            for slot in self._unpacked_slots[parsed_count:]
            if (passage := self.get_passage(slot)).effective_role != "tool"
            for period in find_periods(
                passage.text, datetime.fromtimestamp(passage.at, timezone), prefer="nearest"
            )
        ]
        if new_mentions:
            mentions.extend(new_mentions)
        self._date_mentions = {timezone: (len(self._unpacked_slots), mentions)}
        return mentions.values

    def _resolve_packed_mentions(self, timezone: tzinfo) -> GrowableArray:
        """Select the segments' date mentions that apply in `timezone`, and convert them to timestamps."""
        mentions = GrowableArray(np.float64, 3)
        if not self._segments:
            return mentions
        pairs = zip(self._segment_slots, self._segments, strict=True)
        packed = np.concatenate(
            [segment.date_mentions + np.array([slot, 0, 0, 0]) for slot, segment in pairs]
        )
        timestamps = self.records.values["at"][packed[:, 0]].tolist()
        packed = packed[
            packed[:, 1] == [datetime.fromtimestamp(at, timezone).toordinal() for at in timestamps]
        ]
        days, day_indices = np.unique(packed[:, 2:], return_inverse=True)
        midnights = np.array(
            [datetime.fromordinal(day).replace(tzinfo=timezone).timestamp() for day in days.tolist()]
        )
        mentions.extend(np.column_stack([packed[:, 0], midnights[day_indices]]))
        return mentions

    def _append_segment(self, segment: Segment) -> None:
        start, id_by_name = len(self), self.speaker_id_by_name
        speaker_ids = [id_by_name.setdefault(name, len(id_by_name)) for name in segment.data.speakers]
        self._segments.append(segment)
        self._segment_slots.append(start)
        self._passages += [None] * len(segment.records)
        self._text_bytes += len(segment.data.texts) + len(segment.data.records)
        self._append_records(segment.records)
        self._cue_flags.values[start:], self._has_cue_flags.values[start:] = segment.cue_flags, True
        self.records.values["speaker_id"][start:] = np.array([*speaker_ids, MISSING])[
            segment.records["speaker_id"]
        ]

    def _append_records(self, records: Array) -> None:
        self.records.extend(records)
        self.ids.extend(records["id"])
        self.chunk_slots.extend(np.full(len(records), MISSING))
        self._cue_flags.resize(len(self))
        self._has_cue_flags.resize(len(self))


def _estimate_passage_bytes(passage: PassageRow) -> int:
    return _DECODED_PASSAGE_BYTES + 2 * len(passage.text)
