"""The int8 export of the default embedder."""

import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokenizers import Tokenizer

from memory_engine import Settings, load_embedder
from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.models.hub import download_checkpoint, parse_model_name
from memory_engine.models.vocabulary import encode_text

# None of these is among the quantization calibration texts.
TEXTS = [
    "ok",
    "好的，谢谢",
    "INC-40417-B",
    "🎉🚲",
    "Which of the two flats had the balcony facing south?",
    "Metoprolol succinate 47.5 mg was stopped after an episode of symptomatic bradycardia.",
    "退款会在三到五个工作日内原路退回，节假日顺延。",
    "我們下個月搬到臺中，請把帳單寄到新地址。",
    "Мы перенесли встречу на четверг, потому что поезд опоздал.",
    "async def fetch(url):\n    async with session.get(url) as reply:\n        return await reply.json()",
    "SELECT user_id, count(*) FROM orders WHERE paid GROUP BY 1 HAVING count(*) > 3;",
    " ".join(
        f"On day {day} the ferry left {day * 3} minutes late." for day in range(20)
    ),  # exceeds the window
]


@pytest.fixture(scope="module")
def embedder():
    return load_embedder(DEFAULT_EMBEDDER)


def test_export_matches_float32_checkpoint(embedder):
    reference = load_embedder(DEFAULT_EMBEDDER, Settings(runtime="sentence-transformers"))
    assert np.vecdot(embedder.embed_queries(TEXTS), reference.embed_queries(TEXTS)).min() >= 0.99


def test_vector_is_independent_of_batch_and_thread_count(embedder):
    expected = embedder.embed_queries(TEXTS)
    for _ in range(3):  # enough single queries to reach the two-thread session
        assert np.array_equal(np.vstack([embedder.embed_queries([text]) for text in TEXTS]), expected)
    with ThreadPoolExecutor(4) as pool:
        concurrent = np.vstack(list(pool.map(lambda text: embedder.embed_queries([text]), TEXTS)))
    assert np.array_equal(concurrent, expected)


def test_text_beyond_maximum_length_affects_vector(embedder):
    filler = "今天的会议没有新的内容。" * 100
    first, second = embedder.embed_queries([filler + "rain " * 300, filler + "invoice " * 300])
    assert not np.allclose(first, second, atol=1e-3)  # truncation would make them identical


def test_bytes_without_token_are_ignored(embedder):
    assert np.array_equal(*embedder.embed_queries(["hello\x1f", "hello"]))


def test_bundled_vocabulary_matches_checkpoint_tokenizer():
    directory = download_checkpoint(*parse_model_name(DEFAULT_EMBEDDER)).directory
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    rng, alphabet = random.Random(0), "".join(TEXTS) + "\t\r\n'É"
    for text in [*TEXTS, *("".join(rng.choices(alphabet, k=60)) for _ in range(300))]:
        assert encode_text(text) == tokenizer.encode(text, add_special_tokens=False).ids


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_embeds_after_parallel_queries(embedder):
    def embed_repeatedly():
        assert all(np.array_equal(embedder.embed_queries(["hello"]), expected) for _ in range(20))

    expected = embedder.embed_queries(["hello"])
    embed_repeatedly()
    child = multiprocessing.get_context("fork").Process(target=embed_repeatedly, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
