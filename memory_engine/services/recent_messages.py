"""Reading the most recent messages of a session, up to a token budget."""

from collections.abc import Iterable, Sequence

from memory_engine.context.state import SessionState
from memory_engine.context.steps import MESSAGE_OVERHEAD_TOKENS, Step, group_into_rounds
from memory_engine.core.content_parts import MediaPart, Part, ToolCallPart, ToolResultPart
from memory_engine.core.messages import Message
from memory_engine.core.policy import Policy
from memory_engine.storage.entries import MAX_TURN, Transcript

_FIRST_PAGE_SIZE = 32


def read_recent_messages(
    transcript: Transcript, policy: Policy, *, after_turn: int = 0, through_turn: int = MAX_TURN
) -> tuple[list[Message], bool]:
    """Return enough of the latest messages to exceed the budget, and whether they are all there are."""
    messages: list[Message] = []
    page_size = _FIRST_PAGE_SIZE
    while True:
        last_turn = messages[0].turn - 1 if messages else through_turn
        page = transcript.list_newest(page_size, after_turn=after_turn, max_turn=last_turn)
        messages[:0] = page
        if len(page) < page_size or _find_start_index(messages, policy):
            return messages, len(page) < page_size
        page_size *= 2


def read_message_state(
    previous: SessionState | None, transcript: Transcript, session: str, policy: Policy
) -> SessionState:
    """Return a state with the recent messages, rounds and anchors, reading only what follows `previous`."""
    new_messages, has_all = read_recent_messages(
        transcript, policy, after_turn=previous.last_turn if previous else 0
    )
    if previous and has_all:
        messages, is_complete = [*previous.recent_messages, *new_messages], previous.is_complete
        cached_rounds = previous.rounds[:-1]
        system = next((message for message in reversed(new_messages) if message.is_system), previous.system)
        new_anchors = (message for message in new_messages if message.anchor and not message.is_system)
        anchors = [*previous.anchors, *new_anchors]
    else:
        messages, is_complete, cached_rounds = new_messages, has_all and not previous, ()
        system = next(iter(transcript.list_latest_by_role("system", 1)), None)
        anchors = transcript.list_anchors(policy.max_anchors)
    start_index = _find_start_index(messages, policy)
    recent_messages, is_complete = tuple(messages[start_index:]), is_complete and not start_index
    rounds = _build_rounds(recent_messages, cached_rounds)
    if not is_complete and rounds and not rounds[0][0].starts_round:
        if len(rounds) > 1:
            del rounds[0]
        else:  # a tool loop fills the budget, so the user message that began the round was not read
            rounds = group_into_rounds([*transcript.list_latest_by_role("user", 1), *recent_messages])
    latest_anchors = tuple(anchors[max(0, len(anchors) - policy.max_anchors) :])
    if is_complete or policy.layout != "cache":
        earlier_tokens = 0
    elif previous and has_all:
        trimmed_tokens = sum(message.tokens + MESSAGE_OVERHEAD_TOKENS for message in messages[:start_index])
        earlier_tokens = previous.earlier_tokens + trimmed_tokens
    else:
        earlier_tokens = transcript.count_tokens_before(recent_messages[0].turn, MESSAGE_OVERHEAD_TOKENS)
    return SessionState(
        session, recent_messages, tuple(rounds), is_complete, earlier_tokens, system, latest_anchors
    )


def _find_start_index(messages: list[Message], policy: Policy) -> int:
    """Return the largest `start_index` for which `messages[start_index:]` exceeds the budget, or 0."""
    token_budget = policy.token_budget
    # During a tool loop, the prompt also needs the history that fitted before the loop began.
    is_in_loop = bool(messages) and any(
        isinstance(part, ToolCallPart | ToolResultPart) for part in messages[-1].parts
    )
    remaining_tokens = token_budget * (2 if is_in_loop else 1)
    for index in range(len(messages) - 1, 0, -1):
        message = messages[index]
        if not message.is_system:
            token_count = message.tokens + policy.media_tokens * _count_media(message.parts)
            # An oversized message is truncated in the prompt, so it counts as a fraction of the budget.
            remaining_tokens -= token_count if token_count < token_budget // 2 else token_budget // 16
            remaining_tokens -= MESSAGE_OVERHEAD_TOKENS
        if remaining_tokens < 0 and message.effective_role in ("user", "assistant"):
            return index
    return 0


def _count_media(parts: Iterable[Part]) -> int:
    return sum(
        _count_media(part.parts)
        if isinstance(part, ToolResultPart)
        else isinstance(part, MediaPart) and part.kind != "attachment"
        for part in parts
    )


def _build_rounds(messages: Sequence[Message], cached_rounds: Sequence[list[Step]]) -> list[list[Step]]:
    """Group `messages` into rounds, reusing `cached_rounds` and the token counts cached in them."""
    rounds = [steps for steps in cached_rounds if steps[0].turn >= messages[0].turn]
    last_turn = max(message.turn for step in rounds[-1] for message in step.messages) if rounds else 0
    return rounds + group_into_rounds(message for message in messages if message.turn > last_turn)
