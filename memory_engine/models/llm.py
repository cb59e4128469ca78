"""An optional LLM: an OpenAI-compatible endpoint, or a function from a prompt to a reply."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from memory_engine.core.errors import ModelError
from memory_engine.core.settings import Settings
from memory_engine.core.timeout import call_with_timeout
from memory_engine.text.excerpts import get_content_terms
from memory_engine.text.searchable import remove_reasoning

Llm = Callable[[str], str]

_MAX_REASON_CHARS = 300
_KEY_FRAGMENT_CHARS = 4
_WORD = re.compile(r"[A-Za-z]+|\d+|[^\W_]")
_CREDENTIAL_OR_ESCAPE = re.compile(r"://|\*\*|\\+[ux][\dA-Fa-f]{2}|%[\dA-F]{2}|(?=[\w-]*\d)\w{16}", re.ASCII)


def load_llm(settings: Settings, function: Llm | None) -> Llm | None:
    """Return the configured LLM. It returns text within `llm_timeout`, or raises `ModelError`."""
    if function is None and settings.llm_url is None:
        return None
    return partial(_generate_reply, settings, function or partial(_request_completion, settings))


def _generate_reply(settings: Settings, generate: Llm, prompt: str) -> str:
    try:
        reply = call_with_timeout(settings.llm_timeout, lambda: generate(prompt))
    except ModelError:
        raise
    except TimeoutError:
        raise ModelError(f"the LLM did not reply within llm_timeout ({settings.llm_timeout:g} s)") from None
    except Exception as error:  # noqa: BLE001 - the cause is not chained, since it may quote the prompt
        reason = _sanitize_reason(str(error), prompt, settings)
        raise ModelError(f"the LLM failed with {type(error).__name__}: {reason}") from None
    if not isinstance(reply, str) or not (reply := remove_reasoning(reply).partition("<think>")[0].strip()):
        raise ModelError("the LLM returned no text, or only reasoning")
    return reply.encode(errors="replace").decode().replace("\0", " ")


def _request_completion(settings: Settings, prompt: str) -> str:
    import httpx

    key = settings.llm_api_key
    # Reasoning models reject `temperature` and `max_tokens`, and a token limit also counts their reasoning.
    response = httpx.post(
        f"{str(settings.llm_url).rstrip('/')}/chat/completions",
        headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else {},
        json={"model": settings.llm_model, "messages": [{"role": "user", "content": prompt}]},
        timeout=settings.llm_timeout,
    )
    body = None
    with suppress(ValueError):
        body = response.json()
    match body if response.is_success else None:
        case {"choices": [{"message": {"content": str(content)}}, *_]} if content:
            return content
        case {"choices": [{"message": {"content": list(parts)}}, *_]}:
            return "".join(part["text"] for part in parts if part.get("type") == "text")
    reason = _sanitize_reason(_extract_failure_reason(body), prompt, settings) or "no reason given"
    raise ModelError(f"the LLM endpoint returned status {response.status_code} and no reply: {reason}")


def _extract_failure_reason(body: object) -> str:
    match body:
        case str(reason):
            return reason
        case [first, *_]:
            return _extract_failure_reason(first)
        case {"choices": [{"finish_reason": str(reason)}, *_]}:
            return f"finish_reason={reason}"
        case dict():
            fields = (body.get(name) for name in ("error", "code", "message", "detail", "msg"))
            return "; ".join(filter(None, map(_extract_failure_reason, fields)))
    return ""


def _sanitize_reason(reason: str, prompt: str, settings: Settings) -> str:
    """Return `reason` with "…" for each token that may quote `prompt` or a credential."""
    prompt_words = set(_WORD.findall(re.sub(r"\\+[nrt]", " ", prompt).casefold()))
    key = settings.llm_api_key.get_secret_value() if settings.llm_api_key else ""
    key_fragments = (key[:_KEY_FRAGMENT_CHARS], key[-_KEY_FRAGMENT_CHARS:]) if key else ()
    tokens = re.sub(r"\\+[nrt]", " ", reason[: 4 * _MAX_REASON_CHARS]).split()
    is_quoted = [not prompt_words.isdisjoint(_WORD.findall(token.casefold())) for token in tokens]
    output: list[str] = []
    for index, token in enumerate(tokens):
        # A stop word such as "is" or "not" is a quotation only next to another word of the prompt.
        is_stop_word = token.isascii() and token.isalpha() and not get_content_terms(token)
        is_private = is_quoted[index] and (
            not is_stop_word or sum(is_quoted[max(0, index - 1) : index + 2]) > 1
        )
        if is_private or _CREDENTIAL_OR_ESCAPE.search(token) or any(part in token for part in key_fragments):
            token = "…"
        if token != "…" or output[-1:] != ["…"]:
            output.append(token)
    return " ".join(output)[:_MAX_REASON_CHARS]
