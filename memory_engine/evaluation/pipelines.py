"""The protocol for benchmarked pipelines, and its implementation for the engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

from memory_engine.api.memory import Memory
from memory_engine.core.errors import ModelError
from memory_engine.core.settings import Settings
from memory_engine.evaluation.bench_models import BenchModels
from memory_engine.evaluation.datasets import Question, RecallSet, get_question_time, store_recall_set
from memory_engine.evaluation.evidence import Excerpt

# A benchmark never writes to the configured servers, and never calls an LLM.
_ISOLATION_SETTINGS = dict.fromkeys(("database_url", "chroma_url", "llm_url", "llm_model")) | {
    "llm_facts": False,
    "background": False,
    "debug": False,
}


class Prompt(NamedTuple):
    text: str
    tokens: int
    excerpts: Sequence[Excerpt]
    """The messages and document passages that the prompt includes. A message's excerpt is the whole prompt."""
    profile: Sequence[Excerpt] = ()
    """The profile entries in the prompt, by the id of their source message."""


class Pipeline(Protocol):
    def search(self, question: Question, limit: int, threshold: float | None) -> list[Excerpt]: ...

    def build_prompt(self, question: Question, budget: int) -> Prompt: ...

    @contextmanager
    def load_history(self, question: Question) -> Iterator[None]:
        """Store the history of `question` for the duration of the block, outside the timed call."""
        yield

    def close(self) -> None: ...


class EnginePipeline(Pipeline):
    """The engine, with one recall set in an in-memory store."""

    def __init__(
        self, recall_set: RecallSet, settings: Settings, models: BenchModels, *, one_session: bool
    ) -> None:
        self._recall_set, self._models = recall_set, models
        self._memory = Memory(
            ":memory:",
            settings.replace(**_ISOLATION_SETTINGS),
            embedder=models.embedder,
            reranker=models.reranker,
        )
        self._user = self._memory.user("bench")
        self._session = self._user.session("(asked)")
        if one_session:
            messages = [message | {"session": self._session.id} for message in recall_set.messages]
            recall_set = replace(recall_set, messages=messages)
        with models.ingest_mode():
            store_recall_set(recall_set, self._user)
            _raise_if_degraded(self._memory.flush())
            self._memory.warmup()
            self._session.prefetch(mode="retrieval")

    def search(self, question: Question, limit: int, threshold: float | None) -> list[Excerpt]:
        hits = (self._user.knowledge if self._recall_set.documents else self._user).search(
            question.text,
            limit=limit,
            threshold=threshold,
            now=get_question_time(self._recall_set, question),
            history=question.history,
            unit="chunk" if self._recall_set.documents and question.has_partial_evidence else "message",
        )
        _raise_if_degraded(hits.degraded)
        return [
            Excerpt(hit.document or hit.message_ids[0], hit.text, hit.headings, hit.score) for hit in hits
        ]

    def build_prompt(self, question: Question, budget: int) -> Prompt:
        context = self._session.context(
            question.text, budget=budget, now=get_question_time(self._recall_set, question)
        )
        _raise_if_degraded(context.degraded)
        text = context.to_text()
        memory_text = text.rpartition(question.text)[0] or text  # the question itself is not evidence
        excerpts = [Excerpt(id, memory_text) for id in context.message_ids]
        excerpts += [
            Excerpt(item.document, item.text, item.headings) for item in context.sources if item.document
        ]
        return Prompt(
            text,
            context.tokens,
            [excerpt for excerpt in excerpts if excerpt.id in self._recall_set.texts],
            [Excerpt(entry.message_id, entry.text) for entry in context.profile if entry.message_id],
        )

    @contextmanager
    def load_history(self, question: Question) -> Iterator[None]:
        """Store the history of `question` in a temporary session, isolated from other questions."""
        if not question.history:
            yield
            return
        original_session, self._session = self._session, self._user.session("(follow-up)")
        with self._models.ingest_mode():
            self._session.add(
                {"at": get_question_time(self._recall_set, question)} | turn for turn in question.history
            )
            _raise_if_degraded(self._memory.flush())
        yield
        self._session.forget()
        self._session = original_session

    def close(self) -> None:
        self._memory.close()


def _raise_if_degraded(degraded_components: Sequence[str]) -> None:
    if degraded_components:
        raise ModelError(
            f"the metrics would be invalid, since the engine ran without: {', '.join(degraded_components)}."
        )
