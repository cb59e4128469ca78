"""Correction of the typos in a query against the vocabulary of the passages that it searches."""

import re
import string
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

from memory_engine.text.han import convert_taiwan_vocabulary, list_homophones, simplify_characters
from memory_engine.text.lexicon import STOP_CHARACTERS, STOP_WORDS
from memory_engine.text.terms import normalize_text, stem_words

# Returns the number of passages that contain each term.
type FrequencyLookup = Callable[[Sequence[str]], Sequence[int]]

# Part of an id, an address or a contraction is not a word.
_WORD = re.compile(r"(?<![A-Za-z\d@_./'’])[A-Za-z][a-z]{3,23}(?![A-Za-z\d@_/]|\.[a-z]|-\d|['’]t)")
_SENTENCE_START = re.compile(r"(?:\A|[.!?\n])\s*\Z")
_HAN_RUN = re.compile("[\u3400-\u9fff]{2,}")
_MIN_SUBSTITUTION_CHARS = 5
_MAX_QUERY_CHARS = 300  # A longer query has enough correct terms.
_MAX_UNKNOWN_WORDS = 6


def correct_spelling(text: str, get_frequencies: FrequencyLookup) -> str:
    """Return `text` with each misspelled word replaced by a similar one that occurs in the passages."""
    if len(text) > _MAX_QUERY_CHARS:
        return text
    text = _correct_english(text, get_frequencies)
    return (
        text if text.isascii() else _HAN_RUN.sub(lambda run: _correct_chinese(run[0], get_frequencies), text)
    )


def _correct_english(text: str, get_frequencies: FrequencyLookup) -> str:
    matches = [match for match in _WORD.finditer(text) if match[0].lower() not in STOP_WORDS]
    frequencies = get_frequencies(stem_words([match[0].lower() for match in matches]))
    unknown_matches = [match for match, frequency in zip(matches, frequencies, strict=True) if not frequency]
    for match in reversed(unknown_matches[:_MAX_UNKNOWN_WORDS]):
        is_name = match[0].istitle() and not _SENTENCE_START.search(text, 0, match.start())
        if correction := _find_correction(match[0].lower(), get_frequencies, is_name=is_name):
            correction = correction.title() if match[0].istitle() else correction
            text = text[: match.start()] + correction + text[match.end() :]
    return text


def _find_correction(word: str, get_frequencies: FrequencyLookup, *, is_name: bool) -> str | None:
    """Return the most frequent word at one edit from `word`, or None if `word` is correct English."""
    # A lookup in the dictionary is faster than trying the edits, but loading it is slower.
    if load_dictionary.cache_info().currsize and word in load_dictionary():
        return None
    for edits in _generate_edits(word, is_name=is_name):
        frequencies = get_frequencies(stem_words(edits))
        if candidates := [pair for pair in zip(frequencies, edits, strict=True) if pair[0]]:
            dictionary = load_dictionary()
            # Several edits can have one stem, so prefer the one that is a word.
            _, best = max(candidates, key=lambda pair: (pair[0], pair[1] in dictionary))
            return None if word in dictionary else best
    return None


def _generate_edits(word: str, *, is_name: bool) -> list[list[str]]:
    """Return groups of edits of `word`, the likeliest typos first.

    A name gets only the first group, because Marta is not a misspelling of Maria.
    """
    splits = [(word[:offset], word[offset:]) for offset in range(len(word))]
    likely_edits = [head + tail[1] + tail[0] + tail[2:] for head, tail in splits[:-1]]
    likely_edits += [head + tail[0] + tail for head, tail in splits]
    likely_edits += [head + tail[1:] for head, tail in splits if head.endswith(tail[0])]
    if is_name:
        return [likely_edits]
    letters = string.ascii_lowercase
    other_edits = [head + letter + tail for head, tail in [*splits[1:], (word, "")] for letter in letters]
    if len(word) >= _MIN_SUBSTITUTION_CHARS:
        other_edits += [head + letter + tail[1:] for head, tail in splits for letter in ("", *letters)]
    return [likely_edits, other_edits]


@cache
def load_dictionary() -> Any:
    """Return the English words, which take about 0.1 s to load on the first call."""
    from spellchecker import SpellChecker

    return SpellChecker().word_frequency.dictionary


def _correct_chinese(run: str, get_frequencies: FrequencyLookup) -> str:
    """Replace Taiwanese words, and the characters of `run` that are in no known bigram with homophones."""
    simplified = normalize_text(run)
    if simplify_characters(run) != run:
        variants = (simplified, normalize_text(convert_taiwan_vocabulary(run)))
        simplified = max(variants, key=lambda variant: sum(_find_known_bigrams(variant, get_frequencies)))
    characters, is_known = list(simplified), [False, *_find_known_bigrams(simplified, get_frequencies), False]
    is_suspect = [
        not (is_known[offset] or is_known[offset + 1] or character in STOP_CHARACTERS)
        for offset, character in enumerate(characters)
    ]
    if not any(is_suspect):
        return simplified
    options = [
        _list_known_homophones(character, get_frequencies) if suspect else [character]
        for character, suspect in zip(characters, is_suspect, strict=True)
    ]
    candidate = _select_best_path(simplified, options, get_frequencies)
    return simplified if candidate == simplified else _select_new_words(simplified, candidate)


def _select_new_words(run: str, candidate: str) -> str:
    """Keep each replacement in `candidate` that joins characters of `run` that are in no word into a word."""
    from rjieba import cut

    boundaries = set(accumulate(map(len, cut(run, hmm=False)), initial=0))
    words = []
    for start, end in pairwise(accumulate(map(len, cut(candidate, hmm=False)), initial=0)):
        replaced = [offset for offset in range(start, end) if run[offset] != candidate[offset]]
        is_new_word = end - start > 1 and boundaries >= {start, end, *replaced, *(i + 1 for i in replaced)}
        words.append((candidate if is_new_word else run)[start:end])
    return "".join(words)


def _find_known_bigrams(run: str, get_frequencies: FrequencyLookup) -> list[bool]:
    return list(map(bool, get_frequencies([run[offset : offset + 2] for offset in range(len(run) - 1)])))


def _list_known_homophones(character: str, get_frequencies: FrequencyLookup) -> list[str]:
    """Return `character`, then its homophones that occur in the passages."""
    homophones = [other for other in list_homophones(character) if other not in {character, *STOP_CHARACTERS}]
    frequencies = get_frequencies(homophones)
    return [character, *(other for other, count in zip(homophones, frequencies, strict=True) if count)]


def _select_best_path(run: str, options: list[list[str]], get_frequencies: FrequencyLookup) -> str:
    """Select one option for each character of `run` with the Viterbi algorithm.

    A known bigram scores 1 and a replacement costs 0.6. One bigram therefore justifies one replacement, and
    replacing a whole word, which may be correct and merely absent, takes a known neighbor too.
    """
    paths = [(-0.6 * (option != run[0]), option) for option in options[0]]
    for original, candidates in zip(run[1:], options[1:], strict=True):
        bigrams = [path[-1] + candidate for _, path in paths for candidate in candidates]
        gains = {
            bigram: 1 + 0.01 * frequency / (frequency + 1)  # the frequency breaks ties
            for bigram, frequency in zip(bigrams, get_frequencies(bigrams), strict=True)
            if frequency and STOP_CHARACTERS.isdisjoint(bigram)
        }
        paths = [
            max(
                (score + gains.get(path[-1] + candidate, 0) - 0.6 * (candidate != original), path + candidate)
                for score, path in paths
            )
            for candidate in candidates
        ]
    return max(paths)[1]
