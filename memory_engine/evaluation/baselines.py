"""Baseline pipelines: rank-bm25 alone, and combined with Chroma by reciprocal rank fusion."""

from collections import defaultdict
from itertools import batched
from uuid import uuid4

import numpy as np
from rank_bm25 import BM25Plus

from memory_engine.core.errors import InputError
from memory_engine.core.settings import Settings
from memory_engine.evaluation.bench_models import BenchModels
from memory_engine.evaluation.datasets import Question, RecallSet
from memory_engine.evaluation.evidence import Excerpt
from memory_engine.evaluation.pipelines import Pipeline, Prompt
from memory_engine.models.counters import load_counter
from memory_engine.text.passages import split_passages
from memory_engine.text.terms import extract_terms

_CANDIDATE_COUNT = 100  # candidates per fused ranking, and per prompt
_RRF_K = 60  # the standard value for reciprocal rank fusion
_BATCH_SIZE = 256


class Bm25Pipeline(Pipeline):
    """BM25 with the engine's tokenizer and no threshold.

    It indexes whole messages and documents, or the passages of documents if some evidence is that specific.
    """

    def __init__(self, recall_set: RecallSet, settings: Settings) -> None:
        labels = {
            entry["id"]: entry.get("name") or entry.get("title")
            for entry in recall_set.messages + recall_set.documents
        }
        if recall_set.documents and any(question.has_partial_evidence for question in recall_set.questions):
            units = [
                Excerpt(id, passage, block.headings)
                for id, blocks in recall_set.blocks.items()
                for block in blocks
                for passage in split_passages(block.text)
            ]
        else:
            units = [Excerpt(id, text) for id, text in recall_set.texts.items()]
        self._units = [
            unit._replace(text=": ".join(filter(None, [labels[unit.id], *unit.headings, unit.text])))
            for unit in units
        ]
        self._bm25 = BM25Plus([extract_terms(unit.text) or [""] for unit in self._units], delta=0)
        self._count_tokens = load_counter(settings.tokenizer)

    def search(self, question: Question, limit: int, threshold: float | None) -> list[Excerpt]:
        scores = self._score_units(question, limit)
        top_rows = sorted(scores, key=lambda row: -scores[row])[:limit]
        return [self._units[row]._replace(score=scores[row]) for row in top_rows]

    def _score_units(self, question: Question, limit: int) -> dict[int, float]:
        """Return the scores of the best units by row, for at least `limit` rows if that many match."""
        scores = self._bm25.get_scores(extract_terms(question.text))
        top_rows = np.argsort(-scores, kind="stable")[:limit]
        return {int(row): float(scores[row]) for row in top_rows if scores[row] > 0}

    def build_prompt(self, question: Question, budget: int) -> Prompt:
        """Return a prompt of the question and the top hits that fit in `budget` without truncation."""
        excerpts, tokens = [], self._count_tokens(question.text)
        for hit in self.search(question, _CANDIDATE_COUNT, None):
            if tokens + (token_count := self._count_tokens(hit.text + "\n")) <= budget:
                excerpts.append(hit)
                tokens += token_count
        return Prompt("\n".join([*(hit.text for hit in excerpts), question.text]), tokens, excerpts)

    def close(self) -> None:
        """Do nothing, since this pipeline has no resources to release."""


class TextbookPipeline(Bm25Pipeline):
    """Reciprocal rank fusion of BM25 and Chroma's vector search."""

    def __init__(self, recall_set: RecallSet, settings: Settings, models: BenchModels) -> None:
        import chromadb.config

        super().__init__(recall_set, settings)
        if models.embedder is None:
            raise InputError("textbook: this pipeline needs an embedder. Without one, compare with bm25.")
        self._embedder = models.embedder
        # Chroma's own constructor would read ./.env and the environment, and turn telemetry on.
        chroma_settings = chromadb.config.Settings.model_construct(anonymized_telemetry=False)
        self._client = chromadb.EphemeralClient(chroma_settings)
        self._collection = self._client.create_collection(
            uuid4().hex, configuration={"hnsw": {"space": "cosine"}}, embedding_function=None
        )
        with models.ingest_mode():
            for rows in batched(range(len(self._units)), _BATCH_SIZE, strict=False):
                vectors = self._embedder.embed_passages([self._units[row].text for row in rows])
                self._collection.add(list(map(str, rows)), vectors)

    def _score_units(self, question: Question, limit: int) -> dict[int, float]:
        depth, vector = max(limit, _CANDIDATE_COUNT), self._embedder.embed_queries([question.text])
        vector_rows = map(int, self._collection.query(vector, n_results=depth, include=[])["ids"][0])
        fused_scores: dict[int, float] = defaultdict(float)
        for ranked_rows in (super()._score_units(question, depth), vector_rows):
            for rank, row in enumerate(ranked_rows, 1):
                fused_scores[row] += 1 / (_RRF_K + rank)
        return fused_scores

    def close(self) -> None:
        self._client.delete_collection(self._collection.name)
