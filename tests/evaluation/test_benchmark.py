import json
import time
from base64 import b64decode
from dataclasses import replace

import pytest
from selectolax.lexbor import LexborHTMLParser

from memory_engine import InputError, ModelError, Settings
from memory_engine.evaluation.bench import benchmark
from memory_engine.evaluation.datasets import Question, RecallSet, read_sets
from memory_engine.evaluation.html_report import render_html_report
from memory_engine.evaluation.report import Report
from memory_engine.evaluation.setups import Setup, read_setups
from memory_engine.evaluation.trial import Plan
from tests.support.embedders import fake_embedder
from tests.support.internals import patch_benchmark_embedder
from tests.support.paths import RECALL_DATASET

ENGLISH_SET, CHINESE_SET, SHOP_SET = read_sets(RECALL_DATASET)
KEYWORD_SETTINGS = Settings(embedder=None)
SEARCH_ONLY_PLAN = Plan(budgets=())


def run_benchmark(sets, names=("engine",), plan=SEARCH_ONLY_PLAN, settings=KEYWORD_SETTINGS, **options):
    return benchmark(sets, read_setups(names, settings), plan, **options)


def get_metrics(report, name="engine"):
    return {measure: figure.value for measure, figure in report.runs[name].figures.items()}


def make_recall_set(*texts, questions):
    """Return a recall set with one single-message session per text."""
    messages = [
        {"id": f"m{n}", "session": f"s{n}", "role": "user", "content": t} for n, t in enumerate(texts)
    ]
    return RecallSet("set", messages, [], questions)


@pytest.fixture
def embedded_texts(monkeypatch):
    """Replace the embedder with a slow fake and return the list of texts that it receives."""
    texts = []

    def embed(batch):
        texts.extend(batch)
        time.sleep(0.01)
        return fake_embedder(batch)

    patch_benchmark_embedder(monkeypatch, embed)
    return texts


def test_engine_outperforms_bm25_on_sample_dataset():
    report = run_benchmark(
        [ENGLISH_SET, CHINESE_SET, SHOP_SET], ["engine", "baselines"], Plan(budgets=(500,)), Settings()
    )
    engine, bm25, hybrid_baseline = (get_metrics(report, name) for name in report.runs)
    assert engine["recall@5"] >= 0.85
    assert min(engine["recall@5"], hybrid_baseline["recall@5"]) > bm25["recall@5"]
    assert engine["false_recall"] < hybrid_baseline["false_recall"] == 1
    assert engine["in_context@500"] >= 0.6
    difference = report.runs["bm25"].differences["recall@5"]
    assert difference.value == pytest.approx(bm25["recall@5"] - engine["recall@5"])


def test_metrics_match_precomputed_values():
    questions = [
        Question("red kite", ("m1", "m2"), "split"),  # ranks m0, then m1, and never m2
        Question("otter", ("m2",), "plain"),
        Question("kite", (), "none"),
        Question("volcano", (), "none"),
    ]
    recall_set = make_recall_set("red kite", "blue kite", "sea otter", questions=questions)
    report = run_benchmark([recall_set], ["bm25"], Plan(k=(2, 1), budgets=(100,)))
    expected = {
        "recall@1": 0.5,
        "recall@2": 0.75,
        "mrr@2": 0.75,
        "session_recall@2": 0.75,
        "all_sessions@2": 0.5,
        "false_recall": 0.5,
        "in_context@100": 0.75,
        "precision@100": 0.75,
    }
    assert {measure: get_metrics(report, "bm25")[measure] for measure in expected} == expected
    bm25 = report.runs["bm25"]
    assert bm25.by_group["split"]["recall@2"].value == 0.5
    assert [miss.excerpts for miss in bm25.get_worst_misses(5)] == [{"m2": "sea otter", "m0": "red kite"}]
    assert [outcome.question for outcome in bm25.get_false_recalls(5)] == ["kite"]


def test_session_recall_ranks_beyond_top_k_messages():
    recall_set = make_recall_set(*["kite"] * 4, "a kite flew by", questions=[Question("kite", ("m4",))])
    for message in recall_set.messages[:4]:
        message["session"] = "crowded"
    metrics = get_metrics(run_benchmark([recall_set], ["bm25"], Plan(k=(2,), budgets=())), "bm25")
    assert (metrics["recall@2"], metrics["session_recall@2"]) == (0, 1)


