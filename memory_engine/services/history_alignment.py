"""Alignment of the messages that a client sent with those of a session. It does no I/O.

A message that the client omits before its latest stored one was truncated, and stays in the session. A stored
message after that one was replaced. When the relation is unclear, the client's messages are all appended.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from memory_engine.core.fingerprints import Fingerprint

_MAX_ANCHOR_CANDIDATES = 16  # keeps alignment linear when a message is repeated many times


class StoredMessage(NamedTuple):
    """A message of a session. `value` is None for a deleted message, which matches any message."""

    turn: int
    value: int | None
    role: str
    reply_hash: int | None = None


@dataclass(frozen=True)
class Alignment:
    """The changes that make a session end with the client's messages.

    Attributes:
        indexes: The stored index of each of the client's leading messages. The others are to be appended.
        kept_count: The number of stored messages that stay. Later ones were replaced.
        edited: The client's indexes of the messages that replace their stored version.
    """

    indexes: Sequence[int]
    kept_count: int
    edited: Sequence[int] = ()


def align_messages(
    sent: Sequence[Fingerprint], stored: Sequence[StoredMessage], *, is_finished: bool, is_complete: bool
) -> Alignment:
    """Align `sent` with `stored`.

    Args:
        sent: The client's messages.
        stored: The session's messages.
        is_finished: Whether the last stored message is a reply without tool calls.
        is_complete: Whether the client is known to send its history from the first message.
    """
    prefix_length = _count_forward_matches(sent, stored, 0, 0)
    if prefix_length == len(stored):
        return Alignment(range(prefix_length), prefix_length)
    if all(message.role == "tool" for message in sent):
        alignment = _align_tool_results(sent, stored, is_finished=is_finished)
    elif len(sent) == 1 and sent[0].role == "user":
        alignment = _align_question(sent[0], stored, is_finished=is_finished)
    else:
        alignment = _align_history(sent, stored, prefix_length, prefers_prefix=is_complete)
    if is_complete and sent and (alignment is None or (len(sent) == 1 and prefix_length)):
        return Alignment(range(prefix_length), prefix_length)
    return alignment or Alignment((), len(stored))


def _align_question(
    question: Fingerprint, stored: Sequence[StoredMessage], *, is_finished: bool
) -> Alignment | None:
    """Match a retry of the last stored question. An answered one is asked anew, unless it is the only one."""
    index = next((index for index in reversed(range(len(stored))) if stored[index].role == "user"), 0)
    is_retry = stored[index].value == question.value and (index == 0 or not is_finished)
    return Alignment([index], index + 1) if is_retry else None


def _align_tool_results(
    sent: Sequence[Fingerprint], stored: Sequence[StoredMessage], *, is_finished: bool
) -> Alignment | None:
    """Match a retry of the last stored results. A reply to them was not received, so it is replaced."""
    end = len(stored) - is_finished
    start = end - len(sent)
    is_retry = start >= 0 and _count_forward_matches(sent, stored, 0, start) == len(sent)
    return Alignment(range(start, end), end) if sent and is_retry else None


def _align_history(
    sent: Sequence[Fingerprint], stored: Sequence[StoredMessage], prefix_length: int, *, prefers_prefix: bool
) -> Alignment | None:
    if (run := _find_latest_run(sent, stored, prefers_prefix=prefers_prefix)) is None:
        return None
    sent_start, stored_start, length = run
    kept_count = stored_start + length
    run_indexes = range(stored_start, kept_count)
    if sent_start == 0:
        # A single shared message is too little evidence to replace more than one round.
        is_weak = length == 1 and sum(message.role == "user" for message in stored[kept_count:]) > 1
        return None if is_weak and stored_start else Alignment(run_indexes, kept_count)
    if indexes := _find_subsequence(sent[:sent_start], stored[:stored_start]):
        return Alignment([*indexes, *run_indexes], kept_count)
    if (offset := stored_start - sent_start) >= 0:
        in_place = Alignment(range(offset, kept_count), kept_count)
        edited = [i for i in range(sent_start) if stored[i + offset].value not in (sent[i].value, None)]
        is_mostly_equal = 2 * len(edited) < sent_start + length
        if all(sent[index].role == stored[index + offset].role for index in edited) and (
            is_mostly_equal or (offset == 0 and (prefix_length or len(edited) == 1))
        ):
            return replace(in_place, edited=edited)
    # A shorter, different middle part is a summary of the stored one, which therefore stays.
    is_summarized = offset > 0 and length > 1
    return Alignment(range(prefix_length), prefix_length) if prefix_length and not is_summarized else None


def _find_latest_run(
    sent: Sequence[Fingerprint], stored: Sequence[StoredMessage], *, prefers_prefix: bool
) -> tuple[int, int, int] | None:
    """Return `(sent_start, stored_start, length)` of the equal run at the client's latest stored message.

    A final question cannot select the run, because the same words may be asked again.
    """
    stored_values = {message.value for message in stored}
    history_length = len(sent) - (sent[-1].role == "user")
    anchor = next((i for i in reversed(range(history_length)) if sent[i].value in stored_values), None)
    if anchor is None:
        return None

    def count_backward_matches(index: int) -> int:
        limit = min(anchor, index) + 1
        mismatches = (
            n for n in range(limit) if stored[index - n].value not in (sent[anchor - n].value, None)
        )
        return next(mismatches, limit)

    occurrences = [index for index, message in enumerate(stored) if message.value == sent[anchor].value]
    candidates = {*occurrences[-_MAX_ANCHOR_CANDIDATES:], *({anchor}.intersection(occurrences))}
    length, _, index = max((count_backward_matches(i), prefers_prefix and i == anchor, i) for i in candidates)
    forward_length = _count_forward_matches(sent, stored, anchor + 1, index + 1)
    return anchor + 1 - length, index + 1 - length, length + forward_length


def _count_forward_matches(
    sent: Sequence[Fingerprint], stored: Sequence[StoredMessage], sent_start: int, stored_start: int
) -> int:
    """Return the length of the equal run at the two indexes. It does not end with a deleted message."""
    length = 0
    for count, (message, other) in enumerate(zip(sent[sent_start:], stored[stored_start:], strict=False), 1):
        if other.value == message.value:
            length = count
        elif other.value is not None:
            break
    return length


def _find_subsequence(sent: Sequence[Fingerprint], stored: Sequence[StoredMessage]) -> list[int] | None:
    """Return the stored index of each message of `sent`, or None if they do not all occur in order."""
    indexes: list[int] = []
    for index, message in enumerate(stored):
        if message.value in (sent[len(indexes)].value, None):
            indexes.append(index)
            if len(indexes) == len(sent):
                return indexes
    return None


def select_session(
    sent: Sequence[Fingerprint], candidates: Sequence[tuple[Sequence[StoredMessage], Alignment]]
) -> int | None:
    """Return the index of the candidate that `sent` belongs to, or None if it is another conversation.

    Conversations can begin alike, for example with the same few-shot examples. So a session loses a question
    only to a client that holds a reply generated in that session, and only if no other session fits as well.
    """
    ranked: list[tuple[int, int, int]] = []
    for index, (stored, alignment) in enumerate(candidates):
        edited = set(alignment.edited)
        matches = [stored[j] for i, j in enumerate(alignment.indexes) if i not in edited and stored[j].value]
        replaced = stored[alignment.kept_count :]
        new_messages = sent[len(alignment.indexes) :]
        has_reply = any(message.reply_hash is not None for message in matches)
        is_lossless = not edited and all(message.role != "user" for message in replaced)
        if is_lossless and not (replaced and new_messages):
            is_match = bool(matches) and (has_reply or alignment.indexes[0] == 0)
        else:
            # A client with replies of its own after the divergence is continuing a parallel branch.
            is_branch = bool(replaced) and any(message.role == "assistant" for message in new_messages)
            is_match = has_reply and len(matches) > 1 and not is_branch
        if is_match:
            ranked.append((len(matches), is_lossless + (is_lossless and not replaced), -index))
    ranked.sort(reverse=True)
    is_ambiguous = len(ranked) > 1 and ranked[0][:2] == ranked[1][:2] and not ranked[0][1]
    return -ranked[0][2] if ranked and not is_ambiguous else None
