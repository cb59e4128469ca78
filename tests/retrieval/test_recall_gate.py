"""Lower bounds on recall with default settings, on model-labelled data that the ranker is not trained on.

Do not edit the data to make a test pass.
"""

import csv
from statistics import fmean

import pytest

from memory_engine import Memory
from memory_engine.evaluation.bench import benchmark
from memory_engine.evaluation.datasets import read_sets
from memory_engine.evaluation.setups import read_setups
from memory_engine.evaluation.trial import Plan
from tests.support.paths import RECALL_DATASET, TESTS_DIRECTORY


@pytest.fixture(scope="module")
def reader():
    with Memory(":memory:") as memory:
        memory.user("reader").knowledge.sync(TESTS_DIRECTORY / "data" / "manual")
        memory.flush()
        yield memory.user("reader")


def read_questions(*kinds):
    with (TESTS_DIRECTORY / "data" / "manual_questions.tsv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file, delimiter="\t") if row["kind"] in kinds]


@pytest.mark.parametrize(("limit", "min_recall"), [(1, 0.5), (5, 0.8)])
def test_manual_recall(reader, limit, min_recall):
    def is_answered(row):
        hits = reader.knowledge.search(row["question"], limit=limit)
        prefixes = tuple(row["headings"].split(";"))
        return any(heading.startswith(prefixes) for hit in hits for heading in hit.headings)

    assert fmean(map(is_answered, read_questions("direct", "paraphrase", "typo"))) >= min_recall


def test_turns_without_lookup_get_few_document_tokens(reader):
    tokens = [
        reader.session("chat").context(row["question"]).blocks["documents"]
        for row in read_questions("off-topic", "no-lookup")
    ]
    assert tokens.count(0) >= 0.8 * len(tokens)
    assert fmean(tokens) <= 150


def test_recall_set_loses_nothing_to_threshold():
    report = benchmark(read_sets(RECALL_DATASET), read_setups(["engine"]), Plan(k=(3,), budgets=()))
    figures = report.runs["engine"].figures
    assert figures["recall@3"].value >= 0.9
    assert figures["kept_recall@3"].value >= figures["recall@3"].value - 0.02
