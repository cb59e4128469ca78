"""Train `session_heads.npz` and `name_tagger.npz` in `memory_engine/extraction/data`.

    python benchmarks/train_session_heads.py DATA_DIRECTORY [--validate] [--only heads]

The examples are the package's model-labelled files, and the first halves of CrossWOZ and sharegpt-zh
(Apache-2.0), and of LongMemEval and τ-bench (MIT). Public sentences are labelled by their source: a sentence
of a long explanation is not a fact, and a value in a service dialogue is one. `--validate` prints
cross-validated accuracy on the model-labelled examples and writes nothing.
"""

import argparse
import gzip
import json
import random
import re
import string
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from context_targets import Json, find_venue_names, read_chats, select_half
from train_profile import (
    Example,
    Task,
    fit_head,
    lowercase_first_word,
    print_validation,
    read_labelled_sentences,
    write_heads,
)

from memory_engine.extraction import name_tagger
from memory_engine.extraction.classifier import DURABLE_LABELS, read_examples
from memory_engine.extraction.heads import HEADS_PATH, LABELS_BY_HEAD, normalize_contractions
from memory_engine.extraction.prose import LONG_REPLY_CHARS, build_value_input
from memory_engine.extraction.values import find_values
from memory_engine.text.cues import is_first_person, is_question
from memory_engine.text.patterns import HAN, Span, find_spans, normalize_width
from memory_engine.text.sentences import split_sentences

WEAK_LABEL_WEIGHT = 0.25
SMALL_SET_WEIGHT = 4.0
TAGGER_EPOCHS = 8
# By whether the question is in English.
QUESTION_PREAMBLES = {
    True: (
        "Before we start, ",
        "Sure, ",
        "Just to check, ",
        "So that I can tailor this, ",
        "First, ",
        "And ",
    ),
    False: ("好的，", "请问", "先确认一下，", "为了给您更合适的建议，", "那", "顺便问一下，"),
}
SUMMARY_LABELS_BY_PROFILE_LABEL = dict.fromkeys(DURABLE_LABELS, ("entities",)) | {
    "goal": ("goal",),
    "event": ("entities", "confirmed", "open", "none"),
    "past": ("entities", "none"),
    "request": ("goal", "none"),
    "filler": ("none",),
    "hypothetical": ("none",),
    "pasted": ("none",),
}


class Corpora(NamedTuple):
    """The messages of open-domain chats and of service dialogues, by language."""

    open_domain: Sequence[list[Json]]
    service: Sequence[list[Json]]
    service_chats: Sequence[list[Json]]


def read_corpora(directory: Path) -> Corpora:
    with gzip.open(directory / "longmemeval-s-100.json.gz") as file:
        questions = json.load(file)[:20]
    conversations = [
        record["conversations"] for record in json.loads((directory / "sharegpt-zh.json").read_bytes())
    ]
    roles = {"human": "user", "gpt": "assistant"}
    english = [message for item in questions for session in item["haystack_sessions"] for message in session]
    chinese = [
        {"role": roles[message["from"]], "content": message["value"]}
        for chat in select_half(conversations, "first")
        if all(message["from"] in roles for message in chat)
        for message in chat
    ]
    chat_sets = [
        select_half(read_chats(directory / f"{name}.jsonl.gz"), "first")
        for name in ("taubench-airline", "crosswoz")
    ]
    service = [[message for chat in chats for message in chat] for chats in chat_sets]
    return Corpora([english, chinese], service, [chat for chats in chat_sets for chat in chats])


def list_texts(messages: Iterable[Json], role: str, min_length: int = 1) -> list[str]:
    texts = (message.get("content") or "" for message in messages if message["role"] == role)
    return [text for text in texts if len(text) >= min_length]


def list_sentences(texts: Iterable[str]) -> list[str]:
    return [sentence.strip() for text in texts for sentence in split_sentences(text)]


