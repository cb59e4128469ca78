"""Evaluation of one pipeline on the questions of one recall set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, PositiveInt

from memory_engine.core.errors import InputErrorMetaclass
from memory_engine.evaluation.bench_models import BenchModels
from memory_engine.evaluation.datasets import Question, RecallSet
from memory_engine.evaluation.evidence import EvidenceLocation, Excerpt, has_heading
from memory_engine.evaluation.metrics import compute_ndcg, compute_recall, compute_reciprocal_rank
from memory_engine.evaluation.pipelines import Pipeline, Prompt
from memory_engine.text.excerpts import truncate_line
from memory_engine.text.terms import extract_terms, extract_weighted_terms

_MESSAGES_PER_SESSION = 10  # messages retrieved per session to rank
_CANDIDATE_DEPTH = 200  # about the number of candidates that the ranker scores
_MAX_EXCERPT_CHARS = 300
_Ascending = AfterValidator(lambda numbers: tuple(sorted(set(numbers))))

type LossStage = Literal["candidates", "rank", "threshold", "budget"]
type Ranking = dict[str, float]
"""Scores by evidence label or by message or document id, best first."""


class Plan(BaseModel, frozen=True, extra="forbid", metaclass=InputErrorMetaclass):
    """The measurements of a benchmark.

    Attributes:
        k: The rank cutoffs.
        budgets: The token budgets to build contexts at. If empty, no contexts are built.
        one_session: Whether to store all messages as one session and ask at its end, which is where the modes
            differ. By default, questions are asked from a new session.
    """

    k: Annotated[tuple[Annotated[int, Field(ge=1, le=1000)], ...], Field(min_length=1), _Ascending] = (
        1,
        5,
        10,
    )
    budgets: Annotated[tuple[PositiveInt, ...], _Ascending] = (1000, 2000, 4000)
    one_session: bool = False

    @property
    def depth(self) -> int:
        return self.k[-1]


class QueryResult(BaseModel):
    """The result of one question. `ranking` is computed with the threshold disabled.

    The field names are the keys of saved reports and checkpoints.
    """

    set: str
    question: str
    groups: list[str]
    evidence: list[str]
    ranking: Ranking
    measures: dict[str, float]
    excerpts: dict[str, str]
    """Excerpts of the missed evidence and of the top hit, by label or id."""
    lost_at: dict[str, LossStage] = Field(default_factory=dict)
    """The stage that lost each piece of evidence that the largest prompt, or else the search, lacks."""

    @property
    def key(self) -> tuple[str, ...]:
        """The identity of the question, for pairing results across runs."""
        return self.set, self.question, *sorted(self.evidence)


class QuestionEvaluator:
    def __init__(self, recall_set: RecallSet, pipeline: Pipeline, models: BenchModels, plan: Plan) -> None:
        self._recall_set = recall_set
        self._pipeline = pipeline
        self._measure_call = models.measure_call
        self._plan = plan
        self._session_by_message_id = {message["id"]: message["session"] for message in recall_set.messages}
        self._assistant_message_ids = {
            message["id"] for message in recall_set.messages if message["role"] == "assistant"
        }

    def evaluate_questions(self) -> Iterator[QueryResult]:
        return map(self._evaluate_question, self._recall_set.questions)

    def _evaluate_question(self, question: Question) -> QueryResult:
        search, depth = partial(self._pipeline.search, question), self._plan.depth
        accepted_hits, latency_ms = self._measure_call(partial(search, depth, None))
        hits = search(depth, 0)
        ranking, above_threshold = _label_hits(question, hits), _label_hits(question, accepted_hits)
        measures, lost_at = {"search_ms": latency_ms}, {}
        if question.evidence:
            measures |= self._compute_message_metrics(question, [*ranking], [*above_threshold])
            measures |= self._compute_session_metrics(question, hits)
            context_measures, prompt = self._compute_context_metrics(question)
            measures |= context_measures
            delivered = self._find_evidence_in_prompt(question, prompt) if prompt else above_threshold
            lost_at = {
                label: self._find_loss_stage(question, label, ranking, above_threshold)
                for label in question.evidence
                if label not in delivered
            }
        else:
            measures["false_recall"] = float(bool(above_threshold))
        excerpts = {label: self._get_evidence_text(question, label) for label in [*lost_at][:2]}
        if hits and (lost_at or measures.get("false_recall")):
            excerpts.setdefault(next(iter(ranking)), hits[0].text)
        return QueryResult(
            set=self._recall_set.id,
            question=question.text,
            groups=self._classify_question(question),
            evidence=list(question.evidence),
            ranking=ranking,
            measures=measures,
            excerpts={label: truncate_line(text, _MAX_EXCERPT_CHARS) for label, text in excerpts.items()},
            lost_at=lost_at,
        )

    def _find_loss_stage(
        self, question: Question, label: str, ranking: Ranking, above_threshold: Ranking
    ) -> LossStage:
        """Return the first stage after which the evidence `label` is missing."""
        if label in ranking:
            return "budget" if label in above_threshold else "threshold"
        candidates = _label_hits(question, self._pipeline.search(question, _CANDIDATE_DEPTH, 0))
        return "rank" if label in candidates else "candidates"

    def _get_evidence_text(self, question: Question, label: str) -> str:
        location = question.get_locations(label)[0]
        if location.section and not location.text:
            blocks = self._recall_set.blocks[location.id]
            return "\n".join(block.text for block in blocks if has_heading(block.headings, location.section))
        return location.text or self._recall_set.texts[location.id]

    def _compute_message_metrics(
        self, question: Question, ranked_ids: list[str], above_threshold: list[str]
    ) -> dict[str, float]:
        evidence, cutoffs, depth = set(question.evidence), self._plan.k, self._plan.depth
        return {
            **{f"recall@{k}": compute_recall(ranked_ids, evidence, k) for k in cutoffs},
            f"ndcg@{depth}": compute_ndcg(ranked_ids, evidence, depth),
            f"mrr@{depth}": compute_reciprocal_rank(ranked_ids, evidence, depth),
            **{f"kept_recall@{k}": compute_recall(above_threshold, evidence, k) for k in cutoffs},
        }

    def _compute_session_metrics(self, question: Question, hits: Sequence[Excerpt]) -> dict[str, float]:
        """Return session-level metrics. Each session is ranked by its best message."""
        if not self._session_by_message_id:
            return {}
        cutoffs, depth = self._plan.k, self._plan.depth
        ranked_ids = list(dict.fromkeys(self._session_by_message_id[hit.id] for hit in hits))
        evidence = set(question.sessions)
        for label in () if evidence else question.evidence:
            # Of several alternatives, the session that ranks highest counts.
            sessions = [self._session_by_message_id[item.id] for item in question.get_locations(label)]
            evidence.add(next((session for session in ranked_ids if session in sessions), sessions[0]))
        if len(hits) == depth and not evidence.issubset(ranked_ids):
            extended_hits = [*hits, *self._pipeline.search(question, depth * _MESSAGES_PER_SESSION, 0)]
            ranked_ids = list(dict.fromkeys(self._session_by_message_id[hit.id] for hit in extended_hits))
        return {
            **{f"session_recall@{k}": compute_recall(ranked_ids, evidence, k) for k in cutoffs},
            **{f"all_sessions@{k}": float(evidence.issubset(ranked_ids[:k])) for k in cutoffs},
            f"session_ndcg@{depth}": compute_ndcg(ranked_ids, evidence, depth),
            f"session_mrr@{depth}": compute_reciprocal_rank(ranked_ids, evidence, depth),
        }

    def _compute_context_metrics(self, question: Question) -> tuple[dict[str, float], Prompt | None]:
        """Return the metrics of the prompt at each budget, and the prompt at the largest."""
        if not self._plan.budgets:
            return {}, None
        build_prompt = partial(self._pipeline.build_prompt, question)
        *smaller_budgets, max_budget = self._plan.budgets
        with self._pipeline.load_history(question):
            largest_prompt, latency_ms = self._measure_call(partial(build_prompt, max_budget))
            prompts = {budget: build_prompt(budget) for budget in smaller_budgets}
        evidence_ids = {item.id for label in question.evidence for item in question.get_locations(label)}
        measures, evidence_count = {"context_ms": latency_ms}, len(question.evidence)
        for budget, prompt in (prompts | {max_budget: largest_prompt}).items():
            delivered = self._find_evidence_in_prompt(question, prompt)
            measures[f"in_context@{budget}"] = len(delivered) / evidence_count
            measures[f"tokens@{budget}"] = prompt.tokens
            if self._session_by_message_id:
                measures[f"in_profile@{budget}"] = (
                    len(self._find_evidence(question, prompt.profile)) / evidence_count
                )
            if prompt_ids := {excerpt.id for excerpt in (*prompt.excerpts, *prompt.profile)}:
                measures[f"precision@{budget}"] = len(prompt_ids & evidence_ids) / len(prompt_ids)
        return measures, largest_prompt

    def _find_evidence_in_prompt(self, question: Question, prompt: Prompt) -> list[str]:
        # A whole message counts in any section of the prompt, including the summary.
        message_ids = (self._session_by_message_id.keys() & question.evidence) - question.locations.keys()
        whole_prompts = [Excerpt(id, prompt.text) for id in message_ids]
        return self._find_evidence(question, [*prompt.excerpts, *prompt.profile, *whole_prompts])

    def _find_evidence(self, question: Question, excerpts: Sequence[Excerpt]) -> list[str]:
        """Return the labels of the evidence that `excerpts` contain. A passage or message must be complete."""

        def is_complete(location: EvidenceLocation) -> bool:
            if location.id in self._session_by_message_id and not location.text:
                location = replace(location, text=self._recall_set.texts[location.id])
            return location.compute_coverage(excerpts) == 1

        return [label for label in question.evidence if any(map(is_complete, question.get_locations(label)))]

    def _classify_question(self, question: Question) -> list[str]:
        """Return the question's kind, and the difficulty groups derived from its evidence."""
        groups = [question.kind] if question.kind else []
        if question.evidence:
            evidence_terms = {
                term
                for label in question.evidence
                for term in extract_terms(self._get_evidence_text(question, label))
            }
            if evidence_terms.isdisjoint(extract_weighted_terms(question.text)):
                groups.append("(no shared term)")
            if self._assistant_message_ids.issuperset(
                item.id for label in question.evidence for item in question.get_locations(label)
            ):
                groups.append("(said by the assistant)")
        return groups


def _label_hits(question: Question, hits: Sequence[Excerpt]) -> Ranking:
    """Key the score of each hit by the evidence that it is first to match, or else by its id."""
    ranking: Ranking = {}
    for rank, hit in enumerate(hits, 1):
        labels = [
            label
            for label in question.evidence
            if label not in ranking and any(item.matches_hit(hit) for item in question.get_locations(label))
        ]
        is_id_used = hit.id in ranking or hit.id in question.evidence
        ranking |= dict.fromkeys(labels or [f"{hit.id} (rank {rank})" if is_id_used else hit.id], hit.score)
    return ranking
