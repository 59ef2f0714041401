"""Qwen3.5 against transformers, and against itself bit for bit. `pytest -s` shows each KL divergence."""

import functools
import itertools
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import hybrid_models, models
from support.logits import assert_close, assert_same_bits
from support.mil_evaluator import Evaluator, load_program

MATH = {"fast": 0, "exact": 1, "fp16": 2}
CHUNKS = [530, 1, 1, 8, 60]
TOKENS = models.random_tokens(sum(CHUNKS)).tolist()
OTHER = models.random_tokens(600, seed=1).tolist()
RECURRENT = [i for i, kind in enumerate(hybrid_models.CONFIG["layer_types"]) if kind == "linear_attention"]

each_layout = pytest.mark.parametrize("layout", ["text", "published"])
each_kind = pytest.mark.parametrize("kind", ["checkpoint", "package"])
with_int4 = pytest.mark.parametrize("kind", ["checkpoint", "package", "int4"])
each_math = pytest.mark.parametrize("math", ["exact", "fast"])


@pytest.fixture(scope="module")
def tiny(pippin, cached, tmp_path_factory):
    """A checkpoint, or a package of it (fp16, or "int4") that was converted with these options."""

    @functools.cache
    def make(kind="checkpoint", layout="text", *options):
        source = hybrid_models.checkpoint(cached, layout)
        if kind == "checkpoint":
            return source
        output = tmp_path_factory.mktemp("hybrid") / "model.mlpackage"
        weights = ["int4", "--max-kl", 2] if kind == "int4" else ["fp16"]  # Random weights lose much.
        pippin("convert", source, "--output", output, "--quantize", *weights, *options)
        return output

    return make


@pytest.fixture(scope="module")
def expected(tiny):
    return functools.cache(
        lambda layout="text": models.oracle_logits(hybrid_models.load_oracle(tiny("checkpoint", layout)), TOKENS)
    )


@pytest.fixture
def drive(probe, tmp_path):
    """Runs a script of tests/probes/sequence.c. Gives the logits, and the numbers that were printed."""

    def run(model, script, math="exact", no_passes=False, threads=1):
        text = "".join(" ".join(map(str, line)) + "\n" for line in script)
        result = probe("sequence")(model, MATH[math], int(no_passes), threads, tmp_path / "logits", input=text)
        logits = np.fromfile(tmp_path / "logits", np.float32).reshape(-1, models.VOCABULARY)
        return logits, [int(word) for word in result.stdout.split()]

    return run


def feeds(chunks, tokens=TOKENS):
    return [("feed", 0, *tokens[a:b]) for a, b in itertools.pairwise([0, *itertools.accumulate(chunks)])]


@each_math
@each_kind
@each_layout
def test_matches_transformers(drive, tiny, expected, layout, kind, math):
    assert_close(expected(layout), drive(tiny(kind, layout), feeds(CHUNKS), math)[0], math)


@pytest.mark.parametrize("block", [1, 7, 64, 150])
def test_plain_ops_match_transformers(drive, tiny, expected, block):
    """The last feed ends at the end of the context, so its padding needs the spare slots."""
    chunks = [170, 1, 1, 2, 26]
    package = tiny("package", "text", "--max-query-length", block, "--max-context-length", sum(chunks))
    assert_close(expected()[: sum(chunks)], drive(package, feeds(chunks), no_passes=True)[0], "exact")


def test_true_fp16_stays_close(drive, tiny, expected):
    for kind in ("checkpoint", "package"):
        assert models.mean_kl(expected()[:100], drive(tiny(kind), feeds([99, 1]), "fp16")[0]) < 5e-3


def test_stateless_package(drive, tiny, expected):
    package = tiny("package", "text", "--stateless", "--max-context-length", 100)
    for no_passes in (False, True):
        assert_close(expected()[:90], drive(package, feeds([89, 1]), no_passes=no_passes)[0], "exact")


@pytest.mark.parametrize("level", ["scalar", "avx2"])
def test_lower_levels(drive, tiny, expected, monkeypatch, level):
    monkeypatch.setenv("PIPPIN_CPU", level)
    assert_close(expected()[:80], drive(tiny(), feeds([78, 1, 1]))[0], "exact")


def test_the_oracle_feels_its_recurrent_state(tiny, expected):
    """Or the tests above would pass with a state that is lost between calls."""
    lm = hybrid_models.load_oracle(tiny())
    for index in RECURRENT:
        lm.model.layers[index].linear_attn.A_log.data += 10
    assert models.mean_kl(expected()[:100], models.oracle_logits(lm, TOKENS[:100])) > 0.1