def test_in_context_metric_requires_complete_evidence():
    long_text = "The kite is red.\n\n" + " ".join(f"Note {n} is  about the string." for n in range(40))
    recall_set = make_recall_set(long_text, questions=[Question("Is the kite red?", ("m0",))])
    metrics = get_metrics(
        run_benchmark(
            [recall_set], plan=Plan(budgets=(200, 4000)), settings=KEYWORD_SETTINGS.replace(threshold=0)
        )
    )
    assert (metrics["precision@200"], metrics["in_context@200"], metrics["in_context@4000"]) == (1, 0, 1)
    assert metrics["tokens@200"] <= 200


def test_threshold_metrics_match_those_derived_from_scores():
    report = run_benchmark([ENGLISH_SET], ["threshold=0", "threshold=0.5"])
    unfiltered, filtered = (get_metrics(report, name) for name in report.runs)
    assert (
        filtered["kept_recall@10"]
        < filtered["recall@10"]
        == unfiltered["recall@10"]
        == unfiltered["kept_recall@10"]
    )
    point = report.runs["threshold=0"].at_threshold(0.5)
    assert point == pytest.approx((0.5, filtered["kept_recall@10"], filtered["false_recall"]))


def test_modes_differ_on_single_session():
    report = run_benchmark(
        [ENGLISH_SET], ["stateless", "window", "full"], Plan(budgets=(300, 2000), one_session=True)
    )
    stateless, window, full = (get_metrics(report, name) for name in report.runs)
    assert 0 == stateless["in_context@300"] < window["in_context@300"] < full["in_context@2000"] == 1


def test_history_applies_only_to_its_question():
    follow_up = replace(SHOP_SET.questions[-1], text="Tell me more about it.")
    shop = replace(SHOP_SET, questions=[follow_up, replace(follow_up, history=())])
    report = run_benchmark([shop], plan=Plan(budgets=(500,)), settings=KEYWORD_SETTINGS.replace(threshold=0))
    with_history, without_history = (outcome.measures for outcome in report.runs["engine"].outcomes)
    assert (with_history["recall@1"], with_history["in_context@500"]) == (1, 1)
    assert (without_history["recall@1"], without_history["in_context@500"]) == (0, 0)


def test_cache_stores_passage_embeddings_but_not_queries(embedded_texts, tmp_path):
    run_benchmark([CHINESE_SET], settings=Settings(), cache=tmp_path)
    assert any("汤圆" in text for text in embedded_texts)
    embedded_texts.clear()
    report = run_benchmark([CHINESE_SET], settings=Settings(), cache=tmp_path)
    assert len(embedded_texts) == len(CHINESE_SET.questions)
    assert min(outcome.measures["search_ms"] for outcome in report.runs["engine"].outcomes) >= 10


def test_resume_skips_completed_identical_runs(embedded_texts, tmp_path):
    def get_evaluated_set_ids(sets, settings):
        embedded_texts.clear()
        run_benchmark(sets, settings=settings, cache=tmp_path, resume=True)
        return {recall_set.id for recall_set in sets if recall_set.questions[0].text in embedded_texts}

    assert get_evaluated_set_ids([CHINESE_SET], Settings()) == {"zh"}
    assert get_evaluated_set_ids([CHINESE_SET, SHOP_SET], Settings()) == {"shop"}
    assert get_evaluated_set_ids([SHOP_SET], Settings(threshold=0.7)) == {"shop"}
    for file in (tmp_path / "outcomes").iterdir():
        file.write_text("[{")
    assert get_evaluated_set_ids([SHOP_SET], Settings()) == {"shop"}


def test_model_error_aborts_benchmark():
    def raise_error(texts):
        raise RuntimeError

    with pytest.raises(ModelError, match="metrics would be invalid"):
        benchmark([SHOP_SET], [Setup(embedder=raise_error)])


def test_database_url_is_not_used_or_reported(tmp_path):
    settings = KEYWORD_SETTINGS.replace(database_url=f"postgresql://me:secret@/memory?host={tmp_path}")
    assert run_benchmark([SHOP_SET], settings=settings).runs["engine"].settings == {"embedder": None}


