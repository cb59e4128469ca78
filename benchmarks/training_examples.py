"""Training examples: the features and labels of each question's candidates, from the shipped pipeline."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC
from functools import cache
from pathlib import Path

import numpy as np
from training_sets import TrainingCase, generate_training_cases

from memory_engine import Embedder, Memory, Settings, load_embedder
from memory_engine.core.messages import parse_messages
from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.evaluation.datasets import Question, get_question_time, store_recall_set
from memory_engine.evaluation.vector_cache import VectorCache
from memory_engine.index.growable_array import Array
from memory_engine.index.scope_index import ScopeIndex
from memory_engine.retrieval.features import Features
from memory_engine.retrieval.filters import Filters
from memory_engine.retrieval.query import Query
from memory_engine.services.protocols import JobName

KEYWORD_ONLY_STRIDE = 3


@dataclass(frozen=True)
class Example:
    """One search.

    Attributes:
        embedder: The model's name, or None for a keyword-only search.
        question_text: The input of the intent classifier.
        scalars: The features that are the same for all candidates.
        matrix: The features `array_names`, one row each, as float16.
        items: For each candidate, an id of its message, document or chunk.
        evidence: For each candidate, the index of the evidence item that it belongs to, or -1.
    """

    source: str
    group: str
    embedder: str | None
    question_text: str
    evidence_count: int
    scalars: Mapping[str, float]
    array_names: Sequence[str]
    matrix: Array
    items: Array
    evidence: Array

    @property
    def features(self) -> Features:
        return {**self.scalars, **dict(zip(self.array_names, self.matrix.astype(np.float32), strict=True))}


@dataclass(frozen=True)
class ExampleLoader:
    """Extracts examples, and caches them with their stores and vectors in `work_directory`."""

    data_directory: Path
    manual_directory: Path
    work_directory: Path

    def load_examples(self, source: str, embedder_name: str | None, *, refresh: bool) -> list[Example]:
        """Return the examples of `source`. `refresh` extracts the features again from the cached stores."""
        directory = self.work_directory / str(embedder_name).rpartition("/")[2]
        cache_file = directory / f"{source}.pickle"
        if refresh or not cache_file.exists():
            examples = list(self._generate_examples(source, embedder_name, directory))
            cache_file.write_bytes(pickle.dumps(examples))
        loaded: list[Example] = pickle.loads(cache_file.read_bytes())
        return loaded

    def _generate_examples(
        self, source: str, embedder_name: str | None, directory: Path
    ) -> Iterator[Example]:
        settings = Settings(background=False, embedder=embedder_name)
        embedder = _load_cached_embedder(embedder_name, directory) if embedder_name else None
        with ExitStack() as stack:
            memory = stack.enter_context(Memory(directory / source, settings, embedder=embedder))
            keyword_memory = stack.enter_context(Memory(directory / source, settings.replace(embedder=None)))
            for case in generate_training_cases(source, self.data_directory, self.manual_directory):
                _store_case(memory, case)
                yield from _generate_case_examples(memory, source, case, stride=1)
                if embedder_name == DEFAULT_EMBEDDER:  # the same weights must work without vectors
                    yield from _generate_case_examples(keyword_memory, source, case, KEYWORD_ONLY_STRIDE)


@cache
def _load_cached_embedder(name: str, directory: Path) -> Embedder:
    return load_embedder(name).wrap_function(lambda embed: VectorCache(embed, directory / "vectors.sqlite"))


def _store_case(memory: Memory, case: TrainingCase) -> None:
    if case.memory.id not in memory.tenant("default").users():
        user = memory.user(case.memory.id)
        store_recall_set(case.memory, user)
        for document_id, path in case.files.items():
            user.knowledge.add_file(path, id=document_id)
    # The other jobs do not affect an exact search, and are slow.
    embedding_job = memory._runtime.graph.worker._runners[JobName.EMBEDDING].job
    while embedding_job.run_batch():
        pass


def _generate_case_examples(
    memory: Memory, source: str, case: TrainingCase, stride: int
) -> Iterator[Example]:
    graph = memory._runtime.graph
    scope = graph.requests.load("default", case.memory.id).get_scope(
        "documents" if case.has_documents else "chat"
    )
    assert scope
    graph.retriever.prefetch(scope, UTC)
    for group, questions in case.questions.items():
        for question in questions[::stride]:
            history = parse_messages(question.history, UTC, "history")
            query = Query(question.text, get_question_time(case.memory, question), 10, 0, history=history)
            with graph.retriever.cache.use_scope(scope.id) as cached:
                retrieval = graph.retriever.retrieve_candidates(cached, scope, query, Filters())
            if not (retrieval and retrieval.candidates):
                continue
            index, rows = retrieval.index, retrieval.candidates.rows
            scalars = {name: value for name, value in retrieval.features.items() if isinstance(value, float)}
            arrays = {name: value for name, value in retrieval.features.items() if name not in scalars}
            yield Example(
                source=source,
                group=group,
                embedder=memory.settings.embedder,
                question_text=retrieval.query.question_text,
                evidence_count=min(len(question.evidence), 1) if case.files else len(question.evidence),
                scalars=scalars,
                array_names=tuple(arrays),
                matrix=np.array(list(arrays.values()), np.float16),
                items=index.group_ids[
                    "chunk" if case.files else "source" if case.has_documents else "entry"
                ].values[rows],
                evidence=np.array(
                    [_find_evidence_index(index, row, case, question) for row in rows.tolist()]
                ),
            )


def _find_evidence_index(index: ScopeIndex, row: int, case: TrainingCase, question: Question) -> int:
    source, passage = index.get_source(row), index.passages[row]
    if case.files and source.attributes and passage.block_location:
        headings = (source.attributes["title"], *passage.block_location["headings"])
        return 0 if any(f"{source.name}#{heading}" in question.evidence for heading in headings) else -1
    item = source.name if case.has_documents else passage.key
    return question.evidence.index(item) if item in question.evidence else -1
