"""The settings in a checkpoint's folder, beside what transformers makes of the same folder."""

import json
import re
import shutil
from collections import Counter

import pytest

from pippin import Model
from support import ROOT, models, small_checkpoints

PROMPT = "the work, the work, the work of"
NEW_TOKENS = 16


@pytest.fixture
def folder(cached, tmp_path):
    return shutil.copytree(models.checkpoint(cached, "qwen3"), tmp_path / "model")


def write(folder, name="generation_config.json", **settings):
    path = folder / name
    before = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(before | settings))


def ours(pippin, folder, *options, prompt=PROMPT):
    return pippin.json("run", folder, prompt, "--raw", "--math", "exact", "--threads", 1, *options)


def theirs(folder, prompt, **options):
    """The new tokens, without a last one that is a stop id."""
    import torch

    lm = models.load_oracle(folder)
    tokens = lm.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()
    stops = lm.generation_config.eos_token_id
    return tokens[:-1] if tokens[-1] in (stops if isinstance(stops, list) else [stops]) else tokens


@pytest.fixture(scope="module")
def plain(pippin, cached):
    return ours(pippin, models.checkpoint(cached, "qwen3"), "--max-new-tokens", NEW_TOKENS)


# Each takes the prompt and the tokens that follow it without any setting.
RULES = {
    "suppress": lambda p, t: {"suppress_tokens": [-1, t[2], t[5], 10**6]},
    "begin": lambda p, t: {"begin_suppress_tokens": [t[0], t[3]]},
    "bad words": lambda p, t: {"bad_words_ids": [[t[2], t[3]], [t[0], t[0], t[1]], [2]]},
    "bad word from the prompt on": lambda p, t: {"bad_words_ids": [[p[-1], t[0]]]},
    "bias": lambda p, t: {"sequence_bias": [[[7], 50.0], [[t[1], 9], 50.0], [[7], 0.5]], "repetition_penalty": 1.3},
    "n-grams": lambda p, t: {"no_repeat_ngram_size": 3, "sequence_bias": [[[p[1]], 50.0], [[p[2]], 40.0]]},
    "prompt n-grams": lambda p, t: {"encoder_no_repeat_ngram_size": 1, "sequence_bias": [[[p[1]], 90.0], [[5], 50.0]]},
    "min new": lambda p, t: {"min_new_tokens": 5, "min_length": 99, "sequence_bias": [[[2], 50.0]]},
    "min length": lambda p, t: {"min_length": len(p) + 3, "sequence_bias": [[[2], 50.0]]},
    "forced end": lambda p, t: {"forced_eos_token_id": 2},
    "decay": lambda p, t: {"exponential_decay_length_penalty": [2, 3.0]},
    "max new": lambda p, t: {"max_new_tokens": 3, "max_length": len(p) + 1},
    "max length": lambda p, t: {"max_new_tokens": None, "max_length": len(p) + 14},
}


@pytest.mark.parametrize("name", RULES)
def test_rules_give_transformers_tokens_with_and_without_drafts(pippin, folder, plain, name):
    prompt = plain["prompt_tokens"]
    write(folder, **{"max_new_tokens": NEW_TOKENS, **RULES[name](prompt, plain["tokens"])})
    expected = theirs(folder, prompt)
    assert expected != plain["tokens"]
    assert ours(pippin, folder)["tokens"] == expected
    assert ours(pippin, folder, "--draft", "lookup", "--draft-block", 4)["tokens"] == expected


def test_a_forced_first_token_delays_the_ban_at_the_beginning(pippin, folder):
    write(folder, max_new_tokens=4, forced_bos_token_id=9, begin_suppress_tokens=[7], sequence_bias=[[[7], 50.0]])
    result = ours(pippin, folder, prompt="a")
    assert result["tokens"] == theirs(folder, result["prompt_tokens"])
    assert result["tokens"][::2] == [9, 7]


def test_a_request_replaces_the_models_limit(pippin, folder, plain):
    write(folder, max_length=3)
    assert "max_length is 3" in pippin.fails("run", folder, PROMPT, "--raw")
    assert ours(pippin, folder, "--max-new-tokens", NEW_TOKENS)["tokens"] == plain["tokens"]
    write(folder, max_new_tokens=2)
    assert "the model's own limit" in pippin("run", folder, PROMPT, "--raw").stderr


def test_config_json_counts_only_without_a_generation_config(pippin, folder, plain):
    prompt, tokens = plain["prompt_tokens"], plain["tokens"]
    write(folder, "config.json", suppress_tokens=[tokens[4]], eos_token_id=tokens[1])
    for _ in range(2):
        result = ours(pippin, folder, "--max-new-tokens", NEW_TOKENS)["tokens"]
        assert result == theirs(folder, prompt, max_new_tokens=NEW_TOKENS)
        assert result == (tokens if (folder / "generation_config.json").exists() else tokens[:1])
        (folder / "generation_config.json").unlink(missing_ok=True)
    write(folder, "config.json", eos_token_id=2, max_new_tokens=NEW_TOKENS)
    assert ours(pippin, folder)["tokens"] == theirs(folder, prompt) != tokens


