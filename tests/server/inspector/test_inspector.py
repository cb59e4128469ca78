"""The inspector in Chromium. The tests are in one module so that they share the browser."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from mcp import Client
from playwright.sync_api import expect

from memory_engine.integrations.mcp import create_server
from memory_engine.retrieval.hits import SIGNAL_NAMES
from tests.support.messages import make_dialogue, make_user_message

MARKUP = '<img src=x onerror="document.title=1"><b id="injected">bold</b>'
PARCEL_QUESTION = "What does parcel PX-4471 hold, and who sent it?"

# Returns the visible elements that have no width, overflow their box, or overlap a sibling.
FIND_LAYOUT_DEFECTS = """() => {
  const defects = document.documentElement.scrollWidth > innerWidth ? ["page overflows"] : [];
  const containers = "#view, #prompt-panel, #question-form, #toolbar, header, .policy, .card, .tokens p, " +
    ".hit-header, .dropped, .message-header";
  for (const container of document.querySelectorAll(containers)) {
    if (container.scrollWidth > container.clientWidth + 1) defects.push(`overflow: ${container.outerHTML}`);
    const boxes = [...container.children].filter((child) => child.checkVisibility())
      .map((child) => child.getBoundingClientRect());
    const overlaps = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
      Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
    if (boxes.some((a, index) => boxes.slice(index + 1).some((b) => overlaps(a, b))))
      defects.push(`overlap: ${container.outerHTML}`);
  }
  for (const element of document.querySelectorAll("input, select, .hit-link, .text")) {
    if (element.checkVisibility() && element.offsetWidth < 70) defects.push(`narrow: ${element.outerHTML}`);
  }
  return defects.map((defect) => defect.slice(0, 200));
}"""


def submit_question(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_role("button", name="Build prompt").click()


def submit_search(page, query):
    page.get_by_label("Search", exact=True).fill(query)
    page.keyboard.press("Enter")


def confirm_deletion(page):
    page.get_by_role("button", name="Delete permanently").click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def delete_item(container, noun):
    container.get_by_role("button", name=f"Delete this {noun}").first.click()
    confirm_deletion(container.page)


def upload_files(page, scope, content_by_name):
    with page.expect_file_chooser() as chooser:
        page.get_by_label(f"Upload {scope} files").click()
    chooser.value.set_files(
        [
            {"name": name, "mimeType": "application/octet-stream", "buffer": content.encode()}
            for name, content in content_by_name.items()
        ]
    )


def add_numbered_messages(session, count):
    session.add([make_user_message(f"Line {turn}", id=f"m{turn}") for turn in range(1, count + 1)])


def get_message(page, turn):
    return page.locator(f'.message[data-turn="{turn}"]')


def expect_turns(page, turns):
    expect(page.locator(".message .text")).to_have_text([f"Line {turn}" for turn in turns])


@pytest.fixture
def parcel_session(alice):
    session = alice.session("old")
    session.add(make_user_message("Parcel PX-4471 holds a blue teapot."))
    return session


# Profile


@pytest.mark.parametrize(
    ("earlier", "later"),
    [("I live in Lyon.", "I moved to Porto last month."), ("我住在杭州。", "我上个月搬到成都了。")],
)
def test_profile_shows_source_and_replaced_entry(sign_in, page, alice, earlier, later):
    alice.session("spring").add(make_user_message(earlier, at="2026-03-01"))
    alice.session("autumn").add(make_user_message(f"{later} What time is it?", at="2026-10-01"))
    sign_in()
    entry = page.locator(".entry")
    expect(entry.locator(".statement > .text")).to_have_text([later, f"replaced{earlier}"])
    entry.get_by_text("Source: autumn").click()
    expect(entry.locator("blockquote")).to_have_text(f"{later} What time is it?")
    entry.get_by_role("link", name="Open turn 1").click()
    expect(page.locator(".message.target")).to_contain_text(later)

    page.go_back()
    delete_item(entry, "entry")
    expect(entry.locator(".statement > .text")).to_have_text([earlier])
    assert [entry.text for entry in alice.profile.list(include_superseded=True)] == [earlier]


def test_deleted_entry_and_fact_leave_the_prompt(sign_in, page, alice, chat):
    chat.add(make_user_message("I'm allergic to peanuts."))
    alice.facts.add("Gold member since 2019", key="tier")
    sign_in()
    submit_question(page, "Suggest a snack for a gold member.")
    # The profile does not repeat a statement that recall holds, so it may be in either block.
    expect(page.locator(".prompt").get_by_text("peanuts")).to_have_count(1)
    expect(page.locator(".prompt")).to_contain_text("since 2019")
    delete_item(page.locator(".entry"), "entry")
    delete_item(page.locator(".fact"), "fact")
    expect(page.locator(".prompt .question")).to_be_visible()
    expect(page.locator(".entry, .fact, .prompt .profile")).to_have_count(0)
    expect(page.locator(".prompt")).not_to_contain_text("since 2019")


def test_deleted_instruction_leaves_the_profile_block(sign_in, page, chat):
    chat.add(make_user_message("From now on, always answer in French."))
    sign_in()
    submit_question(page, "How far away is the moon?")
    expect(page.locator(".prompt .profile")).to_contain_text("French")
    delete_item(page.locator(".entry"), "entry")
    expect(page.locator(".prompt .question")).to_be_visible()
    expect(page.locator(".prompt")).not_to_contain_text("French")


def test_preference_is_shared_by_proxy_inspector_and_mcp(sign_in, page, base_url, memory, tenant, alice):
    preference, question = "I prefer aisle seats on flights.", "Which seats do I prefer on flights?"
    headers = {"Authorization": f"Bearer {memory.keys.add(tenant.id, user='alice')[1]}"}

    def send_to_proxy(text, extra_headers):
        body = {"model": "m", "messages": [make_user_message(text)]}
        response = httpx.post(
            f"{base_url}/v1/chat/completions", json=body, headers=headers | extra_headers, timeout=30
        )
        return response.json()["prompt"]

    async def read_mcp_memory():
        async with Client(create_server(alice)) as client:
            profile = await client.read_resource("memory://profile")
            context = await client.call_tool("context", {"query": question})
            return profile.contents[0].text, context.content[0].text

    def find_preference():
        with ThreadPoolExecutor() as executor:  # Playwright's event loop occupies this thread
            mcp_texts = executor.submit(asyncio.run, read_mcp_memory()).result()
        return [
            "aisle" in text for text in (send_to_proxy(question, {"X-Memory-Use": "no-store"}), *mcp_texts)
        ]

    send_to_proxy(preference, {})
    sign_in()
    expect(page.locator(".entry")).to_contain_text(preference)
    assert find_preference() == [True, True, True]

    page.get_by_text("Source:").click()
    page.get_by_role("link", name="Open turn 1").click()
    delete_item(page.locator(".message.target"), "message")
    page.get_by_role("link", name="Profile").click()
    expect(page.locator("#view")).to_contain_text("The profile is empty.")
    assert find_preference() == [False, False, False]


def test_user_deletion_lists_what_is_deleted(sign_in, page, tenant, chat):
    add_numbered_messages(chat, 3)
    tenant.user("bob").session("chat").add(make_user_message("Hello"))
    sign_in()
    page.get_by_label("Delete this user").click()
    expect(page.get_by_role("dialog")).to_contain_text(
        re.compile("1 session with 3 messages, profile, facts, private documents.*API keys")
    )
    confirm_deletion(page)
    expect(page.locator("#users a")).to_have_text(["bob"])
    expect(page.locator("#view h2")).to_have_text("bob")
    assert tenant.users() == ["bob"]


# Sessions


def test_session_view_shows_chunks_anchors_summary_and_facts(sign_in, page, chat):
    chat.add(make_user_message("I want to return order A-10442.", anchor=True, at="2026-01-01"))
    roles = ("assistant", "user")
    chat.add([{"role": role, "content": f"I prefer plan {n}. " * 20} for n in range(12) for role in roles])
    sign_in(session="chat")
    expect(page.locator(".message")).to_have_count(25)
    assert len(chat.chunks()) > 1
    expect(page.locator(".chunk-heading")).to_have_count(len(chat.chunks()))
    expect(page.locator(".message").first).to_contain_text("anchor")
    expect(page.locator(".facts")).to_contain_text("A-10442")
    expect(page.locator(".summary dl")).to_contain_text(chat.summary().lines[0].text)


def test_deletion_keeps_scroll_position_and_next_page(sign_in, page, chat):
    add_numbered_messages(chat, 300)
    sign_in(session="chat")
    expect(page.locator(".chunk-heading").first).to_be_visible()
    delete_item(get_message(page, 60), "message")
    expect(page.locator("#view header")).to_contain_text("299 messages")
    expect(get_message(page, 61)).to_be_in_viewport()
    for first_turn in (101, 201):
        page.get_by_role("button", name="Later messages").click()
        expect(get_message(page, first_turn)).to_be_in_viewport()
    expect_turns(page, [turn for turn in range(1, 301) if turn != 60])
    expect(page.get_by_role("button", name="Later messages")).to_be_hidden()


def test_backward_paging_crosses_a_gap_in_turns(sign_in, page, chat):
    add_numbered_messages(chat, 260)
    chat.archive_messages(f"m{turn}" for turn in range(31, 161))
    sign_in(session="chat", permissions={"read_only": True})
    page.get_by_role("link", name="Go to the last message").click()
    expect(get_message(page, 260)).to_be_in_viewport()
    page.get_by_role("button", name="Earlier messages").click()
    expect_turns(page, [*range(1, 31), *range(161, 261)])
    expect(get_message(page, 161)).to_be_in_viewport()
    expect(page.locator(".delete:visible")).to_have_count(0)


def test_deletion_requires_confirmation(sign_in, page, chat):
    add_numbered_messages(chat, 2)
    sign_in(session="chat")
    get_message(page, 1).get_by_label("Delete this message").click()
    page.get_by_role("button", name="Cancel").click()
    delete_item(get_message(page, 2), "message")
    expect_turns(page, [1])
    assert [message.text for message in chat.messages()] == ["Line 1"]
    delete_item(page.locator("#view header"), "session")
    expect(page.locator("#sessions")).to_have_text("None")


def test_sessions_are_listed_by_title_and_latest_message(sign_in, page, alice):
    for session, title, dates in (
        ("6f1c", "Resumed trip plan", ("2025-01-01", "2026-06-01")),
        ("9a2e", "搬家清单", ("2026-02-01",)),
        ("untitled", None, ("2025-07-01",)),
    ):
        alice.session(session).add(
            [make_user_message("Hi", at=at, metadata={"title": title}) for at in dates]
        )
    sign_in()
    expect(page.locator("#sessions a span")).to_have_text(["Resumed trip plan", "搬家清单", "untitled"])


def test_pending_chunks_are_labelled_until_indexed(sign_in, page, memory, chat, embedder_enabled):
    memory.flush()
    embedder_enabled.clear()
    try:
        add_numbered_messages(chat, 1)
        sign_in(session="chat", flush=False)
        expect(page.locator(".chunk-heading")).to_contain_text("Indexing")
    finally:
        embedder_enabled.set()
    expect(page.locator(".chunk-heading")).to_contain_text("Chunk 1")


def test_links_to_deleted_items_show_a_notice(sign_in, page, base_url, chat):
    add_numbered_messages(chat, 3)
    chat.forget_message("m2")
    sign_in(user="bob", session="chat")
    expect(page.locator("#view")).to_have_text("The user “bob” does not exist. It may have been deleted.")
    for route, subject in (("session=old", "The session “old”"), ("document=a.md", "The document “a.md”")):
        page.goto(f"{base_url}/#user=alice&{route}")
        expect(page.locator("#view")).to_have_text(f"{subject} does not exist. It may have been deleted.")
    page.goto(f"{base_url}/#user=alice&session=chat&turn=2")
    expect(page.locator(".notice")).to_contain_text("Turn 2 does not exist")
    expect_turns(page, [1, 3])


# Prompts


def test_prompt_panel_compares_two_policies(sign_in, page, parcel_session, chat):
    chat.add([make_user_message("Hello"), {"role": "assistant", "content": "Hi"}])
    sign_in(session="chat")
    submit_question(page, PARCEL_QUESTION)
    left, right = page.locator(".variant").nth(0), page.locator(".variant").nth(1)
    expect(left.locator(".prompt .recall")).to_contain_text("blue teapot")
    expect(left.locator(".tokens strong")).to_have_text(str(chat.context(PARCEL_QUESTION).tokens))
    expect(left.locator(".token-bar .recall")).to_be_visible()
    expect(page.locator('.message[data-block="window"]')).to_have_count(2)

    page.get_by_role("button", name="Compare").click()
    expect(right.locator(".tokens")).to_contain_text("window ·")
    right.get_by_label("Mode").select_option("retrieval")
    right.get_by_label("Threshold").fill("1")
    right.get_by_label("Budget").fill("500")
    right.get_by_label("Budget").blur()
    expect(right.locator(".tokens")).to_contain_text("of 500 tokens")
    expect(right.locator(".dropped", has_text="teapot")).to_contain_text("below the threshold")


def test_hit_link_opens_message_and_keeps_prompt(sign_in, page, parcel_session, chat):
    chat.add(make_user_message("Hello"))
    sign_in(session="chat")
    submit_question(page, PARCEL_QUESTION)
    prompt = page.locator(".prompt").element_handle()
    page.get_by_role("link", name="old · turn 1").click()
    expect(page.locator('.message.target[data-block="recall"]')).to_contain_text("blue teapot")
    assert prompt.is_visible()
    expect(page.get_by_role("combobox", name="Session")).to_have_value("chat")


def test_every_signal_has_a_description(sign_in, page, parcel_session):
    sign_in()
    submit_question(page, PARCEL_QUESTION)
    expect(page.locator(".signals button").first).to_have_attribute("title", re.compile("keyword score"))
    descriptions = page.evaluate("import('./inspector/hit.js').then((hit) => hit.DESCRIPTION_BY_SIGNAL)")
    assert descriptions.keys() == set(SIGNAL_NAMES)


def test_dropped_hit_quotes_its_own_session(sign_in, page, alice):
    text_by_session = {"1": "Parcel PX-4471 holds a teapot.", "11": "Parcel PX-4471 was insured by Ana."}
    for session, text in text_by_session.items():
        alice.session(session).add(make_user_message(text))
    sign_in()
    page.get_by_label("Threshold").fill("1")
    submit_question(page, PARCEL_QUESTION)
    for session, text in text_by_session.items():
        link = page.get_by_role("link", name=f"{session} · turn 1", exact=True)
        expect(page.locator(".dropped", has=link).locator(".excerpt")).to_have_text(text)


@pytest.mark.parametrize("action", ["delete the message", "switch the user"])
def test_outdated_prompt_is_cleared_while_loading(sign_in, page, tenant, parcel_session, action):
    tenant.user("bob").session("old").add(make_user_message("Hello"))
    sign_in(session="old")
    submit_question(page, PARCEL_QUESTION)
    result = page.locator(".result")
    expect(result).to_contain_text("teapot")
    page.route("**/v1/context", lambda _: None)  # the request stays pending until `unroute`
    with page.expect_request("**/v1/context"):
        if action == "delete the message":
            delete_item(get_message(page, 1), "message")
        else:
            page.get_by_role("link", name="bob").click()
    expect(result).to_have_text("Building the prompt…")
    page.unroute("**/v1/context")
    expect(result.locator(".prompt")).to_contain_text(PARCEL_QUESTION)
    expect(result).not_to_contain_text("teapot")


# Documents and search


def test_tenant_without_users_shows_document_sources(sign_in, page, tenant):
    text = "# Returns\n\n## Shipping\n\nShipping is free.\n\n## Refunds\n\nA refund takes five working days."
    tenant.knowledge.add(text, id="help/returns.md", source="https://example.com/returns")
    sign_in()
    submit_question(page, "How many days does a refund take?")
    hit = page.locator(".hit", has_text="five working days")
    expect(hit).to_contain_text("help/returns.md")
    expect(hit.get_by_role("link", name="Open the source")).to_have_attribute(
        "href", "https://example.com/returns#refunds"
    )
    hit.locator(".hit-link").click()
    expect(page.locator(".passage.target")).to_contain_text("five working days")
    assert tenant.users() == []


def test_documents_can_be_uploaded_read_and_deleted(sign_in, page, tenant, alice, parcel_session):
    sign_in(view="documents")
    upload_files(page, "private", {"退货.md": "# 退货政策\n\n七天内可以退货。", "broken.pdf": "not a PDF"})
    expect(page.locator(".private-documents .notice")).to_have_text("Stored 1 of 2 files.")
    expect(page.locator(".private-documents .error")).to_contain_text("broken.pdf")
    assert tenant.knowledge.list() == []

    page.once("dialog", lambda dialog: dialog.accept())
    upload_files(page, "private", {"退货.md": "# 退货政策\n\n十五天内可以退货。"})
    expect(page.locator(".private-documents .status")).to_have_text("Stored 1 of 1 file.")
    upload_files(page, "shared", {"hours.txt": "We open at nine."})
    expect(page.locator(".document-link b")).to_have_text(["退货政策", "hours"])

    page.get_by_role("link", name="退货政策").click()
    expect(page.locator(".passage .text")).to_have_text(["十五天内可以退货。"])
    delete_item(page.locator("#view"), "document")
    expect(page.locator(".document-link b")).to_have_text(["hours"])
    assert alice.knowledge.list() == []


def test_long_document_list_is_paged_and_filtered(sign_in, page, tenant):
    for index in range(105):
        tenant.knowledge.add(f"Text {index}", id=f"note-{index:03}")
    sign_in(view="documents", permissions={"user": "alice"})
    expect(page.locator(".document-link")).to_have_count(100)
    page.get_by_role("button", name="Show more (5)").click()
    expect(page.locator(".document-link")).to_have_count(105)
    page.get_by_label("Filter shared documents").fill("NOTE-104")
    expect(page.locator(".document-link b")).to_have_text(["note-104"])
    expect(page.get_by_label("Upload private files")).to_be_visible()
    expect(page.get_by_label("Upload shared files")).to_have_count(0)


def test_search_covers_only_the_selected_user(sign_in, page, tenant, alice, parcel_session):
    alice.knowledge.add("包裹 PX-4471 已经投保。", id="notes.md")
    tenant.knowledge.add("Parcel PX-4471 was repacked in Leeds.", id="notes.md")
    tenant.user("bob").session("chat").add(make_user_message("Parcel PX-4471 is Bob's secret."))
    sign_in()
    expect(page.locator("#view h2")).to_have_text("alice")
    submit_search(page, "PX-4471")
    expect(page.locator("#view .hit .text")).to_contain_text(["blue teapot", "已经投保", "Leeds"])
    expect(page.locator("#view .hit")).to_have_count(3)
    page.locator(".hit", has_text="Leeds").get_by_role("link").click()
    expect(page.locator(".passage")).to_contain_text("Leeds")


def test_stored_text_is_never_markup_or_a_script_link(sign_in, page, tenant):
    user = tenant.user(MARKUP)
    user.session(f"a/{MARKUP}").add(make_user_message(f"{MARKUP} parcel PX-4471"))
    user.session(MARKUP).add(make_user_message("I'm allergic to nuts.", name=MARKUP))
    user.session(MARKUP).tag(MARKUP)
    user.facts.add(MARKUP, key=MARKUP)
    user.knowledge.add("Opening hours", id=MARKUP, title=MARKUP, source="javascript:alert(1)")

    def expect_plain_text(*selectors):
        for selector in selectors:
            expect(page.locator(selector).first).to_contain_text(MARKUP)
        assert page.locator("#injected, img[src=x], a:not([href^='#'])").count() == 0

    sign_in()
    submit_question(page, f"parcel PX-4471 {MARKUP}")
    expect_plain_text("#users", "#sessions", ".entry", ".fact", ".hit .text", ".prompt")
    page.locator(".hit-link").first.click()
    expect_plain_text(".message .text", "#view h2")
    submit_search(page, f"parcel {MARKUP}")
    expect_plain_text("#view .hit")
    page.get_by_role("link", name="Documents").click()
    page.locator(".document-link").click()
    expect(page.locator("#view header")).to_contain_text("javascript:alert(1)")
    expect_plain_text("#view h2")


# Errors, theme and layout


def test_key_errors_appear_in_the_form_until_success(sign_in, page, memory, tenant, parcel_session):
    sign_in(secret="mem_wrong")
    key, secret = memory.keys.add(tenant.id)
    error = page.locator("#sign-in").get_by_role("alert")
    expect(error).to_contain_text("This key is not valid")
    page.get_by_label("Key").fill("密钥")
    page.keyboard.press("Enter")
    expect(error).to_contain_text("This key is not valid")
    page.get_by_label("Key").fill(f" Bearer {secret} ")
    page.keyboard.press("Enter")
    expect(page.locator("#view h2")).to_have_text("alice")
    expect(page.get_by_role("alert")).to_have_count(0)

    memory.keys.revoke(key.id)
    page.get_by_role("link", name="Documents").click()
    expect(error).to_contain_text("revoked")
    page.get_by_label("Key").fill(memory.keys.add(tenant.id)[1])
    page.keyboard.press("Enter")
    expect(page.locator(".shared-documents")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_connection_errors_appear_beside_their_cause(sign_in, page, parcel_session):
    sign_in(session="old")
    expect(page.locator(".chunk-heading")).to_be_visible()
    page.route("**/v1/**", lambda route: route.abort("connectionrefused"))
    get_message(page, 1).get_by_label("Delete this message").click()
    page.get_by_role("button", name="Delete permanently").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("not responding")
    page.get_by_role("button", name="Cancel").click()
    submit_question(page, PARCEL_QUESTION)
    page.get_by_role("link", name="Profile").click()
    for selector in (".result", "#view"):
        expect(page.locator(selector).get_by_role("alert")).to_contain_text("not responding")

    page.unroute("**/v1/**")
    for selector in (".result", "#view"):
        page.locator(selector).get_by_role("button", name="Retry").click()
    expect(page.locator(".prompt")).to_contain_text("teapot")
    expect(page.locator("#view h2")).to_have_text("alice")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_selected_theme_overrides_the_system_after_reload(sign_in, page):
    light, dark = "rgb(246, 246, 249)", "rgb(17, 18, 24)"
    sign_in()
    for scheme, color in (("dark", dark), ("light", light)):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("html")).to_have_css("background-color", color)
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", dark)


def test_layout_is_readable_at_every_width(sign_in, page, tenant, alice, chat):
    title = {"title": "关于包裹丢失和退款的很长的对话 with a long English suffix"}
    alice.session("6f1c" * 9).add(make_user_message("包裹 PX-4471 里是一把蓝色的茶壶。", metadata=title))
    chat.add(make_dialogue("I'm allergic to peanuts.", "Noted.", f"See https://example.com/{'a' * 150}"))
    tenant.knowledge.add("# Lost parcels\n\nParcel PX-4471 holds fragile goods.", id=f"{'docs/' * 12}a.md")
    sign_in(session="chat")
    submit_question(page, "What does parcel PX-4471 hold?")
    page.get_by_role("button", name="Compare").click()
    page.get_by_label("Mode").last.select_option("retrieval")
    expect(page.locator(".variant").last.locator(".hit")).to_have_count(2)

    def expect_readable(selector):
        expect(page.locator(selector).first).to_be_visible()
        for width in (390, 1024, 1440):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(FIND_LAYOUT_DEFECTS) == [], f"width={width}"

    expect_readable(".chunk-heading")
    for link_name, selector in (("Profile", ".entry"), ("Documents", ".document-link")):
        page.get_by_role("link", name=link_name).click()
        expect_readable(selector)
    submit_search(page, "PX-4471")
    expect_readable("#view .hit")
