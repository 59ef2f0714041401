"""The folder that `convert` leaves: its files, its inventory, and what a failure does to it."""

import hashlib
import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from support import DATA, random_checkpoints, small_checkpoints

pytestmark = pytest.mark.quick

TINY = {"vocab_size": 300, "num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 96, "head_dim": 16}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": [7, 9]}
LARGER = {"vocab_size": 2048, "hidden_size": 1024, "intermediate_size": 1024}
SIDE_FILES = ["LICENSE.txt", "NOTICE", "USE_POLICY.md", "config.json", "tokenizer.json"]
PACKAGE_FILES = ["Data/com.apple.CoreML/model.mlmodel", "Data/com.apple.CoreML/weights/weight.bin", "Manifest.json"]


def make_source(folder, **sizes):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    random_checkpoints.write_checkpoint(folder, random_checkpoints.CONFIGS["dolphin"] | TINY | sizes)
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    for name in [*SIDE_FILES[:3], "README.md"]:
        (folder / name).write_text(f"The text of {name}\n")
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return make_source(tmp_path_factory.mktemp("release") / "tiny")


@pytest.fixture(scope="module")
def deep_source(tmp_path_factory):
    folder = make_source(tmp_path_factory.mktemp("deep"), **LARGER, num_hidden_layers=32)
    yield folder
    shutil.rmtree(folder)