def test_stop_strings_join_the_requests_and_may_be_special_tokens(pippin, folder, plain):
    from transformers import AutoTokenizer

    word = re.search("[a-z]{2,}", plain["text"][4:]).group()
    write(folder, stop_strings=[word, "<|im_start|>"], max_new_tokens=NEW_TOKENS)
    result = ours(pippin, folder, "--stop", "never said")
    assert result["tokens"] == theirs(folder, plain["prompt_tokens"], tokenizer=AutoTokenizer.from_pretrained(folder))
    assert (result["text"], result["finish_reason"]) == (plain["text"].split(word)[0], "stop")
    write(folder, sequence_bias=[[[1], 50.0]])
    assert ours(pippin, folder)["tokens"] == []


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 50.0},  # top_k is 50 where a config that samples leaves it out.
        {"top_k": 0, "temperature": 0.7, "typical_p": 0.1},
        {"top_k": 12, "top_p": 0.95, "typical_p": 0.6},
        {"top_k": 0, "epsilon_cutoff": 0.02},
        {"top_k": 20, "eta_cutoff": 0.2},
    ],
    ids=str,
)
def test_sampling_draws_from_transformers_distribution(folder, plain, settings):
    import torch

    draws, prompt = 1500, plain["prompt_tokens"]
    write(folder, do_sample=True, max_new_tokens=1, suppress_tokens=[2], **settings)
    output = models.load_oracle(folder).generate(
        torch.tensor([prompt]), output_scores=True, return_dict_in_generate=True
    )
    shares = {token: share for token, share in enumerate(output.scores[0][0].softmax(-1).tolist()) if share}
    with Model(folder, math="exact", threads=1) as model:
        counts = Counter(model.generate(prompt, seed=seed).result().tokens[0] for seed in range(draws))
    assert set(counts) == set(shares)
    assert all(abs(counts[token] - p * draws) <= 4.5 * (p * (1 - p) * draws) ** 0.5 for token, p in shares.items())


@pytest.mark.parametrize(
    "settings",
    [
        {"guidance_scale": 1.5},
        {"penalty_alpha": 0.6},
        {"watermarking_config": {}},
        {"force_words_ids": [[5]]},
        {"bad_words_ids": [[10**6]]},
        {"sequence_bias": {"(5,)": 1.0}},
        {"do_sample": "true"},
    ],
    ids=str,
)
def test_a_refusal_names_the_key_and_stops_only_generation(pippin, tmp_path, settings):
    folder = small_checkpoints.language_model(tmp_path)
    write(folder, **settings)
    assert f"generation_config.json: {next(iter(settings))} " in pippin.fails("run", folder, "Hi")
    pippin("inspect", folder)


def test_idle_settings_pass_and_beam_search_is_a_notice(pippin, folder, plain):
    from transformers import GenerationConfig

    write(folder, **GenerationConfig._get_default_generation_params() | {"num_beams": 4})
    result = pippin("run", folder, PROMPT, "--raw", "--math", "exact", "--context", 64, "--json")
    assert "num_beams is 4" in result.stderr
    assert json.loads(result.stdout)["tokens"][:NEW_TOKENS] == plain["tokens"]
    with Model(folder, threads=1) as model, pytest.warns(UserWarning, match="num_beams"):
        model.generate("Hi", max_new_tokens=1).result()


def test_the_manual_accounts_for_every_key_of_transformers():
    from transformers import GenerationConfig

    page = (ROOT / "docs/reference/generation.md").read_text()
    assert [key for key in GenerationConfig().to_dict() if key[0] != "_" and f"`{key}`" not in page] == []


def test_the_metadata_has_every_stop_id_and_no_stale_one(pippin, tmp_path):
    folder = small_checkpoints.language_model(tmp_path / "source")
    write(folder, "config.json", eos_token_id=2)
    write(folder, eos_token_id=260, stop_strings="<|im_start|>", guidance_scale=2)
    package = tmp_path / "release/model.mlpackage"
    pippin("convert", folder, "--output", package, "--threads", 1)
    assert pippin.json("inspect", package)["metadata"]["pippin.stop_ids"] == "260,262,261"


def test_a_decision_model_takes_no_adapter(pippin, tmp_path):
    decider = small_checkpoints.decision_model(tmp_path / "decider")
    write(decider, "adapter_config.json", peft_type="LORA")
    assert "adapter_config.json" in pippin.fails("convert", decider, "--output", tmp_path / "out/model.mlpackage")


def test_a_bare_package_takes_the_settings_beside_its_borrowed_tokenizer(pippin, tmp_path):
    source = small_checkpoints.language_model(tmp_path / "source")
    pippin("convert", source, "--output", tmp_path / "release/model.mlpackage", "--threads", 1)
    (tmp_path / "bare").mkdir()
    package = shutil.move(tmp_path / "release/model.mlpackage", tmp_path / "bare")
    write(source, "config.json", sequence_bias=[[[7], 1000.0]], max_new_tokens=2)
    assert ours(pippin, package, "--tokenizer", source, prompt="Hi")["tokens"] == [7, 7]
    write(tmp_path / "bare", sequence_bias=[[[9], 1000.0]], max_new_tokens=1)
    assert ours(pippin, package, "--tokenizer", source, prompt="Hi")["tokens"] == [9]
