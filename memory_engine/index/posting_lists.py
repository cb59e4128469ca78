"""The posting lists of a scope: packed in segments, or in a dict for the passages that are in no segment."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from memory_engine.index.growable_array import Array
from memory_engine.index.segment_format import POSTING, TERM_HASH, TERM_OFFSET, hash_terms
from memory_engine.storage.segments import SegmentData


class PostingLists:
    """Maps each term to the slots of the passages that contain it.

    A deleted passage keeps its postings, which the reader filters, but not its share of a document frequency.
    """

    def __init__(self) -> None:
        self._postings: dict[str, array[int]] = {}  # slot, frequency, slot, frequency, ...
        self._posting_count = 0
        self._deleted_counts: Counter[str] = Counter()
        self._packed: _PackedPostings | None = None

    @property
    def nbytes(self) -> int:
        packed_bytes = self._packed.nbytes if self._packed else 0
        return 8 * self._posting_count + 200 * len(self._postings) + packed_bytes

    def load_segments(self, segments: Sequence[tuple[int, SegmentData]]) -> None:
        """Use the postings of `segments`, each of which is paired with its first slot."""
        self._packed = _PackedPostings(segments) if segments else None

    def add_passages(self, first_slot: int, passages: Iterable[Sequence[str]]) -> list[int]:
        """Add tokenized passages at consecutive slots, and return their term counts."""
        postings, term_counts = self._postings, []
        for slot, terms in enumerate(passages, first_slot):
            term_counts.append(len(terms))
            frequencies = Counter(terms)
            self._posting_count += len(frequencies)
            for term, frequency in frequencies.items():
                if (posting_list := postings.get(term)) is None:
                    postings[term] = array("i", (slot, frequency))
                else:
                    posting_list.append(slot)
                    posting_list.append(frequency)
        return term_counts

    def remove_passage(self, terms: Iterable[str]) -> None:
        """Subtract a deleted passage from the document frequencies of its `terms`."""
        self._deleted_counts.update(set(terms))

    def count_passages(self, terms: Sequence[str]) -> list[int]:
        """Return the document frequency of each term."""
        counts = [len(self._postings.get(term, ())) // 2 for term in terms]
        if self._packed:
            counts = (self._packed.count_passages(terms) + counts).tolist()
        if deleted := self._deleted_counts:
            counts = [count - deleted.get(term, 0) for term, count in zip(terms, counts, strict=True)]
        return counts

    def find_postings(self, terms: Sequence[str]) -> tuple[Array, Array, Array]:
        """Return the slot, the term frequency and the index in `terms` of each posting of `terms`."""
        posting_lists = [self._postings.get(term, b"") for term in terms]
        pairs = np.frombuffer(b"".join(posting_lists), np.intc).reshape(-1, 2)
        list_sizes = [len(posting_list) // 2 for posting_list in posting_lists]
        indices: Array = np.repeat(np.arange(len(terms)), list_sizes or 0)
        postings: tuple[Array, Array, Array] = pairs[:, 0], pairs[:, 1], indices
        if self._packed is None:
            return postings
        columns = zip(self._packed.find_postings(terms), postings, strict=True)
        slots, frequencies, term_indices = (np.concatenate(column) for column in columns)
        return slots, frequencies, term_indices

    def pack_postings(self) -> tuple[bytes, bytes, bytes]:
        """Return the sorted term hashes, offsets and postings of a segment with the added passages."""
        hashes, posting_lists = hash_terms(self._postings), list(self._postings.values())
        order = np.argsort(hashes)
        sorted_lists = [posting_lists[index] for index in order.tolist()]
        offsets = np.cumsum([0, *(len(posting_list) // 2 for posting_list in sorted_lists)])
        postings = np.frombuffer(b"".join(sorted_lists), np.intc).astype(POSTING)
        return hashes[order].tobytes(), offsets.astype(TERM_OFFSET).tobytes(), postings.tobytes()


class _PackedPostings:
    """The postings of several segments, behind one directory that is sorted by term hash."""

    def __init__(self, segments: Sequence[tuple[int, SegmentData]]) -> None:
        hashes = [np.frombuffer(data.term_hashes, TERM_HASH) for _, data in segments]
        offsets = [np.frombuffer(data.term_offsets, TERM_OFFSET) for _, data in segments]
        merged_hashes = np.concatenate(hashes)
        order = np.argsort(merged_hashes, kind="stable")  # merges the sorted runs
        self._first_slots = np.array([first_slot for first_slot, _ in segments])
        self._postings = [data.postings for _, data in segments]
        self._hashes = merged_hashes[order]
        self._segment_indices = np.repeat(np.arange(len(segments), dtype=np.int32), list(map(len, hashes)))[
            order
        ]
        self._starts = np.concatenate([values[:-1] for values in offsets])[order]
        sizes = np.concatenate([np.diff(values) for values in offsets])[order]
        self._cumulative_sizes = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        self.nbytes: int = sum(map(len, self._postings)) + 36 * len(order)

    def count_passages(self, terms: Sequence[str]) -> Array:
        starts, ends = self._find_directory_ranges(terms)
        counts: Array = self._cumulative_sizes[ends] - self._cumulative_sizes[starts]
        return counts

    def find_postings(self, terms: Sequence[str]) -> tuple[Array, Array, Array]:
        starts, ends = self._find_directory_ranges(terms)
        items = np.array([item for span in zip(starts, ends, strict=True) for item in range(*span)], np.intp)
        sizes = self._cumulative_sizes[items + 1] - self._cumulative_sizes[items]
        segment_indices, width = self._segment_indices[items], 2 * POSTING.itemsize
        spans = zip(segment_indices.tolist(), self._starts[items].tolist(), sizes.tolist(), strict=True)
        data = b"".join(
            [self._postings[index][width * start : width * (start + size)] for index, start, size in spans]
        )
        pairs = np.frombuffer(data, POSTING).reshape(-1, 2)
        slots = np.repeat(self._first_slots[segment_indices], sizes) + pairs[:, 0]
        term_sizes = self._cumulative_sizes[ends] - self._cumulative_sizes[starts]
        return slots, pairs[:, 1], np.repeat(np.arange(len(terms)), term_sizes)

    def _find_directory_ranges(self, terms: Sequence[str]) -> tuple[Array, Array]:
        hashes = hash_terms(terms)
        return self._hashes.searchsorted(hashes), self._hashes.searchsorted(hashes, "right")
