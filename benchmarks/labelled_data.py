"""The model-written, model-labelled files in `benchmarks/data`."""

import csv
from functools import cache
from pathlib import Path

DATA_DIRECTORY = Path(__file__).with_name("data")


@cache
def read_rows(path: str | Path) -> list[dict[str, str]]:
    """Return the rows of a TSV file with a header. A relative `path` is resolved against `DATA_DIRECTORY`."""
    with (DATA_DIRECTORY / path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE, restval=""))
