import json
import stat

import pytest

from memory_engine import InputError, Settings
from memory_engine.evaluation.bench import benchmark
from memory_engine.evaluation.corpora import read_corpus
from memory_engine.evaluation.datasets import read_sets, serialize_sets
from memory_engine.evaluation.question_csv import add_csv_questions
from memory_engine.evaluation.question_generation import generate_questions
from memory_engine.evaluation.report import Run
from memory_engine.evaluation.setups import Setup, read_setups
from memory_engine.evaluation.trial import Plan, QueryResult
from memory_engine.importers import export_records, write_export

PAGES = {
    "returns": "You can return an unopened item within thirty days. Refunds reach your card in five working days.",
    "shipping": "Parcels leave the warehouse every weekday at noon. Delivery to islands takes two extra days.",
    "warranty": "The warranty covers the heating element for three years. Limescale damage is never covered.",
    "清洁": "每个月用白醋浸泡内胆可以去除水垢。清洗之前务必拔掉电源插头并等待壶身冷却。",
    "保温": "长按温度按钮三秒即可开启保温模式。保温状态最多持续两个小时后自动关闭。",
}
MANUAL = {
    "id": "manual",
    "text": "# Kettle\n\n## Descaling\n\nSoak the kettle in vinegar for an hour.\n\n"
    "## Warranty\n\nThe warranty lasts three years. Keep your receipt.",
}


@pytest.fixture
def manual_directory(tmp_path):
    directory = tmp_path / "manual"
    directory.mkdir()
    for name, text in PAGES.items():
        (directory / f"{name}.md").write_text(f"# {name}\n\n{text}\n", "utf-8")
    return directory


@pytest.fixture
def read_record(tmp_path):
    def read(record):
        (tmp_path / "set.json").write_text(json.dumps(record))
        return list(read_sets(tmp_path / "set.json"))

    return read


def run_benchmark(sets, name="engine", *, k=1, budget=500, **settings):
    setups = read_setups([name], Settings(embedder=None, profile=False, **{"threshold": 0} | settings))
    return benchmark(sets, setups, Plan(k=(k,), budgets=(budget,))).runs[name]


@pytest.mark.parametrize("name", ["engine", "bm25"])
@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ("manual", 1),
        ({"text": "the warranty lasts THREE years"}, 1),
        ({"id": "manual", "section": "warranty"}, 1),
        ({"any": [{"section": "Descaling"}, {"text": "lasts three years"}]}, 1),
        ({"id": "manual", "text": "Soak the kettle in vinegar"}, 0),
        ({"id": "manual", "section": "Descaling"}, 0),
    ],
)
def test_metrics_are_measured_on_evidence_passage(read_record, name, evidence, expected):
    sets = read_record({"documents": [MANUAL], "questions": [{"text": "warranty", "evidence": [evidence]}]})
    figures = run_benchmark(sets, name, max_hits=1).figures
    assert figures["recall@1"].value == figures["in_context@500"].value == expected


@pytest.mark.parametrize(
    "evidence", [{"text": "lasts four years"}, {"section": "Prices"}, {"text": "arranty"}, {}]
)
def test_unresolvable_evidence_is_rejected(read_record, evidence):
    with pytest.raises(InputError, match=r"questions\.0\.evidence"):
        read_record({"documents": [MANUAL], "questions": [{"text": "warranty", "evidence": [evidence]}]})


@pytest.mark.parametrize(
    ("stage", "evidence_id", "options"),
    [
        ("candidates", "m2", {}),
        ("rank", "m1", {"max_hits": 1}),
        ("threshold", "m0", {"threshold": 1}),
        ("budget", "m0", {"budget": 30}),
    ],
)
def test_miss_is_attributed_to_stage(read_record, stage, evidence_id, options):
    texts = ["A red kite nested behind the barn. " * 5, "Someone flew a kite.", "Otters eat urchins."]
    messages = [
        {"id": f"m{n}", "session": f"s{n}", "role": "user", "content": t} for n, t in enumerate(texts)
    ]
    question = {"text": "red kite barn", "evidence": [evidence_id]}
    run = run_benchmark(read_record({"messages": messages, "questions": [question]}), **options)
    assert run.outcomes[0].lost_at == {evidence_id: stage}


def test_recommended_threshold_refuses_noise_without_losing_evidence():
    def create_run(*cases):
        results = [
            QueryResult(
                set="s", question="q", groups=[], evidence=ids, ranking={"a": score}, measures={}, excerpts={}
            )
            for ids, score in cases
        ]
        return Run.from_results(Setup(), results, reference=None)

    assert create_run((["a"], 0.62), ([], 0.33), ([], 0.8)).recommended_threshold == 0.35
    assert create_run((["a"], 0.62), ([], 0.8)).recommended_threshold == 0.2
    assert create_run((["a"], 0.62)).recommended_threshold is None


