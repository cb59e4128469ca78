"""The section for the user's profile: dated quotations, oldest first."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, filterfalse, islice, takewhile
from weakref import WeakKeyDictionary

from memory_engine.context.sections.section import Section
from memory_engine.context.steps import MESSAGE_OVERHEAD_TOKENS, TokenCostEstimator
from memory_engine.core.results import ProfileEntry
from memory_engine.extraction.profile.ranking import RankedProfile
from memory_engine.extraction.profile.statement import Statement
from memory_engine.text.markup import LabelFormatter, escape_label_name, format_inline, wrap_in_tag
from memory_engine.text.terms import is_chinese

_CORE_FRACTION = 0.6  # of the section's tokens
_ORDINARY_FRACTION = 0.3  # for the relevant statements, unless the query asks for advice or an overview
_MAX_RELEVANT_STATEMENTS = 20
_RESERVED_RELEVANT_STATEMENTS = 4
_RECALL_DISPLACEMENT = 0.25
_MAX_LINE_CHARS = 600

# An entry is freed with its statement, which the profile cache drops on erasure.
_line_cache: WeakKeyDictionary[Statement, tuple[object, str]] = WeakKeyDictionary()


class ProfileSection(Section[Statement]):
    """Selects the core statements, then the relevant ones. Each candidate brings its updates along.

    Args:
        max_tokens: The section's share of the budget.
        is_in_prompt: Whether another part of the prompt contains a statement.
        is_in_window: If given, the core statements outside the window are rendered separately, as `core_text`.
            That text depends on neither the query nor the latest turns, so that a provider can cache it.

    Attributes:
        core_text: The block of core statements, or "" without `is_in_window`.
        relevant_text: The block of all other selected statements.
    """

    def __init__(
        self,
        profile: RankedProfile,
        max_tokens: int,
        is_in_prompt: Callable[[Statement], bool],
        estimator: TokenCostEstimator,
        labels: LabelFormatter,
        *,
        is_in_window: Callable[[Statement], bool] | None = None,
    ) -> None:
        super().__init__((), estimator, labels)
        self.max_tokens = max_tokens
        self.core_text = self.relevant_text = ""
        self._profile, self._view, self._is_in_prompt = profile, profile.view, is_in_prompt
        self._line_tokens: dict[Statement, int] = {}
        self._is_in_window = is_in_window
        self._core = self._select_core(self._exclude_window(self._view.core))
        self._stable_statements = set(
            self._exclude_window(self._list_with_updates(self._core)) if is_in_window else ()
        )
        self._block_tokens = self._count_block_tokens(labels) if self._view.statements else 0
        self.clear_selection()

    @property
    def entries(self) -> list[ProfileEntry]:
        """The entries in the section, oldest first."""
        return [self._view.get_entry(statement) for statement in _sort_statements(self._included)]

    def estimate_tokens(self) -> int:
        """Return the tokens to reserve for the core and the best relevant statements."""
        relevant_count = None if self._profile.is_overview else _RESERVED_RELEVANT_STATEMENTS
        statements = self._list_with_updates([*self._core, *self._list_relevant()[:relevant_count]])
        tokens = sum(self._count_line_tokens(item) for item in statements if not self._is_duplicate(item))
        return (
            min(self.max_tokens, tokens + self._block_tokens * (1 + bool(self._stable_statements)))
            if tokens
            else 0
        )

    def compute_token_limit(self, reserved_tokens: int, recall_tokens: int) -> int:
        """Return the tokens to fill. The more that recall found, the fewer weakly relevant statements help."""
        return max(reserved_tokens, self.max_tokens - int(_RECALL_DISPLACEMENT * recall_tokens))

    def enqueue_candidates(self, quoted_seqs: Iterable[int]) -> None:
        """Enqueue the core statements, the updates of what the prompt already contains, then the relevant ones.

        `quoted_seqs` identifies the messages of which the prompt may contain a part.
        """
        outdated = (item for seq in quoted_seqs for item in self._view.outdated_by_seq.get(seq, ()))
        updates = [
            update
            for statement in filter(self._is_in_prompt, outdated)
            for update in self._view.list_updates(statement)
        ]
        self.pending = list(dict.fromkeys([*self._core, *updates, *self._list_relevant()]))

    def remove_duplicates(self) -> None:
        """Deselect the statements that another part of the prompt has come to contain."""
        if any(map(self._is_duplicate, self._included)):
            self.recompute_selection()

    def clear_selection(self) -> None:
        super().clear_selection()
        self._included: set[Statement] = set()

    def estimate_added_tokens(self, candidate: Statement) -> int | None:
        if not (statements := self._list_added_statements(candidate)):
            return None
        is_stable = candidate in self._stable_statements
        has_block = any((item in self._stable_statements) == is_stable for item in self._included)
        return sum(map(self._count_line_tokens, statements)) + (0 if has_block else self._block_tokens)

    def add_candidate(self, candidate: Statement) -> None:
        super().add_candidate(candidate)
        self._included.update(self._list_added_statements(candidate))

    def render(self) -> str:
        return "\n".join(filter(None, (self.core_text, self.relevant_text)))

    def _update_rendering(self) -> None:
        core = self._included & self._stable_statements
        self.core_text = self._render_block(core, self._select_core_labels(core))
        self.relevant_text = self._render_block(self._included - core, self._labels)
        super()._update_rendering()
        if self.core_text and self.relevant_text:  # two messages
            self.tokens += MESSAGE_OVERHEAD_TOKENS + 1

    def _select_core(self, candidates: Sequence[Statement]) -> list[Statement]:
        """Return the most important core statements that fit in their part of the section."""
        core: list[Statement] = []
        if candidates:
            tokens = self._count_block_tokens(self._select_core_labels(candidates[:1]))
            for statement in candidates:
                group = self._exclude_window(self._list_with_updates([statement]))
                tokens += sum(map(self._count_line_tokens, group))
                if tokens > self.max_tokens * (_CORE_FRACTION if core else 1):
                    break
                core.append(statement)
        return core

    def _exclude_window(self, statements: Sequence[Statement]) -> list[Statement]:
        return list(filterfalse(self._is_in_window, statements) if self._is_in_window else statements)

    def _select_core_labels(self, statements: Iterable[Statement]) -> LabelFormatter:
        """Return labels in the language of `statements`, because that of the query can change."""
        text = " ".join(statement.entry.text for statement in _sort_statements(statements))
        return LabelFormatter(is_chinese(text), self._labels.now)

    def _list_relevant(self) -> list[Statement]:
        core = set(self._core)
        statements = (
            item for item in self._profile.ranked if item not in core and not self._is_duplicate(item)
        )
        if self._profile.is_overview:
            return list(statements)
        best = list(islice(statements, _MAX_RELEVANT_STATEMENTS))
        if self._profile.is_primary:
            return best
        # Recall answers an ordinary question, so lower-ranked statements would only pad the prompt.
        totals = accumulate(map(self._count_line_tokens, best))
        line_count = sum(
            1 for _ in takewhile(lambda total: total <= self.max_tokens * _ORDINARY_FRACTION, totals)
        )
        return best[:line_count] + [item for item in best[line_count:] if item.is_core]

    def _list_with_updates(self, statements: Sequence[Statement]) -> list[Statement]:
        list_updates = self._view.list_updates
        return list({item: None for first in statements for item in (first, *list_updates(first))})

    def _list_added_statements(self, candidate: Statement) -> list[Statement]:
        updates = self._view.list_updates(candidate)
        if self._view.is_superseded(candidate) and updates and all(map(self._is_duplicate, updates)):
            return []  # its successor is in another section, so it would appear alone in this one
        statements = self._list_with_updates([candidate])
        return [item for item in statements if item not in self._included and not self._is_duplicate(item)]

    def _is_duplicate(self, statement: Statement) -> bool:
        return statement not in self._stable_statements and self._is_in_prompt(statement)

    def _count_line_tokens(self, statement: Statement) -> int:
        if statement not in self._line_tokens:
            line = self._render_line(statement, self._labels)
            self._line_tokens[statement] = self._count_tokens(f"{line}\n")
        return self._line_tokens[statement]

    def _count_block_tokens(self, labels: LabelFormatter) -> int:
        return (
            self._count_tokens(wrap_in_tag("profile", "", labels.format_label("profile")))
            + MESSAGE_OVERHEAD_TOKENS
            + 1
        )

    def _render_block(self, statements: Iterable[Statement], labels: LabelFormatter) -> str:
        lines = [self._render_line(statement, labels) for statement in _sort_statements(statements)]
        return wrap_in_tag("profile", "\n".join(lines), labels.format_label("profile")) if lines else ""

    def _render_line(self, statement: Statement, labels: LabelFormatter) -> str:
        """Return the line of `statement`, reusing the latest one that was formatted with the same labels."""
        is_superseded = self._view.is_superseded(statement)
        key = (labels.now.tzinfo, labels.is_chinese, is_superseded)
        cached = _line_cache.get(statement)
        if cached is None or cached[0] != key:
            cached = _line_cache[statement] = key, _format_line(statement.entry, labels, is_superseded)
        return cached[1]


def _format_line(entry: ProfileEntry, labels: LabelFormatter, is_superseded: bool) -> str:
    """Return one line. All labels precede the user's text, so that it cannot forge one."""
    parts = [entry.at.astimezone(labels.now.tzinfo).date().isoformat()]
    if entry.speaker:
        parts.append(escape_label_name(entry.speaker).replace(":", " "))
    if is_superseded:
        parts.append(f"[{labels.format_label('earlier')}]")
    return f"{' '.join(parts)}: {format_inline(entry.text, _MAX_LINE_CHARS)}"


def _sort_statements(statements: Iterable[Statement]) -> list[Statement]:
    return sorted(statements, key=lambda statement: statement.sort_key)
