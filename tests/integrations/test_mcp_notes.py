from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from memory_engine import Memory
from tests.support.mcp import McpClient

OLD_PREFERENCE = "I prefer Vim as my editor."
NEW_PREFERENCE = "I have switched editors: I now prefer VS Code instead of Vim."
NOTES_BY_QUERY = {
    "How do I get into the bike shed?": "The combination for the bike shed is 4471.",
    "When does the passport expire?": "The passport expires in March 2031.",
    "Who do I call about the boiler?": "The boiler is serviced by Hartley Heating.",
    "发票抬头写什么？": "公司发票抬头是星河科技有限公司。",
}
SERVICES = "billing search gateway mailer scheduler uploader ledger catalog auth reports".split()
SERVICE_FACTS = [
    "listens on port 80{index}",
    "is deployed from branch release-{index}",
    "keeps its logs for {index} days",
    "has a request timeout of {index} seconds",
    "runs {index} replicas in staging",
    "reads from queue jobs-{index}",
    "caches responses for {index} minutes",
    "pages on-call rota {index}",
    "stores backups in bucket cold-{index}",
    "needs {index} GB of disk",
    "retries failed calls {index} times",
    "is covered by runbook RB-{index}",
    "accepts {index} requests a second",
    "was rewritten in sprint {index}",
    "rotates its certificate every {index} weeks",
]


@pytest.fixture
def alice(memory):
    return memory.user("alice")


@pytest.fixture(scope="module")
def real_memory():
    with Memory(":memory:") as memory:
        yield memory


@pytest.fixture(scope="module")
def notebook(real_memory):
    """A client with 157 notes, most of them stored as the previous release stored them."""
    texts = [
        f"The {service} service {fact.format(index=index)}."
        for index, (fact, service) in enumerate(product(SERVICE_FACTS, SERVICES), 10)
    ]
    inserted_texts = [
        "Always answer in British English.",
        OLD_PREFERENCE,
        *NOTES_BY_QUERY.values(),
        NEW_PREFERENCE,
    ]
    for index, text in enumerate(inserted_texts):
        texts.insert(5 + 19 * index, text)
    user = real_memory.user("notebook")
    user.session("mcp").add([{"role": "user", "content": text} for text in texts[:-1]])
    real_memory.flush()
    client = McpClient(user)
    client.call_tool("remember", text=texts[-1])
    assert user.stats().messages == 157
    return client


@pytest.mark.parametrize(("query", "note"), NOTES_BY_QUERY.items())
def test_context_has_relevant_note_and_profile_only(notebook, query, note):
    context = notebook.call_tool("context", query=query)
    assert note in context and "British English" in context
    assert not any(f"{service} service" in context for service in SERVICES), context


def test_context_selects_among_similar_notes(notebook):
    context = notebook.call_tool("context", query="Which port does the mailer listen on?")
    assert "port 8013" in context and "certificate every 159" not in context and "bike shed" not in context


@pytest.mark.parametrize("budget", [100, 130, 200, 2000])
@pytest.mark.parametrize("query", ["Which editor do I prefer?", "Set up Vim for me", "我喜欢用什么编辑器？"])
def test_superseded_preference_has_its_successor(notebook, query, budget):
    context = notebook.call_tool("context", query=query, budget=budget)
    assert "VS Code" in context or (OLD_PREFERENCE not in context and budget < 2000), context


def test_list_notes_pages_through_every_note(notebook):
    first_page = notebook.call_json("list_notes", limit=100)
    second_page = notebook.call_json("list_notes", limit=100, offset=first_page["next"])
    assert len({item["id"] for item in first_page["items"] + second_page["items"]}) == 157
    assert second_page["next"] is None


def test_restated_preference_becomes_current_again(real_memory):
    client = McpClient(real_memory.user("restating"))
    for text in (OLD_PREFERENCE, NEW_PREFERENCE, OLD_PREFERENCE):
        client.call_tool("remember", text=text)
    assert client.list_texts("list_notes") == [OLD_PREFERENCE, NEW_PREFERENCE]
    assert OLD_PREFERENCE in client.read_profile()


def test_projects_are_isolated(real_memory):
    user = real_memory.user("projects")
    shop, blog, personal = (McpClient(user, project=name) for name in ("shop", "博客", None))
    shop.call_tool("remember", text="I am allergic to peanuts.")
    stored = shop.call_json("remember_for_project", text=OLD_PREFERENCE)
    blog.call_tool("remember_for_project", text=NEW_PREFERENCE)
    assert any(entry.superseded_by for entry in user.profile.list(include_superseded=True))
    for client, expected in [(shop, {OLD_PREFERENCE}), (blog, {NEW_PREFERENCE}), (personal, set())]:
        outputs = [
            client.read_profile(),
            client.call_tool("list_profile"),
            client.call_tool("list_notes"),
            client.call_tool("context", query="Which editor do I prefer?"),
            client.call_tool("search", query="prefer editor") + client.call_tool("search", query="peanuts"),
        ]
        for output in outputs:
            assert {text for text in (OLD_PREFERENCE, NEW_PREFERENCE) if text in output} == expected
            assert "peanuts" in output and "[earlier]" not in output
    blog.call_tool("forget", is_error=True, **stored)
    blog.call_tool("correct", is_error=True, text="Changed.", **stored)
    entry_id = shop.call_json("list_profile")["items"][0]["id"]
    blog.call_tool("forget_profile_entry", is_error=True, id=entry_id)


