"""Greedy generation beside transformers': the prompt's ids, the answer's ids, its text, and where it stops."""

import json
import os
import shutil

import pytest

from support import models
from support.greedy import NEW_TOKENS, expected_from

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Grant a licence to Zoë."}]


@pytest.fixture
def check(pippin, tmp_path):
    def run(model, expected, messages=MESSAGES):
        file = tmp_path / "messages.json"
        file.write_text(json.dumps(messages))
        result = pippin.json("run", model, "--messages", file, "--math", "exact", "--max-new-tokens", NEW_TOKENS)
        assert {key: result[key] for key in expected} == expected

    return run


@pytest.mark.parametrize("family", models.CONFIGS)
def test_checkpoint(cached, check, family):
    folder = models.checkpoint(cached, family)
    check(folder, expected_from(folder, models.load_oracle(folder), MESSAGES))


@pytest.mark.parametrize(
    ("name", "weights"),
    [*((name, name) for name in models.EXPORTS), ("snake-case", "llama-int4"), ("multifunction", "llama-int4")],
)
def test_package(cached, check, name, weights):
    package = models.package(cached, name)
    lm = models.load_oracle(models.reference(cached, weights), traced=True)
    check(package, expected_from(package.parent, lm, MESSAGES, stateful=not models.EXPORTS[weights].stateless))


def test_a_packages_context_can_be_lowered_but_not_raised(cached, pippin):
    package = models.package(cached, "llama-int4")
    result = pippin.json("run", package, "--raw", "Grant", "--context", 9)
    assert (len(result["prompt_tokens"] + result["tokens"]), result["finish_reason"]) == (9, "length")
    message = pippin.fails("run", package, "Hi", "--context", 4096)
    assert all(part in message for part in (str(package), "4096", "2048"))


def test_generation_config_gives_the_penalty_and_further_stop_ids(cached, check, tmp_path):
    folder = shutil.copytree(models.checkpoint(cached, "llama"), tmp_path / "model")
    lm = models.load_oracle(folder)
    plain = expected_from(folder, lm, MESSAGES)
    penalised = expected_from(folder, lm, MESSAGES, repetition_penalty=1.8)
    settings = {"repetition_penalty": 1.8, "eos_token_id": [2, penalised["tokens"][-2]]}
    expected = expected_from(folder, lm, MESSAGES, **settings)
    assert expected["finish_reason"] == "stop"
    assert expected["tokens"] != plain["tokens"][: len(expected["tokens"])]
    (folder / "generation_config.json").write_text(json.dumps(settings))
    check(folder, expected)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_eight_threads_on_two_cores_give_the_same_tokens(pippin, smollm):
    command = ["run", smollm, "Name a colour.", "--quantize", "int8", "--temperature", 0, "--max-new-tokens", 16]
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])  # The command inherits it.
    try:
        crowded = pippin.json(*command, "--threads", 8)
    finally:
        os.sched_setaffinity(0, allowed)
    assert crowded["tokens"] == pippin.json(*command, "--threads", 1)["tokens"] != []


def test_a_real_model_answers_and_stops(check, smollm):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    expected = expected_from(smollm, models.load_oracle(smollm), messages)
    assert "Paris" in expected["text"]
    check(smollm, expected, messages)