def sample_examples(texts: Iterable[str], labels: Collection[str], count: int) -> list[Example]:
    distinct = sorted(set(texts))
    return [
        Example(text, labels, WEAK_LABEL_WEIGHT)
        for text in random.Random(0).sample(distinct, min(count, len(distinct)))
    ]


def iter_value_inputs(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        values = find_values(text)
        yield from (
            build_value_input(normalize_width(text).lower(), values, index) for index in range(len(values))
        )


def build_summary_examples(corpora: Corpora) -> dict[str, list[Example]]:
    user, assistant = (
        [Example(text, (label,)) for label, text in read_examples(name)]
        for name in ("summary_user", "summary_assistant")
    )
    user += [
        Example(
            text, SUMMARY_LABELS_BY_PROFILE_LABEL[label], 0.6 if label == "constraint" else WEAK_LABEL_WEIGHT
        )
        for label, text in read_examples("statements")
        if label in SUMMARY_LABELS_BY_PROFILE_LABEL
    ]
    remarks = read_labelled_sentences("longmemeval").items()
    user += sample_examples((text for text, label in remarks if label == "transient"), ("goal", "none"), 600)
    for messages in corpora.open_domain:
        replies = list_texts(messages, "assistant")
        assistant += sample_examples(list_sentences(replies), ("none",), 1500)
        assistant += sample_examples((split_sentences(reply)[0].strip() for reply in replies), ("none",), 700)
        impersonal = (
            text for text in list_sentences(list_texts(messages, "user")) if not is_first_person(text)
        )
        user += sample_examples(impersonal, ("none",), 600)
    openings = (split_sentences(list_texts(chat, "user")[0]) for chat in corpora.service_chats)
    user += sample_examples((max(sentences, key=len).strip() for sentences in openings), ("goal",), 200)
    closings = list_sentences(list_texts(chat, "user")[-1] for chat in corpora.service_chats)
    user += sample_examples((text for text in closings if not text.isascii()), ("none",), 150)
    for messages in (*corpora.open_domain, *corpora.service):
        user += sample_examples(
            filter(is_question, list_sentences(list_texts(messages, "user"))), ("goal", "none"), 200
        )
        assistant += sample_examples(
            filter(is_question, list_sentences(list_texts(messages, "assistant"))), ("none",), 100
        )
    return {"summary_user": user, "summary_assistant": assistant}


def build_value_examples(corpora: Corpora) -> dict[str, list[Example]]:
    examples: dict[str, list[Example]] = {"value_user": [], "value_assistant": []}
    for label, speaker, text in read_examples("values"):
        examples[f"value_{speaker}"] += [Example(masked, (label,)) for masked in iter_value_inputs([text])]
    for messages in corpora.open_domain:
        explanations = list_texts(messages, "assistant", LONG_REPLY_CHARS // 3)[:1200]
        examples["value_assistant"] += sample_examples(iter_value_inputs(explanations), ("none",), 700)
        sentences = list_sentences(list_texts(messages, "user"))
        personal_inputs = iter_value_inputs(filter(is_first_person, sentences))
        examples["value_user"] += sample_examples(
            (text for text in personal_inputs if "valueduration" not in text), ("fact",), 150
        )
        pasted = list_sentences(list_texts(messages, "user", LONG_REPLY_CHARS // 2))
        pasted_inputs = iter_value_inputs(text for text in pasted if not is_first_person(text))
        examples["value_user"] += sample_examples(pasted_inputs, ("none",), 120)
    for messages in corpora.service:
        for role in ("user", "assistant"):
            inputs = (
                text for text in iter_value_inputs(list_texts(messages, role)) if "valueduration" not in text
            )
            examples[f"value_{role}"] += sample_examples(inputs, ("fact",), 400)
    return examples


def build_exercise_examples(corpora: Corpora) -> dict[str, list[Example]]:
    examples = [Example(text, (label,), SMALL_SET_WEIGHT) for label, text in read_examples("exercises")]
    for messages in (corpora.open_domain[0], *corpora.service):
        texts = (*list_texts(messages, "user"), *list_texts(messages, "assistant")[:300])
        examples += sample_examples((text for text in texts if re.search(r"\d", text)), ("none",), 150)
    examples += [
        Example(text, ("none",), 0.5) for label, _, text in read_examples("values") if label == "fact"
    ]
    examples += [
        Example(text, ("none",), 0.5) for _, text in read_examples("statements") if find_values(text)
    ]
    return {"exercise": examples}


def build_attribute_examples() -> dict[str, list[Example]]:
    rows = read_examples("attributes")
    statements = read_examples("statements")
    status = [Example(text, (label,)) for _, label, text in rows]
    status += [
        Example(text, ("inactive",), 0.1) for label, text in statements if label in ("past", "hypothetical")
    ]
    for label, earlier, later in read_examples("pairs"):
        if label == "replaces":
            status += [Example(earlier, ("current",), 0.1), Example(later, ("change",), 0.1)]
    return {"owner": [Example(text, (label,)) for label, _, text in rows], "status": status}


def build_answer_examples(corpora: Corpora) -> dict[str, list[Example]]:
    questions, answers = (
        [Example(text, (label,), SMALL_SET_WEIGHT) for label, text in read_examples(name)]
        for name in ("questions", "answers")
    )
    # A question keeps its topic after a preamble.
    questions += [
        Example(preamble + lowercase_first_word(text), labels)
        for text, labels, _ in questions
        for preamble in random.Random(text).sample(QUESTION_PREAMBLES[text.isascii()], 2)
    ]
    for messages in (*corpora.open_domain, *corpora.service):
        sentences = list_sentences(list_texts(messages, "assistant"))
        questions += sample_examples(filter(is_question, sentences), ("none",), 200)
    texts = (
        text for label, text in read_examples("statements") if label in ("request", "filler", "instruction")
    )
    answers += sample_examples((text for text in texts if len(text.encode()) < 40), ("none",), 400)
    # Values are an open class and refusals are not, so unknown words must predict a value.
    generator = random.Random(0)
    for _ in range(300):
        word = "".join(generator.choices(string.ascii_lowercase, k=8))
        characters = "".join(chr(generator.randrange(0x4E00, 0x9FA0)) for _ in range(generator.randint(1, 4)))
        answers += [
            Example(generator.choice(("{}", "{}.", "{}.", "Yes, {}.", "Just {}")).format(word), ("value",)),
            Example(generator.choice(("{}", "{}。", "{}。", "有，{}。")).format(characters), ("value",)),
        ]
    return {"question": questions, "answer": answers}


def randomize_name(name: str, generator: random.Random, characters: Sequence[str]) -> str:
    """Return an unseen variant of `name`, so that the tagger learns from the context and the shape."""
    if name.isascii():
        words = (
            "".join(generator.choices(string.ascii_lowercase, k=6)) for _ in range(generator.randint(1, 4))
        )
        return " ".join(words).title()
    if generator.random() < 0.3:
        return "".join(generator.choices(characters, k=generator.randint(3, 8)))
    return "".join(generator.choices(characters, k=2)) + name[2:]


def list_tagged_texts(directory: Path, corpora: Corpora) -> list[tuple[str, list[Span]]]:
    """Return texts with the spans of their names."""
    generator = random.Random(0)
    chats = select_half(read_chats(directory / "crosswoz.jsonl.gz"), "first")
    venues = sorted(
        {normalize_width(name) for name in find_venue_names(chats)}, key=lambda name: (-len(name), name)
    )
    venue_pattern = re.compile("|".join(map(re.escape, venues)))
    rows = read_examples("names")
    names = [text for label, text in rows if label == "name"]
    chinese_names = [name for name in names if not name.isascii()]
    templates = [text for label, text in rows if label == "template"] * 40
    templates += [
        venue_pattern.sub("{}", normalize_width(message["content"])) for chat in chats for message in chat
    ] * 2
    characters = re.findall(f"[{HAN}]", "".join([*(name[:3] for name in venues), *chinese_names * 5]))
    tagged = []
    for template in templates:
        pool = (
            [name for name in names if name.isascii()]
            if template.isascii()
            else generator.choice([chinese_names, venues])
        )
        text, *segments = normalize_width(template).split("{}")
        spans = []
        for segment in segments:
            name = generator.choice(pool)
            if generator.random() < 0.5:
                name = randomize_name(name, generator, characters)
            spans.append((len(text), len(text) + len(name)))
            text += name + segment
        tagged.append((text, spans))
    negatives = [row[-1] for name in ("summary_user", "values", "statements") for row in read_examples(name)]
    negatives += generator.sample(list_sentences(list_texts(corpora.service[0], "assistant")), 500)
    negatives += generator.sample(list_sentences(list_texts(corpora.open_domain[1], "assistant")), 800)
    return tagged + [
        (normalize_width(text), list(find_spans(venue_pattern, normalize_width(text)))) for text in negatives
    ]


def train_tagger(tagged_texts: Sequence[tuple[str, list[Span]]]) -> None:
    """Fit an averaged structured perceptron, and write its weights."""
    sequences = []
    for text, spans in tagged_texts:
        token_spans, features = name_tagger.extract_token_features(text)
        tags = np.zeros(len(token_spans), np.intp)
        for start, end in spans:
            if rows := [row for row, (offset, _) in enumerate(token_spans) if start <= offset < end]:
                tags[rows], tags[rows[-1]], tags[rows[0]] = (
                    name_tagger.INSIDE,
                    name_tagger.END,
                    name_tagger.BEGIN,
                )
        sequences.append((features, tags))
    weights, weighted_updates = np.zeros((2, name_tagger.FEATURE_COUNT, 4), np.float32)
    schedule = sequences * TAGGER_EPOCHS
    random.Random(0).shuffle(schedule)
    for step, (features, tags) in enumerate(schedule):
        # The margin makes training continue until the correct tags lead clearly.
        margins = 10 * (np.arange(4) != tags[:, None])
        predicted = np.array(name_tagger.decode_tags(weights[features].sum(axis=1) + margins), np.intp)
        is_wrong = predicted != tags
        for columns, sign in ((tags, 1), (predicted, -1)) if is_wrong.any() else ():
            cells = (features[is_wrong], columns[is_wrong, None])
            np.add.at(weights, cells, sign)
            np.add.at(weighted_updates, cells, sign * step / len(schedule))
    quantized = np.clip(np.round(2 * (weights - weighted_updates)), -127, 127).astype(np.int8)
    np.savez_compressed(str(name_tagger.WEIGHTS_PATH), weights=quantized)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--only", choices=["heads", "tagger"])
    arguments = parser.parse_args()
    corpora = read_corpora(arguments.data_directory)
    if arguments.only != "tagger":
        examples_by_head = (
            build_summary_examples(corpora)
            | build_value_examples(corpora)
            | build_attribute_examples()
            | build_answer_examples(corpora)
            | build_exercise_examples(corpora)
        )
        tasks = {
            name: Task(
                LABELS_BY_HEAD[name],
                [item._replace(text=normalize_contractions(item.text)) for item in examples],
                np.zeros((len(examples), 0), np.float32),
            )
            for name, examples in examples_by_head.items()
        }
        if arguments.validate:
            for name, task in tasks.items():
                print_validation(name, task)
            return
        write_heads({name: fit_head(task) for name, task in tasks.items()}, HEADS_PATH)
    if arguments.only != "heads":
        train_tagger(list_tagged_texts(arguments.data_directory, corpora))


if __name__ == "__main__":
    main()
