"""A tiny Llama in ANEMLL's layout, beside PyTorch. Its weights are random."""

import json
import shutil

import numpy as np
import pytest

from support import compiled_folders, models, split_models
from support.greedy import NEW_TOKENS, expected_from
from support.mock_hub import NAME, MockHub, content_of
from support.serving import COMPLETE, Server
from support.split_models import BATCH, CONTEXT

MESSAGES = [{"role": "user", "content": "Grant a licence."}]
FAST, EXACT = 0, 1


@pytest.fixture(scope="module")
def folder(cached):
    return split_models.folder(cached)


@pytest.fixture(scope="module")
def oracle(cached):
    return models.load_oracle(models.checkpoint(cached, "llama"))


@pytest.fixture
def logits(probe, folder, tmp_path):
    def run(script, math=EXACT, no_passes=False):
        text = "".join(" ".join(map(str, line)) + "\n" for line in script)
        probe("sequence")(folder, math, int(no_passes), 1, tmp_path / "logits", input=text)
        return np.fromfile(tmp_path / "logits", np.float32).reshape(-1, models.VOCABULARY)

    return run


def test_it_generates_pytorchs_tokens_as_packages_and_from_a_hub_of_compiled_folders(pippin, folder, oracle, tmp_path):
    expected = expected_from(folder, oracle, MESSAGES)
    assert len(expected["prompt_tokens"]) > 2 * BATCH and len(set(expected["tokens"])) > 5
    options = ["--messages", "-", "--math", "exact", "--max-new-tokens", NEW_TOKENS]
    results = [pippin.json("run", folder, *options, input=json.dumps(MESSAGES))]

    release = shutil.copytree(folder, tmp_path / "release", ignore=shutil.ignore_patterns("*.mlpackage"))
    for package in folder.glob("*.mlpackage"):
        compiled_folders.write(package, release / f"{package.stem}.mlmodelc")
    with MockHub() as hub:
        hub.publish(content_of(release))
        env = hub.environment(tmp_path / "home")
        results.append(pippin.json("run", NAME, *options, input=json.dumps(MESSAGES), env=env))
    assert [{key: result[key] for key in expected} for result in results] == [expected] * 2


@pytest.mark.parametrize("no_passes", [False, True])
def test_logits_follow_pytorch_to_the_last_slot(logits, oracle, no_passes):
    ids = models.random_tokens(CONTEXT, 1).tolist()
    assert models.mean_kl(models.oracle_logits(oracle, ids), logits([["feed", 0, *ids]], no_passes=no_passes)) < 1e-5


@pytest.mark.parametrize("math", [FAST, EXACT])
def test_batches_leave_the_cache_as_single_tokens_do(logits, math):
    ids = models.random_tokens(CONTEXT, 2).tolist()
    single = logits([["feed", 0, *ids]], math)
    # Each prompt continues the last: padded, whole, then too near the end for a batch to start there.
    ends = [4, 4 + BATCH + 1, 41, CONTEXT - 5, CONTEXT]
    script = [["prompt", 0, *ids[:end]] for end in ends] + [["fork", 1], ["prompt", 1, *ids[:30]]]
    assert np.array_equal(logits(script, math), single[[end - 1 for end in [*ends, 30]]])


def test_the_neural_engines_spellings_fuse(pippin, folder):
    step, prefill = pippin.json("inspect", folder)["functions"]
    expected = {"rms_norm": 5, "rope": 4, "cache_write": 4, "cached_attention": 2, "gated_mlp": 2}
    assert {op: step["ops_after"].get(op) for op in expected} == expected
    for function in step, prefill:
        assert not function["unfused"]
        assert not {"conv", "transpose", "tile", "exp", "layer_norm", "matmul"} & set(function["ops_after"])


def test_serve_and_bench(pippin, folder):
    alone = pippin.json("run", folder, "--raw", "Grant a licence to all who ask", "--max-new-tokens", 12)
    with Server(pippin, folder) as server:
        reply = server.json(COMPLETE, {"prompt": alone["prompt_tokens"], "max_tokens": 12, "temperature": 0})
    assert reply["choices"][0]["text"] == alone["text"]
    report = pippin.json("bench", folder, "--prompt-tokens", 32, "--new-tokens", 8, "--repeats", 1, "--threads", 1)
    assert (report["prompt_tokens"], report["new_tokens"]) == (32, 8)


def with_meta(folder, target, text):
    for each in folder.iterdir():
        if each.name != "meta.yaml":
            (target / each.name).symlink_to(each)
    (target / "meta.yaml").write_text(text)
    return target


def test_an_older_meta_file_names_no_parts(pippin, folder, tmp_path):
    text = "other: [{num_chunks: 7}]\nmodel_info: {x: {parameters: {num_chunks: 9}}, parameters: {num_chunks: 2}}"
    assert len(pippin.json("inspect", with_meta(folder, tmp_path, text))["functions"]) == 2


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("num_chunks: 2", "num_chunks: 3", "llama_FFN_PF_chunk_01of03"),
        ("num_chunks: 2", "num_chunks: many", "num_chunks must be a number"),
        ("lm_head: llama_lm_head", "lm_head: ../llama_lm_head", "outside its folder"),
        ("lm_head: llama_lm_head", "lm_head: llama_embeddings", "no input hidden_states"),
        ("model_prefix: llama", "model_prefix: 'llama", "meta.yaml: line"),
        ("model_prefix: llama", "model_prefix: " + "[" * 500, "nested more than 64"),
    ],
    ids=["missing", "count", "outside", "wrong part", "syntax", "depth"],
)
def test_a_wrong_meta_file_is_explained(pippin, folder, tmp_path, old, new, complaint):
    assert complaint in pippin.fails("inspect", with_meta(folder, tmp_path, split_models.META.replace(old, new)))
