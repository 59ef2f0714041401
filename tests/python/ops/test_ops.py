"""Plain ops against coremltools, NumPy or PyTorch. The cases are in op_cases.py."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.op_programs import PROGRAMS, notes, program

# fp32 on both sides, with sums of up to 144 terms in another order.
RELATIVE, ABSOLUTE = 1e-5, 5e-6


def predict(pippin, folder, output, threads, level=None):
    files = ["--input", folder / "inputs.safetensors", "--output", output]
    options = ["--math", "exact", "--threads", threads]
    pippin("predict", folder / "model.mlpackage", *files, *options, env={"PIPPIN_CPU": level} if level else None)
    return load_file(output)


def difference(got, want, exact):
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    tolerances = (0, 0) if exact or want.dtype.kind == "i" else (RELATIVE, ABSOLUTE)
    wrong = ~np.isclose(got, want, *tolerances, equal_nan=True)
    return f"{wrong.sum()} of {wrong.size} differ: {got[wrong][:4]}, not {want[wrong][:4]}" if wrong.any() else None


@pytest.mark.parametrize("level", [None, "scalar"], ids=["best", "scalar"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_match_the_oracles(pippin, cached, tmp_path, name, level):
    folder = program(cached, name)
    got, wanted = predict(pippin, folder, tmp_path / "out", 2, level), load_file(folder / "wanted.safetensors")
    assert wanted and got.keys() == wanted.keys()
    failures = [
        f"{output} {case['label']}: {problem}"
        for output, case in notes(folder)["outputs"].items()
        if (problem := difference(got[output], wanted[output], case["exact"]))
    ]
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", PROGRAMS)
def test_bits_do_not_depend_on_the_thread_count(pippin, cached, tmp_path, name):
    folder = program(cached, name)
    one, three = (predict(pippin, folder, tmp_path / f"out{threads}", threads) for threads in (1, 3))
    assert [output for output in one if one[output].tobytes() != three[output].tobytes()] == []