def test_generated_questions_have_known_evidence(manual_directory, tmp_path):
    corpus, problems = read_corpus(manual_directory)
    (recall_set,) = generate_questions(corpus, count=20)
    assert not problems
    assert len(corpus[0].documents) == len(recall_set.documents) + 1 == len(PAGES)
    assert {question.kind for question in recall_set.questions} == {"keywords", "typos", "cloze", "held out"}
    for question in recall_set.questions:
        assert bool(question.evidence) == (question.kind != "held out")
        assert question.kind != "cloze" or not recall_set.find_passage(question.text)
    assert run_benchmark([recall_set]).by_group["keywords"]["in_context@500"].value == 1

    (tmp_path / "saved.json").write_bytes(serialize_sets([recall_set]))
    assert list(read_sets(tmp_path / "saved.json")) == [recall_set] == generate_questions(corpus, count=20)


def test_llm_writes_questions_from_sentences(manual_directory):
    def ask_about_sentence(prompt):
        return f'"About {json.loads(prompt.splitlines()[2])["sentence"]}?"\n'

    (recall_set,) = generate_questions(read_corpus(manual_directory)[0], count=6, llm=ask_about_sentence)
    answerable = [question for question in recall_set.questions if question.evidence]
    assert (recall_set.question_source, len(answerable)) == ("llm", 5)
    assert all(q.text == f"About {q.get_locations(q.evidence[0])[0].text}?" for q in answerable)


@pytest.mark.parametrize("source", ["store", "export.jsonl"])
def test_store_and_export_give_one_set_per_scope(open_memory, tmp_path, source):
    memory = open_memory("store")
    for user, name in [("ann", "returns"), ("ann", "清洁"), ("bob", "shipping")]:
        memory.tenant("acme").user(user).session(name).add(
            {"role": "user", "content": PAGES[name], "id": "1"}
        )
    memory.tenant("acme").knowledge.add(MANUAL["text"], id="manual")
    write_export(export_records(memory, tenant=None), tmp_path / "export.jsonl")

    sets, _ = read_corpus(tmp_path / source)
    assert {item.id: len(item.texts) for item in sets} == {"acme documents": 1, "acme/ann": 2, "acme/bob": 1}
    sets, _ = read_corpus(tmp_path / source, user="ann")
    assert run_benchmark(generate_questions(sets)).by_group["keywords"]["recall@1"].value == 1


@pytest.mark.parametrize(
    ("header", "delimiter", "encoding"),
    [("question,answer", ",", "utf-8"), ("Question,Answer", ";", "utf-8-sig"), ("问题,答案", "\t", "utf-16")],
)
def test_csv_answers_become_evidence(manual_directory, tmp_path, header, delimiter, encoding):
    rows = [header, "refunds,in FIVE working days", "refunds,thirty days", "水垢,白醋浸泡", "", "volcano,"]
    (tmp_path / "q.csv").write_text("\r\n".join(rows).replace(",", delimiter), encoding, newline="")
    (recall_set,) = add_csv_questions(read_corpus(manual_directory)[0], tmp_path / "q.csv")
    assert {q.text: [len(item) for item in q.locations.values()] for q in recall_set.questions} == {
        "refunds": [2],
        "水垢": [1],
        "volcano": [],
    }
    assert run_benchmark([recall_set]).figures["in_context@500"].value == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [("question,answer\nWhen?,next spring\n", r"rows \[2\]"), ("a,b\nWhen?,noon\n", "no row is a header")],
)
def test_invalid_csv_is_rejected(manual_directory, tmp_path, content, message):
    (tmp_path / "q.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        add_csv_questions(read_corpus(manual_directory)[0], tmp_path / "q.csv")


def test_bench_command_saves_set_without_replacing_edited_one(manual_directory, run_cli, tmp_path):
    (tmp_path / "manual.recall.json").write_text("edited")
    (manual_directory / "broken.pdf").write_text("not a PDF")
    result = run_cli("bench", "manual", "--set", "embedder=none", "--cache", "cache")
    assert "without an LLM" in result.stdout and "Recommended threshold" in result.stdout
    assert "Not read: manual/broken.pdf" in result.stderr
    assert (tmp_path / "manual.recall.json").read_text() == "edited"
    assert stat.S_IMODE((tmp_path / "manual-2.recall.json").stat().st_mode) == 0o600
    assert next(read_sets(tmp_path / "manual-2.recall.json")).question_source == "extracted"
