"""Search terms: stemmed words, complete identifiers, and character bigrams for scripts without spaces."""

import re
import threading
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise

import regex
import Stemmer

from memory_engine.text.han import simplify_characters
from memory_engine.text.lexicon import IRREGULAR_FORMS, STOP_CHARACTERS, STOP_WORDS

_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]--\p{P}]"
_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]++"
_TOKEN = regex.compile(rf"({_UNSPACED}++)|({_WORD}(?:[-_.@']{_WORD})*+)", regex.V1)
_ASCII_WORD = re.compile(r"[A-Za-z0-9]++(?:[-_.@'][A-Za-z0-9]++)*+")  # equivalent on ASCII, and faster
_WORD_SEPARATOR = re.compile(r"[-_.@]")
_CLITIC = re.compile(r"'(?:s|m|d|re|ve|ll)$", re.IGNORECASE)
_CASE_BOUNDARY = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NAME_PART = re.compile(r"[A-Za-z]+\d{0,3}")
_CODE_WITH_NUMBER = re.compile(r"([A-Za-z]{0,8})(\d{4,})([A-Za-z]{0,4})")
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")
_IDENTIFIER = re.compile(
    r"(?=.*\d)(?=.*[a-z_-])(?!\d+(?:st|nd|rd|th|s|am|pm|-?[a-z]{3,}|-?(?:day|week|month|year|hour|min|sec)s?)$).{5,}|\d{5,}"
)
_LATIN_ACCENT = re.compile("(?<=[A-Za-z])[\u0300-\u036f]+")
_HAN = re.compile("[\u3400-\u9fff]")
_MAX_TERM_CHARS = 128
_MAX_NAME_PARTS = 8
_MIN_CODE_DIGITS = 7


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.stemmer = Stemmer.Stemmer("english", 0)  # not thread-safe


_thread_state = _ThreadState()


def normalize_text(text: str) -> str:
    """Return `text` NFKC-normalized and case-folded, with plain apostrophes and Simplified characters."""
    return text.lower() if text.isascii() else _normalize_characters(text).casefold()


def extract_terms(text: str) -> list[str]:
    """Return every term of `text` in order, including stop words so that they are searchable."""
    if text.isascii():
        return list(chain.from_iterable(map(_analyze_word, _ASCII_WORD.findall(text))))
    result: list[str] = []
    for run, word in _split_tokens(text):
        result += _analyze_word(word) if word else [*run, *_build_bigrams(run)]
    return result


def extract_weighted_terms(text: str) -> dict[str, float]:
    """Return the content terms of `text` with their weights."""
    weights: dict[str, float] = {}
    for run, word in _split_tokens(text):
        if word:
            if _CLITIC.sub("", word).casefold() not in STOP_WORDS:
                word_terms = _analyze_word(word)
                weights |= {
                    term: 1.0 for term in word_terms if len(word_terms) == 1 or term not in STOP_WORDS
                }
            continue
        weights |= {character: 0.5 for character in run if character not in STOP_CHARACTERS}
        for bigram in _build_bigrams(run):
            # A bigram that contains a stop character usually spans two words.
            if weight := (0.7, 0.15, 0)[sum(character in STOP_CHARACTERS for character in bigram)]:
                weights[bigram] = weight
    return weights


def extract_ngrams(text: str) -> list[str]:
    """Return the word bigrams and character trigrams of `text` that are not entirely stop words."""
    tokens = _split_tokens(text.casefold())
    bigrams = [(first, second) for (_, first), (_, second) in pairwise(tokens) if first and second]
    trigrams = [run[i : i + 3] for run, _ in tokens for i in range(len(run) - 2)]
    result = [" ".join(bigram) for bigram in bigrams if not STOP_WORDS.issuperset(bigram)]
    return result + [trigram for trigram in trigrams if not STOP_CHARACTERS.issuperset(trigram)]


def is_identifier(term: str) -> bool:
    """Return whether `term` is a code such as `a8812-x`, as opposed to a word or a small number."""
    return _IDENTIFIER.fullmatch(term) is not None


def is_chinese(text: str) -> bool:
    """Return whether `text` is predominantly Chinese. It may contain English names and codes."""
    sample = text[:2000]
    return not sample.isascii() and 2 * len(_HAN.findall(sample)) > len(_ASCII_WORD.findall(sample))


def stem_words(words: Sequence[str]) -> list[str]:
    """Return the term of each lowercase word."""
    stems: list[str] = _thread_state.stemmer.stemWords([IRREGULAR_FORMS.get(word, word) for word in words])
    return stems


def _split_tokens(text: str) -> list[tuple[str, str]]:
    """Return a pair for each token: an unspaced run and "", or "" and a word in its original case."""
    if text.isascii():
        return [("", word) for word in _ASCII_WORD.findall(text)]
    return _TOKEN.findall(_normalize_characters(text))


def _normalize_characters(text: str) -> str:
    return simplify_characters(_INVISIBLE.sub("", unicodedata.normalize("NFKC", text))).replace("’", "'")


def _build_bigrams(run: str) -> list[str]:
    return [run[i : i + 2] for i in range(len(run) - 1)]


@lru_cache(maxsize=65536)
def _analyze_word(word: str) -> tuple[str, ...]:
    """Return the terms of `word`: for a compound, the whole first and then its parts."""
    word = word[:_MAX_TERM_CHARS]
    if word.isascii() and word.isalpha() and (word.islower() or word.istitle()):
        return tuple(stem_words([word.lower()]))
    word = _LATIN_ACCENT.sub("", unicodedata.normalize("NFD", _CLITIC.sub("", word)))
    parts = [piece.casefold() for part in _WORD_SEPARATOR.split(word) for piece in _split_compound(part)]
    whole = word.casefold()
    if parts == [whole]:
        return tuple(stem_words(parts))
    joined = whole.replace("-", "").replace("_", "")
    if joined.isalpha():
        return tuple(stem_words([joined, *parts]))
    # Without its separator, a range such as 10-15 would be another number.
    is_code = (
        joined != whole and joined.isalnum() and not (joined.isdigit() and len(joined) < _MIN_CODE_DIGITS)
    )
    return (whole, *([joined] if is_code else []), *stem_words(parts))


def _split_compound(word: str) -> list[str]:
    """Split a camelCase name, or a code at its long number. A hash or a random key is not split."""
    if code := _CODE_WITH_NUMBER.fullmatch(word):
        return [piece for piece in code.groups() if len(piece) > 1]
    pieces = _CASE_BOUNDARY.split(word)
    is_name = len(pieces) <= _MAX_NAME_PARTS and all(map(_NAME_PART.fullmatch, pieces))
    return [piece for piece in pieces if len(piece) > 1] if len(pieces) > 1 and is_name else [word]
