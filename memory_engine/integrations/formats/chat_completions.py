"""The messages of OpenAI's Chat Completions API."""

from collections.abc import Sequence

from memory_engine import Message
from memory_engine.context.origin import remove_finished_reasoning
from memory_engine.context.renderers.openai import render_messages
from memory_engine.context.steps import NO_REPLY_STEP, Step
from memory_engine.integrations.formats.content import Json, merge_user_dicts


class ChatCompletionsFormat:
    """Implements `MessageFormat[Json]`."""

    def to_payload(self, message: Json) -> Json:
        return message

    def restore_message(self, message: Message) -> Json:
        return message.to_payload()

    def render_steps(self, steps: Sequence[Step]) -> list[Json]:
        return render_messages([*steps, NO_REPLY_STEP] if steps and steps[-1].calls else steps)

    def merge_user_messages(self, first: Json, second: Json) -> Json | None:
        return merge_user_dicts(first, second)

    def remove_signed_reasoning(self, messages: Sequence[Json]) -> list[Json]:
        # Unsigned reasoning stays, as it does beside tool calls, because the client chose to send it.
        return [remove_finished_reasoning(message, has_tool_calls=True) for message in messages]
