"""The updates that must accompany a recalled passage whose statement is outdated."""

from collections.abc import Sequence
from functools import cache
from operator import attrgetter

from memory_engine.context.sections.recall import Excerpt, UpdateFinder
from memory_engine.core.results import Hit, Passage
from memory_engine.extraction.profile.statement import Statement
from memory_engine.extraction.profile.view import ProfileView

# For lower hits, the profile section supplies an uncertain update, which displaces no evidence.
_MAX_HITS_WITH_UNCERTAIN_UPDATES = 3


def create_update_finder(hits: Sequence[Hit], view: ProfileView, question_seq: int | None) -> UpdateFinder:
    """Return a function from a passage of `hits` to the excerpts of the later statements that update it.

    An update that the search did not return becomes a hit with the score of the outdated passage.
    `question_seq` identifies the stored question, which the prompt always contains.
    """
    matches = {(passage.seq, passage.position): (hit, passage) for hit in hits for passage in hit.passages}
    top_hit_ids = set(map(id, hits[:_MAX_HITS_WITH_UNCERTAIN_UPDATES]))

    def get_excerpt(update: Statement, score: float) -> Excerpt:
        if (match := matches.get((update.seq, update.position))) is None:
            return _create_excerpt(update, score)
        hit, passage = match
        return Excerpt(hit.session or "", passage, hit)

    @cache
    def find_updates(seq: int, position: int) -> list[Excerpt]:
        return [
            get_excerpt(update, matches[seq, position][1].score)
            for statement in view.outdated_by_seq.get(seq, ())
            if statement.position == position and (seq, position) in matches
            if view.is_superseded(statement) or id(matches[seq, position][0]) in top_hit_ids
            # Newest first, because an update can itself require a later one.
            for update in sorted(view.list_updates(statement), key=attrgetter("sort_key"), reverse=True)
            if update.seq not in (seq, question_seq)
        ]

    return find_updates


def _create_excerpt(statement: Statement, score: float) -> Excerpt:
    entry = statement.entry
    passage = Passage(
        text=entry.text,
        score=score,
        message_id=entry.message_id,
        speaker=entry.speaker or "user",
        seq=statement.seq,
        turn=entry.turn,
        position=statement.position,
        is_last=True,
        at=entry.at,
    )
    hit = Hit(
        score=score,
        session=entry.session,
        metadata=statement.metadata,
        signals={"is_update": 1.0},
        passages=(passage,),
    )
    return Excerpt(entry.session, passage, hit)
