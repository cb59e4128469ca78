"""Grouping of scored passages into `Hit` objects."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from memory_engine.core.results import Hit, Passage
from memory_engine.core.tags import NOTES_TAG
from memory_engine.core.times import convert_from_epoch
from memory_engine.index.growable_array import Array
from memory_engine.index.scope_index import MISSING, GroupLevel, ScopeIndex
from memory_engine.retrieval.features import Features
from memory_engine.retrieval.query import Unit
from memory_engine.text.section_urls import build_section_url

# The keys of `Hit.signals`, which are public API: interpretable features, and outputs of the later stages.
SIGNAL_NAMES = """
    bm25 coverage window_coverage source_bm25_share cosine similarity near_date speaks_of_date
    by_named_speaker history_share cross_encoder is_update is_repeat in_stretch logit answerable
""".split()


@dataclass(frozen=True)
class ScoredRows:
    rows: Array
    scores: Array
    signals: Features


def build_hits(index: ScopeIndex, scored: ScoredRows, unit: Unit, row_mask: Array | None) -> Iterator[Hit]:
    """Yield hits by descending score. A hit has its best passage's score, and only the rows in `row_mask`."""
    score_by_row = dict(zip(scored.rows.tolist(), scored.scores.tolist(), strict=True))
    public_signals = [(name, scored.signals[name]) for name in SIGNAL_NAMES if name in scored.signals]
    seen_groups = set()
    # Ties go to the later passage.
    order = np.lexsort((scored.rows, index.timestamps.values[scored.rows], scored.scores))[::-1]
    for position in order.tolist():
        row = scored.rows.item(position)
        is_single_entry = unit == "message" or NOTES_TAG in (index.get_source(row).tags or ())
        level: GroupLevel = "entry" if is_single_entry and not index.is_document_scope else "chunk"
        # With `unit="message"`, a document yields only its best chunk.
        group_level: GroupLevel = "source" if unit == "message" and index.is_document_scope else level
        if (group := (group_level, index.group_ids[group_level].values.item(row))) in seen_groups:
            continue
        seen_groups.add(group)
        passages = tuple(
            _build_passage(index, member, score_by_row.get(member, 0.0))
            for member in index.get_group_rows(level, row)
            if row_mask is None or row_mask[member]
        )
        signals = {
            name: value if isinstance(value, float) else float(value[position])
            for name, value in public_signals
        }
        yield _build_hit(index, row, passages, score_by_row[row], signals)


def _build_passage(index: ScopeIndex, row: int, score: float) -> Passage:
    passage, next_row = index.passages[row], index.next_rows.values.item(row)
    return Passage(
        text=passage.text,
        score=score,
        message_id=passage.key,
        speaker=passage.effective_role
        if passage.effective_role == "tool"
        else passage.speaker or passage.effective_role,
        seq=passage.entry_id,
        turn=passage.turn,
        position=passage.position,
        is_last=next_row == MISSING or index.passages[next_row].position == 0,
        at=convert_from_epoch(passage.at),
    )


def _build_hit(
    index: ScopeIndex, row: int, passages: tuple[Passage, ...], score: float, signals: dict[str, float]
) -> Hit:
    passage, source = index.passages[row], index.get_source(row)
    if source.attributes and passage.block_location:
        return Hit(
            passages=passages,
            score=score,
            signals=signals,
            document=source.name,
            metadata=copy.deepcopy(source.attributes["metadata"]),
            title=source.attributes["title"],
            source=source.attributes["source"],
            url=build_section_url(source.attributes["source"], passage.block_location),
            headings=tuple(passage.block_location["headings"]),
            page=passage.block_location["page"],
        )
    metadata = copy.deepcopy(passage.metadata) if passage.metadata else {}
    return Hit(passages=passages, score=score, signals=signals, session=source.name, metadata=metadata)