def test_setups_parse_ablations_overrides_and_files(tmp_path):
    (file := tmp_path / "other.toml").write_text("max_hits = 3")
    names = ["no-time", "embedder=none, without_signals=[time,history]", str(file), "ablations"]
    ablated, changed, from_file, *rest = read_setups(names, Settings(without_signals=["speaker"]))
    assert ablated.settings.without_signals == ("speaker", "time")
    assert (changed.settings.embedder, changed.settings.without_signals) == (None, ("time", "history"))
    assert from_file.settings.max_hits == 3
    assert "no-vectors" in {setup.name for setup in rest}
    for name, error_message in {
        "nope": "'nope' is unknown",
        "threshold=2": "threshold",
        "typo=1": "typo",
    }.items():
        with pytest.raises(InputError, match=error_message):
            read_setups([name])


def test_baseline_comparison_uses_shared_questions():
    baseline = run_benchmark([replace(ENGLISH_SET, questions=ENGLISH_SET.questions[:4])])
    assert run_benchmark([ENGLISH_SET]).find_regressions(baseline) == []
    strict = run_benchmark([ENGLISH_SET], settings=KEYWORD_SETTINGS.replace(threshold=1))
    assert {drop.measure for drop in strict.find_regressions(baseline)} == {
        f"kept_recall@{k}" for k in (1, 5, 10)
    }
    assert strict.find_regressions(baseline, tolerance=1) == []
    with pytest.raises(InputError, match="nothing can be compared"):
        run_benchmark([SHOP_SET]).find_regressions(baseline)


def test_html_report_is_self_contained_and_escaped():
    markup = "<script>x</script> $\\oops$ 中文"
    recall_set = make_recall_set("kite", markup, questions=[Question(f"kite {markup[:3]}", ("m1",), markup)])
    report = run_benchmark([recall_set], ["engine", "bm25"], Plan(k=(1,)), title=markup)
    page = LexborHTMLParser(render_html_report(report))
    assert not page.css("script, link, [href]")
    assert page.css_first("h1").text() == markup
    assert markup in page.css_first("article dd").text()
    sources = [node.attributes["src"].partition(",") for node in page.css("[src]")]
    assert [scheme for scheme, _, _ in sources] == ["data:image/svg+xml;base64"] * 4
    assert "$\\oops$ 中文" in b64decode(sources[-1][2]).decode()


def test_bench_command_detects_regression_against_baseline(run_cli, tmp_path):
    arguments = (
        "bench",
        RECALL_DATASET,
        "--set",
        "embedder=none",
        "--cache",
        "cache",
        "--lines",
        "even",
        "--no-context",
    )
    first = run_cli(*arguments, "--compare", "bm25", "--output", "old.json", "--html", "out/report.html")
    assert "Difference from engine" in first.stdout
    assert "Worst misses" in (tmp_path / "out" / "report.html").read_text("utf-8")
    outcomes = Report.from_file(tmp_path / "old.json").runs["engine"].outcomes
    assert {outcome.set for outcome in outcomes} == {"en", "shop"}

    unchanged = run_cli(*arguments, "--baseline", "old.json", "--json")
    assert json.loads(unchanged.stdout)["plan"]["budgets"] == []
    regressed = run_cli(*arguments, "--baseline", "old.json", "--set", "threshold=1", status=1)
    assert "engine: kept_recall@10 fell" in regressed.stderr


@pytest.mark.parametrize(
    ("arguments", "error_message"),
    [
        (["missing.jsonl"], "missing.jsonl: No such file"),
        ([RECALL_DATASET, "--k", "0"], "--k.0: Input should be greater"),
        ([RECALL_DATASET, "--lines", "9:"], "no questions to ask"),
        ([RECALL_DATASET, "--baseline", RECALL_DATASET], "not a benchmark's JSON report"),
        (["data.json", "--output", "data.json"], "would overwrite"),
    ],
)
def test_bench_command_rejects_invalid_arguments(run_cli, arguments, error_message):
    assert error_message in run_cli("bench", *arguments, status=2).stderr
