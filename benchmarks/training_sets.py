"""The training data of the ranker and the threshold, as scopes with labelled questions.

Each source is one data set: the training split of a public set, or a file in `data/`. The public sets have only
large scopes, where nearly every question has an answer. So tiny scopes, follow-ups, off-topic questions and
turns that need no lookup are added to them.
"""

import random
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from labelled_data import DATA_DIRECTORY, read_rows

from memory_engine.evaluation.datasets import Question, RecallSet, read_sets
from memory_engine.text.terms import extract_weighted_terms, is_chinese

PUBLIC_SOURCES = (
    *("locomo", "locomo-zh", "prefeval", "ikat", "beam", "lifebench-zh", "longmemeval"),
    *("mtrag", "xquad-en", "xquad-zh"),
)
MANUALS: Mapping[str, Any] = tomllib.loads((DATA_DIRECTORY / "manuals.toml").read_text(encoding="utf-8"))
SOURCES = (*PUBLIC_SOURCES, *MANUALS, "everyday", "personal-chats", "help-center")
NON_COMMERCIAL_SOURCES = ("locomo", "locomo-zh", "prefeval", "beam")
# Groups whose questions have no evidence.
NEAR_MISS, ABSENT, OFF_TOPIC, NO_LOOKUP = "near miss", "absent", "off-topic", "no lookup"

_LONGMEMEVAL_SCOPE_COUNT = 2
_FOLLOW_UPS = (
    ("Let me think.", "Yes, I believe that came up some weeks ago.", "I can look that up if you like."),
    (
        "and when was that?",
        "tell me more about it",
        "what were the details?",
        "why is that?",
        "are you sure?",
    ),
)
_CHINESE_FOLLOW_UPS = (
    ("让我想想。", "是的，前几周好像提到过。", "需要的话我可以查一下。"),
    ("那是什么时候？", "再详细说说这个", "还有呢？", "那是为什么？"),
)
# The assistant's replies to a request for advice, and the user's next turns.
_ADVICE_ROUNDS = {
    "en": (
        (
            "Here are three options, from the simplest to the most ambitious.",
            "I can think of a few. What matters most?",
        ),
        (
            *(
                "Which of those would work for me?",
                "Hmm, not the second one. Anything else?",
                "Something cheaper, please",
            ),
            *(
                "Great, tell me more about the first",
                "OK. What are the downsides?",
                "Mostly convenience, I guess",
            ),
            *("Good to know! And if I have less time?", "No, I meant for next month", "How do they compare?"),
            *(
                "Thanks. What would I need to get started?",
                "I tried that once and didn't enjoy it",
                "Let's go with the last one",
            ),
        ),
    ),
    "zh": (
        ("这里有三个方案，从简单到复杂都有。", "我想到几个，你最看重什么？"),
        (
            *("哪个更适合我？", "第二个不太行，还有别的吗", "有没有便宜点的", "不错，第一个展开讲讲"),
            *("好的，那有什么缺点？", "主要图个方便", "不是，我说的是下个月", "谢谢，那我要先准备什么？"),
        ),
    ),
}
_WORD = re.compile(r"[a-z]{6,}|[\u4e00-\u9fff]{2}")
_DISTRACTOR_COUNT = 200
_TINY_SIZES = (1, 2, 3, 5, 8, 15, 30)
_ACKNOWLEDGEMENTS = {
    "en": (
        "Noted.",
        "Got it, thanks.",
        "Thanks for telling me.",
        "I see. How can I help?",
        "You're welcome!",
    ),
    "zh": ("好的，我记下了。", "明白了。", "谢谢你告诉我。", "了解，还有什么可以帮你？", "不客气！"),
}


@dataclass(frozen=True)
class TrainingCase:
    """One scope, and its questions by group.

    Attributes:
        files: The paths of the documents to store, by id. The evidence of a question about them is a list of
            `id#heading` alternatives.
    """

    memory: RecallSet
    questions: Mapping[str, Sequence[Question]]
    files: Mapping[str, Path] = field(default_factory=dict)

    @property
    def has_documents(self) -> bool:
        return bool(self.files or self.memory.documents)


