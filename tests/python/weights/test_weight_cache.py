"""The cache of packed weights: it is used, shared and bounded, and nothing that happens to it changes a bit."""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import pippin as library
from support import random_checkpoints

# Just past the 2^25 weights that are worth caching.
CONFIG = random_checkpoints.CONFIGS["kai"] | {
    "num_hidden_layers": 1,
    "hidden_size": 256,
    "intermediate_size": 44032,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 512,
    "eos_token_id": 1,
}
INPUTS = {"inputIds": np.array([[5, 77, 300]], np.int32), "causalMask": np.zeros((1, 1, 3, 3), np.float16)}
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's leases and /proc")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    random_checkpoints.write_checkpoint(folder, CONFIG)
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPPIN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PIPPIN_CACHE_BYTES")
    yield tmp_path / "cache/weights"
    shutil.rmtree(tmp_path)


@pytest.fixture
def logits(pippin, tmp_path):
    save_file(INPUTS, tmp_path / "in.safetensors")

    def logits(model, *options, fresh=False, **variables):
        files = ["--input", tmp_path / "in.safetensors", "--output", tmp_path / "out.safetensors"]
        pippin("predict", model, *files, *options, env={"PIPPIN_CACHE_BYTES": 0} if fresh else variables)
        return (tmp_path / "out.safetensors").read_bytes()

    return logits


def files(folder):
    """A file that is written again is another file."""
    return {path: (path.stat().st_ino, path.stat().st_size) for path in folder.glob("*")}


def overwrite(path, at, data):
    path.chmod(0o600)
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


@pytest.mark.parametrize("options", ["", "--quantize int4", "--quantize lut4", "--quantize int8 --math exact"])
def test_mapped_and_fresh_weights_give_the_same_bits(source, folder, logits, options):
    fresh = logits(source, *options.split(), fresh=True)
    assert not folder.exists()
    assert logits(source, *options.split()) == fresh
    (path,) = written = files(folder)
    assert (folder.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o400)
    with path.open("rb"):  # So that its number is not given to another file.
        assert logits(source, *options.split(), "--threads", 3) == fresh and files(folder) == written


@pytest.mark.parametrize("options", ["", "--quantize int8"])
def test_one_file_serves_every_kernel_level(source, folder, logits, options, monkeypatch):
    """The trial of AMX and i8mm may choose another level in each process."""
    logits(source, *options.split())
    (path,) = written = files(folder)
    monkeypatch.setenv("PIPPIN_CPU", "scalar")
    with path.open("rb"):
        assert logits(source, *options.split()) == logits(source, *options.split(), fresh=True)
        assert files(folder) == written


def test_a_package_is_cached_but_not_by_convert(pippin, source, folder, logits, tmp_path):
    package = tmp_path / "release/model.mlpackage"
    pippin("convert", source, "--output", package, "--quantize", "int8", "--max-kl", 100)
    assert not folder.exists()
    assert logits(package) == logits(package) == logits(package, fresh=True) and len(files(folder)) == 1


def test_small_and_made_up_models_are_not_cached(pippin, source, folder, logits, tmp_path):
    random_checkpoints.write_checkpoint(tmp_path / "small", CONFIG | {"intermediate_size": 1024})
    logits(tmp_path / "small")
    pippin("bench", source, "--random-weights", "--phases", "block", "--repeats", 1)
    assert not folder.exists()


def test_a_source_that_changes_under_its_old_time_is_packed_again(source, folder, logits, tmp_path):
    model = shutil.copytree(source, tmp_path / "model")
    before, path = logits(model), model / "model.safetensors"
    times = path.stat()
    overwrite(path, 4 << 20, bytes(1 << 16))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert logits(model) == logits(model, fresh=True) != before


