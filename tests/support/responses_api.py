"""A loopback server for OpenAI's Responses API that returns 400 for a request that breaks a rule."""

import json

from tests.support.providers import StrictProvider, require


class StrictResponses(StrictProvider):
    """Responses, at `url + "/v1"`. A reply is text or a list of output items.

    An item that comes back with its id must follow the reasoning item that preceded it in the response.
    """

    def __init__(self):
        super().__init__()
        self._predecessor_by_id, self._open_calls_by_response = {}, {}

    def check_request(self, body):
        items = [] if isinstance(body["input"], str) else body["input"]
        pending_ids = set(self._open_calls_by_response.get(body.get("previous_response_id"), ()))
        for previous, item in zip([{}, *items], items, strict=False):
            required_id = self._predecessor_by_id.get(item.get("id"))
            require(required_id in (None, previous.get("id")), f"{item.get('id')} lacks its reasoning item")
            require(not previous.get("role") == item.get("role") == "user", "two user messages in a row")
            if item.get("type") == "function_call":
                pending_ids.add(item["call_id"])
            elif item.get("type") == "function_call_output":
                require(item["call_id"] in pending_ids, "an output without a call")
                pending_ids.remove(item["call_id"])
            elif item.get("role") == "user" and isinstance(item["content"], list):
                require(
                    all(part["type"].startswith("input_") for part in item["content"]), "invalid part type"
                )
        require(not pending_ids, f"no output for {pending_ids}")

    def build_response(self, body, reply):
        number = len(self.requests)
        if isinstance(reply, str):
            content = [{"type": "output_text", "text": reply, "annotations": []}]
            reply = [{"type": "message", "role": "assistant", "status": "completed", "content": content}]
        output = [item | {"id": f"item_{number}_{index}"} for index, item in enumerate(reply)]
        if output[0]["type"] == "reasoning":
            self._predecessor_by_id[output[1]["id"]] = output[0]["id"]
        self._open_calls_by_response[f"resp_{number}"] = [
            item["call_id"] for item in output if "call_id" in item
        ]
        return {"id": f"resp_{number}", "object": "response", "status": "completed", "output": output}

    def iter_events(self, response):
        events = [
            {"type": "response.created", "response": response | {"output": [], "status": "in_progress"}}
        ]
        for index, item in enumerate(response["output"]):
            for stage in ("added", "done"):
                events.append({"type": f"response.output_item.{stage}", "output_index": index, "item": item})
        for number, event in enumerate([*events, {"type": "response.completed", "response": response}]):
            yield f"event: {event['type']}\ndata: {json.dumps(event | {'sequence_number': number})}\n\n"