@each_math
@with_int4
def test_bits_ignore_chunks_threads_and_batches(drive, tiny, kind, math):
    whole = drive(tiny(kind), feeds([100]), math)[0]
    assert_same_bits(whole, drive(tiny(kind), feeds([1, 1, 2, 33, 1, 62]), math, threads=2)[0])
    script = [("both", 99, *TOKENS[:99], *OTHER[:5]), ("both", 1, TOKENS[99], *OTHER[5:9])]
    assert_same_bits(whole, drive(tiny(kind), script, math)[0][[*range(99), 104]])


@each_math
@with_int4
def test_rejected_tokens_leave_no_trace(drive, tiny, kind, math):
    script, rows, done, fed = [], [], 0, 0
    for kept, count in [(2, 8), (0, 8), (1, 8), (4, 8), (8, 8), (1, 1), (33, 64), (3, 4)]:
        script += [("mark", 0), ("feed", 0, *TOKENS[done : done + kept], *OTHER[: count - kept]), ("commit", 0, kept)]
        rows += range(fed, fed + kept)
        done, fed = done + kept, fed + count
    script.append(("feed", 0, *TOKENS[done : done + 5]))
    actual = drive(tiny(kind), script, math)[0][[*rows, *range(fed, fed + 5)]]
    assert_same_bits(drive(tiny(kind), feeds([done + 5]), math)[0], actual)


@each_kind
def test_a_later_turn_does_not_recompute_the_history(drive, tiny, kind):
    first = TOKENS[:500] + OTHER[:6]  # It ends with a reasoning block, which the history then lacks.
    second = TOKENS[:510] + OTHER[:6]
    third = TOKENS[:580] + OTHER[:6]
    script = [("prompt", 0, *first), ("feed", 0, *OTHER[6:90]), ("prompt", 0, *second), ("prompt", 0, *third)]
    logits, reused = drive(tiny(kind), [*script, ("fork", 1), ("prompt", 1, *third), ("prompt", 0, *first)])
    assert reused == [0, 474, 474, 554, 474]
    cold = [drive(tiny(kind), [("prompt", 0, *prompt)])[0] for prompt in (second, third, third, first)]
    assert_same_bits(np.concatenate(cold), logits[-4:])


def test_a_shared_start_is_kept_once_two_prompts_part_there(drive, tiny):
    prompts = [TOKENS[:200] + OTHER[start : start + 100] for start in (0, 100, 200)]
    logits, reused = drive(tiny(), [("prompt", 0, *prompt) for prompt in prompts])
    assert reused == [0, 0, 200]
    assert_same_bits(drive(tiny(), [("prompt", 0, *prompts[2])])[0], logits[2:])


def test_only_four_copies_are_kept(drive, tiny):
    turns = [("prompt", 0, *TOKENS[:end]) for end in range(100, 601, 100)]
    _, lengths = drive(tiny(), [*turns, *[("rewind", 0, length) for length in (599, 567, 367, 267)]])
    assert lengths[-4:] == [568, 468, 268, 0]


@each_kind
def test_a_then_b_then_a(drive, tiny, kind):
    script = [("feed", 0, *TOKENS[:40]), ("rewind", 0, 0), ("feed", 0, *OTHER[:50]), ("rewind", 0, 20)]
    logits, lengths = drive(tiny(kind), [*script, ("feed", 0, *TOKENS[:40])])
    assert lengths == [0, 0]
    assert_same_bits(logits[:40], logits[90:])


@each_kind
def test_a_fork_goes_its_own_way(drive, tiny, kind):
    script = [("feed", 1, *OTHER[:9]), ("feed", 0, *TOKENS[:40]), ("fork", 1), ("feed", 0, *OTHER[:3])]
    logits, _ = drive(tiny(kind), [*script, ("feed", 1, *TOKENS[40:50])])
    assert_same_bits(drive(tiny(kind), feeds([50]))[0][40:], logits[-10:])


@each_kind
@each_layout
def test_greedy_tokens(pippin, tiny, layout, kind):
    options = ["--math", "exact", "--temperature", 0, "--max-new-tokens", 24, "--threads", 1]
    reply = pippin.json("run", tiny(kind, layout), "When are apple trees pruned, and by how much?", *options)
    prompt, tokens = reply["prompt_tokens"], reply["tokens"]
    lm = hybrid_models.load_oracle(tiny("checkpoint", layout))
    assert len(tokens) >= 8
    assert tokens == models.oracle_logits(lm, prompt + tokens)[len(prompt) - 1 : -1].argmax(-1).tolist()


@each_kind
def test_bench(pippin, tiny, kind):
    report = pippin.json("bench", tiny(kind), "--depth", 70, "--prompt-tokens", 20, "--new-tokens", 4, "--threads", 1)
    assert report["decode_tokens_per_second"] > 0


