"""Loopback servers that answer like OpenAI and Anthropic, and return 400 for a request that breaks a rule.

    with StrictAnthropic() as provider:
        provider.replies.append([{"type": "thinking", "thinking": "..."}, {"type": "text", "text": "Hi."}])
        anthropic.Anthropic(base_url=provider.url, api_key="test").messages.create(...)

`requests` has each body, and `errors` has the reason for each rejection.
"""

import copy
import hashlib
import json
import re
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")
THINKING_TYPES = ("thinking", "redacted_thinking")
_OPENAI_PART_TYPES = {"text", "image_url", "input_audio", "file", "refusal"}
_NON_ANTHROPIC_TYPES = {"image_url", "input_audio", "file", "reasoning", "input_text", "output_text"}


class RuleError(AssertionError):
    """A request breaks a rule of the provider."""


def require(condition, reason):
    if not condition:
        raise RuleError(reason)


def get_content_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def remove_cache_marks(value):
    if isinstance(value, dict):
        return {key: remove_cache_marks(item) for key, item in value.items() if key != "cache_control"}
    return [remove_cache_marks(item) for item in value] if isinstance(value, list) else value


def count_cache_marks(value):
    if isinstance(value, dict):
        return bool(value.get("cache_control")) + sum(map(count_cache_marks, value.values()))
    return sum(map(count_cache_marks, value)) if isinstance(value, list) else 0


def check_openai_messages(messages):
    """Apply OpenAI's rules, and the role alternation of Gemma's and Mistral's chat templates."""
    pending_ids, previous_role = [], "system"
    for index, message in enumerate(messages):
        role = "system" if message["role"] == "developer" else message["role"]
        allowed_previous_roles = {
            "system": ("system",),
            "user": ("system", "assistant"),
            "assistant": ("user", "tool"),
            "tool": ("assistant", "tool"),
        }
        require(previous_role in allowed_previous_roles[role], f"{index}: {role} follows {previous_role}")
        previous_role = role
        require(NAME_PATTERN.fullmatch(message.get("name") or "unnamed"), f"{index}: invalid name")
        if isinstance(message.get("content"), list):
            types = {part["type"] for part in message["content"]}
            allowed_types = _OPENAI_PART_TYPES if role == "user" else {"text", "refusal"}
            require(types <= allowed_types, f"{index}: invalid part types {types}")
        if role == "tool":
            require(message["tool_call_id"] in pending_ids, f"{index}: a result without a call")
            pending_ids.remove(message["tool_call_id"])
            continue
        require(not pending_ids, f"{index}: no result for {pending_ids}")
        require(message.get("tool_calls") != [], f"{index}: empty tool_calls")
        require(message.get("content") or message.get("tool_calls"), f"{index}: no content")
        pending_ids = [call["id"] for call in message.get("tool_calls") or ()]
        require(len(set(pending_ids)) == len(pending_ids), f"{index}: duplicate call ids")
        require(not pending_ids or role == "assistant", f"{index}: tool_calls in the {role} role")
    require(not pending_ids, f"no result for {pending_ids}")


def check_anthropic_request(request):
    """Apply Anthropic's structural rules."""
    messages, pending_ids, seen_ids = request["messages"], [], set()
    roles = [message["role"] for message in messages]
    require(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], f"invalid roles {roles}")
    require(count_cache_marks(request) <= 4, "more than four cache_control marks")
    for index, message in enumerate(messages):
        require(message.keys() == {"role", "content"}, f"{index}: extra fields in {list(message)}")
        blocks = get_content_blocks(message["content"])
        require(blocks, f"{index}: no content")
        result_ids = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(sorted(result_ids) == sorted(pending_ids), f"{index}: {result_ids} answer {pending_ids}")
        require(
            all(block["type"] == "tool_result" for block in blocks[: len(result_ids)]),
            f"{index}: results must open the message",
        )
        for block in blocks:
            kind = block["type"]
            require(kind not in _NON_ANTHROPIC_TYPES, f"{index}: invalid block type {kind}")
            require(kind != "text" or block["text"].strip(), f"{index}: blank text")
            require(kind not in THINKING_TYPES or "cache_control" not in block, f"{index}: marked thinking")
            if kind in (*THINKING_TYPES, "tool_use", "server_tool_use"):
                require(message["role"] == "assistant", f"{index}: {kind} in the user role")
            if kind.endswith("tool_use"):
                require(NAME_PATTERN.fullmatch(block["id"]), f"{index}: invalid call id")
                require(NAME_PATTERN.fullmatch(block["name"]), f"{index}: invalid tool name")
                require(block["id"] not in seen_ids, f"{index}: duplicate call id")
                require(isinstance(block["input"], dict), f"{index}: input is not an object")
                seen_ids.add(block["id"])
            elif kind.endswith("tool_result"):
                require(block["tool_use_id"] in seen_ids, f"{index}: {kind} without a call")
        pending_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]


