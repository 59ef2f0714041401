"""Compiled folders, and Silero VAD as other people converted and Apple compiled it."""

import shutil
import subprocess
import wave

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from pippin.model import Model
from support import compiled_folders, op_programs
from support.mock_hub import NAME, MockHub

PLAIN = "silero-vad-unified-v6.0.0"
RATE, OLD, NEW = 16000, 64, 512
SENTENCES = ["The apples go to market by boat.", "Nobody knows when it will return."]


@pytest.fixture(scope="module")
def silero(shared):
    return shared / "data" / "silero-vad"


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """Speech between silences, with noise: in true silence the conversion itself strays from its source."""
    from scipy.signal import resample_poly

    file, pieces = tmp_path_factory.mktemp("speech") / "speech.wav", [np.zeros(RATE)]
    for sentence in SENTENCES:
        subprocess.run(["espeak-ng", "-w", file, sentence], check=True)
        with wave.open(str(file)) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
            pieces += [resample_poly(samples, RATE, sound.getframerate()), np.zeros(RATE)]
    audio = np.concatenate(pieces)
    audio = (audio + np.random.default_rng(0).normal(0, 0.01, len(audio))).astype(np.float32)
    return [audio[None, start : start + OLD + NEW] for start in range(0, len(audio) - OLD - NEW, NEW)]


def listen(path, windows):
    model, probabilities = Model(path, threads=1), []
    hidden = cell = np.zeros((1, 128), np.float32)
    for window in windows:
        result = model.predict({"audio_input": window, "hidden_state": hidden, "cell_state": cell})
        hidden, cell = result["new_hidden_state"], result["new_cell_state"]
        probabilities.append(result["vad_output"].item())
    return np.array(probabilities)


def assert_agree(got, expected):
    assert 0.2 < (expected > 0.5).mean() < 0.8, "the stream must have both speech and silence"
    print(f"largest difference: {np.abs(got - expected).max():.2g}")
    assert np.abs(got - expected).max() < 0.01


@pytest.mark.parametrize("extension", ["mlpackage", "mlmodelc"])
def test_plain_silero_follows_its_onnx_twin(silero, windows, extension):
    import onnxruntime

    twin = onnxruntime.InferenceSession(silero / "silero_vad_16k_op15.onnx")
    state, expected = np.zeros((2, 1, 128), np.float32), []
    for window in windows:
        probability, state = twin.run(None, {"input": window, "state": state, "sr": np.array(RATE, np.int64)})
        expected.append(probability.item())
    assert_agree(listen(silero / f"{PLAIN}.{extension}", windows), np.array(expected))


@pytest.mark.parametrize("name", ["unified_int8", "unified_palette_6bit", "unified_pruned_int8"])
def test_compressed_silero_follows_its_decompressed_form(silero, windows, tmp_path, name):
    import coremltools as ct

    package = silero / f"{name}.mlpackage"
    dense = ct.optimize.coreml.decompress_weights(ct.models.MLModel(str(package), skip_model_load=True))
    assert "constexpr" not in str(dense.get_spec())
    dense.save(str(tmp_path / "dense.mlpackage"))
    assert_agree(listen(package, windows), listen(tmp_path / "dense.mlpackage", windows))


def test_a_compiled_palette_hears_the_speech(silero, windows):
    """It comes without its package, so there is nothing for coremltools to decompress."""
    plain, palette = (listen(silero / f"{name}.mlmodelc", windows) for name in (PLAIN, "unified_palette_4bit"))
    assert ((plain > 0.5) == (palette > 0.5)).mean() > 0.9


def test_apples_text_gives_the_graph_of_its_package(silero, probe):
    compiled, package = (probe("graph")(silero / f"{PLAIN}.{each}").stdout for each in ("mlmodelc", "mlpackage"))
    assert "lstm(" in compiled and compiled == package


@pytest.mark.parametrize("name", op_programs.PROGRAMS)
def test_every_op_reads_the_same_from_text(pippin, cached, tmp_path, name):
    source = op_programs.program(cached, name)
    results = []
    for model in (
        source / "model.mlpackage",
        compiled_folders.write(source / "model.mlpackage", tmp_path / "m.mlmodelc"),
    ):
        pippin("predict", model, "--input", source / "inputs.safetensors", "--output", tmp_path / "out", "--threads", 1)
        results.append((tmp_path / "out").read_bytes())
    assert results[0] == results[1]


def test_a_repository_of_one_compiled_folder(pippin, silero, tmp_path):
    folder = silero / f"{PLAIN}.mlmodelc"
    shapes = {"audio_input": (1, OLD + NEW), "hidden_state": (1, 128), "cell_state": (1, 128)}
    save_file({name: np.zeros(shape, np.float32) for name, shape in shapes.items()}, tmp_path / "in")
    with MockHub() as hub:
        hub.publish({str(file.relative_to(silero)): file.read_bytes() for file in folder.rglob("*") if file.is_file()})
        env = hub.environment(tmp_path / "home")
        pippin("predict", NAME, "--input", tmp_path / "in", "--output", tmp_path / "out", env=env)
    assert 0 < load_file(tmp_path / "out")["vad_output"].item() < 0.5


@pytest.mark.parametrize(
    ("file", "damage", "complaint"),
    [
        ("model.mil", lambda data: data[:9000], "is cut off"),
        ("model.mil", lambda data: data.replace(b"<ios15>", b"<ios99>"), "line 4: the opset ios99"),
        ("model.mil", lambda data: data.replace(b"[0, 0, 0, 64]", b"[0, 0, 64]"), "takes 16 bytes, but 12"),
        ("model.mil", lambda data: data.replace(b"x = audio_input)", b"x = nothing)"), "nothing is not defined"),
        ("model.mil", lambda data: data.replace(b"@model_path/", b"@model_path/../"), "../weights"),
        ("model.mil", lambda data: data.replace(b"[0, 0, 0, 64]", b"[" * 100_000), "nested more than 64"),
        ("coremldata.bin", lambda data: data[:200], "cut off at byte 200"),
        ("coremldata.bin", lambda data: b"\xf4" + data[1:], "NeuralNetwork"),
        ("coremldata.bin", lambda data: data.replace(b"audio_input", b"audio_other"), "not in the model's description"),
    ],
)
def test_damage_is_named(pippin, silero, tmp_path, file, damage, complaint):
    folder = shutil.copytree(silero / f"{PLAIN}.mlmodelc", tmp_path / "m.mlmodelc", copy_function=shutil.copyfile)
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    message = pippin.fails("inspect", tmp_path)
    assert complaint in message and str(folder) in message
