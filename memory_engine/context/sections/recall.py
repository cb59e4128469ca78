"""The section for recalled passages and anchors, as labelled excerpts in chronological order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from itertools import accumulate, groupby

from memory_engine.context.evidence_budget import compute_evidence_budget
from memory_engine.context.sections.section import Section
from memory_engine.context.steps import MESSAGE_OVERHEAD_TOKENS, TokenCostEstimator
from memory_engine.context.truncation import find_max_length, truncate_middle
from memory_engine.core.messages import Message
from memory_engine.core.results import Hit, Passage
from memory_engine.text.cues import is_question
from memory_engine.text.excerpts import rank_by_relevance
from memory_engine.text.markup import LabelFormatter, escape_dialogue, escape_label_name, wrap_in_tag
from memory_engine.text.searchable import extract_searchable_text
from memory_engine.text.sentences import split_sentences

type UpdateFinder = Callable[[int, int], Sequence[Excerpt]]  # takes a passage's `seq` and `position`

_INFINITE_COST = 10**9
_MIN_SCORE_RATIO = 0.3  # relative to the top score; stricter than search, as noise harms a prompt more
_MAX_EXPANDED_HITS = 2
_EXPANSION_SCORE_RATIO = 0.75  # of the best score
_MAX_EXPANSION_TURNS = 3  # on each side of the best passage
_MAX_RUN_GAP = timedelta(hours=6)


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A passage to include. `hit` is None for an anchor."""

    session: str
    passage: Passage
    hit: Hit | None = None


