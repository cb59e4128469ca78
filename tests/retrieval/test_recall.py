"""Recall on the real models. Every test runs through Chroma and from the cache."""

from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from memory_engine import Memory, Settings
from tests.support.messages import make_dialogue

NOW = datetime(2026, 7, 10, 18, 0, tzinfo=UTC)  # a Friday
SMALL_TALK = [
    ("What a grey morning it is.", "It should brighten up by noon."),
    ("Tell me a fact about octopuses.", "They have three hearts and blue blood."),
    ("Suggest a film for tonight.", "Try a heist comedy, they rarely disappoint."),
    ("How long should I boil an egg?", "Seven minutes gives a soft yolk."),
    ("My cactus looks sad.", "Water it less and give it more light."),
    ("Explain offside briefly.", "An attacker may not wait behind the last defender."),
]
CHINESE_SMALL_TALK = [
    ("今天天气真不错。", "是啊，很适合出去散步。"),
    ("推荐一部电影吧。", "可以看看最近上映的那部科幻片。"),
    ("晚饭吃什么好？", "番茄炒蛋简单又好吃。"),
    ("周末想去爬山。", "记得带够水和防晒霜。"),
    ("我家的猫总是半夜叫。", "睡前多陪它玩一会儿会好些。"),
    ("最近在学吉他。", "每天练半小时就会有进步。"),
    ("有什么好书吗？", "可以读读历史类的小说。"),
]
USER_NUMBERS = count()


@pytest.fixture(scope="module", params=["chroma", "auto"])
def shared_memory(request, tmp_path_factory):
    with Memory(tmp_path_factory.mktemp("store"), Settings(vector_search=request.param)) as memory:
        yield memory


@pytest.fixture
def user(shared_memory):
    return shared_memory.user(f"user {next(USER_NUMBERS)}")


@pytest.fixture
def search(shared_memory, user):
    """Return a function that flushes, searches, and asserts the route that `vector_search` selects."""

    def run_search(query, within=user, **options):
        assert shared_memory.flush() == ()
        user.session("any").prefetch()
        hits = within.search(query, **({"now": NOW} | options))
        assert hits.route in (
            "chroma" if shared_memory.settings.vector_search == "chroma" else "cache",
            "keywords",
        )
        assert hits.degraded == ()
        return hits

    return run_search


def add_rounds(session, rounds, days_ago=0):
    start = NOW - timedelta(days=days_ago, hours=2)
    texts = [text for pair in rounds for text in pair]
    session.add(make_dialogue(*texts, start=start, interval_seconds=20))


def contains_in_order(text, *parts):
    offsets = [text.find(part) for part in parts]
    return -1 not in offsets and offsets == sorted(offsets)


def test_related_messages_are_recalled_in_order_with_labels(shared_memory, user, search):
    filler_rounds = CHINESE_SMALL_TALK
    request = ("我上周买的耳机有质量问题，想申请退款。", "好的，已经为您登记。")
    rejection = ("好的，有消息告诉我。", "很抱歉，您的申请被驳回了，因为已经超过七天期限。")
    chat = user.session("客服")
    add_rounds(
        chat,
        [
            *filler_rounds[:2],
            request,
            *filler_rounds[2:],
            filler_rounds[0],
            rejection,
            *filler_rounds[1:5],
            ("谢谢你。",),
        ],
    )

    hit_turns = {hit.turns[0] for hit in search("之前那个退款处理好了吗", unit="message")}
    context = chat.context("之前那个退款处理好了吗", budget=700, window_rounds=3, now=NOW)

    assert {5, 20} <= hit_turns
    recalled = context.to_text().partition("</memory_recall>")[0]
    assert contains_in_order(recalled, "[会话 客服 · 第", request[0], rejection[1])
    assert recalled.count("[会话 客服") >= 2
    assert "小时前]" in recalled
    assert all(any(hit.turns[0] <= turn <= hit.turns[1] for hit in context.hits) for turn in (5, 20))


