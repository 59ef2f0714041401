"""A drafter that has been trained gains what it does in z-lab's loop, also in 4 bits and with a shortlist."""

import json
import time

import pytest
import train_drafter

from support import drafter_models, models

NEW_TOKENS, BLOCK, PROMPTS = 32, 8, 3


@pytest.fixture(scope="module")
def drafter(cached, smollm):
    def make(folder):
        train_drafter.make(smollm, folder / "drafter", texts=16, new_tokens=NEW_TOKENS, steps=160)

    return cached("smollm-135m-quick-drafter-1", make) / "drafter"


@pytest.fixture(scope="module")
def prompts(drafter):
    return json.loads((drafter / "prompts.json").read_text())[:PROMPTS]


def run(pippin, model, prompt, *options):
    return pippin.json("run", model, prompt, "--max-new-tokens", NEW_TOKENS, "--threads", 1, *options)


def tokens_a_pass(results):
    return sum(len(r["tokens"]) - 1 for r in results) / sum(r["target_passes"] for r in results)


def test_it_gains_what_the_reference_does(pippin, smollm, drafter, prompts, tmp_path, monkeypatch):
    import dflash.model
    import torch

    pippin("convert", drafter, "--output", tmp_path / "bundle", "--threads", 1)
    small = ["--draft-quantize", "int4"]
    direct, bundled = (
        [run(pippin, smollm, p, "--temperature", 0, "--draft", *draft, "--draft-block", BLOCK) for p in prompts]
        for draft in (
            [drafter, "--draft-quantize", "none", "--draft-vocabulary", 1 << 20],
            [tmp_path / "bundle", *small],
        )
    )
    monkeypatch.setattr(dflash.model, "_cuda_time", time.perf_counter)
    oracle, lm = drafter_models.load_oracle(drafter), models.load_oracle(smollm)
    gains = []
    for result in direct:
        ids = torch.tensor([result["prompt_tokens"]])
        gains += dflash.model.dflash_generate(oracle, lm, ids, NEW_TOKENS, [2], return_stats=True).acceptance_lengths
    expected = sum(gains) / len(gains)
    print(f"tokens a pass: {expected:.3f} expected, {tokens_a_pass(direct):.3f}, {tokens_a_pass(bundled):.3f} bundled")
    assert tokens_a_pass(direct) >= 2
    assert tokens_a_pass(direct) == pytest.approx(expected, rel=0.05)
    assert tokens_a_pass(bundled) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("sampling", [("--temperature", 0), ("--temperature", 0.7, "--seed", 1)])
@pytest.mark.parametrize("math", ["fast", "exact"])
def test_it_changes_no_token(pippin, smollm, drafter, prompts, math, sampling):
    options = ["--math", math, "--max-new-tokens", 20, *sampling]
    result = run(pippin, smollm, prompts[0], *options, "--draft", drafter, "--draft-block", BLOCK)
    assert (
        result["accepted_tokens"]
        and result["tokens"] == run(pippin, smollm, prompts[0], *options, "--draft", "none")["tokens"]
    )
