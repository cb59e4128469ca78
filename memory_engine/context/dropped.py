"""Diagnostics: the items omitted from a prompt, each with its reason."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memory_engine.context.allocation import BudgetAllocator
from memory_engine.context.sections.window import Window
from memory_engine.context.state import SessionState
from memory_engine.context.steps import Step
from memory_engine.core.policy import Policy
from memory_engine.core.results import Hit, Hits


@dataclass(frozen=True, slots=True)
class DroppedItem:
    """An omitted item. `what` identifies it without its text, so it is safe to log.

    For a search hit, `session`, `document` and `turns` are those of the `Hit`.
    """

    block: str
    what: str
    why: str
    score: float | None = None
    session: str | None = None
    document: str | None = None
    turns: tuple[int, int] | None = None

    @classmethod
    def from_hit(cls, hit: Hit, reason: str) -> DroppedItem:
        return cls("recall", describe_hit(hit), reason, hit.score, hit.session, hit.document, hit.turns)


def describe_hit(hit: Hit) -> str:
    if hit.document is not None:
        return f"document {hit.document!r}"
    return f"session {hit.session!r} turns {hit.turns[0]}-{hit.turns[1]}"


def list_dropped_hits(
    hits: Hits, allocator: BudgetAllocator, session: str, policy: Policy
) -> Iterator[DroppedItem]:
    """Yield the search hits that the prompt does not include."""
    included_hit_ids = {id(excerpt.hit) for excerpt in allocator.recall.selected} | {
        id(item.hit) for item in allocator.documents.selected
    }
    for rank, hit in enumerate(hits):
        if id(hit) in included_hit_ids:
            continue
        if rank >= policy.max_hits:
            reason = "past max_hits"
        elif hit.session == session and hit.turns[1] in allocator.window.complete_turns:
            reason = "in the window"
        else:
            reason = "over budget"
        yield DroppedItem.from_hit(hit, reason)
    for hit in hits.below_threshold:
        yield DroppedItem.from_hit(hit, f"below the threshold of {policy.threshold}")


def list_dropped_section_items(allocator: BudgetAllocator) -> Iterator[DroppedItem]:
    """Yield the anchors, summary items and documents that were omitted or truncated."""
    for excerpt in allocator.recall.pending:
        if excerpt.hit is None and excerpt.passage.turn not in allocator.window.complete_turns:
            yield DroppedItem("recall", f"the anchor at turn {excerpt.passage.turn}", "over budget")
    if dropped_count := len(allocator.profile.pending):
        yield DroppedItem("profile", f"{dropped_count} entries", "over budget")
    if allocator.summary.pending:
        yield DroppedItem("summary", "the lesser facts and summary lines", "over budget")
    if dropped_count := len(allocator.live.pending):
        description = f"{dropped_count} of {dropped_count + len(allocator.live.selected)} items"
        yield DroppedItem("live", description, "least relevant, and over budget")
    for name, section in (("documents", allocator.documents), ("live", allocator.live)):
        if section.is_truncated and section.selected:
            yield DroppedItem(name, f"part of [{section.first_number}]", "too long, so shortened")


def list_dropped_turns(
    window: Window, rounds: Sequence[Sequence[Step]], state: SessionState, mode: str
) -> Iterator[DroppedItem]:
    """Yield the turns that the window omits or truncates."""
    reason = "the mode is stateless" if mode == "stateless" else "past the window's limit"
    steps = window.steps
    first_turn = steps[0].turn if steps else rounds[-1][-1].messages[-1].turn + 1 if rounds else 0
    if rounds and (first_turn > rounds[0][0].turn or not state.is_complete):
        yield DroppedItem("window", f"turns 1-{first_turn - 1}", reason)
    if window.latest_steps and (skipped_count := len(rounds[-1]) - len(window.latest_steps)):
        yield DroppedItem("window", f"{skipped_count} steps of the latest round", reason)
    for step in steps:
        if step.is_truncated:
            yield DroppedItem("window", f"part of turn {step.turn}", "too long, so shortened")
