"""What a search and a prompt return for everyday turns, with the default embedder."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from memory_engine import Memory
from tests.retrieval.test_recall import CHINESE_SMALL_TALK, SMALL_TALK, add_rounds
from tests.support.paths import TESTS_DIRECTORY

NOW = datetime(2026, 7, 10, 18, 0, tzinfo=UTC)  # a Friday
ARTICLES = {
    "webhooks": "# Webhooks\n\nRegister an HTTPS endpoint under Settings to receive an event whenever a record changes.",
    "invoices": "# Invoices\n\nInvoices are issued on the first of each month and can be downloaded as PDF from Billing.",
    "sso": "# Single sign-on\n\nEnterprise workspaces can authenticate members through a SAML identity provider.",
    "retention": "# Retention\n\nDeleted projects stay in the trash for thirty days, after which they are erased for good.",
    "seats": "# Seats\n\nAn administrator adds members under Team. Each active member occupies one paid seat.",
    "导出": "# 导出\n\n在项目菜单中选择导出，即可把全部任务保存为表格文件。",
}
USER_NUMBERS = count()


@pytest.fixture(scope="module")
def shared_memory():
    with Memory(":memory:") as memory:
        for name, text in ARTICLES.items():
            memory.tenant("help").knowledge.add(text, id=name)
        memory.flush()
        yield memory


@pytest.fixture
def customer(shared_memory):
    return shared_memory.tenant("help").user(f"customer {next(USER_NUMBERS)}")


@pytest.fixture
def knowledge(shared_memory):
    return shared_memory.tenant("help").knowledge


@pytest.fixture
def user(shared_memory):
    user = shared_memory.user(f"user {next(USER_NUMBERS)}")
    add_rounds(user.session("small talk"), SMALL_TALK, days_ago=60)
    add_rounds(user.session("闲聊"), CHINESE_SMALL_TALK, days_ago=50)
    return user


@pytest.fixture
def recall(shared_memory, user):
    """Return a function that gives the recall section of a new session's prompt."""

    def get_recall_text(question, **options):
        shared_memory.flush()
        prompt = user.session("new").context(question, now=NOW, **options).to_text()
        return prompt.partition("<memory_recall")[2].partition("</memory_recall>")[0]

    return get_recall_text


@pytest.mark.parametrize(
    ("question", "document"),
    [
        ("can I get back something I binned by accident?", "retention"),
        ("where's the bill for my accountant", "invoices"),
        ("do you support logging in with Okta", "sso"),
        ("怎么把数据弄到 Excel 里", "导出"),
    ],
)
def test_paraphrase_without_shared_terms_is_returned(knowledge, question, document):
    assert knowledge.search(question)[0].document == document


@pytest.mark.parametrize(
    "turn",
    [
        "Tell me a joke about otters",
        "Who painted the Mona Lisa?",
        "嗯嗯，多谢啦",
        "good evening!",
        "写一首关于秋天的诗",
    ],
)
def test_turn_without_lookup_gets_no_documents(customer, turn):
    assert customer.session("chat").context(turn).sources == ()


@pytest.mark.parametrize("turn", ["cheers, that did it", "Perfect, thank you so much!", "好的，搞定了，谢谢"])
def test_thanks_after_document_round_gets_no_documents(customer, turn):
    chat = customer.session("chat")
    add_rounds(chat, [("How do I set up a webhook?", "Register an HTTPS endpoint under Settings.")])
    assert chat.context(turn).sources == ()
    assert chat.context("does it have to be secure?").sources[0].document == "webhooks"


@pytest.mark.parametrize(
    "template",
    [
        "Hello again, I hope you had a lovely weekend! {}",
        "The bus was late and I spilled tea on my laptop. Honestly the worst Monday. {}",
        "You are a polite help desk agent. Reply in two sentences and never guess. {} Thanks a lot.",
        json.dumps({"id": "m-1", "locale": "en-GB", "sender": {"name": "Ines"}, "text": "@"}).replace(
            "@", "{}"
        ),
        "早上好呀，最近忙不忙？{}",
    ],
)
@pytest.mark.parametrize(
    ("question", "document"),
    [("How long are deleted projects kept?", "retention"), ("How do I invite a colleague?", "seats")],
)
def test_question_behind_preamble_is_found(knowledge, template, question, document):
    assert knowledge.search(template.replace("{}", question))[0].document == document


