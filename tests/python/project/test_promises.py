"""A program that follows the released manual keeps working, and stored releases open: docs/compatibility.md."""

import ctypes
import json
import re
import shutil

import pytest

from support import released

pytestmark = pytest.mark.quick


@pytest.fixture
def outputs():
    return json.loads((released.FOLDER / "outputs.json").read_text())


def test_the_headers_keep_the_abi():
    assert released.abi_faults() == ""


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        ("} pippin_model_options;", "int added; } pippin_model_options;", True),
        ("} pippin_ndarray;", "int added; } pippin_ndarray;", False),
        ("bool no_passes;", "bool added, no_passes;", False),
        ("int threads;", "float threads;", False),
        ("PIPPIN_ERR_LIMIT = 6", "PIPPIN_ERR_LIMIT = 60", False),
        ("pippin_model_close(", "pippin_model_shut(", False),
        ("pippin_model_close(", "pippin_model_close(int how, ", False),
    ],
)
def test_the_check_allows_only_additions(tmp_path, old, new, allowed):
    for path in shutil.copytree(released.ROOT / "include", tmp_path / "include").rglob("*.h"):
        path.write_text(path.read_text().replace(old, new))
    assert (released.abi_faults(tmp_path / "include") == "") == allowed


def test_the_library_exports_every_function(build_dir):
    library = ctypes.CDLL(str(next(path for path in build_dir.glob("libpippin.*") if path.suffix in (".so", ".dylib"))))
    names = re.findall(r"^(?!typedef).*; SAME\((\w+)\)$", (released.FOLDER / "abi.h").read_text(), re.MULTILINE)
    assert "pippin_model_open" in names and [name for name in names if not hasattr(library, name)] == []


def test_no_documented_flag_is_lost(pippin):
    assert (released.FOLDER / "flags.txt").stat().st_size and released.lost("flags.txt", released.flags(pippin)) == []


def test_no_documented_json_field_is_lost(pippin, tmp_path):
    assert (released.FOLDER / "fields.txt").stat().st_size
    assert released.lost("fields.txt", released.fields(pippin, tmp_path)) == []


def test_only_documented_fields_are_recorded():
    named = {"run.finish_reason string", "decide.answers.*.probabilities.* number"}
    assert released.documented(named | {"run.unheard_of number", "run.unheard_of.text string"}) == named


@pytest.mark.parametrize("name", ["model", "hybrid", "decision", "drafter"])
def test_stored_releases_validate(pippin, name):
    report = pippin.json("validate", released.FOLDER / name, "--tokens", 16, "--threads", 1, "--skip", "compile")
    assert report["ok"] and {check["status"] for check in report["checks"] if check["name"] == "inventory"} == {
        "passed"
    }


def test_stored_packages_give_their_outputs(pippin, tmp_path, outputs):
    found = released.predictions(pippin, tmp_path)
    assert found.keys() == outputs.keys() - {"tokens", "hybrid tokens", "yes"}
    for name, values in found.items():  # Kernel levels differ in rounding, and a cache then rounds to fp16.
        assert values == pytest.approx(outputs[name], abs=5e-3), name


def test_the_stored_model_gives_its_tokens_with_and_without_the_bundle(pippin, outputs):
    drafted = released.answer(pippin, "--draft", released.BUNDLE, "--draft-block", 4)
    assert released.answer(pippin)["tokens"] == drafted["tokens"] == outputs["tokens"] and drafted["drafted_tokens"]


def test_the_stored_hybrid_still_fuses(pippin, outputs):
    """Its region is found by lowering again, so a changed lowering must go on knowing the old one."""
    assert [
        function["ops_after"]["gated_delta"] for function in pippin.json("inspect", released.HYBRID)["functions"]
    ] == [1, 1]
    assert released.answer(pippin, model=released.HYBRID)["tokens"] == outputs["hybrid tokens"]


def test_the_stored_decision_model_gives_its_answer(pippin, outputs):
    assert released.probability_of_yes(pippin) == pytest.approx(outputs["yes"], abs=1e-4)
