"""Sentence boundaries around abbreviations."""

import pytest

from memory_engine.text.sentences import split_sentences


@pytest.mark.parametrize(
    "expected",
    [
        ["I met Prof. Okafor and Dr. J. K. Lee. ", "They agreed."],
        ["Bring fruit, e.g. apples. ", "Thanks!"],
        ["We open at 8 a.m. on Oct. 10 and close at 5 p.m. ", "Call first."],
        ["See Jones et al. (1998), Vol. 2, etc. ", "Then reply."],
        ["that works. ", "see you then"],
        ["我见了 Prof. Wang。", "他同意了！"],
    ],
)
def test_split_sentences_ignores_abbreviation_periods(expected):
    assert split_sentences("".join(expected)) == expected