def test_near_misses_are_visible(knowledge, customer):
    hits = knowledge.search("Who painted the Mona Lisa?")
    assert hits == []
    assert [hit.score for hit in hits.below_threshold] == [
        hit.score for hit in knowledge.search("Who painted the Mona Lisa?", threshold=0, limit=3)
    ]
    assert "below the threshold" in customer.session("chat").context("Who painted the Mona Lisa?").explain()


def test_weak_evidence_gets_fewer_tokens_than_strong_evidence(shared_memory):
    tenant = shared_memory.tenant("manual")
    tenant.knowledge.add_file(TESTS_DIRECTORY / "data" / "manual" / "deployment.md")
    shared_memory.flush()
    chat = tenant.user("reader").session("chat")
    strong, weak = "How do I run it on PostgreSQL?", "Which laptop should a student buy?"
    assert chat.context(strong).blocks["documents"] > 400
    assert 0 < chat.context(weak, threshold=1e-9).blocks["documents"] < 200
    assert chat.context(weak, threshold=0).blocks["documents"] > 400


def test_score_does_not_sink_as_memory_grows(shared_memory):
    user = shared_memory.user("growing")
    add_rounds(user.session("first"), [("Our vet is Dr Okafor on Mill Lane.", "Noted.")])
    shared_memory.flush()
    score_before = user.search("who looks after our dog when it is ill?")[0].score
    for day in range(12):
        add_rounds(user.session(str(day)), SMALL_TALK + CHINESE_SMALL_TALK, days_ago=day)
    shared_memory.flush()
    best = user.search("who looks after our dog when it is ill?")[0]
    assert "Okafor" in best.text
    assert best.score >= score_before - 0.05


@pytest.mark.parametrize("question", ["我住在哪里？", "我家在哪个城市"])
def test_city_is_found_by_chinese_paraphrase(user, recall, question):
    add_rounds(user.session("a"), [("我人在厦门，这边一年到头都挺潮的。", "可以备一台除湿机。")], days_ago=9)
    assert "厦门" in recall(question)


@pytest.mark.parametrize(
    ("fact", "question", "denials"),
    [
        (
            "By the way, the gym locker opens with 4417.",
            "What is my gym locker code?",
            ["I don't have that information.", "Sorry, I can't see your locker code anywhere."],
        ),
        (
            "对了，储物柜用 4417 就能打开。",
            "我的储物柜密码是多少？",
            ["抱歉，我这里没有你的储物柜密码。", "我不清楚。"],
        ),
    ],
)
def test_fact_outranks_repeated_denials(user, recall, fact, question, denials):
    add_rounds(user.session("fact"), [(fact,)], days_ago=40)
    for day in range(12):
        add_rounds(user.session(f"day {day}"), [(question, denials[day % 2])], days_ago=day + 1)
    recalled = recall(question)
    assert "4417" in recalled
    assert sum(map(recalled.count, denials)) <= 1
    assert "4417" in user.search(question, now=NOW)[0].text


def test_repeated_message_is_recalled_once(user, recall):
    for day in range(6):
        add_rounds(
            user.session(f"day {day}"), [("Remember that the bins go out on the kerb.",)], days_ago=day
        )
    assert recall("where do the bins go?").count("kerb") == 1
    assert recall("how many times did I mention the bins?").count("kerb") == 6


@pytest.mark.parametrize(
    ("statement", "correction", "question"),
    [
        (
            "Put the boiler service down for the 14th.",
            "Oops, make that the 21st.",
            "When is the boiler service?",
        ),
        (
            "Add a standing desk to the office order.",
            "On second thoughts, drop it.",
            "What is in the office order?",
        ),
        ("牙医约在周三下午。", "不对，说错了，是周五。", "我什么时候看牙医？"),
    ],
)
def test_correction_in_next_turn_is_recalled(user, recall, statement, correction, question):
    long_reply = " ".join(
        f"Step {number} is done, and nothing else is needed for it." for number in range(30)
    )
    add_rounds(user.session("a"), [*SMALL_TALK[:2], (statement, long_reply), (correction, "OK.")], days_ago=5)
    recalled = recall(question)
    assert statement in recalled
    assert correction in recalled


