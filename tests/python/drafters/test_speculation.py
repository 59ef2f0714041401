"""Drafts never change a token, and DFlash drafts are those of z-lab's model. All weights here are random."""

import functools
import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer

from support import drafter_models, hybrid_models, models, published_models, split_models
from support.serving import CHAT, END_THINK, Server, chat_model, user

MAX_KL = 1e-4
TARGETS = ["llama", "qwen3", "llama-int4", "qwen3-stateless", "hybrid", "hybrid-package"]


@pytest.fixture(scope="module")
def target(pippin, cached, tmp_path_factory):
    """`target(name)` is what pippin runs, and a checkpoint with the same weights."""

    @functools.cache
    def find(name):
        if name in models.EXPORTS:
            return models.package(cached, name), models.reference(cached, name)
        source = hybrid_models.checkpoint(cached) if "hybrid" in name else models.checkpoint(cached, name)
        if name != "hybrid-package":
            return source, source
        package = tmp_path_factory.mktemp("hybrid") / "model.mlpackage"
        pippin("convert", source, "--output", package, "--quantize", "fp16", "--threads", 1)
        return package, source

    return find


@pytest.fixture(scope="module")
def bundle_of(pippin, tmp_path_factory):
    @functools.cache
    def convert(drafter, *options):
        output = tmp_path_factory.mktemp("release") / "bundle"
        pippin("convert", drafter, "--output", output, "--threads", 1, *options)
        return output

    return convert


@pytest.fixture(scope="module")
def worst_kl(probe, cached, target):
    """The largest KL of any draft from the oracle's, when that is given the sink and the window."""

    def measure(name, lengths, *, variant="mixed", through=None, block=8, passes=4, sink=64, window=1024, shared=None):
        model, source = target(name)
        drafter = drafter_models.checkpoint(cached, source, variant)
        output = probe("draft_logits")(
            model,
            through(drafter) if through else drafter,
            block,
            passes,
            "share" if shared else "copy",
            *lengths,
            input=b"",
        )
        assert not shared or list(map(int, output.stderr.split())) == shared
        drafts = drafter_models.read_drafts(output.stdout, models.VOCABULARY)
        assert len(drafts) == passes * len(lengths)
        lm = models.load_oracle(source, traced=name in models.EXPORTS)
        oracle = drafter_models.load_oracle(drafter)
        worst = 0
        for request in range(len(lengths)):
            own = drafts[request * passes : (request + 1) * passes]
            streams = drafter_models.target_taps(lm, own[-1][0])
            for ids, _, _, logits in own:
                kept = [p for p in range(len(ids) - 1) if p < sink or p >= len(ids) - 1 - window]
                expected = drafter_models.oracle_logits(oracle, lm, streams, ids, block, kept)
                worst = max(worst, models.mean_kl(expected, logits))
        print(f"KL {worst:.2g}")
        return worst

    return measure


@pytest.mark.parametrize("name", TARGETS)
def test_drafts_match_the_oracle_on_every_kind_of_target(worst_kl, name):
    assert worst_kl(name, [3, 70]) <= MAX_KL


@pytest.mark.parametrize("bundled", [False, True])
@pytest.mark.parametrize(
    ("variant", "block"), [("mixed", 8), ("mixed", 3), ("acausal", 8), ("derived", 8), ("switched-off", 8)]
)
def test_drafts_match_the_oracle_from_a_checkpoint_and_a_bundle(worst_kl, bundle_of, bundled, variant, block):
    """The later requests go back in a copied cache, and then on."""
    through = bundle_of if bundled else None
    assert worst_kl("qwen3", [150, 100, 133], variant=variant, through=through, block=block) <= MAX_KL


@pytest.mark.parametrize(
    ("name", "lengths", "shared"), [("qwen3", [150, 100, 200], [0, 99, 150]), ("hybrid", [150, 200], [0, 118])]
)
def test_drafts_survive_a_prefix_from_a_shared_cache(worst_kl, name, lengths, shared):
    """The new session never sees the prefix's taps. It drafts as the oracle does with them, so as many are accepted."""
    assert worst_kl(name, lengths, shared=shared) <= MAX_KL


@pytest.mark.parametrize("bundled", [False, True])
def test_the_ring_wraps_and_keeps_the_sink(worst_kl, bundle_of, bundled):
    """Blocks are rejected at each of the positions 1085 to 1091. Most of a longer prompt is evicted at once."""
    through = bundle_of if bundled else None
    assert worst_kl("llama", [1085, 1700], through=through, passes=7) <= MAX_KL


