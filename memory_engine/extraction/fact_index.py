"""A deduplicated index of a session's facts, which keeps prompt cost independent of the fact count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from memory_engine.core.results import PERSONAL_KEY_PREFIX, Fact
from memory_engine.extraction.value_comparison import is_same_value
from memory_engine.text.markup import format_inline
from memory_engine.text.terms import extract_weighted_terms

MAX_FACTS = 2000  # older facts remain retrievable through recall

_MAX_KEYS_PER_TERM = 8
_EXPLICIT_PRIORITY = 10.0
_KIND_PRIORITY = {"date": 2.8, "quantity": 2.0, "address": 2.8}
_DEFAULT_PRIORITY = 3.6
_SPEAKER_BONUS = {"assistant": 0.0, "tool": -1.2}
_USER_BONUS = 0.2
_NON_USER_SPEAKERS = ("assistant", "tool")
_KIND_KEYWORDS = {
    "id": "id number code reference order booking reservation 订单 单号 编号 预订",
    "amount": "price cost amount pay refund money 价格 多少钱 金额 费用",
    "phone": "phone number call 电话 手机",
    "email": "email mail 邮箱",
    "address": "address live ship 地址",
    "date": "date deadline day time 日期 时间 截止",
    "name": "name 名字 叫",
    "rating": "rating 评分",
}
_KIND_TERMS = {kind: frozenset(extract_weighted_terms(words)) for kind, words in _KIND_KEYWORDS.items()}

_Key = tuple[str, str, str]


@dataclass(frozen=True, eq=False)
class IndexedFact:
    """A fact with cached values that each prompt needs."""

    fact: Fact

    @cached_property
    def turn(self) -> int:
        """The source turn, or 0 for a fact added by the application."""
        return self.fact.turn or 0

    @cached_property
    def priority(self) -> float:
        """The priority before relevance and recency, on the scale of `SummaryLine.weight`."""
        if not self.turn:
            return _EXPLICIT_PRIORITY
        return _KIND_PRIORITY.get(self.fact.kind, _DEFAULT_PRIORITY) + _SPEAKER_BONUS.get(
            self.fact.speaker, _USER_BONUS
        )

    @cached_property
    def line_key(self) -> object:
        """The key of the rendered line: facts are grouped by subject, or by turn if they have none."""
        return ("of", self.fact.subject or self.turn) if self.turn else ("stated", self.fact.id)

    @cached_property
    def text(self) -> str:
        return format_inline(self.fact.words.replace("**", "") if self.turn else self.fact.words, 2000)

    @cached_property
    def terms(self) -> frozenset[str]:
        fact_terms = extract_weighted_terms(f"{self.fact.subject} {self.fact.words}")
        return _KIND_TERMS.get(self.fact.kind, frozenset()).union(fact_terms)


@dataclass(frozen=True)
class FactIndex:
    """An immutable index of facts by value and by search term."""

    _entries: dict[_Key, IndexedFact] = field(default_factory=dict)  # oldest first
    _keys_by_term: dict[str, tuple[_Key, ...]] = field(default_factory=dict)
    _latest_values: dict[str, str] = field(default_factory=dict)  # by attribute key
    _changed_attributes: set[str] = field(default_factory=set)
    _attribute_values: set[tuple[str, str]] = field(default_factory=set)  # (kind, value) of facts with a key
    latest_personal_facts: dict[str, Fact] = field(default_factory=dict)  # by attribute key

    def copy_with_facts(self, facts: Iterable[Fact]) -> FactIndex:
        """Return a copy that also contains `facts`, which must be newer than the indexed facts."""
        if not (new_facts := list(facts)):
            return self
        if len(self._entries) > 2 * MAX_FACTS:
            return FactIndex().copy_with_facts(
                [*(entry.fact for entry in self._entries.values()), *new_facts][-MAX_FACTS:]
            )
        index = FactIndex(
            self._entries.copy(),
            self._keys_by_term.copy(),
            self._latest_values.copy(),
            self._changed_attributes.copy(),
            self._attribute_values.copy(),
            self.latest_personal_facts.copy(),
        )
        for fact in new_facts:
            index._add_fact(fact)
        return index

    def copy_with_updates(self, facts: Iterable[Fact]) -> FactIndex:
        """Return an index in which the newer of `facts` supersede personal attributes, without being listed."""
        latest = dict(self.latest_personal_facts)
        for fact in facts:
            if fact.attribute_key in latest and fact.at > latest[fact.attribute_key].at:
                latest[fact.attribute_key] = fact
        values = {
            key: fact.value
            for key, fact in latest.items()
            if not is_same_value(fact.value, self._latest_values[key])
        }
        if not values:
            return self
        return replace(
            self,
            _latest_values=self._latest_values | values,
            _changed_attributes={*self._changed_attributes, *values},
        )

    @property
    def fact_count(self) -> int:
        return len(self._entries)

    def list_facts(self) -> list[Fact]:
        return [self.mark_if_outdated(entry.fact) for entry in self._entries.values()]

    def iter_newest_first(self) -> Iterator[IndexedFact]:
        return reversed(self._entries.values())

    def find_latest_by_terms(self, terms: Iterable[str]) -> list[IndexedFact]:
        return [self._entries[key] for term in terms for key in self._keys_by_term.get(term, ())]

    def has_changed(self, fact: Fact) -> bool:
        """Return whether the attribute of `fact` has had more than one value."""
        return fact.attribute_key in self._changed_attributes

    def is_outdated(self, fact: Fact) -> bool:
        return self.has_changed(fact) and not is_same_value(
            self._latest_values[fact.attribute_key], fact.value
        )

    def mark_if_outdated(self, fact: Fact) -> Fact:
        return replace(fact, current=False) if self.is_outdated(fact) else fact

    @cached_property
    def changed_values(self) -> dict[int | None, list[str]]:
        """The values of the attributes that have changed, by turn."""
        values: dict[int | None, list[str]] = {}
        for entry in self._entries.values() if self._changed_attributes else ():
            if entry.fact.attribute_key in self._changed_attributes:
                values.setdefault(entry.turn, []).append(entry.fact.value)
        return values

    def _add_fact(self, fact: Fact) -> None:
        key = (fact.subject, fact.value, "" if fact.kind == "id" else fact.attribute_key)
        if fact.attribute_key:
            if not is_same_value(self._latest_values.get(fact.attribute_key, fact.value), fact.value):
                self._changed_attributes.add(fact.attribute_key)
            self._latest_values[fact.attribute_key] = fact.value
            self._attribute_values.add((fact.kind, fact.value))
            if fact.attribute_key.startswith(PERSONAL_KEY_PREFIX):
                self.latest_personal_facts[fact.attribute_key] = fact
        elif (
            (fact.kind, fact.value) in self._attribute_values
            and not fact.subject
            and (fact.speaker in _NON_USER_SPEAKERS or fact.kind not in ("amount", "date"))
        ):
            return  # a repetition without a key would remain current after the attribute changes
        # A value stays attributed to the user when the assistant or a tool repeats it.
        existing = self._entries.get(key)
        if (
            existing
            and fact.speaker in _NON_USER_SPEAKERS
            and existing.fact.speaker not in _NON_USER_SPEAKERS
        ):
            return
        self._entries.pop(key, None)
        self._entries[key] = entry = IndexedFact(fact)
        for term in entry.terms:
            if key not in (keys := self._keys_by_term.get(term, ())):
                self._keys_by_term[term] = (*keys, key)[-_MAX_KEYS_PER_TERM:]