def test_deleting_entry_keeps_its_repeat_in_another_project(alice):
    shop, blog = McpClient(alice, project="shop"), McpClient(alice, project="blog")
    for client in (shop, blog):
        client.call_tool("remember_for_project", text="Always answer in British English.")
    shop.call_tool("forget_profile_entry", id=shop.call_json("list_profile")["items"][0]["id"])
    assert shop.list_texts("list_notes") == shop.list_texts("list_profile") == []
    assert "British English" in blog.read_profile()


def test_policy_hides_project_notes_from_chats_only(memory, alice, chat):
    client = McpClient(alice, project="shop")
    client.call_tool("remember_for_project", text="The staging host is quokka-7.")
    assert "quokka" in chat.context("Which staging host?").to_text()
    memory.tenant("default").configure(exclude_tags=["mcp-project"])
    assert "quokka" not in chat.context("Which staging host?").to_text()
    assert "quokka" in client.call_tool("context", query="Which staging host?")


def test_forgetting_user_erases_project_notes(local_store):
    user = local_store.open().user("alice")
    client = McpClient(user, project="shop")
    client.call_tool("remember_for_project", text="The staging host is quokka-7.")
    assert local_store.find_files_containing("quokka")
    user.forget()
    assert client.list_texts("list_notes") == local_store.find_files_containing("quokka") == []
    client.call_tool("remember_for_project", text="The staging host is wombat-8.")
    assert McpClient(user, project="blog").list_texts("search", query="staging host") == []


@pytest.mark.parametrize(
    ("first", "second", "is_duplicate"),
    [
        ("I prefer dark-mode themes.", "  i prefer DARK mode themes", True),
        ("Don't deploy on Fridays, ever!", "Don’t deploy on fridays ever.", True),
        ("我用 Python，不用 Java。", "我用python,不用Java", True),
        ('The flag is "beta2".', "The flag is beta2", True),
        ("I write C++.", "I write C.", False),
        ("The limit is 1.5 GB.", "The limit is 15 GB.", False),
        ("Set the offset to -5.", "Set the offset to 5.", False),
        ("Check that x != y.", "Check that x = y.", False),
        ("端口是80,81。", "端口是8081。", False),
        ("房间是1、2。", "房间是12。", False),
    ],
)
def test_duplicate_note_is_stored_once(alice, first, second, is_duplicate):
    client = McpClient(alice)
    stored, repeated = (client.call_json("remember", text=text) for text in (first, second))
    assert (repeated == stored | {"already_stored": first}) == is_duplicate
    assert client.list_texts("list_notes") == ([first] if is_duplicate else [second, first])


def test_concurrent_instances_store_note_once(local_store):
    clients = [McpClient(local_store.open().user("alice")) for _ in range(3)]
    with ThreadPoolExecutor(3) as executor:
        for index in range(5):
            texts = [f"Gate {index} is shut{ending}" for ending in ("", ".", "!")]
            results = executor.map(
                lambda client, text: client.call_json("remember", text=text), clients, texts
            )
            assert len({result["id"] for result in results}) == 1
    assert len(clients[0].list_texts("list_notes")) == 5


def test_corrected_note_can_be_stored_again(alice):
    client = McpClient(alice)
    stored = client.call_json("remember", text="The locker is on floor two.")
    client.call_tool("correct", text="The locker is on floor three.", **stored)
    assert client.list_texts("search", query="locker floor") == ["The locker is on floor three."]
    assert client.call_json("remember", text="the locker is on floor three")["id"] == stored["id"]
    assert client.call_json("remember", text="The locker is on floor two.")["id"] != stored["id"]


@pytest.mark.parametrize(
    ("statement", "correction", "remainder"),
    [
        ("I am allergic to peanuts.", "I am allergic to walnuts.", " What can I cook tonight?"),
        ("我对花生过敏。", "我对核桃过敏。", "今晚做什么菜？"),
    ],
)
def test_profile_entry_is_corrected_and_deleted_at_its_source(alice, chat, statement, correction, remainder):
    chat.add({"role": "user", "content": [{"type": "text", "text": statement + remainder}]})
    client = McpClient(alice)
    (entry,) = client.call_json("list_profile")["items"]
    client.call_tool("correct_profile_entry", id=entry["id"], text=correction)
    (entry,) = client.call_json("list_profile")["items"]
    assert entry["text"] == correction and chat.messages()[0].text == correction + remainder
    client.call_tool("forget_profile_entry", id=entry["id"])
    assert client.read_profile() == "The profile is empty."
    assert chat.messages()[0].text == remainder.strip()


def test_document_search_cites_private_and_shared_documents(memory, alice):
    url = "https://example.com/returns"
    memory.tenant("default").knowledge.add("# Returns\n\n## Refunds\n\nRefunds take five days.", source=url)
    alice.knowledge.add("My refunds go to the savings account.", id="private")
    memory.user("bob").knowledge.add("Bob's refunds go to a card.")
    client = McpClient(alice)
    client.call_tool("remember", text="Refunds are slow.")
    hits = client.call_json("search_documents", query="refunds")["hits"]
    assert [hit["number"] for hit in hits] == [1, 2]
    (shared,) = (hit for hit in hits if hit["document"] != "private")
    assert (shared["title"], shared["url"]) == ("Returns", f"{url}#refunds") and "five days" in shared["text"]
    assert len(client.list_texts("search_documents", query="refunds", limit=1)) == 1
