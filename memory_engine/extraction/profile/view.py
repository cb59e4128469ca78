"""Resolution of links into a profile: repeats are merged, and outdated statements get their updates."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from memory_engine.core.results import ProfileEntry
from memory_engine.extraction.classifier import LABELS, Matrix
from memory_engine.extraction.profile.statement import MIN_UPDATE_PROBABILITY, Link, Statement

_MIN_SUPERSEDE_PROBABILITY = 0.6
_MIN_SUPERSEDE_RULE_PROBABILITY = 0.8  # for instructions and constraints, where a wrong link costs most
_MIN_SUCCESSOR_PROBABILITY = 0.45
_MIN_SUBSET_REPEAT_PROBABILITY = 0.4
_MIN_REPEAT_PROBABILITY = 0.9
_MAX_DIRECT_UPDATES = 2
_MAX_UPDATES = 3

_CORE_WEIGHT_BY_LABEL = {
    "instruction": 1.0,
    "constraint": 1.0,
    "attribute:name": 1.0,
    "attribute:home": 0.95,
    "attribute:work": 0.95,
    "attribute:family": 0.9,
    "attribute:age": 0.85,
}
_RULE_DECAY = 0.97
_ATTRIBUTE_DECAY = 0.8
_NON_CORE_WEIGHT = 0.7
_SUPERSEDED_PENALTY = 1.0
_BONUS_BY_LABEL = {"instruction": 2.0, "constraint": 1.0, "attribute:home": 0.5, "attribute:work": 0.5}
_BONUSES = np.array([_BONUS_BY_LABEL.get(label, 0) for label in LABELS], np.float32)


class ProfileView:
    """The profile that results from the statements at `rows`. Links to other statements are ignored.

    Attributes:
        statements: The statements in chronological order, without those merged into a repeat.
        rows: The index of each of `statements` in the sequence that was passed.
    """

    def __init__(self, all_statements: Sequence[Statement], rows: Sequence[int]) -> None:
        rows = sorted(rows, key=lambda row: all_statements[row].sort_key)
        self._visible = [all_statements[row] for row in rows]
        self._merged_into: dict[Statement, Statement] = {}
        self._successors: dict[Statement, Statement] = {}
        self._updates: dict[Statement, list[Statement]] = {}
        self._resolve_links()
        self.rows = np.array([row for row in rows if all_statements[row] not in self._merged_into], np.intp)
        self.statements = [statement for statement in self._visible if statement not in self._merged_into]

    def get_entry(self, statement: Statement) -> ProfileEntry:
        """Return the public form of `statement`."""
        if (successor := self._successors.get(statement)) is None:
            return statement.entry
        return replace(statement.entry, superseded_by=self._get_representative(successor).entry.id)

    def is_superseded(self, statement: Statement) -> bool:
        return statement in self._successors

    def list_updates(self, statement: Statement) -> list[Statement]:
        """Return the latest statements that replace or may replace `statement`, directly or not."""
        return self._updates.get(statement, [])

    def list_occurrences(self, entry_id: str) -> list[Statement]:
        """Return the statement with `entry_id` and its repeats, or an empty list if there is none."""
        targets = {self._get_representative(item) for item in self._visible if item.entry.id == entry_id}
        return [item for item in self._visible if self._get_representative(item) in targets]

    @cached_property
    def outdated_by_seq(self) -> dict[int, list[Statement]]:
        """The statements that have updates, by the `seq` of their message."""
        statements = defaultdict(list)
        for statement in self._updates:
            statements[statement.seq].append(statement)
        return dict(statements)

    @cached_property
    def by_importance(self) -> list[Statement]:
        """The current statements, ordered so that every prefix covers many labels."""
        rank_by_label, priorities = Counter[str](), {}
        current = [statement for statement in reversed(self.statements) if statement not in self._successors]
        # Rounding lets recency decide between statements of similar probability.
        for statement in sorted(current, key=lambda item: -round(item.probability, 1)):
            label = statement.label
            decay = _RULE_DECAY if _is_rule(statement) else _ATTRIBUTE_DECAY
            weight = _CORE_WEIGHT_BY_LABEL.get(label, _NON_CORE_WEIGHT)
            priorities[statement] = weight * statement.probability * decay ** rank_by_label[label]
            rank_by_label[label] += 1
        return sorted(priorities, key=priorities.__getitem__, reverse=True)

    @cached_property
    def core(self) -> list[Statement]:
        """The instructions, constraints and core attributes, most important first."""
        return [statement for statement in self.by_importance if statement.is_core]

    @cached_property
    def log_priors(self) -> Matrix:
        """The part of each statement's ranking score that does not depend on the query."""
        return np.array([self._compute_log_prior(statement) for statement in self.statements], np.float32)

    def _compute_log_prior(self, statement: Statement) -> float:
        if statement in self._successors:
            return math.log(statement.probability) - _SUPERSEDED_PENALTY
        # A statement that narrowly missed the core applies to requests that do not resemble it.
        return math.log(statement.probability) + float(statement.scores @ _BONUSES)

    def _get_representative(self, statement: Statement) -> Statement:
        while statement in self._merged_into:
            statement = self._merged_into[statement]
        return statement

    def _resolve_links(self) -> None:
        rank_by_id = {statement.entry.id: rank for rank, statement in enumerate(self._visible)}
        links_by_rank: dict[int, list[tuple[Statement, Link]]] = defaultdict(list)
        for rank, statement in enumerate(self._visible):
            for other_id, link in statement.links.items():
                if (other_rank := rank_by_id.get(other_id, rank)) != rank:
                    links_by_rank[min(rank, other_rank)].append((self._visible[max(rank, other_rank)], link))
        # Newest first, so that the updates of each later statement are already known.
        for rank in sorted(links_by_rank, reverse=True):
            self._resolve_statement(self._visible[rank], links_by_rank[rank])

    def _resolve_statement(self, statement: Statement, links: Sequence[tuple[Statement, Link]]) -> None:
        repeats = [later for later, link in links if _is_repeated_by(statement, later, link)]
        if repeats:
            self._merged_into[statement] = repeat = max(repeats, key=lambda later: later.sort_key)
            if repeat in self._updates:
                self._updates[statement] = self._updates[repeat]
            return
        updates = sorted(
            ((later, link.replaces) for later, link in links if link.replaces >= MIN_UPDATE_PROBABILITY),
            key=lambda update: -update[1],
        )[:_MAX_DIRECT_UPDATES]
        if not updates:
            return
        threshold = _MIN_SUPERSEDE_RULE_PROBABILITY if _is_rule(statement) else _MIN_SUPERSEDE_PROBABILITY
        if successors := [
            later
            for later, probability in updates
            if probability >= threshold and later.probability >= _MIN_SUCCESSOR_PROBABILITY
        ]:
            self._successors[statement] = min(successors, key=lambda later: later.sort_key)
        latest: list[Statement] = []
        for later in (self._get_representative(later) for later, _ in updates):
            latest += [*([] if later in self._successors else [later]), *self.list_updates(later)]
        self._updates[statement] = list(dict.fromkeys(latest))[:_MAX_UPDATES]


def _is_rule(statement: Statement) -> bool:
    return statement.entry.kind in ("instruction", "constraint")


def _is_repeated_by(earlier: Statement, later: Statement, link: Link) -> bool:
    """Return whether `earlier` can be dropped. A rule is dropped only if `later` has all of its terms."""
    if earlier.terms <= later.terms and (_is_rule(later) or not _is_rule(earlier)):
        return link.repeats >= _MIN_SUBSET_REPEAT_PROBABILITY
    return link.repeats >= _MIN_REPEAT_PROBABILITY and not _is_rule(earlier)
