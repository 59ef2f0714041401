"""The coremltools plug-in, and two scripts that were written for a Mac."""

import json
import os
import shutil
import subprocess
import sys

import coremltools as ct
import numpy as np
import pytest

from pippin import ArgumentError, UnsupportedError, coreml
from support import ROOT, decision_models, models
from support.programs import HANG_SECONDS

TINY = ROOT / "tests/data/tiny.mlpackage"
ROWS = np.arange(16, dtype=np.float16).reshape(2, 8)

pytest_plugins = ["pytester"]


@pytest.fixture
def plugged():
    coreml.install(threads=1, force=True)
    yield
    coreml.uninstall()


def run_script(name, *arguments, input=""):
    script = ROOT / "examples/mac" / name
    assert "pippin" not in script.read_text()
    result = subprocess.run(
        [sys.executable, "-m", "pippin", "--force", "--threads", "1", script, *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
        input=input,
        text=True,
        capture_output=True,
        timeout=HANG_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_mac_script_chats_as_the_command_does(pippin, cached, smollm):
    package, _ = models.smollm_int4(cached, smollm)
    messages = ["What is the capital of France?", "And of Italy?"]
    answers, turns = run_script("chat.py", package, *messages, "--max-new-tokens", "8"), []
    options = ["--temperature", 0, "--max-new-tokens", 8, "--math", "exact", "--threads", 1]
    for message, answer in zip(messages, answers, strict=True):
        turns.append({"role": "user", "content": message})
        expected = pippin.json("run", package, "--messages", "-", *options, input=json.dumps(turns))
        assert answer == {"text": expected["text"], "tokens": expected["tokens"]}
        turns.append({"role": "assistant", "content": answer["text"]})
    assert "Paris" in answers[0]["text"]


def test_a_mac_script_decides_as_the_command_does(pippin, cached):
    release = decision_models.traced_release(cached)
    questions = {
        "team": {"type": "choice", "instructions": "Who replies?", "criteria": {"billing": "Payments", "café": None}},
        "upset": {"type": "noul", "instructions": "Is the customer upset?"},
        "urgency": {"type": "score", "instructions": "How urgent?", "criteria": ["none", "low", "some", "high", "top"]},
    }
    states = ["I was charged twice.", {"text": "The parcel is late again. " * 25}]
    requests = "".join(json.dumps({"state": state, "questions": questions}) + "\n" for state in states)
    results = run_script("decide.py", release, input=requests)
    replies = pippin("decide", release, "--math", "exact", "--threads", 1, input=requests).stdout.splitlines()
    assert [result["function"] for result in results] == ["L512_N32", "L1024_N64"]
    for result, reply in zip(results, replies, strict=True):
        expected = decision_models.probabilities(json.loads(reply))
        assert decision_models.largest_difference(expected, result["probabilities"]) < 1e-12


def test_states_functions_and_batches(plugged):
    before = coreml.prediction_count()
    model = ct.models.MLModel(str(TINY))
    state = model.make_state()
    first = model.predict({"rows": ROWS}, state)["joined"]
    assert first.dtype == state.read_state("total").dtype == np.float32
    np.testing.assert_array_equal(state.read_state("total")[0], first[:2].sum(0))
    state.write_state("total", np.ones((1, 4), np.float32))
    np.testing.assert_array_equal(model.predict({"rows": ROWS}, state)["joined"][-1], first[-1] + 1)

    shift = ct.models.CompiledMLModel(model.get_compiled_model_path(), function_name="shift")
    low, high = shift.predict([{"grid": np.full((1, 12), value)} for value in (0, 2)])
    np.testing.assert_array_equal(high["shifted"], low["shifted"] + 2)
    assert coreml.prediction_count() == before + 4


def test_a_compiled_folder_predicts_as_its_package(plugged):
    results = []
    for model in ct.models.MLModel(str(TINY)), ct.models.CompiledMLModel(str(TINY.with_suffix(".mlmodelc"))):
        state = model.make_state()
        results.append([model.predict({"rows": ROWS}, state)["joined"] for _ in range(2)])
    np.testing.assert_array_equal(*results)


def test_a_wrong_input_is_told_what_was_expected(plugged):
    model = ct.models.MLModel(str(TINY), function_name="shift")
    with pytest.raises(ArgumentError, match=r"grid.*\[3, 12\]"):
        model.predict({"grid": np.zeros((2, 12))})
    with pytest.raises((ArgumentError, KeyError), match="grid"):
        model.predict({"grit": np.zeros((3, 12))})


def test_an_unknown_op_is_named_at_load(plugged, tmp_path):
    package = shutil.copytree(TINY, tmp_path / "odd.mlpackage")
    (description,) = package.rglob("*.mlmodel")
    description.write_bytes(description.read_bytes().replace(b"reduce_sum", b"reduce_odd"))
    with pytest.warns(RuntimeWarning, match="reduce_odd"):
        model = ct.models.MLModel(str(package))
    with pytest.raises(UnsupportedError, match="reduce_odd"):
        model.predict({"rows": ROWS})


def test_apples_runtime_stays_on_a_mac_and_comes_back(monkeypatch):
    original = ct.models.model._MLModelProxy
    monkeypatch.setattr(sys, "platform", "darwin")
    assert not coreml.install() and ct.models.model._MLModelProxy is original
    assert coreml.install(force=True) and ct.models.model._MLModelProxy is not original
    coreml.uninstall()
    assert ct.models.model._MLModelProxy is original


@pytest.mark.skipif(sys.platform == "darwin", reason="Apple's runtime would predict")
def test_the_pytest_plugin_is_off_until_asked_for(pytester):
    pytester.makepyfile(f"""
        import coremltools as ct
        def test_predict():
            ct.models.MLModel({str(TINY)!r}, function_name="shift").predict({{"grid": [[0.0] * 12]}})
    """)
    pytester.runpytest_inprocess("-p", "pippin.pytest_plugin").assert_outcomes(failed=1)
    result = pytester.runpytest_inprocess("-p", "pippin.pytest_plugin", "--pippin", "--pippin-threads=1")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["pippin: 1 predictions in 1 tests"])