def test_a_damaged_file_is_replaced(pippin, source, folder, logits):
    right = logits(source, "--quantize", "int8")
    (path,) = files(folder)
    whole = path.read_bytes()
    flipped = [(at, bytes([whole[at] ^ 0x40])) for at in [200, len(whole) // 2, len(whole) - 1]]
    for at, data in [*flipped, (len(whole) - 4096, None), (30, None), (len(whole), b"more")]:
        overwrite(path, at, data or b"")
        if not data:
            os.truncate(path, at)
        assert len(pippin.json("cache")["files"]) == 1
        assert logits(source, "--quantize", "int8") == right and path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_changes_nothing(pippin, source, folder, logits, tmp_path):
    right = logits(source, fresh=True)
    assert logits(source, PIPPIN_CACHE_DIR=source / "config.json") == right
    assert logits(source, PIPPIN_CACHE_DIR=None, XDG_CACHE_HOME=None, HOME=None) == right
    assert logits(source, PIPPIN_CACHE_BYTES=1000000) == right and not folder.exists()

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10 << 20, 10 << 20))

    command = [pippin, "predict", source, "--input", tmp_path / "in.safetensors", "--output", tmp_path / "full"]
    subprocess.run(command, preexec_fn=fill_disk, check=True)
    assert (tmp_path / "full").read_bytes() == right and files(folder) == {}

    folder.chmod(0o777)
    assert logits(source) == right and files(folder) == {}
    assert "another user can write" in pippin.fails("cache")
    assert "not a number of bytes" in pippin.fails("cache", env={"PIPPIN_CACHE_BYTES": "5G"})


def test_the_oldest_files_go_first(pippin, source, folder, logits):
    def plant(name, days, size=10 << 20):
        with (folder / name).open("wb") as file:
            file.truncate(size)
        os.utime(folder / name, (time.time() - days * 86400,) * 2)
        return folder / name

    folder.mkdir(0o700, parents=True)
    recent, older, _ = (plant(f"{days:016x}.weights", days) for days in [1, 2, 31])
    foreign, _ = plant("notes.weights", 99), plant(f"{0:016x}.partial", 0)
    logits(source)
    (path,) = files(folder).keys() - {recent, older, foreign}
    assert files(folder).keys() == {path, recent, older, foreign}
    os.utime(path, (time.time() - 9 * 86400,) * 2)
    logits(source, PIPPIN_CACHE_BYTES=path.stat().st_size + (15 << 20))
    assert files(folder).keys() == {path, recent, foreign}

    listed = pippin.json("cache")
    assert [file["source"] for file in listed["files"]] == [str(source.resolve() / "model.safetensors"), None]
    assert listed["bytes"] == path.stat().st_size + recent.stat().st_size
    assert "model.safetensors" in pippin("cache", "list").stdout
    assert pippin.json("cache", "clear")["removed"] == listed["files"] and files(folder).keys() == {foreign}
    assert "neither list nor clear" in pippin.fails("cache", "empty", status=2)


@linux
def test_processes_that_start_together_write_one_file_and_later_ones_share_it(pippin, source, folder):
    command = ["bench", source, "--prompt-tokens", "1", "--phases", "prefill", "--threads", "1"]
    for process in [subprocess.Popen([pippin, *command], stdout=subprocess.DEVNULL) for _ in range(3)]:
        assert process.wait() == 0
    (path,) = files(folder)
    alone = pippin.json(*command, env={"PIPPIN_CACHE_BYTES": 0})["private_bytes"]
    assert alone - pippin.json(*command)["private_bytes"] > 0.85 * path.stat().st_size


@linux
@pytest.mark.parametrize("warm", [False, True])
def test_a_file_that_is_cut_while_it_is_mapped_changes_nothing(source, folder, logits, warm):
    if warm:
        logits(source)
    with library.Model(source) as model:
        right = model.predict(INPUTS)["logits"]
        deadline = time.monotonic() + 60
        while [path.suffix for path in folder.glob("*")] != [".weights"]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        (path,) = files(folder)
        assert str(folder) in Path("/proc/self/maps").read_text()
        overwrite(path, 8 << 20, bytes(1 << 20))
        assert np.array_equal(model.predict(INPUTS)["logits"], right)
        os.truncate(path, 0)
        assert np.array_equal(model.predict(INPUTS)["logits"], right)


def test_the_thread_of_a_file_under_thread_sanitizer(build_dir):
    """A report makes the exit status 66."""
    program = build_dir / "tests" / "cache_file_tsan"
    if not program.exists():
        pytest.skip("needs the target pippin_tsan, which `make test` builds")
    subprocess.run([program], check=True)
