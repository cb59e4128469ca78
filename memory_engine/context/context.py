"""The assembled prompt and its diagnostics."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from memory_engine.context.dropped import DroppedItem, describe_hit
from memory_engine.context.renderers import anthropic, openai
from memory_engine.context.steps import Step
from memory_engine.core.results import Citation, Fact, Hit, ProfileEntry


@dataclass(frozen=True, kw_only=True)
class Context:
    """A prompt that fits the token budget, with its sources and the items that were dropped."""

    tokens: int
    budget: int
    mode: str
    policy: str
    summary: str
    facts: tuple[Fact, ...]
    profile: tuple[ProfileEntry, ...]
    """The entries of the profile block, oldest first. It omits those that another block contains."""
    hits: tuple[Hit, ...]
    """Recalled conversation in time order, then documents by number. Each has only the included text."""
    sources: tuple[Citation, ...]
    message_ids: tuple[str, ...]
    window_turns: tuple[int, ...]
    blocks: Mapping[str, int]
    dropped: tuple[DroppedItem, ...] = field(repr=False)
    degraded: tuple[str, ...]
    trace_id: str = field(default="", compare=False)
    timings: Mapping[str, float] = field(default_factory=dict, compare=False, repr=False)
    """The duration of each stage, in milliseconds."""
    steps: tuple[Step, ...] = field(repr=False)
    thinking_from_turn: int = field(default=0, compare=False, repr=False)
    """In a tool loop, signed thinking before this turn is omitted, because the prompt before it has changed."""

    def to_openai(self) -> list[Any]:
        """Return the prompt as the `messages` argument of OpenAI's Chat Completions API."""
        return openai.render_messages(self.steps)

    def to_anthropic(self) -> dict[str, Any]:
        """Return `system` and `messages`, for `client.messages.create(**context.to_anthropic(), ...)`."""
        return anthropic.render_request(self.steps)

    def to_text(self) -> str:
        """Return the prompt as plain text with role prefixes."""
        return "\n\n".join(step.text for step in self.steps)

    def to_dict(self) -> dict[str, Any]:
        """Return the context as JSON-serializable values, with the OpenAI format under `messages`."""
        return {
            "tokens": self.tokens,
            "budget": self.budget,
            "mode": self.mode,
            "policy": self.policy,
            "summary": self.summary,
            "message_ids": self.message_ids,
            "window_turns": self.window_turns,
            "blocks": self.blocks,
            "degraded": self.degraded,
            "trace_id": self.trace_id,
            "timings": self.timings,
            "messages": self.to_openai(),
            "facts": [fact.to_dict() for fact in self.facts],
            "profile": [entry.to_dict() for entry in self.profile],
            "hits": [hit.to_dict() for hit in self.hits],
            "sources": [asdict(source) for source in self.sources],
            "dropped": [asdict(item) for item in self.dropped],
        }

    def explain(self) -> str:
        """Return a report of token counts, hits, dropped items and timings, without message text."""
        lines = [
            f"trace {self.trace_id} · policy {self.policy} · mode {self.mode} · {self.tokens} of {self.budget} tokens",
            *(f"  {name:<10}{tokens:>6} tokens" for name, tokens in self.blocks.items()),
        ]
        for entry in self.profile:
            status = f", superseded by {entry.superseded_by}" if entry.superseded_by else ""
            lines.append(
                f"profile {entry.kind} {entry.id}: session {entry.session!r} turn {entry.turn}{status}"
            )
        for hit in self.hits:
            signals = ", ".join(f"{name} {value:.2f}" for name, value in hit.signals.items() if value)
            lines.append(f"recalled {describe_hit(hit)}: score {hit.score:.2f} ({signals})")
        for item in self.dropped:
            score = "" if item.score is None else f" (score {item.score:.2f})"
            lines.append(f"dropped from {item.block}: {item.what}: {item.why}{score}")
        if self.degraded:
            lines.append(f"degraded: {', '.join(self.degraded)}")
        lines.append("timings: " + ", ".join(f"{name} {ms:.1f} ms" for name, ms in self.timings.items()))
        return "\n".join(lines)