class StrictProvider:
    """A server on a free loopback port. It sends the next of `replies`, or a numbered text if there is none."""

    def __init__(self):
        self.requests, self.errors, self.replies = [], [], deque()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_body(200, {"object": "list", "data": [{"id": "test-model", "object": "model"}]})

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                provider.requests.append(body)
                try:
                    provider.check_request(body)
                except RuleError as error:
                    provider.errors.append(str(error))
                    details = {"type": "invalid_request_error", "message": str(error)}
                    return self.send_body(400, {"type": "error", "error": details})
                reply = provider.replies.popleft() if provider.replies else f"Reply {len(provider.requests)}."
                response = provider.build_response(body, copy.deepcopy(reply))
                is_stream = body.get("stream")
                return self.send_body(200, "".join(provider.iter_events(response)) if is_stream else response)

            def send_body(self, status, body):
                is_stream = isinstance(body, str)
                data = (body if is_stream else json.dumps(body)).encode()
                self.send_response(status)
                self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class StrictOpenAI(StrictProvider):
    """Chat Completions, at `url + "/v1"`. A reply is text or the fields of an assistant message.

    A tool call must come back as it was sent (custom calls, Gemini's `extra_content`), and with its message's
    `reasoning_content` (DeepSeek).
    """

    def __init__(self):
        super().__init__()
        self._sent_calls = {}

    def check_request(self, body):
        check_openai_messages(body["messages"])
        for message in body["messages"]:
            for call in message.get("tool_calls") or ():
                if call["id"] in self._sent_calls:
                    sent_call, reasoning = self._sent_calls[call["id"]]
                    for key in ("type", "extra_content"):
                        require(call.get(key) == sent_call.get(key), f"{call['id']}: {key} changed")
                    require(
                        reasoning is None or message.get("reasoning_content") is not None,
                        f"{call['id']}: reasoning_content is missing",
                    )

    def build_response(self, body, reply):
        message = {"role": "assistant", "content": None} | (
            {"content": reply} if isinstance(reply, str) else reply
        )
        for call in message.get("tool_calls", ()):
            self._sent_calls[call["id"]] = (call, message.get("reasoning_content"))
        finish_reason = "tool_calls" if message.get("tool_calls") else "stop"
        return {
            "id": f"chatcmpl-{len(self.requests)}",
            "object": "chat.completion",
            "created": 1,
            "model": body.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        }

    def iter_events(self, response):
        (choice,) = response["choices"]
        fields = dict(choice["message"])
        text, calls = fields.pop("content") or "", fields.pop("tool_calls", ())
        deltas = [fields, *({"content": text[start : start + 8]} for start in range(0, len(text), 8))]
        deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls)]
        for delta in [*deltas, {}]:
            chunk = {"index": 0, "delta": delta, "finish_reason": None if delta else choice["finish_reason"]}
            yield f"data: {json.dumps(response | {'object': 'chat.completion.chunk', 'choices': [chunk]})}\n\n"
        yield "data: [DONE]\n\n"


class StrictAnthropic(StrictProvider):
    """Messages, at `url`. A reply is text or a list of blocks.

    The server signs each thinking block with a digest of the system prompt and of every block before it, and
    rejects a block whose prefix has changed. `cache_control` marks are not part of the digest.
    """

    def check_request(self, body):
        check_anthropic_request(body)
        for block, signature in self._iter_signatures(body, body["messages"]):
            require(
                block.get("signature", block.get("data")) == signature,
                "a thinking block does not match the messages before it",
            )

    def build_response(self, body, reply):
        blocks = get_content_blocks(reply)
        messages = [*body["messages"], {"role": "assistant", "content": blocks}]
        for block, signature in self._iter_signatures(body, messages):
            block["signature" if block["type"] == "thinking" else "data"] = signature
        return {
            "id": f"msg_{len(self.requests)}",
            "type": "message",
            "role": "assistant",
            "model": body.get("model"),
            "content": blocks,
            "stop_reason": "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    def iter_events(self, response):
        events = [{"type": "message_start", "message": response | {"content": [], "stop_reason": None}}]
        for index, block in enumerate(response["content"]):
            start, deltas = dict(block), []
            for key in ("text", "thinking", "signature"):
                if key in block:
                    start[key] = ""
                    deltas.append({"type": f"{key}_delta", key: block[key]})
            if "input" in block:
                start["input"] = {}
                deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        delta = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        events += [{"type": "message_delta", "delta": delta, "usage": {"output_tokens": 1}}]
        for event in [*events, {"type": "message_stop"}]:
            yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    def _iter_signatures(self, body, messages):
        """Yield each thinking block of `messages` with the signature that its prefix requires."""
        digest = hashlib.sha256()
        for message in [{"role": "system", "content": body.get("system")}, *messages]:
            for block in get_content_blocks(message["content"]):
                fields = {
                    key: value
                    for key, value in remove_cache_marks(block).items()
                    if value is not None and key not in ("signature", "data")
                }
                digest.update(json.dumps([message["role"], fields], sort_keys=True).encode())
                if block["type"] in THINKING_TYPES:
                    yield block, digest.hexdigest()
