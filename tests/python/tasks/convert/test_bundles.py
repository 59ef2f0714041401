"""Converting a drafter to a bundle, and inspecting and validating that."""

import hashlib
import json
import shutil

import numpy as np
import pytest

from support import drafter_models, models

MANIFEST = "dflash_manifest.json"


@pytest.fixture(scope="module")
def target(cached):
    return models.checkpoint(cached, "llama")


@pytest.fixture(scope="module")
def drafter(cached, target):
    return drafter_models.checkpoint(cached, target)


@pytest.fixture
def bundle(pippin, drafter, tmp_path):
    pippin("convert", drafter, "--output", tmp_path / "release" / "bundle", "--threads", 1)
    return tmp_path / "release" / "bundle"


@pytest.fixture
def foreign(bundle, tmp_path):
    """As another exporter might leave it: without our keys, and with no inventory around it."""
    folder = shutil.copytree(bundle, tmp_path / "foreign")
    manifest = read_manifest(folder)
    (folder / MANIFEST).unlink()
    ours = {"sha256_scheme", "io_contract", "source_config"}
    (folder / "manifest.json").write_text(json.dumps({key: manifest[key] for key in manifest.keys() - ours}))
    return folder


def read_manifest(bundle, name=MANIFEST):
    return json.loads((bundle / name).read_text())


def package_hash(package):
    files = {path.relative_to(package).as_posix().encode(): path for path in package.rglob("*") if path.is_file()}
    return hashlib.sha256(b"".join(name + files[name].read_bytes() for name in sorted(files))).hexdigest()


def statuses(pippin, path, name):
    report = json.loads(pippin.run("validate", path, "--json", "--threads", 1).stdout)
    return [check["status"] for check in report["checks"] if check["name"] == name]


def test_the_manifest_is_the_published_one_but_for_hashes_free_text_and_added_keys(
    pippin, cached, target, shared, tmp_path
):
    pippin(
        "convert", drafter_models.checkpoint(cached, target, "published"), "--output", tmp_path / "b", "--threads", 1
    )
    ours, theirs = read_manifest(tmp_path / "b"), read_manifest(shared / "releases", "dflash-manifest.json")
    assert list(ours)[len(theirs) :] == ["sha256_scheme", "io_contract", "source_config"]
    theirs["target_architecture"] = ours["target_architecture"]
    for component in theirs["components"]:
        component["sha256"] = package_hash(tmp_path / "b" / component["artifact"])
    assert json.dumps(dict(list(ours.items())[: len(theirs)])) == json.dumps(theirs)  # Order and number types too.


def test_the_packages_give_a_head_size_that_the_config_leaves_out(pippin, target, bundle):
    def answer():
        options = ["--draft", bundle, "--draft-block", 4, "--max-new-tokens", 12, "--temperature", 0, "--threads", 1]
        result = pippin.json("run", target, "Hi", *options)
        return [result[key] for key in ("tokens", "drafted_tokens", "accepted_tokens")]

    expected, manifest = answer(), read_manifest(bundle)
    assert manifest["source_config"].pop("head_dim") != 128
    (bundle / MANIFEST).write_text(json.dumps(manifest))
    assert answer() == expected
    assert set(statuses(pippin, bundle, "bundle")) == set(statuses(pippin, bundle, "bundle-hash")) == {"passed"}


@pytest.mark.parametrize("bits", [0, 4, 6, 8])
def test_palettes_are_written_validated_and_inspected(pippin, drafter, tmp_path, bits):
    report = pippin.json("convert", drafter, "--output", tmp_path / "b", "--lut-bits", bits, "--threads", 1)
    assert read_manifest(tmp_path / "b")["lut_bits"] == bits
    assert {name for part in report["components"] for name in part["weights"]["formats"]} == {
        f"lut{bits}" if bits else "fp16"
    }
    for path in (tmp_path, tmp_path / "b"):
        passed = [c["name"] for c in pippin.json("validate", path, "--threads", 1)["checks"] if c["status"] == "passed"]
        assert [passed.count(name) for name in ("inventory", "bundle", "bundle-hash", "rules")] == [7] * 4
    inspection = pippin.json("inspect", tmp_path / "b")
    assert (inspection["kind"], inspection["problem"]) == ("bundle", None)
    assert [part["name"] for part in inspection["components"]] == [part["name"] for part in report["components"]]
    assert not any(part["package"]["functions"][0]["unfused"] for part in inspection["components"])


