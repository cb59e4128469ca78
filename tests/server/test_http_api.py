import json

import httpx
import pytest

from memory_engine import StoreError
from memory_engine.importers import import_files
from memory_engine.server import create_app
from memory_engine.server.middleware import MAX_BODY_BYTES
from tests.support.http import serve_app
from tests.support.internals import inject_key_lookup_error

SESSION_IDS = {"user": "alice", "session": "chat"}
MESSAGES = [{"role": "user", "content": "My parcel number is PX-4471.", "id": "m1"}]


@pytest.fixture
def create_client(memory):
    """Return a factory of HTTP clients, each with a new API key."""
    with serve_app(create_app(memory)) as url:

        def client(tenant="default", **limits):
            secret = memory.keys.add(tenant, **limits)[1]
            return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {secret}"}, timeout=30)

        yield client


@pytest.fixture
def http(create_client):
    return create_client()


def get_status_and_param(response):
    return response.status_code, response.json()["error"]["param"]


def test_retried_write_is_idempotent(http, chat):
    new_counts = [
        http.post("/v1/messages", json=SESSION_IDS | {"messages": MESSAGES}).json()["new"] for _ in range(2)
    ]
    assert new_counts == [1, 0]
    assert [message.id for message in chat.messages()] == ["m1"]
    (hit,) = http.post("/v1/search", json={"user": "alice", "query": "parcel PX-4471"}).json()["hits"]
    assert (hit["session"], hit["message_ids"]) == ("chat", ["m1"])


@pytest.mark.parametrize("path", ["/v1/search", "/v1/documents/search"])
def test_search_returns_hits_below_threshold(http, chat, memory, path):
    chat.add(MESSAGES)
    memory.user("alice").knowledge.add(MESSAGES[0]["content"], id="note")
    memory.flush()
    body = {"user": "alice", "query": "parcel"}
    accepted = http.post(path, json=body | {"threshold": 0}).json()
    (hit,) = accepted["hits"]
    assert accepted["below_threshold"] == []
    rejected = http.post(path, json=body | {"threshold": (hit["score"] + 1) / 2}).json()
    assert (rejected["hits"], rejected["below_threshold"]) == ([], [hit])


def test_context_matches_library_in_each_format(http, chat, memory):
    chat.add(MESSAGES)
    memory.flush()
    options = {"query": "Where is it?", "system": "Be brief.", "budget": 300, "live": [{"text": "In Oslo."}]}
    expected = chat.context(**options)

    def request_context(format):
        return http.post("/v1/context", json=SESSION_IDS | options | {"format": format}).json()

    assert request_context("openai")["messages"] == expected.to_openai()
    assert expected.to_anthropic().items() <= request_context("anthropic").items()
    assert request_context("text")["text"] == expected.to_text()


@pytest.mark.parametrize("id", ["a/b", "..", ".", "'\"<i>", "王芳/会话 1", "a%2Fb?c=d&e#f+", " padded "])
def test_special_characters_in_ids_round_trip(http, memory, id):
    ids = {"user": id, "session": id}
    http.post("/v1/messages", json=ids | {"messages": [MESSAGES[0] | {"id": id}]})
    http.post("/v1/documents", json={"id": id, "text": "Refunds take a week."})
    assert http.get("/v1/users").json()["items"] == [id]
    assert http.get("/v1/messages", params=ids).json()["items"][0]["id"] == id
    assert http.get("/v1/document", params={"id": id}).json()[0]["text"] == "Refunds take a week."
    assert http.delete("/v1/documents", params={"id": id}).status_code == 204
    assert http.post("/v1/forget", json=ids | {"what": "message", "message": id}).status_code == 204
    assert memory.user(id).session(id).messages() == []


@pytest.mark.parametrize(("path", "ids"), [("messages", SESSION_IDS), ("sessions", {"user": "alice"})])
def test_pagination_returns_each_item_once(http, memory, chat, path, ids):
    for n in range(6):
        chat.add({"role": "user", "content": "hi", "id": f"{n}"})
        memory.user("alice").session(f"{n}").add(MESSAGES)
    chat.forget_message("1")
    item_ids, after = [], 0
    while after is not None:
        page = http.get(f"/v1/{path}", params=ids | {"after": after, "limit": 2}).json()
        item_ids, after = item_ids + [item["id"] for item in page["items"]], page["next"]
    assert item_ids == (list("02345") if path == "messages" else ["chat", *"012345"])


