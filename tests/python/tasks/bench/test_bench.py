"""The counts behind `pippin bench --profile`, and the arithmetic of `make bench`'s report. Nothing is timed."""

import shutil
from xml.etree import ElementTree

import pytest

import paired
import report
import results
import roofline
import shapes
import targets
from support import random_checkpoints, tensor_shapes

pytestmark = pytest.mark.quick
TINY = shapes.Shape("Tiny", "qwen3", 2, 64, 96, 4, 2, 32, 128, 1e6)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    sizes = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 96, "vocab_size": 128, "head_dim": 32}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    random_checkpoints.write_checkpoint(folder, random_checkpoints.CONFIGS["kai"] | sizes | heads | {"eos_token_id": 1})
    return folder


def test_the_profile_counts_the_work_that_the_shape_implies(pippin, checkpoint):
    options = ["--prompt-tokens", 20, "--new-tokens", 3, "--depth", 5, "--quantize", "int4", "--threads", 1]
    measured = pippin.json("bench", checkpoint, *options, "--profile")
    assert measured["peak_rss_bytes"] < 2**30, "the memory that measures the bandwidth must not count"
    wanted = {"prefill": TINY.operations(20, 1), "block": TINY.operations(8, 8), "decode": 3 * TINY.operations(1, 1)}
    # In prefill the last layer's queries share a pass with its keys and values, so all 20 are computed.
    wanted["prefill"] += 2 * 19 * 64 * 128
    for phase, operations in wanted.items():
        ops = measured["profile"][phase]["ops"]
        assert sum(op["operations"] for op in ops if op["op"] != "cached_attention") == operations

    ops = {op["op"]: op for op in measured["profile"]["decode"]["ops"]}
    attention, keys = ops.pop("cached_attention"), 6 + 7 + 8
    assert (attention["operations"], attention["bytes"]) == (2 * keys * 4 * 128, TINY.bytes_read(0, keys))
    assert 1 <= sum(op["bytes"] for op in ops.values()) / (3 * TINY.bytes_read(4.5, 0)) < 1.15  # Panels have headers.
    mlp, limits = ops["gated_mlp"], measured["limits"]
    least = max(
        mlp["bytes"] / limits["read_bytes_per_second"], mlp["operations"] / limits["int8_operations_per_second"]
    )
    assert mlp["share_of_limit"] == pytest.approx(least / mlp["seconds"])
    assert "share_of_limit" not in ops["rms_norm"]


@pytest.mark.parametrize("quantize", ["int4", "lut4"])
def test_random_weights_are_the_same_work_as_a_checkpoint(pippin, checkpoint, tmp_path, quantize):
    def work(*model):
        options = ["--phases", "decode", "--new-tokens", 2, "--quantize", quantize, "--threads", 1, "--profile"]
        measured = pippin.json("bench", *model, *options)
        ops = measured["profile"]["decode"]["ops"]
        return measured["random_weights"], {op["op"]: (op["calls"], op["operations"], op["bytes"]) for op in ops}

    config = shutil.copy(checkpoint / "config.json", tmp_path / "shape.json")
    assert work(config, "--random-weights") == (True, work(checkpoint)[1])


def test_random_weights_need_only_a_config(pippin, checkpoint, tmp_path):
    assert "config.json: No such file" in pippin.fails("bench", tmp_path, "--random-weights")
    shutil.copy(checkpoint / "config.json", tmp_path)
    for quantize in ["fp16", "int8"]:
        shown = pippin("bench", tmp_path, "--random-weights", "--context", 16, "--quantize", quantize).stdout
        assert "weights      random" in shown
    assert "fast math only" in pippin.fails("bench", tmp_path, "--random-weights", "--math", "exact")


def test_phases_are_chosen_and_defaults_fit_the_context(pippin, checkpoint):
    command = ["bench", checkpoint, "--context", 40, "--depth", 10, "--threads", 1]
    measured = pippin.json(*command, "--phases", "decode")
    assert (measured["prefill_tokens_per_second"], measured["block_seconds"], measured["new_tokens"]) == (
        None,
        None,
        30,
    )
    assert "do not fit the context of 40" in pippin.fails(*command, "--prompt-tokens", 31)
    for wrong in ["", "pre", "decode,", "blocks"]:
        assert "--phases takes" in pippin.fails(*command, "--phases", wrong, status=2)
    assert "MODEL is missing" in pippin.fails("bench", status=2)