@pytest.mark.parametrize(("sink", "window"), [(4, 48), (0, 3)])
def test_a_bundle_has_its_own_sink_and_window(worst_kl, bundle_of, sink, window):
    def through(drafter):
        return bundle_of(drafter, "--sink", sink, "--window", window, "--block-size", 5)

    assert worst_kl("qwen3", [45, 200], through=through, block=5, passes=12, sink=sink, window=window) <= MAX_KL
    assert worst_kl("qwen3", [200], through=through, block=5) > 100 * MAX_KL  # The oracle does notice a cache.


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("math", ["fast", "exact"])
@pytest.mark.parametrize("name", TARGETS)
def test_scripted_drafts_change_no_bit(probe, target, name, math, temperature):
    """Equal log-probabilities after every rejection show that the caches and recurrent states were taken back."""
    plain, *drafted = map(json.loads, probe("scripted")(target(name)[0], math, temperature).stdout.splitlines())
    assert [run["steps"] for run in drafted] == [plain["steps"]] * 3
    assert [run["passes"] for run in (plain, *drafted)] == [40, 40, 10, 5]


@pytest.mark.parametrize("sampling", [("--temperature", 0), ("--temperature", 0.3, "--seed", 7, "--top-k", 20)])
@pytest.mark.parametrize("math", ["fast", "exact"])
@pytest.mark.parametrize("name", ["llama", "llama-int4", "hybrid"])
def test_real_drafters_change_no_token(pippin, cached, target, bundle_of, name, math, sampling):
    model, source = target(name)
    drafter = drafter_models.checkpoint(cached, source)
    command = [
        "run",
        model,
        "the work " * 9,
        "--raw",
        "--max-new-tokens",
        48,
        "--threads",
        1,
        "--math",
        math,
        *sampling,
    ]
    plain, default = pippin.json(*command, "--draft", "none"), pippin.json(*command)
    assert "target_passes" not in plain | default and default["tokens"] == plain["tokens"]
    for draft in ("lookup", drafter, bundle_of(drafter, "--lut-bits", 6)):
        for block in ((), ("--draft-block", 8)):
            result = pippin.json(*command, "--draft", draft, *block)
            assert (result["tokens"], result["finish_reason"]) == (plain["tokens"], plain["finish_reason"])
            assert result["accepted_tokens"] <= result["drafted_tokens"]
            assert result["drafted_tokens"] or not block or draft == "lookup"


@pytest.mark.parametrize("options", [("--math", "fp16"), ("--no-passes",), ("--quantize", "int8")])
def test_drafting_works_however_the_model_is_opened(pippin, cached, target, options):
    model, source = target("qwen3")
    command = ["run", model, "the work", "--raw", "--max-new-tokens", 10, "--temperature", 0, "--context", 64, *options]
    result = pippin.json(
        *command, "--threads", 1, "--draft", drafter_models.checkpoint(cached, source), "--draft-block", 4
    )
    assert result["drafted_tokens"] and result["tokens"] == pippin.json(*command, "--threads", 1)["tokens"]


@pytest.mark.parametrize("name", ["qwen3", "hybrid"])
def test_drafts_change_neither_reasoning_nor_text_that_is_not_english(pippin, cached, target, tmp_path, name):
    """The bias leaves the two bytes of ü and </think>, so lookup's drafts end inside characters and cross the tag."""
    source = target(name)[1]
    model = chat_model(source, tmp_path / "chat")
    umlaut = Tokenizer.from_file(str(model / "tokenizer.json")).encode("ü", add_special_tokens=False).ids
    request = {
        "messages": user("Überlege zuerst: 東京はどこ? " + "üüü</think>" * 4),
        "chat_template_kwargs": {"enable_thinking": True},
        "logit_bias": {str(token): 100 for token in umlaut} | {str(END_THINK): 96},
        "temperature": 2,
        "max_tokens": 48,
        "logprobs": True,
    }

    def replies(*options):
        with Server(pippin, model, *options) as server:
            return [server.json(CHAT, request | {"seed": seed}) for seed in range(8)]

    def total(results, count):
        return sum(result["timings"][count] for result in results)

    plain = replies("--draft", "none")
    looked_up = replies("--draft", "lookup", "--draft-block", 8)
    wrong = replies("--draft", drafter_models.checkpoint(cached, source), "--draft-block", 8)
    for part in ("reasoning_content", "content"):
        assert any("ü" in reply["choices"][0]["message"].get(part, "") for reply in plain)
    for drafted in (looked_up, wrong):
        assert [(r["choices"], r["usage"]) for r in drafted] == [(r["choices"], r["usage"]) for r in plain]
        assert total(drafted, "drafted_tokens") > total(drafted, "accepted_tokens")
        assert total(drafted, "decode_passes") + total(drafted, "accepted_tokens") == total(plain, "decode_passes")
    assert total(looked_up, "accepted_tokens") > 0 == total(plain, "drafted_tokens")