def test_create_list_and_delete_facts(http):
    fact = http.post("/v1/facts", json={"user": "alice", "text": "Vegetarian", "key": "diet"}).json()
    assert http.get("/v1/facts", params={"user": "alice"}).json()["items"] == [fact]
    assert "Vegetarian" in http.post("/v1/context", json=SESSION_IDS | {"query": "Dinner?"}).text
    statuses = [
        http.delete("/v1/facts", params={"user": "alice", "id": fact["id"]}).status_code for _ in "12"
    ]
    assert statuses == [204, 404]


def test_export_response_is_importable(http, chat, open_memory, tmp_path):
    chat.add([{"role": "user", "content": f"第{n}句"} for n in range(1200)])
    (file := tmp_path / "export.jsonl").write_bytes(http.get("/v1/export").content)
    import_files(copy := open_memory(), [file])
    assert [m.text for m in copy.user("alice").session("chat").messages()] == [
        m.text for m in chat.messages()
    ]


def test_forget_with_mismatched_ids_is_rejected(http, chat, memory):
    chat.add(MESSAGES)
    for invalid_fields in ({"what": "session", "session": None}, {"what": "user", "session": "chat"}, {}):
        assert get_status_and_param(http.post("/v1/forget", json={"user": "alice"} | invalid_fields)) == (
            400,
            "what",
        )
    assert chat.messages()
    http.post("/v1/forget", json={"user": "alice", "what": "user"})
    assert memory.user("alice").sessions() == []


def test_all_routes_except_probes_require_valid_key(http, memory):
    paths = http.get("/openapi.json").json()["paths"]
    assert http.get("/v1/key").json()["tenant"] == "default"
    memory.keys.revoke(memory.keys.list()[0].id)
    for header in (http.headers["Authorization"], "Bearer", "Basic abc", ""):
        unauthenticated_paths = {
            path
            for path, methods in paths.items()
            for method in methods
            if http.request(method, path, headers={"Authorization": header}).status_code != 401
        }
        assert unauthenticated_paths == {"/health", "/ready"}


def test_key_determines_tenant(create_client, chat, memory):
    chat.add(MESSAGES)
    memory.tenant("default").knowledge.add("Parcel PX-4471 is late.")
    other = create_client("other")
    other.post(
        "/v1/messages", json=SESSION_IDS | {"messages": [{"role": "user", "content": "Another parcel."}]}
    )
    search_body = {"user": "alice", "query": "parcel", "threshold": 0}
    responses = [other.post(f"/v1/{path}", json=search_body) for path in ("search", "documents/search")]
    responses += [other.post("/v1/context", json=search_body | SESSION_IDS), other.get("/v1/export")]
    assert all(response.is_success and "PX-4471" not in response.text for response in responses)
    assert get_status_and_param(other.post("/v1/search", json=search_body | {"tenant": "default"})) == (
        400,
        "tenant",
    )
    assert get_status_and_param(other.get("/v1/export", params={"tenant": "default"})) == (400, "tenant")


WRITE_REQUESTS = [
    ("POST", "messages", SESSION_IDS | {"messages": MESSAGES}),
    ("POST", "facts", {"user": "alice", "text": "Tall"}),
    ("POST", "documents", {"user": "alice", "text": "Mine"}),
    ("POST", "forget", {"user": "alice", "what": "user"}),
    ("DELETE", "facts", {"user": "alice", "id": 1}),
    ("DELETE", "documents", {"user": "alice", "id": "diary"}),
]
READ_REQUESTS = [
    *(("GET", path, SESSION_IDS) for path in ("messages", "session", "export")),
    *(("GET", path, {"user": "alice"}) for path in ("sessions", "facts", "documents")),
    *(("POST", path, {"user": "alice", "query": "x"}) for path in ("search", "documents/search")),
    ("POST", "context", SESSION_IDS),
    ("GET", "document", {"user": "alice", "id": "diary"}),
]