def dolphin(read, int8, **speeds):
    """Results in which each phase has pippin's tokens per second, then llama.cpp's."""
    tokens = {"prefill": 512, "block": 8, "decode": 32}
    settings = {"model": "dolphin", "depth": 0, "tokens": tokens, "flash": dict.fromkeys(tokens, "on")}
    record = results.Record("2026-01-02T03:04:05", "A <processor>", {"read": read, "int8": int8, "fp32": 1}, settings)
    for phase, (ours, theirs) in speeds.items():
        for drift, stray in [(0.1, 0.9), (1, 1), (3, 1.2)]:
            record.add("int4", phase, ours * drift * stray)
            record.add("q4_0", phase, theirs * drift)
    return {"dolphin": record}


def met(measured, subject):
    return [verdict.met for verdict in targets.verdicts(measured) if verdict.subject == subject]


def test_the_shapes_are_those_of_the_checkpoints():
    for name, config in random_checkpoints.CONFIGS.items():
        matrices = [dims for dims in tensor_shapes.language_model(config).values() if len(dims) == 2]
        assert shapes.SHAPES[name].weights() == sum(rows * columns for rows, columns in matrices)
        assert tensor_shapes.language_model(shapes.SHAPES[name].config()) == tensor_shapes.language_model(config)


def test_a_ratio_and_a_share_are_each_met_on_their_own():
    # A token of Dolphin's prompt takes 5.45 GOP, and one that is decoded reads 1.81 GB.
    assert met(dolphin(30e9, 1500e9, prefill=(160, 60)), "Dolphin 3B, prefill") == [True, False]
    assert met(dolphin(30e9, 1500e9, prefill=(250, 150)), "Dolphin 3B, prefill") == [False, True]
    assert met(dolphin(30e9, 1500e9, decode=(15.5, 16)), "Dolphin 3B, decoding") == [False, True]
    assert met(dolphin(30e9, 1500e9, decode=(14, 13)), "Dolphin 3B, decoding") == [True, False]
    assert met(dolphin(30e9, 1500e9), "Dolphin 3B, 8 rows") == [None]


def test_ratios_are_those_of_each_round():
    record = results.Record("", "", {}, samples={"a": {"x": [2, 30, 12]}, "b": {"x": [1, 10, 12]}})
    assert str(record.ratio("x", "a", "b")) == "2.00× (1.00 to 3.00 in 3 rounds)"  # The medians' ratio is 1.2.
    assert paired.median_interval(range(1, 21)) == (6, 15)  # As in tables of the sign test.


def test_each_round_is_held_against_its_own_limits():
    measured = dolphin(1e9, 1500e9, decode=(10, 20))
    measured["dolphin"].samples["int4"]["decode"] = [10, 20, 10]
    measured["dolphin"].round_limits = [{"read": read, "int8": 1500e9} for read in [36.2e9, 72.4e9, 18.1e9]]
    shares = roofline.shares(measured, "dolphin", "int4", "decode")["read"]
    assert shares.rounds == pytest.approx([0.5, 0.5, 1], rel=0.01)


def test_the_page_keeps_its_own_text(tmp_path):
    page, kept = tmp_path / "page.md", tmp_path / "page.json"
    page.write_text(f"Before\n{report.BEGIN}\nStale\n{report.END}\nAfter\n")
    results.save(kept, {"One": dolphin(30e9, 1500e9, prefill=(90, 60)), "Other": dolphin(9e9, 900e9, prefill=(90, 30))})
    report.write(page, results.load(kept))
    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter\n") and "Stale" not in text
    one, other = text.split("### Other")
    assert "| Dolphin 3B, prefill | at least 2.5× llama.cpp | 1.50× (1.35 to 1.80 in 3 rounds) | **no** |" in one
    assert "| 3.00× (2.70 to 3.60 in 3 rounds) | yes |" in other
    assert "1.50×" in ElementTree.parse(tmp_path / "page.svg").getroot().itertext()
