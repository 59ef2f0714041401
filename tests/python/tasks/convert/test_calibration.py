"""What `convert` calibrates on, and how it spends a budget of bits."""

import shutil

import pytest

from support import models

QUICK = ["--calibration-tokens", 512, "--threads", 1, "--max-kl", 100]


@pytest.fixture(scope="module")
def llama(cached):
    return models.checkpoint(cached, "llama")


@pytest.fixture(scope="module")
def uneven(llama, tmp_path_factory):
    """A few inputs of a matrix carry most of the signal, as in a trained model. Else there is nothing to learn."""
    from safetensors import torch

    source = shutil.copytree(llama, tmp_path_factory.mktemp("uneven") / "source")
    tensors = torch.load_file(source / "model.safetensors")
    for name, gains in tensors.items():
        if name.endswith("norm.weight"):
            gains /= 4
            gains[::16] *= 12
    torch.save_file(tensors, source / "model.safetensors")
    return source


@pytest.fixture
def convert(pippin, tmp_path_factory):
    def run(source, *options):
        return pippin.json("convert", source, "--output", tmp_path_factory.mktemp("out") / "m.mlpackage", *options)

    return run


@pytest.mark.parametrize("name", ["int4", "nl4", "lut4", "lut6"])
def test_narrow_formats_calibrate_unasked_and_lose_less(convert, uneven, name):
    usual = convert(uneven, "--quantize", name, "--calibration-tokens", 2048, "--threads", 1)
    plain = convert(uneven, "--quantize", name, "--calibrate", "none", "--threads", 1)
    assert usual["calibration"] == {"text": "self", "chats": 8, "tokens": 2048} and plain["calibration"] is None
    assert usual["weights"] == plain["weights"] and list(usual["weights"]["formats"]) == [name]
    assert usual["loss"]["mean_kl"] < 0.7 * plain["loss"]["mean_kl"]


def test_eight_bits_calibrate_only_on_request(convert, llama):
    assert convert(llama, "--quantize", "lut8")["calibration"] is None
    assert convert(llama, "--quantize", "lut8", "--calibrate", "self", *QUICK)["calibration"]["tokens"] == 512


def test_a_model_without_a_tokenizer_calibrates_without_chats(convert, llama, tmp_path):
    bare = shutil.copytree(llama, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    assert convert(bare, "--quantize", "int4", *QUICK)["calibration"]["chats"] == 0


def test_a_larger_budget_loses_less_and_is_kept(convert, llama):
    reports = {bits: convert(llama, "--bits", bits, *QUICK) for bits in (4.8, 6, 7.5)}
    for bits, report in reports.items():
        assert (report["quantize"], report["bits"]) == ("mixed", bits)
        assert bits - 0.3 < report["weights"]["bits_per_weight"] <= bits
    losses = [report["loss"]["mean_kl"] for report in reports.values()]
    assert losses == sorted(losses, reverse=True)
    palettes = convert(llama, "--bits", 6, "--quantize", "lut4", *QUICK)["weights"]["formats"]
    assert len(palettes) > 1 and all(name.startswith("lut") for name in palettes)


def test_a_budget_spends_eight_bits_on_calibrated_palettes(convert, llama):
    formats = convert(llama, "--bits", 8, *QUICK)["weights"]["formats"]
    assert "lut8" in formats and "int8" not in formats


def test_bits_go_to_the_matrices_that_matter(pippin, llama, tmp_path):
    from safetensors import torch

    from support.mil_evaluator import load_program

    source = shutil.copytree(llama, tmp_path / "source")
    tensors = torch.load_file(source / "model.safetensors")
    tensors["model.layers.0.mlp.down_proj.weight"] *= 1e-3  # Then that MLP hardly counts.
    torch.save_file(tensors, source / "model.safetensors")
    pippin("convert", source, "--output", tmp_path / "out/m.mlpackage", "--bits", 6.5, *QUICK)
    widths = {}
    for op in load_program(tmp_path / "out/m.mlpackage").find_ops(op_type="constexpr_blockwise_shift_scale"):
        codes = op.data.op.indices if op.data.op.op_type == "constexpr_lut_to_dense" else op.data
        widths[op.name] = codes.dtype.get_bitwidth()
    for part in ("gate", "up", "down"):
        assert widths[f"model_layers_0_mlp_{part}_proj_weight"] == 4 < widths[f"model_layers_1_mlp_{part}_proj_weight"]


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        (["--bits", 3], 2, "from 4 to 8"),
        (["--bits", 4], 1, "needs at least 4."),
        (["--bits", 6, "--quantize", "int4"], 1, "excludes int4"),
        (["--bits", 6, "--calibrate", "none"], 1, "without calibration"),
        (["--calibration-tokens", 5], 1, "nothing is calibrated"),
    ],
)
def test_options_at_odds_are_refused(pippin, llama, tmp_path, options, status, said):
    assert said in pippin.fails("convert", llama, "--output", tmp_path / "m.mlpackage", *options, status=status)


def test_python_has_the_options(llama, tmp_path):
    import pippin

    stages = set()
    options = {"calibration_tokens": 64, "threads": 1, "progress": lambda stage, *_: stages.add(stage)}
    assert pippin.convert(llama, tmp_path / "a.mlpackage", bits=6, **options)["bits"] == 6
    assert stages == {"generate", "calibrate", "measure", "write", "check"}
    assert pippin.convert(llama, tmp_path / "b.mlpackage", quantize="lut6", calibrate="none")["calibration"] is None
