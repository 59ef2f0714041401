"""Calibration moves factors between matrices and what makes their inputs, and `validate` finds them again."""

import numpy as np
import pytest

from support import models
from support.mil_evaluator import load_program
from support.validation import RUN_CHECKS, edited_checkpoint, validate

QUICK = ["--calibration-tokens", 512, "--threads", 1, "--max-kl", 100]
GAIN, UP, DOWN = (f"model.layers.1.{name}.weight" for name in ("input_layernorm", "mlp.up_proj", "mlp.down_proj"))


def make_uneven(tensors):
    """Some inputs are loud, as in a trained model, and some are pruned."""
    for name, tensor in tensors.items():
        if name.endswith(("layernorm.weight", "up_proj.weight")):
            tensor /= 4
            tensor[::16] *= 12
            tensor[5::32] = 0


@pytest.fixture(scope="module")
def uneven(cached, tmp_path_factory):
    return edited_checkpoint(
        models.checkpoint(cached, "llama"), tmp_path_factory.mktemp("uneven") / "source", make_uneven
    )


def check_weights(pippin, release, source):
    return validate(pippin, release, "--against", source, "--skip", ",".join(RUN_CHECKS))


def test_loud_inputs_move_into_their_columns_but_the_last_norm_stays(pippin, uneven, tmp_path):
    from safetensors import torch

    pippin("convert", uneven, "--output", tmp_path / "m.mlpackage", "--quantize", "int4", *QUICK)
    source = torch.load_file(uneven / "model.safetensors")
    stored = {op.name: op.outputs[0].val for op in load_program(tmp_path / "m.mlpackage").find_ops(op_type="const")}
    factors = source[GAIN].float().numpy()[::8] / stored[GAIN.replace(".", "_")][::8]
    assert np.median(factors[::2]) > 1.3 * np.median(factors[1::2])
    assert np.array_equal(stored["model_norm_weight"], source["model.norm.weight"].half().numpy())


@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.parametrize("target", ["gpu", "neural-engine"])
def test_a_folded_model_computes_what_its_source_does(pippin, cached, tmp_path, family, target):
    from safetensors.torch import load_file

    source = edited_checkpoint(models.checkpoint(cached, family), tmp_path / "source", make_uneven)
    output = tmp_path / "out" / ("m.mlpackage" if target == "gpu" else "")
    options = ["--target", target, "--quantize", "lut8", "--calibrate", "self", *QUICK]
    assert pippin.json("convert", source, "--output", output, *options)["loss"]["mean_kl"] < 0.002
    assert check_weights(pippin, tmp_path / "out", source).statuses["weights"] == "passed"
    gain = load_file(source / "model.safetensors")[GAIN].half().numpy().tobytes()
    assert not any(gain in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


@pytest.mark.parametrize("options", [["--quantize", "int4"], ["--quantize", "lut4"], ["--bits", 6.5]], ids=str)
def test_folded_weights_are_roundings_of_the_source(pippin, uneven, tmp_path, options):
    pippin("convert", uneven, "--output", tmp_path / "m.mlpackage", *options, *QUICK)
    report = check_weights(pippin, tmp_path, uneven)
    assert report.statuses["weights"] == "passed", report.details["weights"]


@pytest.mark.parametrize(
    ("name", "part", "factor"),
    [(GAIN, slice(None), 1.05), (GAIN, 3, 0.5), (UP, 3, 0.25), (UP, 3, 0), (DOWN, slice(None), 2)],
)
def test_a_factor_that_nothing_makes_up_for_is_a_fault(pippin, uneven, tmp_path, name, part, factor):
    spoilt = edited_checkpoint(uneven, tmp_path / "spoilt", lambda tensors: tensors[name][part].mul_(factor))
    options = ["--quantize", "lut8", "--calibrate", "self", *QUICK]
    pippin("convert", spoilt, "--output", tmp_path / "out/m.mlpackage", *options)
    assert name in check_weights(pippin, tmp_path / "out", uneven)["wrong_weights"]