class RecallSection(Section[Excerpt]):
    def __init__(
        self,
        session: str,
        remove_window_overlap: Callable[[Passage], Passage | None],
        estimator: TokenCostEstimator,
        labels: LabelFormatter,
    ) -> None:
        super().__init__((), estimator, labels)
        self._session = session
        self._remove_window_overlap = remove_window_overlap
        self._superseding_excerpt: Excerpt | None = None
        self._find_updates: UpdateFinder = lambda _seq, _position: ()
        self._label_tokens: dict[str, int] = {}
        # The section is rendered several times while it is filled.
        self._format_header = cache(labels.format_excerpt_header)
        self._wrapper_tokens = self._count_tokens(self._wrap_body("")) + MESSAGE_OVERHEAD_TOKENS + 2
        self.clear_selection()

    def enqueue_anchors(self, anchors: Sequence[Message], max_tokens: int) -> None:
        """Enqueue `anchors`, newest first, truncating the longest if the total exceeds `max_tokens`."""
        texts = [
            (message, text)
            for message in reversed(anchors)
            if (text := extract_searchable_text(message)).strip()
        ]

        def build_excerpts(length: int) -> list[Excerpt]:
            return [
                Excerpt(self._session, _convert_to_passage(message, truncate_middle(text, length)))
                for message, text in texts
            ]

        def count_tokens(length: int) -> int:
            return self._wrapper_tokens + sum(
                (self.estimate_added_tokens(excerpt) or self._wrapper_tokens) - self._wrapper_tokens
                for excerpt in build_excerpts(length)
            )

        if texts:
            max_length = max(len(text) for _, text in texts)
            self.pending += build_excerpts(
                max_length
                if count_tokens(max_length) <= max_tokens
                else find_max_length(count_tokens, max_tokens, 80) or 80
            )

    def enqueue_hits(self, hits: Sequence[Hit], threshold: float, find_updates: UpdateFinder) -> None:
        """Enqueue the passages of `hits` in priority order, each after its updates."""
        self._find_updates = find_updates
        enqueued_keys: set[tuple[int, int]] = set()
        for excerpt in _rank_excerpts(hits, threshold):
            self._enqueue_after_updates(excerpt, enqueued_keys)
        self.token_limit = self.tokens + compute_evidence_budget(hits, threshold)
        if hits and hits[0].signals.get("is_update"):
            self._superseding_excerpt = next(_rank_excerpts(hits, 0))

    def reduce_to_best_sentence(self, question: str) -> None:
        """Reduce the top pending passage to its most relevant sentence, for when no passage fits."""
        if best := next((excerpt for excerpt in self.pending if excerpt.hit), None):
            passage_sentences = split_sentences(best.passage.text)
            sentence = passage_sentences[rank_by_relevance(passage_sentences, question)[0]]
            if len(passage_sentences) > 1:
                self.pending[self.pending.index(best)] = replace(
                    best, passage=replace(best.passage, text=f"… {sentence.strip()} …")
                )

    def contains_turn(self, session: str, turn: int) -> bool:
        return (session, turn) in self._passages_by_turn

    def contains_text(self, turn: int | None, text: str, session: str | None = None) -> bool:
        """Return whether a selected passage from `turn` of `session` (default: the current one) contains `text`."""
        return any(
            text in " ".join(passage.text.split())
            for passage in self._passages_by_turn.get((session or self._session, turn or 0), {}).values()
        )

    @property
    def hits(self) -> list[Hit]:
        """The hits in chronological order, each restricted to its selected passages."""
        passages_by_hit: dict[int, tuple[Hit, list[Passage]]] = {}
        for run in self._group_adjacent_excerpts():
            for excerpt in run:
                if excerpt.hit:
                    passages_by_hit.setdefault(id(excerpt.hit), (excerpt.hit, []))[1].append(excerpt.passage)
        return [replace(hit, passages=tuple(passages)) for hit, passages in passages_by_hit.values()]

    @property
    def message_ids(self) -> list[str]:
        keys = dict.fromkeys(
            (excerpt.session, excerpt.passage.message_id)
            for run in self._group_adjacent_excerpts()
            for excerpt in run
        )
        return [message_id for _, message_id in keys]

    def clear_selection(self) -> None:
        super().clear_selection()
        self._passages_by_turn: dict[tuple[str, int], dict[int, Passage]] = {}
        self._anchor_turns: set[tuple[str, int]] = set()

    def estimate_added_tokens(self, candidate: Excerpt) -> int | None:
        session, passage = candidate.session, self._get_novel_passage(candidate)
        if passage is None:
            return None
        key = (session, passage.turn)
        if key in self._anchor_turns or passage.position in self._passages_by_turn.get(key, ()):
            return None
        if candidate.hit and self._is_update_missing(passage):
            return _INFINITE_COST  # a superseded statement is misleading without its update
        tokens = self._count_tokens(f"{passage.speaker}: {passage.text}\n") + (
            0 if self.selected else self._wrapper_tokens
        )
        if session not in self._label_tokens:
            self._label_tokens[session] = (
                self._count_tokens(self._labels.format_excerpt_header(session, (10, 11), passage.at)) + 1
            )
        is_adjacent = any((session, passage.turn + offset) in self._passages_by_turn for offset in (-1, 0, 1))
        return tokens + (0 if is_adjacent else self._label_tokens[session])

    def add_candidate(self, candidate: Excerpt) -> None:
        passage = self._get_novel_passage(candidate) or candidate.passage
        super().add_candidate(
            candidate if passage is candidate.passage else replace(candidate, passage=passage)
        )
        self._passages_by_turn.setdefault((candidate.session, passage.turn), {})[passage.position] = passage
        if candidate.hit is None:
            self._anchor_turns.add((candidate.session, passage.turn))

    def render(self) -> str:
        names = {excerpt.passage.speaker for excerpt in self.selected}
        speakers = {name: escape_label_name(name).replace(":", " ") for name in names}
        lines = []
        for run in self._group_adjacent_excerpts():
            first, last = run[0].passage, run[-1].passage
            is_anchor = any(excerpt.hit is None for excerpt in run)
            lines.append(
                self._format_header(run[0].session, (first.turn, last.turn), first.at, is_anchor=is_anchor)
            )
            for _, turn_passages in groupby(
                (excerpt.passage for excerpt in run), lambda passage: passage.turn
            ):
                passages = list(turn_passages)
                speaker = speakers[passages[0].speaker]
                lines.append(f"{speaker}: {escape_dialogue(_join_passages(passages), speakers)}")
        return self._wrap_body("\n".join(lines))

    def _enqueue_after_updates(self, excerpt: Excerpt, enqueued_keys: set[tuple[int, int]]) -> None:
        if (key := (excerpt.passage.seq, excerpt.passage.position)) not in enqueued_keys:
            enqueued_keys.add(key)
            for update in self._find_updates(*key):  # another statement in an update can be outdated too
                self._enqueue_after_updates(update, enqueued_keys)
            self.pending.append(excerpt)

    def _is_update_missing(self, passage: Passage) -> bool:
        if any(
            required.passage.position
            not in self._passages_by_turn.get((required.session, required.passage.turn), ())
            and (required.session, required.passage.turn) not in self._anchor_turns
            and self._get_novel_passage(required) is not None
            for required in self._find_updates(passage.seq, passage.position)
        ):
            return True
        update = self._superseding_excerpt
        if (
            update is None
            or (passage.at, passage.seq) >= (update.passage.at, update.passage.seq)
            or (update.session, update.passage.turn) in self._passages_by_turn
        ):
            return False
        return self._get_novel_passage(update) is not None

    def _wrap_body(self, body: str) -> str:
        return wrap_in_tag("recall", body, self._labels.format_label("recall"))

    def _get_novel_passage(self, excerpt: Excerpt) -> Passage | None:
        return (
            self._remove_window_overlap(excerpt.passage)
            if excerpt.session == self._session
            else excerpt.passage
        )

    def _group_adjacent_excerpts(self) -> list[list[Excerpt]]:
        """Group adjacent excerpts into runs, ordered by turn within a session and by time across sessions."""
        by_session: dict[str, list[list[Excerpt]]] = defaultdict(list)
        for excerpt in sorted(
            self.selected, key=lambda excerpt: (excerpt.passage.turn, excerpt.passage.position)
        ):
            runs = by_session[excerpt.session]
            last = runs[-1][-1].passage if runs else None
            if (
                last
                and excerpt.passage.turn - last.turn <= 1
                and abs(excerpt.passage.at - last.at) <= _MAX_RUN_GAP
            ):
                runs[-1].append(excerpt)
            else:
                runs.append([excerpt])
        timestamped_runs = [
            (at, run[0].passage.seq, run)
            for runs in by_session.values()
            for at, run in zip(accumulate((run[0].passage.at for run in runs), max), runs, strict=True)
        ]
        return [run for *_, run in sorted(timestamped_runs, key=lambda item: item[:2])]


