"""The answers that `validate --against` compares, beside transformers' own."""

import pytest

from support import models
from support.validation import validate

ONLY_CHAT = ["--skip", "logits,cache,fp16,parity,weights", "--threads", 1]


@pytest.fixture(scope="module")
def llama(cached):
    return models.checkpoint(cached, "llama")


def test_the_answers_that_part_earliest_are_transformers(pippin, cached, llama):
    import torch
    from transformers import AutoTokenizer

    package = models.package(cached, "llama-int4")
    found = validate(pippin, package, "--against", llama, *ONLY_CHAT)["chat"]
    places = [chat["agreeing_tokens"] for chat in found["earliest"]]
    assert found["prompts"] == 8 and len(places) == min(3, 8 - found["identical"]) > 0 and places == sorted(places)

    tokenizer, first, answers = AutoTokenizer.from_pretrained(llama), found["earliest"][0], {}
    messages = [{"role": "user", "content": first["question"]}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    held = models.load_oracle(models.reference(cached, "llama-int4"), traced=True)
    for side, lm in [("source", models.load_oracle(llama)), ("package", held)]:
        ids = list(prompt)
        for _ in range(places[0] + 1):
            with torch.no_grad():
                ids.append(int(lm(torch.tensor([ids])).logits[0, -1].argmax()))
        answers[side] = ids[len(prompt) :]
        assert first[side].startswith(tokenizer.decode(answers[side]).rstrip("\ufffd"))
    assert answers["source"][:-1] == answers["package"][:-1] and answers["source"] != answers["package"]

    printed = pippin.run("validate", package, "--against", llama, *ONLY_CHAT, "--max-kl", found["mean_kl"] / 2)
    assert printed.returncode == 1 and first["question"] in printed.stdout and "| The package:" in printed.stdout


def test_a_faithful_package_agrees_and_a_short_context_is_skipped(pippin, llama, tmp_path):
    pippin("convert", llama, "--output", tmp_path / "a.mlpackage", "--quantize", "fp16")
    report = validate(pippin, tmp_path, "--against", llama, "--threads", 1)
    assert report["ok"] and report["tokens"] == 2048
    assert report["chat"]["mean_kl"] < 1e-4 and report["chat"]["agreement"] > 0.5
    pippin("convert", llama, "--output", tmp_path / "b.mlpackage", "--max-context-length", 40)
    report = validate(pippin, tmp_path / "b.mlpackage", "--against", llama, *ONLY_CHAT)
    assert report.statuses["chat"] == "skipped" and "fit the context" in report.details["chat"]
