"""The rule types of the date grammar, and the search for their matches."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date

from memory_engine.text.patterns import compile_lazily
from memory_engine.text.periods import DateRange

Match = re.Match[str]
# A resolver returns a phrase's candidate ranges in order: one for "May 2023", several for "May".
Resolver = Callable[[Match, date], list[DateRange]]
Adjuster = Callable[[Match, DateRange], DateRange]

# No phrase extends further than this from its cue, which keeps the search linear.
MAX_CUE_DISTANCE = 48


def compile_date_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` case-insensitively. A space matches one to three whitespace characters."""
    return compile_lazily(pattern.replace(" ", r"(?:[\s\xa0\u202f]{1,3})"), re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, eq=False)
class Rule:
    pattern: re.Pattern[str]
    resolve: Resolver


@dataclass
class Grammar:
    """The date rules of one language. Patterns that end in `$` match the text before a phrase."""

    ambiguous: re.Pattern[str]  # valid only when introduced, modified or in a range
    introducer: re.Pattern[str]
    exclusion: re.Pattern[str]  # such as "every", which marks a recurrence
    list_separator: re.Pattern[str]  # propagates an introducer or exclusion to the next phrase
    range_separator: re.Pattern[str]
    range_prefix: re.Pattern[str]  # turns a list of two into a range
    rules: dict[str, list[Rule]] = field(default_factory=lambda: defaultdict(list))
    prefixes: list[tuple[re.Pattern[str], Adjuster]] = field(default_factory=list)
    suffixes: list[tuple[re.Pattern[str], Adjuster]] = field(default_factory=list)

    def register_rule(self, cues: str, pattern: str) -> Callable[[Resolver], Resolver]:
        """Return a decorator that registers a resolver for `pattern`.

        Every match must contain one of `cues`, which are lowercase strings joined by "|".
        """

        def register(resolve: Resolver) -> Resolver:
            rule = Rule(compile_date_pattern(pattern), resolve)
            for cue in cues.split("|"):
                self.rules[cue].append(rule)
            return resolve

        return register

    def register_modifier(self, pattern: str) -> Callable[[Adjuster], Adjuster]:
        """Return a decorator that registers a prefix (if `pattern` ends in `$`) or suffix modifier."""

        def register(adjust: Adjuster) -> Adjuster:
            (self.prefixes if pattern.endswith("$") else self.suffixes).append(
                (compile_date_pattern(pattern), adjust)
            )
            return adjust

        return register

    def find_matches(self, text: str) -> Iterator[tuple[Match, Resolver]]:
        """Yield every match of every rule. Patterns run only near their cues, as substring search is faster."""
        lowercased = text.replace("İ", "I").lower()  # the only letter that lower() lengthens
        cue_offsets: dict[Rule, list[int]] = defaultdict(list)
        for cue in [cue for cue in self.rules if cue in lowercased]:
            offsets = [match.start() for match in re.finditer(re.escape(cue), lowercased)]
            for rule in self.rules[cue]:
                cue_offsets[rule] += offsets
        for rule, offsets in cue_offsets.items():
            for start, end in _merge_search_windows(sorted(offsets)):
                yield from ((match, rule.resolve) for match in rule.pattern.finditer(text, start, end))


def _merge_search_windows(cue_offsets: list[int]) -> Iterator[tuple[int, int]]:
    start = last = cue_offsets[0]
    for offset in cue_offsets:
        if offset - last > 2 * MAX_CUE_DISTANCE:
            yield max(start - MAX_CUE_DISTANCE, 0), last + MAX_CUE_DISTANCE
            start = offset
        last = offset
    yield max(start - MAX_CUE_DISTANCE, 0), last + MAX_CUE_DISTANCE