def get_status_codes(http, requests):
    return {
        http.request(method, f"/v1/{path}", **{"json" if method == "POST" else "params": fields}).status_code
        for method, path, fields in requests
    }


def test_read_only_key_cannot_write(create_client, chat, memory):
    chat.add(MESSAGES)
    memory.user("alice").knowledge.add("Dear diary", id="diary")
    reader = create_client(read_only=True)
    assert (get_status_codes(reader, READ_REQUESTS), get_status_codes(reader, WRITE_REQUESTS)) == (
        {200},
        {403},
    )


def test_user_key_is_limited_to_user_and_shared_documents(create_client, chat, memory):
    chat.add(MESSAGES)
    memory.tenant("default").knowledge.add("Refunds take a week.", id="refunds")
    bob = create_client(user="bob")
    assert get_status_codes(bob, READ_REQUESTS + WRITE_REQUESTS) == {403}
    assert bob.post(
        "/v1/messages", json={"session": "s", "messages": [{"role": "user", "content": "Hi"}]}
    ).is_success
    assert bob.get("/v1/users").json()["items"] == ["bob"]
    assert "PX-4471" not in bob.get("/v1/export").text
    assert bob.post("/v1/documents/search", json={"query": "refunds", "threshold": 0}).json()["hits"]
    shared = [
        ("POST", "documents", {"id": "refunds", "text": "Never"}),
        ("DELETE", "documents", {"id": "refunds"}),
    ]
    assert get_status_codes(bob, shared) == {403}
    assert bob.get("/metrics").status_code == 403


def test_error_response_names_field(http):
    for field, value in {
        "embedder": "some/model",
        "exclude_tags": [],
        "budget": 10**7,
        "max_hits": -1,
        "timezone": "Mars/Olympus",
        "since": "whenever",
        "user": " ",
        "query": "\ud800",
    }.items():
        body = json.dumps(SESSION_IDS | {field: value})
        response = http.post("/v1/context", content=body, headers={"Content-Type": "application/json"})
        assert get_status_and_param(response) == (400, field)
    incomplete_messages = [*MESSAGES, {"role": "user"}]
    assert get_status_and_param(
        http.post("/v1/messages", json=SESSION_IDS | {"messages": incomplete_messages})
    ) == (
        400,
        "messages[1].content",
    )
    assert get_status_and_param(
        http.post("/v1/search", content="{", headers={"Content-Type": "application/json"})
    ) == (
        400,
        "body",
    )
    assert get_status_and_param(http.post("/v1/search", data={"query": "x"})) == (400, "Content-Type")
    assert get_status_and_param(http.get("/v1/nowhere")) == (404, None)


def test_oversized_body_is_rejected_with_or_without_content_length(http):
    fragment = b" " * (MAX_BODY_BYTES // 8)
    for content in (fragment * 9, iter([fragment] * 9)):
        response = http.post("/v1/messages", content=content, headers={"Content-Type": "application/json"})
        assert get_status_and_param(response) == (413, "body")


def test_metrics_contain_no_identifiers(create_client):
    http = create_client("secret-tenant")
    http.post("/v1/search", json={"user": "secret-user", "query": "secret"})
    http.get("/v1/secret-path")
    http.get("/inspector/secret-file")
    text = http.get("/metrics").text
    assert 'memory_engine_request_seconds_count{method="POST",route="/v1/search",status="200"} 1.0' in text
    assert "memory_engine_unembedded_passages 0" in text
    assert "secret" not in text


def test_store_error_returns_503_without_details(http, memory, monkeypatch, caplog):
    assert http.get("/health").is_success and http.get("/ready").is_success
    inject_key_lookup_error(monkeypatch, memory, StoreError("/srv/private: disk failure"))
    for path in ("/ready", "/v1/users"):
        assert (response := http.get(path)).status_code == 503
        assert "private" not in response.text
    assert http.get("/health").is_success
    assert "disk failure" in caplog.text