@pytest.mark.parametrize(
    ("original", "update", "question"),
    [
        (
            "The staging database listens on port 5433.",
            "They moved it to 6543 last night.",
            "Which port does the staging database use?",
        ),
        (
            "I asked the shop to exchange my jacket.",
            "They refused the exchange in the end.",
            "What happened with my jacket?",
        ),
        ("I applied for the grant in May.", "It got turned down, sadly.", "What about my grant?"),
        ("Our standup is at half past nine.", "That got bumped to ten.", "When is our standup?"),
        ("我跟店家申请了换货。", "店家说不给换，没同意。", "换货的事怎么样了？"),
    ],
)
def test_later_update_is_recalled_with_original(user, recall, original, update, question):
    add_rounds(user.session("a"), [(original, "Noted."), *SMALL_TALK[:3], (update, "Noted.")], days_ago=5)
    recalled = recall(question)
    assert original in recalled
    assert update in recalled


@pytest.mark.parametrize(
    ("statements", "question"),
    [
        (
            [
                "We spent Easter in Lisbon.",
                "Just got back from a week in Kyoto.",
                "The trip to Nairobi was exhausting.",
            ],
            "List all the cities I have visited.",
        ),
        (["我养了一只柯基。", "家里的鹦鹉又在学舌了。", "给乌龟换了个大缸。"], "我都养了哪些宠物？"),
    ],
)
def test_enumeration_recalls_every_session(user, recall, statements, question):
    for index, statement in enumerate(statements):
        add_rounds(user.session(str(index)), [(statement,), SMALL_TALK[index]], days_ago=10 * index + 1)
    recalled = recall(question)
    assert [statement for statement in statements if statement not in recalled] == []


@pytest.mark.parametrize(
    ("question", "days_ago"),
    [
        ("remind me what we went over last Thursday", 1),
        ("what were we chatting about two nights ago?", 2),
        ("catch me up on what we got through over the weekend", 5),
        ("前天咱俩都掰扯了些啥", 2),
    ],
)
def test_question_about_day_returns_that_day(shared_memory, user, question, days_ago):
    topics = {
        8: "The gutters need clearing.",
        5: "I priced up a new fence.",
        2: "My sourdough collapsed.",
        1: "The dog needs a booster.",
        10: "We went over budget on paint.",
    }
    for day, text in topics.items():
        user.session(str(day)).add(
            {"role": "user", "content": text, "at": NOW + timedelta(days=-day, hours=2)}
        )
    shared_memory.flush()
    assert [hit.session for hit in user.search(question, now=NOW)] == [str(days_ago)]


def test_question_about_subject_on_day_ranks_that_subject_first(shared_memory, user):
    add_rounds(user.session("a"), [*SMALL_TALK, ("The roof repair will cost 900 euros.",)], days_ago=1)
    shared_memory.flush()
    assert "900" in user.search("what did we say about the roof yesterday?", now=NOW)[0].text


@pytest.mark.parametrize("question", ["Where do I live?", "Do I live in Leeds, or did we move to Bristol?"])
def test_update_that_is_itself_outdated_is_recalled_with_its_successor(user, recall, question):
    statements = [
        "I live in Leeds.",
        "We moved from Leeds, and I live in Bristol now.",
        "We relocated to York.",
    ]
    for index, statement in enumerate(statements):
        add_rounds(user.session(f"move {index}"), [(statement, "Noted.")], days_ago=30 - 10 * index)
    recalled = recall(question)
    assert "Bristol" in recalled
    assert "York" in recalled


@pytest.mark.parametrize("turn", ["Hmm, fine. Give me a couple of names then.", "No, I mean for the evening"])
def test_turn_that_refines_request_recalls_its_subject(shared_memory, user, turn):
    add_rounds(user.session("a"), [("I can't stand spicy restaurants.", "Noted.")], days_ago=9)
    shared_memory.flush()
    history = [
        {"role": "user", "content": "Which restaurant should I book?"},
        {"role": "assistant", "content": "There are many to choose from."},
    ]
    assert any("spicy" in hit.text for hit in user.search(turn, history=history, limit=3))


@pytest.mark.parametrize(
    "question", ["What is my frequent flyer number?", "Who is my accountant?", "我的护照号是多少？"]
)
def test_personal_question_without_stored_answer_recalls_few_tokens(shared_memory, user, question):
    shared_memory.flush()
    assert user.session("new").context(question).blocks["recall"] <= 120