@each_kind
def test_everything_fuses(pippin, tiny, kind):
    functions = pippin.json("inspect", tiny(kind))["functions"]
    assert [function["name"] for function in functions] == (["main"] if kind == "checkpoint" else ["prefill", "decode"])
    for function in functions:
        assert function["unfused"] == []
        assert function["decoder"]["convention"] == "hybrid"
        assert [state["name"] for state in function["states"]] == ["keyCache", "valueCache"]
        assert function["ops_after"]["gated_delta"] == len(RECURRENT)
        assert not {"matmul", "exp", "softplus", "slice_by_index", "transpose"} & function["ops_after"].keys()


@pytest.mark.parametrize("passes", [[], ["--no-passes"]])
def test_an_app_can_drive_both_functions(pippin, tiny, expected, tmp_path, passes):
    """Through the declared interface: 50 tokens in a padded block; and those of one token, from the start."""
    shapes = {item["name"]: item["shape"] for item in pippin.json("inspect", tiny("package"))["functions"][0]["inputs"]}
    empty = {name: np.zeros(shape, np.float32) for name, shape in shapes.items() if "_state_" in name}

    def call(function, rows, valid):
        inputs = {
            "inputIds": np.int32([TOKENS[:valid] + OTHER[: rows - valid]]),
            "causalMask": np.triu(np.full((rows, rows), -65504, np.float16), 1)[None, None],
            "valid_length": np.int32([valid]),
        }
        save_file(inputs | empty, tmp_path / "in")
        files = ["--input", tmp_path / "in", "--output", tmp_path / "out"]
        pippin("predict", tiny("package"), "--function", function, "--math", "exact", *files, *passes)
        return load_file(tmp_path / "out")

    assert_close(expected()[:50], call("prefill", 64, 50)["logits"][0, :50], "exact")
    padded, single = call("prefill", 64, 1), call("decode", 1, 1)
    assert_close(expected()[:1], single["logits"][0], "exact")
    for name in empty:
        assert np.abs(single[f"new_{name}"]).max() > 0.01
        np.testing.assert_allclose(padded[f"new_{name}"], single[f"new_{name}"], atol=1e-5)
        assert not call("prefill", 64, 0)[f"new_{name}"].any()


@each_layout
@pytest.mark.parametrize("kind", ["package", "int4"])
def test_validate(pippin, tiny, layout, kind):
    against = ["--against", tiny("checkpoint", layout)] if kind == "package" else []  # Random weights resent 4 bits.
    report = pippin.json("validate", tiny(kind, layout), "--threads", 1, *against)
    assert report["ok"] and sum(check["status"] == "passed" for check in report["checks"]) >= 5


def test_an_independent_evaluator_follows_the_contract(tiny, expected):
    """Both functions in turn, in NumPy, on the ops as coremltools reads them and with the types that it infers."""
    program = load_program(tiny("package"))
    for fp16, limit in [(False, 1e-5), (True, 5e-3)]:
        prefill, decode = (Evaluator(program, name, fp16) for name in ("prefill", "decode"))
        states = {name: np.zeros(var.shape) for name, var in decode.function.inputs.items() if "_state_" in name}
        caches, rows, past = {}, [], 0
        for evaluator, size, valid in [(prefill, 64, 64), (prefill, 64, 2), (decode, 1, 1), (prefill, 64, 30)]:
            evaluator.states = {var: caches.get(var.name, value) for var, value in evaluator.states.items()}
            inputs = {
                "inputIds": [TOKENS[past : past + valid] + OTHER[: size - valid]],
                "causalMask": np.triu(np.full((size, past + size), -65504), past + 1)[None, None],
                "valid_length": [valid],
            }
            outputs = evaluator.predict(inputs | states)
            states = {name: outputs[f"new_{name}"] for name in states}
            caches = {var.name: value for var, value in evaluator.states.items()}
            rows.append(outputs["logits"][0, :valid])
            past += valid
        assert models.mean_kl(expected()[:past], np.concatenate(rows)) < limit


def test_coremltools_rebuilds_the_package(drive, tiny, expected, tmp_path):
    import coremltools as ct

    functions = ct.utils.MultiFunctionDescriptor(str(tiny("package")))
    functions.default_function_name = "prefill"
    ct.utils.save_multifunction(functions, str(tmp_path / "rebuilt.mlpackage"))
    # It folds each 1 + weight into an fp16 constant, so the gains are no longer quite the checkpoint's.
    assert models.mean_kl(expected()[:100], drive(tmp_path / "rebuilt.mlpackage", feeds([99, 1]))[0]) < 1e-4