def set_weights(weights, tensor, values):
    data = bytearray(weights.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    start += json.loads(data[8:start])[tensor]["data_offsets"][0]
    data[start : start + 2 * len(values)] = random_checkpoints.to_bf16(np.array(values, np.float32)).tobytes()
    weights.write_bytes(data)


def content(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def records(folder, names):
    files = {name: (folder / name).read_bytes() for name in sorted(names)}
    return [{"path": k, "bytes": len(v), "sha256": hashlib.sha256(v).hexdigest()} for k, v in files.items()]


def inventory(folder):
    return json.loads((folder / "coreml_artifacts.json").read_text())


def files_of(*packages):
    return SIDE_FILES + [f"{package}.mlpackage/{name}" for package in packages for name in PACKAGE_FILES]


def test_a_release_is_whole(pippin, source, tmp_path):
    folder = tmp_path / "new" / "é folder"
    report = pippin.json("convert", source, "--output", f"{folder}/a.mlpackage/", "--revision", "v1")
    written = {name for name, data in content(folder).items() if data and not name.startswith("examples/swift/")}
    extras = {"README.md", "scripts/generate.py"}
    assert written == {*files_of("a"), *extras, "coreml_artifacts.json", "validation/a-export.json"}
    assert report == json.loads((folder / "validation" / "a-export.json").read_text())
    assert report["files"] == inventory(folder)["files"] == records(folder, files_of("a"))
    assert all((folder / name).read_bytes() == (source / name).read_bytes() for name in SIDE_FILES)
    assert report["source"] == {"name": "tiny", "revision": "v1"}
    assert report["cache_check"] == {"tokens": 4, "max_logit_difference": 0}
    metadata = pippin.json("inspect", folder)["metadata"]
    assert (metadata["pippin.source"], metadata["pippin.source_revision"]) == ("tiny", "v1")
    assert (metadata["pippin.max_context_length"], metadata["pippin.stop_ids"]) == ("2048", "7,9")


@pytest.mark.parametrize(
    "options",
    [[], *([*more, "--calibration-tokens", 600] for more in (["--quantize=lut4"], ["--calibrate=self"], ["--bits=6"]))],
    ids=str,
)
def test_the_same_command_gives_the_same_bytes(pippin, source, tmp_path, options):
    for threads in [1, 3]:
        pippin("convert", source, "--output", "a.mlpackage", "--threads", threads, *options, cwd=tmp_path)  # No change.
        pippin("convert", source, "--output", tmp_path / str(threads) / "a.mlpackage", "--threads", threads, *options)
    assert content(tmp_path / "1") == content(tmp_path / "3")


def test_a_snapshot_in_the_hub_cache_keeps_its_name(pippin, source, tmp_path):
    commit, repository = "12ab" * 10, tmp_path / "cache" / "models--some-one--tiny"
    (repository / "snapshots" / commit).mkdir(parents=True)
    for path in source.iterdir():
        (repository / "snapshots" / commit / path.name).symlink_to(path)
    offline = {"HF_HUB_CACHE": tmp_path / "cache", "HF_HUB_OFFLINE": 1}
    pippin("convert", "some-one/tiny", "--revision", commit, "--output", tmp_path / "a/m.mlpackage", env=offline)
    report = pippin.json("convert", repository / "snapshots" / commit, "--output", tmp_path / "b/m.mlpackage")
    assert report["source"] == {"name": "some-one/tiny", "revision": commit}
    assert content(tmp_path / "a") == content(tmp_path / "b")
    assert not (tmp_path / "a" / "tokenizer.json").is_symlink()
    assert pippin.json("inspect", tmp_path / "a")["metadata"]["co.huggingface.exporters.name"] == "some-one/tiny"


def test_kernels_do_not_change_the_bytes(pippin, source, tmp_path):
    for name, level in [("best", None), ("plain", "scalar")]:
        pippin(
            "convert",
            source,
            "--output",
            tmp_path / name / "a.mlpackage",
            "--quantize",
            "int4",
            "--calibrate=none",
            env={"PIPPIN_CPU": level},
        )
    assert inventory(tmp_path / "best") == inventory(tmp_path / "plain")


def test_packages_share_a_folder_even_when_made_at_once(pippin, source, tmp_path):
    names = ["fp16", "int8", "int4", "lut4"]
    commands = [[pippin, "convert", source, "--output", tmp_path / f"{n}.mlpackage", "--quantize", n] for n in names]
    assert [process.wait() for process in list(map(subprocess.Popen, commands))] == [0] * len(names)
    assert inventory(tmp_path)["files"] == records(tmp_path, files_of(*names))


def variant(source, folder, files):
    """A copy of the source with other files; None removes one."""
    shutil.copytree(source, folder)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    return folder


def refusal(pippin, folder, *command):
    before = content(folder)
    message = pippin.fails(*command)
    assert content(folder) == before
    return message


def test_force_replaces_what_the_refusal_named_and_leaves_nothing_stale(pippin, source, tmp_path):
    stale = ["chat_template.jinja", "additional_chat_templates/tool_use.jinja", "generation_config.json", "merges.txt"]
    first = variant(source, tmp_path / "first", dict.fromkeys([*stale, "NOTICE"], "{}"))
    folder, clean = tmp_path / "release", tmp_path / "clean"
    pippin("convert", first, "--output", folder / "a.mlpackage", "--quantize", "fp16")
    assert all((folder / name).read_text() == "{}" for name in stale)
    pippin("validate", folder, "--report", "--threads", 1)
    (folder / "NOTICE").chmod(0o600)
    (folder / "a.mlpackage" / PACKAGE_FILES[1]).write_text("damaged")
    command = ["convert", source, "--output", folder / "a.mlpackage"]
    message = refusal(pippin, folder, *command)
    report = pippin.json(*command, "--force")
    assert report["replaced"] == ["a.mlpackage", "NOTICE"]
    assert set(report["removed"]) == {*stale, "validation/a-validation.json"}
    touched = [*report["replaced"], *report["removed"], "coreml_artifacts.json", "validation/a-export.json"]
    assert all(name in message for name in ["--force", *touched])
    pippin("convert", source, "--output", clean / "a.mlpackage")
    assert content(folder) == content(clean)
    assert (folder / "NOTICE").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "name",
    ["LICENSE.txt", "config.json", "chat_template.jinja", "a.mlpackage/notes.txt", "validation/a-export.json"],
)
def test_force_spares_what_pippin_did_not_write(pippin, source, tmp_path, name):
    command = ["convert", source, "--output", tmp_path / "a.mlpackage"]
    pippin(*command)
    (tmp_path / name).write_text("{}")
    assert name in refusal(pippin, tmp_path, *command, "--force", "--quantize", "fp16")


def test_force_spares_another_tools_package(pippin, source, tmp_path):
    package = shutil.copytree(DATA / "tiny.mlpackage", tmp_path / "a.mlpackage")
    assert "a.mlpackage" in refusal(pippin, tmp_path, "convert", source, "--output", package, "--force")


@pytest.mark.parametrize(
    "change", [{"generation_config.json": "{}"}, {"chat_template.jinja": "b"}, {"chat_template.jinja": None}], ids=str
)
def test_a_neighbour_keeps_its_answers(pippin, source, tmp_path, change):
    first = variant(source, tmp_path / "first", {"chat_template.jinja": "a"})
    second, folder = variant(first, tmp_path / "second", change), tmp_path / "release"
    for name in "ab":
        pippin("convert", first, "--output", folder / f"{name}.mlpackage")
    for name in "bc":
        message = refusal(pippin, folder, "convert", second, "--output", folder / f"{name}.mlpackage", "--force")
        assert "a.mlpackage" in message and next(iter(change)) in message
    pippin("convert", first, "--output", first / "a.mlpackage")
    assert "model.safetensors" in refusal(
        pippin, first, "convert", second, "--output", first / "a.mlpackage", "--force"
    )


def test_force_replaces_a_bundle_but_no_other_folder(pippin, source, tmp_path):
    drafter = small_checkpoints.drafter(tmp_path / "drafter")
    pippin("convert", source, "--output", tmp_path / "release" / "a.mlpackage")
    for name in ["release", "drafter"]:
        assert name in refusal(pippin, tmp_path, "convert", drafter, "--output", tmp_path / name, "--force")
    command = ["convert", drafter, "--output", tmp_path / "release" / "bundle", "--force"]
    pippin(*command)
    assert pippin.json(*command, "--lut-bits", 8)["replaced"] == ["bundle"]
    (tmp_path / "release" / "bundle" / "notes.txt").write_text("mine")
    assert "notes.txt" in refusal(pippin, tmp_path, *command)


def test_a_link_is_written_through(pippin, source, tmp_path):
    link, folder = tmp_path / "latest.mlpackage", tmp_path / "release"
    link.symlink_to("release/a.mlpackage/")
    pippin("convert", source, "--output", link)
    pippin("convert", source, "--output", link, "--quantize", "fp16", "--force")
    assert link.is_symlink() and inventory(folder)["files"] == records(folder, files_of("a"))
    assert pippin.json("inspect", folder)["metadata"]["pippin.quantize"] == "fp16"


def test_predict_replaces_none_of_its_inputs(pippin, source, tmp_path):
    pippin("convert", source, "--output", tmp_path / "a.mlpackage")
    arrays = tmp_path / "in.safetensors"
    arrays.write_text("mine")
    (tmp_path / "link").symlink_to(arrays)
    for name in ["link", "tokenizer.json", f"a.mlpackage/{PACKAGE_FILES[1]}"]:
        command = ["predict", tmp_path, "--input", arrays, "--output", tmp_path / name]
        assert "would replace the input" in refusal(pippin, tmp_path, *command)


@pytest.mark.parametrize("options", [[], ["--stateless"], ["--max-context-length", 5]], ids=str)
def test_the_loss_is_measured_and_limited(pippin, source, tmp_path, options):
    command = ["convert", source, "--output", tmp_path / "a.mlpackage", "--force", "--threads", 1, *options]
    coarse, usual = pippin.json(*command, "--quantize", "int4"), pippin.json(*command)
    assert usual["quantize"] == "int8" and (usual["cache_check"] is None) == ("--stateless" in options)
    kl = usual["loss"]["mean_kl"]
    assert 0 < 10 * kl < coarse["loss"]["mean_kl"]
    assert f"KL {kl:.3g}" in pippin(*command, "--max-kl", kl).stdout
    assert "--max-kl" in refusal(pippin, tmp_path, *command, "--quantize", "int4", "--max-kl", kl)
    checks = ["--tokens", usual["loss"]["count"], "--window", usual["max_context_length"], "--threads", 1]
    assert pippin.json("validate", tmp_path, "--against", source, *checks)["mean_kl"] == pytest.approx(kl)


def test_a_source_without_a_tokenizer_is_measured_too(pippin, source, tmp_path):
    bare = variant(source, tmp_path / "bare", {"tokenizer.json": None})
    loss = pippin.json("convert", bare, "--output", tmp_path / "out" / "a.mlpackage")["loss"]
    assert loss["on"] == "arbitrary ids" and loss["mean_kl"] > 0


def test_a_decision_model_is_measured_on_questions(pippin, tmp_path):
    source = small_checkpoints.decision_model(tmp_path / "source")
    command = ["convert", source, "--output", tmp_path / "out" / "a.mlpackage", "--functions", "L320_N8"]
    loss = pippin.json(*command)["loss"]
    assert loss["on"] == "questions" and loss["count"] > 0 and loss["mean_kl"] < 1e-4
    assert "--max-kl" in refusal(pippin, tmp_path, *command, "--force", "--quantize", "int4", "--max-kl", 1e-4)


def test_gibberish_is_not_written_unasked(pippin, source, tmp_path):
    weights = shutil.copytree(source, tmp_path / "sharp") / "model.safetensors"
    set_weights(weights, "model.norm.weight", [-500] * TINY["hidden_size"])  # Sharp, and no mere echo of the input.
    command = ["convert", weights.parent, "--output", tmp_path / "out" / "a.mlpackage", "--quantize", "lut4"]
    assert "(limit 0.7)" in refusal(pippin, tmp_path, *command)
    assert pippin.json(*command, "--max-kl", 1000)["loss"]["mean_kl"] > 0.7


def test_the_manifest_is_in_the_form_that_coremltools_rewrites_it_in(pippin, source, tmp_path):
    orders = set()
    for context in range(2, 40):
        package = tmp_path / f"{context}.mlpackage"
        pippin("convert", source, "--output", package, "--max-context-length", context, "--threads", 1)
        manifest = json.loads(text := (package / "Manifest.json").read_text())
        assert text == json.dumps(manifest, indent=4, sort_keys=True) + "\n"
        orders.add(next(iter(manifest["itemInfoEntries"])) == manifest["rootModelIdentifier"])
        if len(orders) == 2:
            break
    assert len(orders) == 2


def test_another_publishers_inventory_is_kept(pippin, source, tmp_path):
    def artifact(name):
        return {"name": name, "note": "legacy", "files": [{"path": "Manifest.json", "bytes": 1, "sha256": "a" * 64}]}

    theirs = {"schema": 3, "artifacts": [artifact("old.mlpackage"), artifact("b.mlpackage")]}
    (tmp_path / "coreml_artifacts.json").write_text(json.dumps(theirs))
    pippin("convert", source, "--output", tmp_path / "a.mlpackage")
    assert inventory(tmp_path) == {**theirs, "files": records(tmp_path, files_of("a"))}
    pippin("convert", source, "--output", tmp_path / "b.mlpackage")
    old = {"path": "old.mlpackage/Manifest.json", "bytes": 1, "sha256": "a" * 64}
    files = sorted([old, *records(tmp_path, files_of("a", "b"))], key=lambda record: record["path"])
    assert inventory(tmp_path) == {"schema": 3, "files": files}

    (tmp_path / "coreml_artifacts.json").write_text("{")
    command = ["convert", source, "--output", tmp_path / "b.mlpackage", "--force"]
    assert "coreml_artifacts.json" in refusal(pippin, tmp_path, *command)


@pytest.mark.parametrize("limit", [10, 20_000, 150_000])
def test_a_full_disk_changes_nothing(pippin, source, tmp_path, limit):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    pippin("convert", source, "--output", tmp_path / "a.mlpackage")
    before = content(tmp_path)
    for output in ["a.mlpackage", "new/b.mlpackage"]:
        command = [pippin, "convert", source, "--output", tmp_path / output, "--quantize", "fp16", "--force"]
        result = subprocess.run(command, preexec_fn=limit_files, capture_output=True, text=True)
        assert result.returncode == 1 and "File too large" in result.stderr
        assert content(tmp_path) == before


def stop_while_writing(pippin, source, folder, number):
    command = [pippin, "convert", source, "--output", folder / "a.mlpackage", "--threads", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("writing weights" in line for line in process.stderr)
        process.send_signal(number)
        assert process.wait() == -number


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(pippin, deep_source, tmp_path, number):
    stop_while_writing(pippin, deep_source, tmp_path, number)
    assert content(tmp_path) == {}


def test_the_next_run_clears_up_after_a_killed_one(pippin, source, deep_source, tmp_path):
    stop_while_writing(pippin, deep_source, tmp_path, signal.SIGKILL)
    (stage,) = tmp_path.iterdir()
    assert stage.name.startswith(".")
    pippin("convert", source, "--output", tmp_path / "a.mlpackage")
    assert not stage.exists()


def peak_private_bytes(*command):
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon"))])
            time.sleep(0.001)
    assert process.returncode == 0 and peak
    return peak


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_weights(pippin, deep_source, tmp_path):
    shallow, deep = (
        peak_private_bytes(pippin, "convert", folder, "--output", tmp_path / name / "a.mlpackage", "--threads", "2")
        for name, folder in [("shallow", make_source(tmp_path / "source", **LARGER)), ("deep", deep_source)]
    )
    assert deep - shallow < 16e6  # The further layers hold 200 MB, and come to 100 MB.


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, released pages of a file may still count")
def test_repacked_weights_are_resident_once(pippin, deep_source, tmp_path):
    def sizes(source, name):
        written = pippin.json("convert", source, "--output", tmp_path / name / "a.mlpackage", "--quantize", "int8")
        options = ["--prompt-tokens", 2, "--new-tokens", 2, "--repeats", 1, "--threads", 2]
        return np.array([written["package_bytes"], pippin.json("bench", tmp_path / name, *options)["peak_rss_bytes"]])

    weights, resident = sizes(deep_source, "deep") - sizes(make_source(tmp_path / "source", **LARGER), "shallow")
    assert weights > 90e6 and 0.9 * weights < resident < 1.15 * weights


@pytest.mark.parametrize("quantize", ["fp16", "int8", "int4", "lut4"])
@pytest.mark.parametrize("tensor", ["model.layers.1.self_attn.v_proj.weight", "model.norm.weight"])
@pytest.mark.parametrize("value", [1e5, np.nan])
def test_a_weight_beyond_fp16_is_named(pippin, source, tmp_path, quantize, tensor, value):
    weights = shutil.copytree(source, tmp_path / "source") / "model.safetensors"
    set_weights(weights, tensor, [value])
    output = tmp_path / "out" / "a.mlpackage"
    assert tensor in pippin.fails("convert", weights.parent, "--output", output, "--quantize", quantize)
    assert not output.parent.exists()


def test_what_cannot_be_done_is_refused(pippin, source, tmp_path):
    output = ["--output", tmp_path / "a.mlpackage"]
    (tmp_path / "empty.txt").write_text("")
    assert "--output" in pippin.fails("convert", source, status=2)
    for options, cause in [
        (["--output", tmp_path / "a"], ".mlpackage"),
        ([*output, "--quantize", "int8", "--calibrate", "self"], "calibration"),
        ([*output, "--calibrate", tmp_path / "absent.txt"], "absent.txt"),
        ([*output, "--calibrate", tmp_path / "empty.txt"], "no text"),
        ([*output, "--max-context-length", 1 << 30], "limit"),
    ]:
        assert cause in pippin.fails("convert", source, *options)
    assert list(content(tmp_path)) == ["empty.txt"]
    (tmp_path / "empty.txt").write_text("a")
    assert pippin.json("convert", source, *output, "--calibrate", tmp_path / "empty.txt")["calibration"]["tokens"] == 1
    assert "package already" in pippin.fails("convert", tmp_path, "--output", tmp_path / "b.mlpackage")