@pytest.mark.parametrize(
    ("before", "after", "question"),
    [
        ("I live in Lyon.", "I've moved to Porto.", "where do I live?"),
        ("我住在杭州。", "我搬到成都了。", "我住在哪里？"),
        ("I work at a bakery.", "I switched jobs, I'm a bus driver now.", "where do I work?"),
    ],
)
def test_superseding_message_is_recalled_with_original(user, search, before, after, question):
    filler_rounds = SMALL_TALK if before.isascii() else CHINESE_SMALL_TALK
    add_rounds(user.session("march"), [*filler_rounds[:2], (before,)], days_ago=120)
    add_rounds(user.session("april"), filler_rounds[2:4], days_ago=90)
    add_rounds(user.session("june"), [*filler_rounds[4:], (after,)], days_ago=30)

    assert after in search(question, limit=1)[0].text
    new_session = user.session("new")
    assert contains_in_order(new_session.context(question, now=NOW).to_text(), before, after)
    prompts = (
        new_session.context(question, budget=budget, now=NOW).to_text() for budget in range(40, 300, 5)
    )
    smallest = next(prompt for prompt in prompts if "<memory_recall" in prompt)
    assert after in smallest
    assert before not in smallest


def test_search_matches_word_inside_chinese_sentence(user, search):
    add_rounds(user.session("a"), [*CHINESE_SMALL_TALK, ("我们用的排序模型是哪个",)])
    assert "排序模型" in search("模型", unit="message")[0].text


@pytest.mark.parametrize("query", ["A8812-X", "Ａ８８１２－Ｘ", "where is order A8812-X?"])
def test_exact_id_outranks_similar_id(user, search, query):
    add_rounds(user.session("a"), [("my order is a8812-x",), *SMALL_TALK], days_ago=3)
    add_rounds(user.session("b"), [("where is my order A8821-X?",)])
    assert search(query, unit="message")[0].text == "my order is a8812-x"


@pytest.mark.parametrize("question", ["what did we discuss last Tuesday?", "上周二聊了什么"])
def test_date_query_uses_user_timezone(user, search, question):
    user.configure(timezone="America/Los_Angeles")
    messages = {
        "tuesday": ("Let us plan the garden.", "2026-07-01T02:00:00Z"),  # still Tuesday in California
        "monday": ("The tyres need changing.", "2026-06-30T02:00:00Z"),
        "thursday": ("The shop is closed every Tuesday.", "2026-07-02T18:00:00Z"),
    }
    for session, (text, at) in messages.items():
        user.session(session).add({"role": "user", "content": text, "at": at})
    assert [hit.session for hit in search(question, now="2026-07-06T12:00:00")] == ["tuesday"]


def test_last_conversation_resolves_to_latest_other_session(user, search):
    add_rounds(user.session("older"), SMALL_TALK[:2], days_ago=9)
    add_rounds(user.session("latest"), SMALL_TALK[2:4], days_ago=2)
    assert {hit.session for hit in search("what did we talk about in our last conversation?")} == {"latest"}
    add_rounds(user.session("now"), SMALL_TALK[4:])
    assert {hit.session for hit in user.session("now").context("上次我们聊了什么？", now=NOW).hits} == {
        "latest"
    }


def test_relative_date_resolves_against_message_time(user, search):
    user.session("a").add(
        {"role": "user", "content": "I went to a museum yesterday.", "at": "2026-05-04T09:00Z"}
    )
    user.session("b").add(
        {"role": "user", "content": "I went to a concert yesterday.", "at": "2026-05-03T09:00Z"}
    )
    assert "museum" in search("where did I go on 3 May 2026?")[0].text


@pytest.mark.parametrize(
    "question", ["what is the capital of Mongolia?", "how do I renew a passport?", "量子计算机的原理是什么？"]
)
def test_unrelated_query_returns_no_hits(user, search, question):
    add_rounds(user.session("a"), SMALL_TALK + CHINESE_SMALL_TALK)
    assert search(question) == []
    assert search(question, threshold=0)


@pytest.mark.parametrize("question", ["what car do I have?", "我有什么车？", "我的汽车是什么？"])
@pytest.mark.parametrize("filler_rounds", [[], SMALL_TALK])
def test_paraphrase_passes_default_threshold(user, search, question, filler_rounds):
    add_rounds(user.session("a"), [*filler_rounds, ("I drive a Corolla",)])
    assert search(question, unit="message")[0].text == "I drive a Corolla"


@pytest.mark.parametrize("reply", [(), ("Noted.",)])
def test_search_with_one_or_two_messages(user, search, reply):
    add_rounds(user.session("a"), [("The spare key is under the blue pot.", *reply)])
    assert "blue pot" in search("where is the spare key?")[0].text


