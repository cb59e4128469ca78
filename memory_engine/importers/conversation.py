"""The format-independent representation of an imported conversation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from memory_engine import InputError


class SourceMessage(NamedTuple):
    """A message for `Session.add`, with its location in the source file."""

    location: str
    message: dict[str, Any]


@dataclass(frozen=True, slots=True)
class EditTree:
    """The branches of a conversation whose messages can be edited or regenerated."""

    active_ids: Sequence[str]
    """The node ids of the active branch, from the root."""
    abandoned_ids: frozenset[str]
    """The ids of the messages on other branches."""
    gap_ids: frozenset[str]
    """The ids of the nodes whose parent is missing from the file, and was inferred."""

    @property
    def verified_ids(self) -> Sequence[str]:
        """The part of the active branch after its last gap."""
        gap_indices = (index for index, node_id in enumerate(self.active_ids) if node_id in self.gap_ids)
        return self.active_ids[max(gap_indices, default=0) :]


@dataclass(frozen=True, slots=True)
class Conversation:
    location: str
    name: str | None
    entries: list[SourceMessage]
    tree: EditTree | None = None
    """None if the format has no branches."""


def describe_gap(node_id: str, parent_id: str | None) -> str:
    """Return the problem to report for the node `node_id`, whose parent is not in the file."""
    return f"the message {parent_id!r}, which precedes {node_id!r}, is missing from the file."


def get_path_from_root(leaf: str, parents: Mapping[str, str | None]) -> list[str]:
    """Return the node ids from the root to `leaf`, or raise `InputError` on a cycle."""
    path: dict[str, None] = {}
    node: str | None = leaf
    while node is not None and node in parents:
        if node in path:
            raise InputError(f"the message {node!r} is its own ancestor.")
        path[node] = None
        node = parents[node]
    return list(reversed(path))


def find_newest_branch(parents: Mapping[str, str | None], times: Mapping[str, float]) -> list[str]:
    """Return the path to the newest leaf. On a tie, the last leaf in the file is used."""
    parent_ids = set(parents.values())
    leaves = [node for node in parents if node not in parent_ids] or list(parents)
    return get_path_from_root(max(reversed(leaves), key=times.__getitem__), parents) if leaves else []


def build_tool_call(call_id: str, name: object, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