def test_an_edited_region_is_not_mistaken_for_ours(pippin, drive, tiny, tmp_path):
    def swap_one_op(spec):
        function = spec.mlProgram.functions["prefill"]
        operations = function.block_specializations[function.opset].operations
        next(operation for operation in operations if operation.type == "sigmoid").type = "tanh"

    edited = shutil.copytree(tiny("package"), tmp_path / "edited.mlpackage")
    models.edit_spec(edited, swap_one_op)
    assert pippin.json("inspect", edited)["functions"][0]["ops_after"]["gated_delta"] == len(RECURRENT) - 1
    partly_fused = drive(edited, feeds([70, 1]))[0]
    assert_close(drive(edited, feeds([70, 1]), no_passes=True)[0], partly_fused, "exact")
    assert models.mean_kl(drive(tiny("package"), feeds([71]))[0], partly_fused) > 0.01


@pytest.mark.parametrize("hint", ["", "64 64 2 24 4 40 0 1", "64 64 1 48 4 40 1 1", "64 99999999999 2 24 4 40 1 1"])
def test_a_wrong_hint_only_costs_speed(pippin, drive, tiny, expected, tmp_path, hint):
    edited = shutil.copytree(tiny("package"), tmp_path / "edited.mlpackage")
    models.edit_spec(
        edited, lambda spec: spec.description.metadata.userDefined.update({"pippin.gated_delta.prefill": hint})
    )
    assert "gated_delta" not in pippin.json("inspect", edited)["functions"][0]["ops_after"]
    assert_close(expected()[:71], drive(edited, feeds([70, 1]))[0], "exact")


def edited_checkpoint(source, target, config=None, tensors=None):
    from safetensors.torch import load_file, save_file

    shutil.copytree(source, target)
    (target / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | (config or {})))
    save_file(load_file(source / "model.safetensors") | (tensors or {}), target / "model.safetensors", {"format": "pt"})
    return target


def test_vision_and_mtp_tensors_are_listed_and_others_refused(pippin, tiny, tmp_path):
    import torch

    published = tiny("checkpoint", "published")
    assert pippin.json("inspect", published)["metadata"]["pippin.skipped_tensors"] == "model.visual.* (21), mtp.* (2)"
    name = "model.language_model.layers.0.linear_attn.conv1d.bias"
    assert name in pippin.fails(
        "inspect", edited_checkpoint(published, tmp_path / "a", tensors={name: torch.ones(256)})
    )


def test_a_zero_weight_is_a_gain_of_one_except_in_the_gated_norm(drive, tiny, tmp_path):
    import torch

    zeros = {"model.norm.weight": torch.zeros(96), "model.layers.0.linear_attn.norm.weight": torch.zeros(40)}
    folder = edited_checkpoint(tiny(), tmp_path / "a", tensors=zeros)
    logits = drive(folder, feeds([20]))[0]
    assert logits.std() > 1
    assert_close(models.oracle_logits(models.load_oracle(folder), TOKENS[:20]), logits, "exact")


def test_fast_forgetting_does_not_overflow_the_plain_ops(pippin, drive, tiny, tmp_path):
    """Steps of 100 overflow a naive softplus, and log decays of -700 a row overflow exp above the diagonal."""
    import torch

    steep = {"model.layers.0.linear_attn.dt_bias": torch.full((4,), 100.0)}
    folder = edited_checkpoint(tiny(), tmp_path / "a", tensors=steep)
    pippin("convert", folder, "--output", tmp_path / "b" / "m.mlpackage", "--quantize", "fp16")
    wanted = models.oracle_logits(models.load_oracle(folder), TOKENS[:70])
    for no_passes in (False, True):
        assert_close(wanted, drive(tmp_path / "b", feeds([70]), no_passes=no_passes)[0], "exact")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "qwen3_5_moe_text"}, "qwen3_5_moe_text"),
        ({"model_type": "qwen3_next"}, "qwen3_next"),
        ({"linear_conv_kernel_dim": 3}, "linear_conv_kernel_dim"),
        ({"linear_num_key_heads": 3}, "not a multiple"),
        ({"linear_key_head_dim": None}, "config.json implies [672, 96]"),
        ({"attn_output_gate": False}, "attn_output_gate"),
        ({"layer_types": ["linear_attention"] * 5}, "without full_attention"),
        ({"layer_types": ["sliding_attention"] * 5}, "sliding_attention"),
        ({"layer_types": None}, "layers.2.linear_attn.in_proj_qkv.weight is missing"),
        ({"rope_parameters": {"partial_rotary_factor": 0.11}}, "partial_rotary_factor"),
    ],
)
def test_other_configs_are_refused(pippin, tiny, tmp_path, change, message):
    assert message in pippin.fails("inspect", edited_checkpoint(tiny(), tmp_path / "a", change))
