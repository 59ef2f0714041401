"""No bit depends on the number of threads, and ThreadSanitizer sees no race at any."""

import json

import numpy as np
import pytest

from support import small_checkpoints
from support.logits import assert_same_bits
from support.programs import Program

# Wide enough that 64 threads each get a panel of the MLP, and that 16-bit weights are packed.
WIDE = {"hidden_size": 256, "intermediate_size": 2080, "num_attention_heads": 6, "num_key_value_heads": 3}
WIDE |= {"head_dim": 64}
FAST = 0
IDS = np.random.default_rng(0).integers(0, 256, 160).tolist()
SCRIPT = [
    ("prompt", 0, *IDS[:131]),  # Prefill, over three pages.
    ("feed", 0, IDS[131]),  # Decoding.
    ("feed", 0, *IDS[132:140]),  # A block, as when drafts are verified.
    ("both", 1, *IDS[140:155]),  # A batch: one decodes while another starts,
    ("both", 1, *IDS[155:157]),  # then both decode.
]
QUESTIONS = {thing: {"type": "noul", "instructions": f"A {thing}?"} for thing in ("bill", "refund", "threat")}
each_kind = pytest.mark.parametrize("kind", ["checkpoint", "package", "hybrid", "decision"])


@pytest.fixture(scope="module")
def folder(pippin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("threads")
    source = small_checkpoints.language_model(folder / "checkpoint", layers=2, **WIDE)
    options = ["--quantize", "int4", "--calibrate", "none", "--max-kl", 100, "--max-context-length", 256]
    pippin("convert", source, "--output", folder / "package" / "model.mlpackage", *options)
    small_checkpoints.hybrid(folder / "hybrid", **WIDE, linear_num_key_heads=3, linear_num_value_heads=6)
    small_checkpoints.decision_model(folder / "decision", **WIDE)
    return folder


@pytest.fixture
def plain(pippin, probe):
    return pippin, probe("sequence")


@pytest.fixture
def sanitized(build_dir):
    """A report makes the exit status 66."""
    paths = [build_dir / "tests" / name for name in ("pippin_tsan", "probe_sequence_tsan")]
    if not all(path.exists() for path in paths):
        pytest.skip("needs the target pippin_tsan, which `make test` builds")
    return [Program(path) for path in paths]


def results(programs, model, threads, script=SCRIPT):
    """Logits, or the probabilities of a packed decision."""
    command, sequence = programs
    if model.name == "decision":
        request = json.dumps({"state": "I paid twice.", "questions": QUESTIONS})
        reply = json.loads(command("decide", model, "--quantize", "int8", "--threads", threads, input=request).stdout)
        return np.array([[reply["answers"][name]["noul"] for name in QUESTIONS]])
    text = "".join(" ".join(map(str, line)) + "\n" for line in script)
    sequence(model, FAST, 0, threads, model.parent / "logits", input=text)
    return np.fromfile(model.parent / "logits", np.float32).reshape(-1, small_checkpoints.VOCABULARY)


@each_kind
def test_bits_are_equal_from_1_to_64_threads(plain, folder, kind):
    expected = results(plain, folder / kind, 1)
    assert len(np.unique(expected)) > 0.9 * expected.size
    for threads in range(2, 65):
        print(threads, "threads")
        assert_same_bits(expected, results(plain, folder / kind, threads))


@each_kind
def test_bits_are_equal_under_thread_sanitizer(plain, sanitized, folder, kind):
    expected = results(plain, folder / kind, 1)
    for threads in (2, 7, 64):
        assert_same_bits(expected, results(sanitized, folder / kind, threads))


def test_thread_sanitizer_sees_no_race_inside_the_tiles(plain, sanitized, folder, monkeypatch):
    """Only the scalar tiles are instrumented, and they are slow."""
    monkeypatch.setenv("PIPPIN_CPU", "scalar")
    script = [("prompt", 0, *IDS[:7]), ("both", 1, *IDS[7:9])]
    assert_same_bits(results(plain, folder / "hybrid", 1, script), results(sanitized, folder / "hybrid", 7, script))