def generate_training_cases(
    source: str, data_directory: Path, manual_directory: Path
) -> Iterator[TrainingCase]:
    """Yield the cases of `source`. `manual_directory` has one extracted Debian package per manual."""
    rng = random.Random(source)
    articles = {
        language: read_training_split(data_directory, f"xquad-{language}")[0] for language in ("en", "zh")
    }
    if source in MANUALS:
        yield _build_manual_case(source, manual_directory, rng)
    elif source == "everyday":
        yield from (_build_everyday_case(case_index, rng, articles) for case_index in range(64))
    elif source == "help-center":
        yield from (_build_help_center_case(case_index, articles) for case_index in range(32))
    elif source == "personal-chats":
        yield from _generate_personal_chat_cases(data_directory, rng)
    else:
        yield from _generate_public_cases(source, read_training_split(data_directory, source), articles, rng)


@cache
def read_training_split(data_directory: Path, name: str) -> list[RecallSet]:
    if name == "longmemeval":
        sets = list(read_sets(data_directory / "longmemeval-s-100.json.gz"))
        return [
            _merge_evidence_sessions(sets[index : len(sets) // 2 : _LONGMEMEVAL_SCOPE_COUNT])
            for index in range(_LONGMEMEVAL_SCOPE_COUNT)
        ]
    sets = list(read_sets(data_directory / f"{name}.jsonl.gz"))
    if len(sets) == 1:
        return [replace(sets[0], questions=sets[0].questions[: len(sets[0].questions) // 2])]
    return sets[::2] if name == "locomo" else sets[: len(sets) // 2]


def _merge_evidence_sessions(sets: Sequence[RecallSet]) -> RecallSet:
    """Return one scope with the questions of `sets`, their evidence sessions, and one other session of each.

    A LongMemEval sample has 500 kB of text for one question. Shared distractors need far fewer vectors.
    """
    messages: list[dict[str, Any]] = []
    questions = []
    for recall_set in sets:
        prefix = f"{recall_set.id}/"
        sessions = {session for question in recall_set.questions for session in question.sessions}
        sessions.add(random.Random(prefix).choice(recall_set.messages)["session"])
        messages += [
            message | {"id": prefix + message["id"], "session": prefix + message["session"]}
            for message in recall_set.messages
            if message["session"] in sessions
        ]
        questions += [
            replace(question, evidence=tuple(prefix + item for item in question.evidence), sessions=())
            for question in recall_set.questions
        ]
    return RecallSet(sets[0].id, sorted(messages, key=lambda message: message["at"]), [], questions)


def _generate_public_cases(
    source: str, sets: Sequence[RecallSet], articles: Mapping[str, RecallSet], rng: random.Random
) -> Iterator[TrainingCase]:
    language, other_language = ("zh", "en") if source.endswith("zh") else ("en", "zh")
    for recall_set in sets:
        answerable = [question for question in recall_set.questions if question.evidence]
        groups = {"direct": answerable} | _sample_negatives(
            bool(recall_set.documents), language, 60 // len(sets) + 1, rng
        )
        if source.startswith("xquad"):
            groups["direct"] = answerable[::2]
            groups[OFF_TOPIC] += [question for question in recall_set.questions if not question.evidence]
            groups["cross-language"] = [q for q in articles[other_language].questions[1::4] if q.evidence]
            groups["topic switch"] = [
                replace(question, history=_sample_article_history(recall_set, rng))
                for question in answerable[1::8]
            ]
        elif recall_set.messages:
            groups[OFF_TOPIC] += _sample_unanswerable(articles[language].questions, 30 // len(sets) + 1, rng)
        if source in ("prefeval", "ikat", "locomo-zh"):
            groups[ABSENT] = _sample_personal_questions(language, 60 // len(sets), recall_set.id)
        if source not in ("mtrag", "longmemeval", "ikat", "beam"):
            groups["topic switch"] = groups.get("topic switch", []) + [
                replace(question, history=_sample_history(language, rng)) for question in answerable[::8]
            ]
        if source.startswith(("locomo", "xquad")):
            groups["follow-up"] = [_convert_to_follow_up(question) for question in answerable[::12]]
        if source.startswith(("locomo", "xquad", "lifebench")):
            groups["keyword"] = _build_keyword_queries(recall_set, 30 // len(sets))
        yield TrainingCase(recall_set, groups)
    if source.startswith(("locomo", "xquad")):
        yield from (_build_tiny_case(rng.choice(sets), f"tiny-{index}", language, rng) for index in range(16))
    if source.startswith("xquad"):
        yield _build_replies_case(sets[0])


def _build_manual_case(name: str, manual_directory: Path, rng: random.Random) -> TrainingCase:
    manual = MANUALS[name]
    root = manual_directory / manual["package"] / manual["root"]
    files = {path.relative_to(root).as_posix(): path for glob in manual["globs"] for path in root.glob(glob)}
    groups = defaultdict(list, _sample_negatives(True, manual["language"], 90, rng))
    for row in read_rows("manual_queries.tsv"):
        if row["manual"] != name:
            continue
        if row["kind"] == "near-miss":
            groups[NEAR_MISS].append(Question(row["query"], ()))
            continue
        sections = zip(row["file"].split(" || "), row["heading"].split(" || "), strict=True)
        question = Question(row["query"], tuple(f"{file}#{heading}" for file, heading in sections))
        groups[row["kind"]].append(question)
    answerable = [*groups["direct"], *groups["paraphrase"]]

    def sample_document_round() -> Any:
        question = rng.choice(answerable)
        heading = question.evidence[0].partition("#")[2]
        return [{"role": "user", "content": question.text}, {"role": "assistant", "content": heading}]

    groups["topic switch"] = [replace(q, history=sample_document_round()) for q in answerable[::3]]
    groups["follow-up"] = [_convert_to_follow_up(question) for question in answerable[1::4]]
    for group in (OFF_TOPIC, NO_LOOKUP):
        groups[group][::3] = [replace(q, history=sample_document_round()) for q in groups[group][::3]]
    return TrainingCase(RecallSet(name), groups, dict(sorted(files.items())))


def _generate_personal_chat_cases(data_directory: Path, rng: random.Random) -> Iterator[TrainingCase]:
    """Yield each user's statements, without a quarter of them: alone, among small talk, and among real chats."""
    rows = read_rows("chat_queries.tsv")
    for user in dict.fromkeys(row["user"] for row in rows):
        user_rows = [row for row in rows if row["user"] == user]
        statements = list(dict.fromkeys(row["statement"] for row in user_rows))
        language = "zh" if is_chinese(statements[0]) else "en"
        for part in (0, 3):
            stored = [text for index, text in enumerate(statements) if index % 4 != part]
            texts = [
                *stored,
                *rng.sample(_list_intent_texts(language, "small_talk", "general_question"), 15 * part),
            ]
            rng.shuffle(texts)
            messages = [
                message
                for index, text in enumerate(texts)
                for message in _build_round(text, text, str(index // 4), index, language, rng)
            ]
            groups = defaultdict(list)
            for group, questions in _sample_negatives(False, language, 12, rng).items():
                groups[group] = [question for question in questions if question.text not in texts]
            for row in user_rows:
                if row["statement"] in stored:
                    history = _sample_history(language, rng) if rng.random() < 0.4 else ()
                    groups[row["kind"]].append(Question(row["query"], (row["statement"],), history=history))
                    if row["kind"] == "request" and part:
                        history, next_turn = _build_advice_round(row["query"])
                        groups["follow-up"].append(Question(next_turn, (row["statement"],), history=history))
                elif row["kind"] != "request":
                    groups[ABSENT].append(Question(row["query"], ()))
            yield TrainingCase(RecallSet(f"{user}-{part}", messages), groups)
            if not part:
                distractors = _sample_distractors(data_directory, language, user)
                yield TrainingCase(RecallSet(f"{user}-large", [*distractors, *messages]), groups)


def _sample_distractors(data_directory: Path, language: str, seed: str) -> list[dict[str, Any]]:
    """Return consecutive messages of a public chat in `language`."""
    rng = random.Random(seed)
    sets = read_training_split(data_directory, "lifebench-zh" if language == "zh" else "ikat")
    messages = rng.choice(sets).messages
    start = rng.randrange(max(len(messages) - _DISTRACTOR_COUNT, 1))
    return [
        message | {"session": f"other {message['session']}", "name": None}
        for message in messages[start : start + _DISTRACTOR_COUNT]
    ]


def _build_advice_round(request: str) -> tuple[Any, str]:
    """Return a history of `request` and a reply to it, and a next turn that refines the request."""
    rng, (replies, next_turns) = random.Random(request), _ADVICE_ROUNDS["zh" if is_chinese(request) else "en"]
    history = ({"role": "user", "content": request}, {"role": "assistant", "content": rng.choice(replies)})
    return history, rng.choice(next_turns)


def _build_round(
    message_id: str, text: str, session: str, minute: int, language: str, rng: random.Random
) -> list[dict[str, Any]]:
    """Return the user message `text`, and usually an acknowledgement."""
    common_fields = {"session": session, "at": f"2025-03-01T{10 + minute // 60}:{minute % 60:02}:00Z"}
    reply = {"id": f"reply {minute}", "role": "assistant", "content": rng.choice(_ACKNOWLEDGEMENTS[language])}
    messages = [{"id": message_id, "role": "user", "content": text}, reply][: 1 + (rng.random() < 0.7)]
    return [message | common_fields for message in messages]


def _list_intent_texts(language: str, *labels: str) -> list[str]:
    return [
        row["text"]
        for row in read_rows("intents.tsv")
        if row["label"] in labels and is_chinese(row["text"]) == (language == "zh")
    ]


def _sample_negatives(
    has_documents: bool, language: str, count: int, rng: random.Random
) -> dict[str, list[Question]]:
    """Return `count` off-topic questions and `count` turns that need no lookup, mostly in `language`."""

    def sample_questions(*labels: str) -> list[Question]:
        languages = rng.choices((language, "en" if language == "zh" else "zh"), (6, 1), k=count)
        texts = {name: _list_intent_texts(name, *labels) for name in ("en", "zh")}
        return [
            Question(
                rng.choice(texts[name]), (), history=_sample_history(name, rng) if rng.random() < 0.4 else ()
            )
            for name in languages
        ]

    personal_labels = ("personal_question", "personal_request") if has_documents else ()
    negatives = {
        OFF_TOPIC: sample_questions("general_question", *personal_labels),
        NO_LOOKUP: sample_questions("small_talk", "self_contained"),
    }
    # A request in the history does not make small talk a lookup.
    requests = _list_intent_texts(language, "personal_request")
    negatives[NO_LOOKUP][1::4] = [
        replace(question, history=_build_advice_round(random.Random(question.text).choice(requests))[0])
        for question in negatives[NO_LOOKUP][1::4]
    ]
    return negatives


def _sample_personal_questions(language: str, count: int, seed: str) -> list[Question]:
    """Return questions about the details of other users, which a public set's scope rarely answers."""
    texts = _list_intent_texts(language, "personal_question")
    return [Question(text, ()) for text in random.Random(seed).sample(texts, count)]


def _build_keyword_queries(memory: RecallSet, count: int) -> list[Question]:
    """Return queries of one rare word, whose evidence is the items that contain it."""
    items_by_word = defaultdict(set)
    for item, text in memory.texts.items():
        for word in _WORD.findall(text.lower()):
            items_by_word[word].add(item)
    rare = sorted(
        word
        for word, items in items_by_word.items()
        if len(items) <= 3 and max(extract_weighted_terms(word).values(), default=0) >= 0.7
    )
    sampled_words = random.Random(memory.id).sample(rare, min(count, len(rare)))
    return [
        Question(word, tuple(item for item, text in memory.texts.items() if word in text.lower())[:8])
        for word in sampled_words
    ]


def _build_replies_case(articles: RecallSet) -> TrainingCase:
    """Store each paragraph as the assistant's reply to one of its questions, and query with the others."""
    prompts = {question.evidence[0]: question for question in articles.questions if question.evidence}
    messages: list[dict[str, Any]] = []
    for index, paragraph in enumerate(d for d in articles.documents if d["id"] in prompts):
        common_fields = {"session": str(index // 5), "at": "2025-03-01T10:00:00Z"}
        messages.append(
            {"id": f"prompt {index}", "role": "user", "content": prompts[paragraph["id"]].text}
            | common_fields
        )
        messages.append(
            {"id": paragraph["id"], "role": "assistant", "content": paragraph["text"]} | common_fields
        )
    questions = [q for q in articles.questions if q.evidence and q not in prompts.values()]
    return TrainingCase(
        RecallSet(f"replies-{articles.id}", messages, [], questions), {"replies": questions[::2]}
    )


def _sample_unanswerable(questions: Sequence[Question], count: int, rng: random.Random) -> list[Question]:
    return [replace(question, evidence=(), at=None) for question in rng.sample(questions, count)]


def _sample_article_history(articles: RecallSet, rng: random.Random) -> Any:
    question = rng.choice([question for question in articles.questions if question.evidence])
    reply = articles.texts[question.evidence[0]][:150]
    return [{"role": "user", "content": question.text}, {"role": "assistant", "content": reply}]


def _convert_to_follow_up(question: Question) -> Question:
    """Move the question into the history, and replace it with a follow-up that has no subject."""
    rng = random.Random(question.text)
    replies, follow_ups = _CHINESE_FOLLOW_UPS if is_chinese(question.text) else _FOLLOW_UPS
    history = (
        {"role": "user", "content": question.text},
        {"role": "assistant", "content": rng.choice(replies)},
    )
    return replace(question, text=rng.choice(follow_ups), history=history)


def _sample_history(language: str, rng: random.Random) -> Any:
    """Return two rounds about unrelated subjects."""
    column = "Chinese statement" if language == "zh" else "statement"
    return [
        {"role": role, "content": text}
        for row in rng.sample(read_rows("everyday.tsv"), 2)
        for role, text in (("user", row[column]), ("assistant", rng.choice(_ACKNOWLEDGEMENTS[language])))
    ]


def _build_tiny_case(recall_set: RecallSet, name: str, language: str, rng: random.Random) -> TrainingCase:
    """Return a case with the evidence of a few questions and a few distractors."""
    size = rng.choice(_TINY_SIZES)
    answerable = [question for question in recall_set.questions if len(question.evidence) == 1]
    item_ids = {question.evidence[0] for question in rng.sample(answerable, (size + 1) // 2)}
    item_ids |= {item["id"] for item in rng.sample(recall_set.messages or recall_set.documents, size // 2)}
    questions = [question for question in answerable if question.evidence[0] in item_ids]
    messages, documents = (
        [item for item in items if item["id"] in item_ids]
        for items in (recall_set.messages, recall_set.documents)
    )
    return TrainingCase(
        RecallSet(name, messages, documents),
        {"tiny": rng.sample(questions, min(5, len(questions)))}
        | _sample_negatives(bool(documents), language, 2, rng),
    )


def _build_everyday_case(
    case_index: int, rng: random.Random, articles: Mapping[str, RecallSet]
) -> TrainingCase:
    rows = read_rows("everyday.tsv")
    language, prefix, other_prefix = ("zh", "Chinese ", "") if case_index % 2 else ("en", "", "Chinese ")
    stored_rows = rng.sample(range(len(rows)), rng.choice(_TINY_SIZES))
    session_size = 1 + case_index % 5 * 3
    messages = [
        message
        for index, row in enumerate(stored_rows)
        for message in _build_round(
            str(row), rows[row][f"{prefix}statement"], str(index // session_size), index, language, rng
        )
    ]
    if case_index % 8 < 2:  # add unrelated distractors
        common_fields = {"role": "assistant", "at": "2025-02-01T10:00:00Z"}
        messages += [
            {"id": f"more {p['id']}", "session": f"more {i // 6}", "content": p["text"]} | common_fields
            for i, p in enumerate(rng.sample(articles[language].documents, 40))
        ]
    memory = RecallSet(f"everyday-{case_index}", messages)
    absent_rows = rng.sample([row for row in range(len(rows)) if row not in stored_rows], 3)
    questions = [Question(rows[row][f"{prefix}question"], (str(row),)) for row in stored_rows[:5]]
    last_row = stored_rows[-1]
    groups = {
        "paraphrase": questions,
        "cross-language": [Question(rows[last_row][f"{other_prefix}question"], (str(last_row),))],
        "direct": [Question(rows[last_row][f"{prefix}statement"], (str(last_row),))],
        "follow-up": [_convert_to_follow_up(questions[0])],
        "keyword": _build_keyword_queries(memory, 1),
        ABSENT: [Question(rows[row][f"{prefix}question"], ()) for row in absent_rows],
    }
    return TrainingCase(memory, groups | _sample_negatives(False, language, 3, rng))


def _build_help_center_case(case_index: int, articles: Mapping[str, RecallSet]) -> TrainingCase:
    rng, rows = random.Random(case_index), read_rows("help_centre.tsv")
    language, prefix = ("zh", "Chinese ") if case_index % 2 else ("en", "")
    stored_rows = rng.sample(range(len(rows)), rng.choice((3, 8, 15, 24)))
    documents = [{"id": str(row), "text": rows[row][f"{prefix}article"]} for row in stored_rows]
    if case_index % 4 < 2:
        documents += rng.sample(articles[language].documents, rng.choice((10, 20, 60)))
    absent_rows = rng.sample([row for row in range(len(rows)) if row not in stored_rows], 3)
    groups = {
        "paraphrase": [Question(rows[row][f"{prefix}question"], (str(row),)) for row in stored_rows[:6]],
        NEAR_MISS: [Question(rows[row][f"{prefix}question"], ()) for row in absent_rows],
    }
    memory = RecallSet(f"help-{case_index}", [], documents)
    return TrainingCase(memory, groups | _sample_negatives(True, language, 3, rng))
