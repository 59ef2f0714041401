"""The coremltools plug-in."""

import shutil
import sys

import coremltools as ct
import numpy as np
import pytest

from pippin import ArgumentError, UnsupportedError, coreml
from support import ROOT

TINY = ROOT / "tests/data/tiny.mlpackage"
ROWS = np.arange(16, dtype=np.float16).reshape(2, 8)

pytest_plugins = ["pytester"]


@pytest.fixture
def plugged():
    coreml.install(threads=1, force=True)
    yield
    coreml.uninstall()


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


def test_a_state_serves_any_model_that_it_fits(plugged):
    first, second = (ct.models.MLModel(str(TINY)) for _ in range(2))
    state = first.make_state()
    total = second.predict({"rows": ROWS}, state)["joined"][:2].sum(0)
    np.testing.assert_array_equal(state.read_state("total")[0], total)
    other = ct.models.MLModel(str(ROOT / "tests/data/released/model/model.mlpackage"))
    with pytest.raises(ArgumentError, match=r"another model.*total"):
        first.predict({"rows": ROWS}, other.make_state())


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
