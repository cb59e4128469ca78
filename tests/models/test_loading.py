"""Checkpoint properties that loading must respect, on a tiny local model."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from memory_engine import Settings, load_embedder

WORDS = ["[UNK]", "[PAD]", "find", "store", ":", "red", "green", "apple"]
PROMPTS = {"query": "find : ", "corpus": "store : "}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A bfloat16 checkpoint with a `corpus` prompt, whose pooling excludes prompts."""
    directory = tmp_path_factory.mktemp("checkpoint")
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(directory)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(WORDS), **sizes)).to(torch.bfloat16).save_pretrained(directory)
    model = SentenceTransformer(str(directory), device="cpu", prompts=PROMPTS)
    model.set_pooling_include_prompt(False)
    model.prompts = PROMPTS
    model.save(str(directory), create_model_card=False)
    assert json.loads((directory / "config.json").read_text())["dtype"] == "bfloat16"
    return str(directory)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return Settings(model_cache=tmp_path_factory.mktemp("cache"))


def test_bfloat16_checkpoint_exports_to_onnx(checkpoint, settings):
    load_embedder(checkpoint, settings)
    assert torch.cuda.is_available() or list(settings.model_cache.glob("*/model.onnx"))


def test_corpus_prompt_is_passage_prefix(checkpoint, settings):
    assert load_embedder(checkpoint, settings).spec.passage_prefix == PROMPTS["corpus"]


def test_prompt_is_excluded_from_pooling(checkpoint, settings):
    embedder, texts = load_embedder(checkpoint, settings), ["red apple", "green"]
    reference = SentenceTransformer(checkpoint, device="cpu", model_kwargs={"dtype": torch.float32})
    for embed, prompt in zip(
        [embedder.embed_queries, embedder.embed_passages], PROMPTS.values(), strict=True
    ):
        expected = reference.encode(texts, prompt=prompt, normalize_embeddings=True)
        assert np.allclose(embed(texts), expected, atol=1e-3)


def test_nvidia_smi_without_usable_gpu_selects_onnx(tmp_path):
    (tmp_path / "nvidia-smi").touch(mode=0o755)
    script = """
import sys
from memory_engine import Settings, load_embedder
load_embedder(Settings().embedder).embed_queries(["hello"])
assert "sentence_transformers" not in sys.modules
"""
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", script], env=os.environ | env, check=True)


def test_forked_child_searches_after_torch_warmup():
    script = """
import os, signal, torch
from memory_engine import Memory, Settings
torch.set_num_threads(2)
memory = Memory(":memory:", Settings(runtime="sentence-transformers"))
memory.warmup()
if os.fork() == 0:
    signal.alarm(60)
    with Memory(":memory:", memory.settings) as child_memory:
        session = child_memory.user("alice").session("chat")
        session.add({"role": "user", "content": "I drive a Corolla."})
        hits = session.search("Which car is mine?", threshold=0)
    os._exit(0 if hits and not hits.degraded else 1)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