def _rank_excerpts(hits: Sequence[Hit], threshold: float) -> Iterator[Excerpt]:
    """Yield the passages that reach `threshold`, best first, then the other passages of the top hits."""
    scored = [
        (passage.score, index, hit)
        for hit in hits
        for index, passage in enumerate(hit.passages)
        if not (threshold and passage.score == hit.score and hit.signals.get("is_repeat"))
    ]
    for score, index, hit in sorted(scored, key=lambda item: -item[0]):
        if score >= threshold and (not threshold or score >= _MIN_SCORE_RATIO * hits[0].score):
            yield Excerpt(hit.session or "", hit.passages[index], hit)
            # Include the answer that follows a question.
            if score == hit.score and index + 1 < len(hit.passages) and is_question(hit.passages[index].text):
                yield Excerpt(hit.session or "", hit.passages[index + 1], hit)
    for hit in hits[:_MAX_EXPANDED_HITS]:
        if hit.score >= _EXPANSION_SCORE_RATIO * hits[0].score and not hit.signals.get("is_repeat"):
            best = max(range(len(hit.passages)), key=lambda index: hit.passages[index].score)
            for index in sorted(range(len(hit.passages)), key=lambda index: abs(index - best - 0.1)):
                if abs(hit.passages[index].turn - hit.passages[best].turn) <= _MAX_EXPANSION_TURNS:
                    yield Excerpt(hit.session or "", hit.passages[index], hit)


def _convert_to_passage(message: Message, text: str) -> Passage:
    speaker = message.name or message.effective_role
    return Passage(text, 1.0, message.id, speaker, message.seq, message.turn, 0, True, message.at)


def _join_passages(passages: Sequence[Passage]) -> str:
    """Join the passages of one message, with an ellipsis for each gap."""
    text, expected_position = "", 0
    for passage in passages:
        text += passage.text if passage.position == expected_position else f" … {passage.text}"
        expected_position = passage.position + 1
    return text.strip() + ("" if passages[-1].is_last else " …")
