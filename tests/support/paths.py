"""Locations of test data and repository files."""

from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parents[1]
REPOSITORY_ROOT = TESTS_DIRECTORY.parent
RECALL_DATASET = TESTS_DIRECTORY / "data" / "recall.jsonl"
