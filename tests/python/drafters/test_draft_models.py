"""A language model as the drafter. All weights here are random."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import hybrid_models, models
from support import small_checkpoints as small
from support.serving import COMPLETE, Server

BLOCK, NEW_TOKENS = 5, 40


def accepted_by_a_twin(choice):
    """A drafter that is the model itself is right wherever the model drew its likeliest token."""
    logprobs = choice["logprobs"]
    likeliest = [
        own == max(top.values()) for own, top in zip(logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
    ]
    accepted, position = 0, 1
    while position < NEW_TOKENS:
        right = [*likeliest[position : min(position + BLOCK, NEW_TOKENS) - 1], False].index(False)
        accepted, position = accepted + right, position + right + 1
    return accepted


@pytest.mark.parametrize("name", ["llama", "llama-int4", "qwen3-stateless", "hybrid"])
def test_it_drafts_from_the_accepted_text_alone(pippin, cached, name):
    """Its cache and recurrent states are taken back after each rejection, in batches, and come from shared prefixes."""
    find = models.package if name in models.EXPORTS else models.checkpoint
    model = hybrid_models.checkpoint(cached) if name == "hybrid" else find(cached, name)
    common = {"max_tokens": NEW_TOKENS, "ignore_eos": True, "logprobs": 1, "temperature": 0.3}
    longest = 20 if "stateless" in name else 140
    bodies = [common | {"prompt": list(range(40, 40 + longest // n)), "seed": n} for n in (1, 2, 3, 20)]
    with Server(pippin, model, "--draft", "none") as server:
        plain = [server.json(COMPLETE, body)["choices"][0] for body in bodies]
    expected = [accepted_by_a_twin(choice) for choice in plain]
    assert 0 < sum(expected) < len(bodies) * NEW_TOKENS * 3 // 4
    with Server(pippin, model, "--draft", model, "--draft-quantize", "none", "--draft-block", BLOCK) as server:
        for _ in range(2):
            with ThreadPoolExecutor(len(bodies)) as pool:
                replies = list(pool.map(lambda body: server.json(COMPLETE, body), bodies))
            assert [reply["choices"][0] for reply in replies] == plain
            assert [reply["timings"]["accepted_tokens"] for reply in replies] == expected


def test_a_package_with_a_short_context_drafts_while_it_can(pippin, cached, tmp_path):
    model, package = models.checkpoint(cached, "llama"), tmp_path / "small" / "model.mlpackage"
    pippin("convert", model, "--output", package, "--max-context-length", 16, "--threads", 1)
    command = ["run", model, "the work", "--raw", "--max-new-tokens", 40, "--temperature", 0, "--threads", 1]
    plain = pippin.json(*command, "--draft", "none")
    assert pippin.json(*command, "--draft", package.parent)["tokens"] == plain["tokens"]
    fixed = pippin.json(*command, "--draft", package, "--draft-block", 4)
    assert fixed["tokens"] == plain["tokens"] and 0 < fixed["accepted_tokens"] < 16


def test_another_vocabulary_is_refused_with_its_first_other_token(pippin, cached, tmp_path):
    model = models.checkpoint(cached, "llama")
    other = shutil.copytree(model, tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    first = ids["a"]
    ids["a"], ids["b"] = ids["b"], first
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert f'token {first} is "b" here, but "a" in the model' in pippin.fails("run", model, "Hi", "--draft", other)
    unnamed = small.language_model(tmp_path / "unnamed")
    (unnamed / "tokenizer.json").unlink()
    assert f"{small.VOCABULARY} tokens, not {models.VOCABULARY}" in pippin.fails("run", model, "Hi", "--draft", unnamed)
    decider = small.decision_model(tmp_path / "decider")
    assert "is a decision model" in pippin.fails("run", model, "Hi", "--draft", decider)