def test_coremltools_reads_every_package(bundle):
    from support.mil_evaluator import load_program

    for package in bundle.glob("*.mlpackage"):
        assert "main" in load_program(package).functions


def test_both_projectors_give_the_same_rows(pippin, bundle, tmp_path):
    from safetensors.numpy import load_file, save_file

    taps = np.random.default_rng(0).normal(size=(1, 64, 256)).astype(np.float32)
    results = []
    for name, rows in (("projector", 8), ("context_projector", 64)):
        save_file({"target_hidden": taps[:, :rows].copy()}, tmp_path / "in")
        pippin("predict", bundle / f"dflash_{name}.mlpackage", "--input", tmp_path / "in", "--output", tmp_path / name)
        results.append(load_file(tmp_path / name)["context"][:, :8])
    assert results[0].any() and np.array_equal(*results)


def test_a_changed_or_missing_package_fails(pippin, bundle):
    weights = next((bundle / "dflash_context_layer_1.mlpackage").rglob("weight.bin"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    shutil.rmtree(bundle / "dflash_projector.mlpackage")
    assert statuses(pippin, bundle, "bundle-hash") == ["failed", "passed", "passed", "failed"] + ["passed"] * 3
    pippin.fails("validate", bundle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=2), "format_version is 2"),
        (lambda m: m.update(block_size=4), "cannot be bound; found inputs target_hidden [1, 8, 256]"),
        (lambda m: m.update(target_layer_ids=[0, 1]), "on target_layer_ids"),
        (lambda m: m["cache"].update(state_length=1024), "state_length"),
        (lambda m: m["components"].reverse(), "component 0 is not named projector"),
        (lambda m: m["components"].pop(), "6 components are not"),
        (lambda m: m["components"][0].update(artifact="../other.mlpackage"), "no path inside the bundle"),
        (lambda m: m["components"][0].update(sha256="abc"), "64 lower-case hex digits"),
        (lambda m: m["components"][5]["layer_types"].reverse(), "layer_types of layer_pair_0"),
    ],
)
def test_a_damaged_manifest_is_refused(pippin, target, bundle, change, message):
    manifest = read_manifest(bundle)
    change(manifest)
    (bundle / MANIFEST).write_text(json.dumps(manifest))
    assert message in pippin.fails("run", target, "Hi", "--draft", bundle)
    assert "failed" in statuses(pippin, bundle, "bundle")


def test_a_foreign_bundle_runs_with_a_config_and_is_described_without(pippin, target, drafter, foreign):
    command = ["run", target, "Hi", "--max-new-tokens", 9, "--temperature", 0, "--draft", foreign, "--draft-block", 8]
    found = "found inputs target_hidden [1, 8, 256]; outputs context [1, 8, 128]"
    assert found in pippin.fails(*command)
    assert found in pippin("inspect", foreign).stdout
    shutil.copy(drafter / "config.json", foreign)
    assert pippin.json(*command)["drafted_tokens"]


def test_a_hash_of_no_named_scheme_is_neither_passed_nor_called_corrupt(pippin, foreign):
    assert statuses(pippin, foreign, "bundle-hash") == ["skipped"] * 7


def test_options_of_the_wrong_kind_are_refused_and_nothing_is_left(pippin, target, drafter, tmp_path):
    output = ["--output", tmp_path / "release" / "b"]
    assert "4, 6 or 8" in pippin.fails("convert", drafter, *output, "--lut-bits", 5)
    assert "exclude" in pippin.fails("convert", drafter, *output, "--lut-bits", 4, "--quantize", "int8")
    assert "a drafter takes no" in pippin.fails("convert", drafter, *output, "--stateless")
    assert "the window" in pippin.fails("convert", drafter, *output, "--window", 1 << 20)
    assert "is no drafter" in pippin.fails("convert", target, "--output", tmp_path / "m.mlpackage", "--sink", 0)
    assert not list(tmp_path.iterdir())