@pytest.mark.parametrize("layout", ["split", "argmax", "monolith", "fluid", "last_row"])
def test_packages_with_one_row_of_logits_are_targets(probe, cached, target, layout):
    folder = split_models.folder(cached) if layout == "split" else published_models.folder(cached, layout)
    source = target("llama")[1]
    drafter = drafter_models.checkpoint(cached, source)
    lm, oracle = models.load_oracle(source), drafter_models.load_oracle(drafter)
    output = probe("draft_logits")(folder, drafter, 4, 3, "copy", 20, input=b"")
    drafts = drafter_models.read_drafts(output.stdout, models.VOCABULARY)
    assert len(drafts) == 3
    streams = drafter_models.target_taps(lm, drafts[-1].text)
    for ids, _, _, logits in drafts:
        expected = drafter_models.oracle_logits(oracle, lm, streams, ids, 4, list(range(len(ids) - 1)))
        assert models.mean_kl(expected, logits) <= MAX_KL
    plain, *drafted = map(json.loads, probe("scripted")(folder, "fast", 1).stdout.splitlines())
    assert [(run["steps"], run["passes"]) for run in drafted] == [(plain["steps"], n) for n in (40, 10, 5)]


def test_a_drafter_is_compressed_whatever_its_stored_form(probe, cached, target, bundle_of):
    source = target("llama")[1]
    drafter = drafter_models.checkpoint(cached, source)

    def logits(drafter, form):
        output = probe("draft_logits")(source, drafter, 8, 1, form, 20, input=b"")
        return drafter_models.read_drafts(output.stdout, models.VOCABULARY)[0].logits

    converted = logits(bundle_of(drafter, "--quantize", "int4"), "copy")
    for stored in drafter, bundle_of(drafter), bundle_of(drafter, "--quantize", "int4"):
        assert models.mean_kl(converted, logits(stored, "int4")) <= MAX_KL
    palettes = bundle_of(drafter, "--lut-bits", 8)
    before, after = logits(palettes, "copy"), logits(palettes, "int4")
    assert models.mean_kl(before, after) > 100 * MAX_KL and np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.8


def test_acceptance_and_the_time_of_a_draft_are_reported(pippin, cached, target):
    model, source = target("llama")
    draft = ["--draft", drafter_models.checkpoint(cached, source), "--threads", 1]
    assert "drafts accepted" in pippin("run", model, "Hi", "--max-new-tokens", 9, "--temperature", 0, *draft).stderr
    assert (
        pippin.json("bench", model, "--prompt-tokens", 0, "--new-tokens", 2, "--depth", 70, *draft)["draft_seconds"] > 0
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_target_layers": 3}, "number of layers is 3, not 2"),
        ({"vocab_size": 600}, "vocabulary is 600, not 515"),
        ({"dflash_config": {"mask_token_id": 1, "target_layer_ids": [0, 2]}}, "has 2, but the model has only 2 layers"),
        ({"dflash_config": {"mask_token_id": 1, "target_layer_ids": [0]}}, "fc.weight"),
        ({"dflash_config": {"mask_token_id": 1}}, "target_layer_ids is missing"),
        ({"dflash_config": {"mask_token_id": 515, "target_layer_ids": [0, 1]}}, "mask_token_id"),
        ({"layer_types": ["linear_attention"] * 3}, "layer 0"),
        ({"architectures": ["DFlash2DraftModel"]}, "conv_kernel_size is missing"),
        ({"architectures": ["Lfm2DSparkDraftModel"]}, "Lfm2DSparkDraftModel is not supported"),
        ({"speculators_model_type": "dflash"}, "speculators"),
    ],
)
def test_a_drafter_that_does_not_fit_is_refused_at_load(pippin, cached, target, tmp_path, change, message):
    model, source = target("llama")
    drafter = shutil.copytree(drafter_models.checkpoint(cached, source), tmp_path / "drafter")
    (drafter / "config.json").write_text(json.dumps(json.loads((drafter / "config.json").read_text()) | change))
    assert message in pippin.fails("run", model, "Hi", "--draft", drafter)


def test_wrong_drafters_and_blocks_are_explained(pippin, cached, target, bundle_of):
    model, source = target("llama")
    bundle = bundle_of(drafter_models.checkpoint(cached, source))
    narrow = drafter_models.checkpoint(cached, target("qwen3")[1])
    assert "hidden size is 96, not 128" in pippin.fails("run", model, "Hi", "--draft", narrow)
    assert "a llama model has no MTP head" in pippin.fails("run", model, "Hi", "--draft", "mtp")
    assert "built for 8" in pippin.fails("run", model, "Hi", "--draft", bundle, "--draft-block", 9)
    assert "needs --draft" in pippin.fails("run", model, "Hi", "--draft-block", 4, status=2)
    unfused = target("hybrid-package")[0]
    assert "cannot take back" in pippin.fails("run", unfused, "Hi", "--draft", "lookup", "--no-passes")
    assert "only drafts for another model" in pippin.fails("run", bundle, "Hi")