@pytest.mark.parametrize("sentence", [SMALL_TALK[1][1], SMALL_TALK[3][0], CHINESE_SMALL_TALK[4][0]])
def test_exact_match_passes_high_threshold(user, search, sentence):
    add_rounds(user.session("a"), SMALL_TALK + CHINESE_SMALL_TALK)
    hits = search(sentence, threshold=0.5, unit="message")
    assert hits[0].text == sentence
    assert all(0.5 <= hit.score <= 1 for hit in hits)


def test_relevant_document_ranks_first_and_unrelated_is_excluded(user, search):
    articles = {
        "password": "To reset your password, choose Forgot password on the sign-in page and follow the link.",
        "safe": "To reset the safe's combination, hold the red button and enter the new digits.",
        "closing": "To close your account, open Settings and choose Delete account.",
    }
    for name, text in articles.items():
        user.knowledge.add(text, id=name)
    document_ids = [hit.document for hit in search("how do I reset my password?", within=user.knowledge)]
    assert document_ids[0] == "password"
    assert "closing" not in document_ids


def test_last_sentence_of_long_message_is_recalled(user, search):
    filler = " ".join(
        f"Stage {n % 9} of the walk follows the river past meadows and old mills." for n in range(390)
    )
    answer = "The ferry back costs fourteen euros."
    add_rounds(user.session("walk"), [("Describe the walk.", f"{filler} {answer}")])
    assert answer in search("how much is the ferry?")[0].text
    assert answer in user.session("new").context("how much is the ferry?", budget=300).to_text()


def test_follow_up_query_uses_history(user, search):
    add_rounds(user.session("bike"), [("The new bicycle set me back 640 euros.",), *SMALL_TALK], days_ago=20)
    add_rounds(user.session("sofa"), [("The sofa set me back 900 euros.",), *SMALL_TALK], days_ago=10)
    for item, price in (("bicycle", "640"), ("sofa", "900")):
        history = [
            {"role": "user", "content": f"Did I buy a {item}?"},
            {"role": "assistant", "content": f"Yes, you bought a {item} last month."},
        ]
        assert price in search("and how much was that?", history=history, unit="message")[0].text
    user.session("new").add(history)
    assert "900" in user.session("new").context("and how much was that?").to_text()


def test_topic_change_ignores_history(user, search):
    add_rounds(user.session("a"), [*SMALL_TALK, ("I am allergic to penicillin.",)])
    history = [
        {"role": "user", "content": "Tell me about octopuses."},
        {"role": "assistant", "content": "Gladly."},
    ]
    assert "penicillin" in search("which medicine am I allergic to?", history=history, unit="message")[0].text


def test_speaker_name_in_query_selects_speaker(user, search):
    lines = [
        ("Ana", "Hi Ben! I started painting landscapes."),
        ("Ben", "Nice, Ana! I started painting portraits."),
    ]
    user.session("a").add({"role": "user", "name": name, "content": text} for name, text in lines)
    assert "portraits" in search("what did Ben start painting?", unit="message")[0].text


def test_query_about_assistant_matches_assistant_message(user, search):
    add_rounds(
        user.session("a"),
        [*SMALL_TALK, ("I need a hiking boot.", "For hiking I recommend the Ridge 2 boot.")],
    )
    assert "Ridge" in search("which hiking boot did you recommend?", unit="message")[0].text


def test_chroma_results_match_cache_results(open_memory):
    writer = open_memory("store", real=True)
    for day in range(12):
        rounds = [(f"{question} ({day})", answer) for question, answer in SMALL_TALK + CHINESE_SMALL_TALK]
        add_rounds(writer.user("a").session(str(day)), rounds, days_ago=day)
    writer.flush()
    writer.close()
    reader = open_memory("store", real=True)
    cold, warm = (reader.user("a").search("sea creatures", threshold=0, limit=10, now=NOW) for _ in range(2))
    assert (cold.route, warm.route) == ("chroma", "cache")
    assert [hit.message_ids for hit in cold] == [hit.message_ids for hit in warm]
    assert [hit.score for hit in cold] == pytest.approx([hit.score for hit in warm], abs=1e-4)


def test_exact_vector_search_uses_chroma_only_beyond_cache_bytes(open_memory):
    writer = open_memory("store")
    add_rounds(writer.user("a").session("s"), SMALL_TALK)
    writer.flush()
    writer.close()
    for options, expected_route in (({}, "cache"), ({"cache_bytes": 1}, "chroma")):
        with open_memory("store", vector_search="exact", background=False, **options) as reader:
            assert reader.user("a").search("sea creatures", threshold=0).route == expected_route
