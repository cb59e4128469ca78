"""The serialized form of a segment: little-endian arrays that a process uses without parsing them."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import numpy as np
import Stemmer

from memory_engine.index.growable_array import MISSING, Array
from memory_engine.storage.passages import PassageRow
from memory_engine.storage.segments import SegmentData
from memory_engine.text import cues
from memory_engine.text.dates import find_periods

# Increment this when the layout, the terms, the cues or the date grammar change. A job rebuilds older segments.
_FORMAT_VERSION = 1
_STEMMER_MAJOR, _STEMMER_MINOR = map(int, Stemmer.version().split(".")[:2])
SEGMENT_VERSION = _FORMAT_VERSION * 10_000 + _STEMMER_MAJOR * 100 + _STEMMER_MINOR

ROLES = ("user", "assistant", "tool", "document")
# The keys are feature names.
CUE_DETECTORS = {
    "is_question": cues.is_question,
    "has_time_expression": cues.has_time_expression,
    "has_number": cues.has_number,
    "is_first_person": cues.is_first_person,
    "is_second_person": cues.is_second_person,
    "has_event_cue": cues.has_past_event,
    "has_update_cue": cues.has_update_cue,
}

# One record for each passage. A span is a byte range in `SegmentData.texts`.
RECORD = np.dtype(
    [
        ("id", "<i8"),
        ("source_id", "<i8"),
        ("entry_id", "<i8"),
        ("content_hash", "<i8"),
        ("at", "<f8"),
        ("position", "<i4"),
        ("turn", "<i4"),
        ("speaker_id", "<i4"),
        ("term_count", "<i2"),
        ("role_id", "<i2"),
    ]
)
_STORED_RECORD = np.dtype(
    [
        ("record", RECORD),
        ("text_span", "<u4", 2),
        ("details_span", "<u4", 2),
        ("cue_flags", "i1", len(CUE_DETECTORS)),
    ]
)
TERM_HASH, TERM_OFFSET = np.dtype("<i8"), np.dtype("<u4")
POSTING = np.dtype("<u2")  # in pairs: the passage's index in the segment, and the term frequency
# In rows of four: the passage's index, its local date, and the start and end of the period, as ordinals.
_DATE_FIELD = np.dtype("<i4")
_UTC_OFFSET_SECONDS = (0, -12 * 3600, 14 * 3600)  # These give a timestamp's date in every time zone.


def hash_terms(terms: Iterable[str]) -> Array:
    """Return the 64-bit hashes by which segments identify `terms`."""
    digests = [hashlib.blake2b(term.encode(), digest_size=8).digest() for term in terms]
    return np.frombuffer(b"".join(digests), TERM_HASH)


def build_records(
    passages: Sequence[PassageRow], term_counts: Sequence[int], speaker_id_by_name: dict[str, int]
) -> Array:
    """Return a `RECORD` for each passage. New speakers are added to `speaker_id_by_name`."""
    records = [
        (
            passage.id,
            passage.source_id,
            passage.entry_id,
            passage.content_hash,
            passage.at,
            passage.position,
            passage.turn,
            speaker_id_by_name.setdefault(passage.speaker, len(speaker_id_by_name))
            if passage.speaker and passage.effective_role != "tool"
            else MISSING,
            term_count,
            ROLES.index(passage.effective_role),
        )
        for passage, term_count in zip(passages, term_counts, strict=True)
    ]
    return np.array(records, RECORD)


def detect_cues(passages: Iterable[PassageRow]) -> list[list[bool]]:
    """Return the result of each of `CUE_DETECTORS` for each passage."""
    return [[detect(passage.text) for detect in CUE_DETECTORS.values()] for passage in passages]


def encode_segment(
    passages: Sequence[PassageRow], term_counts: Sequence[int], packed_postings: tuple[bytes, bytes, bytes]
) -> SegmentData:
    """Serialize `passages`, which are in id order, with the result of `PostingLists.pack_postings`."""
    speaker_id_by_name: dict[str, int] = {}
    stored, texts, span_by_value = np.zeros(len(passages), _STORED_RECORD), bytearray(), {}

    def append_text(value: str) -> tuple[int, int]:
        if value not in span_by_value:  # The passages of one entry share its details.
            start = len(texts)
            texts.extend(value.encode())
            span_by_value[value] = start, len(texts)
        return span_by_value[value]

    stored["record"] = build_records(passages, term_counts, speaker_id_by_name)
    stored["cue_flags"] = detect_cues(passages)
    stored["text_span"] = [append_text(passage.text) for passage in passages]
    details = (
        (passage.key, passage.speaker, passage.block_location, passage.metadata) for passage in passages
    )
    stored["details_span"] = [append_text(json.dumps(values, ensure_ascii=False)) for values in details]
    mentions = [
        (index, *mention)
        for index, passage in enumerate(passages)
        for mention in _list_date_mentions(passage)
    ]
    date_mentions = np.array(mentions, _DATE_FIELD).tobytes()
    return SegmentData(
        stored.tobytes(), list(speaker_id_by_name), *packed_postings, date_mentions, bytes(texts)
    )


def _list_date_mentions(passage: PassageRow) -> list[tuple[int, int, int]]:
    """Resolve the passage's date expressions for each date that its timestamp has in some time zone."""
    if passage.effective_role in ("tool", "document"):
        return []
    mentions: list[tuple[int, int, int]] = []
    local_times = (datetime.fromtimestamp(passage.at + offset, UTC) for offset in _UTC_OFFSET_SECONDS)
    for day, now in {now.toordinal(): now for now in local_times}.items():
        periods = find_periods(passage.text, now, prefer="nearest")
        mentions += [(day, period.start.toordinal(), period.end.toordinal()) for period in periods]
        if not mentions:
            break
    return mentions


class Segment:
    """A stored segment. Its passages are decoded on request."""

    def __init__(self, data: SegmentData) -> None:
        self.data = data
        self._stored: Array = np.frombuffer(data.records, _STORED_RECORD)
        self.records: Array = self._stored["record"]
        self.cue_flags: Array = self._stored["cue_flags"]
        self.date_mentions: Array = np.frombuffer(data.date_mentions, _DATE_FIELD).reshape(-1, 4)

    def decode_passage(self, index: int) -> PassageRow:
        """Return the passage at `index`. Its `chunk` is None, because a segment does not store it."""
        record, (text_start, text_end), (details_start, details_end), _ = self._stored.item(index)
        passage_id, source_id, entry_id, content_hash, at, position, turn, _, _, role_id = record
        text = self.data.texts[text_start:text_end].decode()
        key, speaker, location, metadata = json.loads(self.data.texts[details_start:details_end].decode())
        ids = passage_id, source_id, entry_id
        return PassageRow(
            *ids,
            position,
            content_hash,
            None,
            text,
            turn,
            key,
            ROLES[role_id],
            speaker,
            at,
            location,
            metadata,
        )


def get_chunk_dtype(dimension: int) -> np.dtype[np.void]:
    """Return the type of a packed chunk vector. `member_id_sum` detects that the chunk has changed since."""
    return np.dtype([("id", "<i8"), ("member_id_sum", "<i8"), ("vector", "<f2", dimension)])
