import pytest
from fastapi.testclient import TestClient

from memory_engine.server import create_app


@pytest.fixture
def http(memory):
    return TestClient(
        create_app(memory), headers={"Authorization": f"Bearer {memory.keys.add('default')[1]}"}
    )


def test_backward_paging_skips_deleted_turns(http, chat):
    chat.add([{"role": "user", "content": f"Line {turn}", "id": f"m{turn}"} for turn in range(1, 9)])
    chat.forget_message("m5")
    pages, before = [], 10**12
    while before is not None:
        parameters = {"user": "alice", "session": "chat", "before": before, "limit": 3}
        page = http.get("/v1/messages", params=parameters).json()
        pages.append([message["turn"] for message in page["items"]])
        before = page["next"]
    assert pages == [[6, 7, 8], [2, 3, 4], [1]]
    assert [message.turn for message in chat.messages(after_turn=1, before_turn=7, limit=2)] == [2, 3]


def test_session_title_comes_from_first_message(store):
    user = store.open().user("alice")
    for session, title in (("a", "里斯本之旅"), ("b", None), ("c", 7)):
        user.session(session).add({"role": "user", "content": "Hello", "metadata": {"title": title}})
        user.session(session).add({"role": "user", "content": "Again", "metadata": {"title": "Later"}})
    user.session("empty").tag("draft")
    assert [info.title for info in user.sessions()] == ["里斯本之旅", None, None, None]
