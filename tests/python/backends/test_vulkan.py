"""The Vulkan back end on lavapipe, under Khronos' validation layer. `pytest -s` shows each KL divergence.

Lavapipe runs a workgroup's threads in turn, so these tests show no race inside one, and say nothing of speed.
"""

import itertools
import json
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support import (
    ROOT,
    decision_models,
    drafter_models,
    encoder_models,
    family_models,
    models,
    published_models,
    split_models,
)
from support.logits import PROSE, assert_close, assert_same_bits
from support.programs import Program
from support.serving import QUESTIONS, Server

ICD = f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"
LOADER = Path(f"/usr/lib/{platform.machine()}-linux-gnu/libvulkan.so.1")
FAST, EXACT = 0, 1
QUANTIZATIONS = ["none", "fp16", "int8", "int4", "lut4"]  # In the order of pippin_quantize.
TOKENS = family_models.TOKENS
CHUNKS = [40, 1, 1, 3, 8, 12, 35]  # Through every variant of few rows, and into a second page.
ON_VULKAN = ["--device", "vulkan"]
# Recurrent layers, a default context shorter than the tokens, and keys that are repeated in a way that does not fuse.
LEFT_OUT = {"lfm2", "phi3-long", "last_row"}
LAYER_SETTINGS = """
khronos_validation.report_flags = error,warn,perf,info
khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG
khronos_validation.enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
khronos_validation.disables = VK_VALIDATION_FEATURE_DISABLE_SHADER_VALIDATION_CACHE_EXT
khronos_validation.log_filename = {}
"""


class Driver:
    """Runs programs on one driver. With a `log`, each must leave only the validation layer's greeting there."""

    def __init__(self, folder, manifest, log=None):
        self.log = log
        self.env = {"VK_DRIVER_FILES": manifest, "VK_ICD_FILENAMES": manifest, "PIPPIN_CACHE_DIR": folder}
        if log:
            (folder / "vk_layer_settings.txt").write_text(LAYER_SETTINGS.format(log))
            self.env |= {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_LAYER_SETTINGS_PATH": folder}

    def __call__(self, program, *args, env=None, **options):
        result = program(*args, env=self.env | (env or {}), **options)
        self.assert_valid()
        return result

    def assert_valid(self):
        if self.log:
            text = self.log.read_text()
            self.log.unlink()
            assert "SYNCHRONIZATION_VALIDATION" in text
            assert re.findall(r"Validation [\w ]+: \[ (\S+)", text) == [
                "UNASSIGNED-khronos-validation-createinstance-status-message"
            ], text


def listed(pippin, driver):
    report = driver(pippin.json, "devices")
    if "built without" in report["missing"].get("vulkan", ""):
        pytest.skip("needs a build with the Vulkan back end")
    assert report["missing"] == {}
    return report["devices"]


@pytest.fixture(scope="module")
def gpu(pippin, tmp_path_factory):
    if not Path("/usr", ICD).exists() or not Path("/usr/share/vulkan/explicit_layer.d").exists():
        pytest.skip("needs Debian's mesa-vulkan-drivers and vulkan-validationlayers")
    folder = tmp_path_factory.mktemp("vulkan")
    driver = Driver(folder, f"/usr/{ICD}", folder / "log")
    assert [device["device"] for device in listed(pippin, Driver(folder, f"/usr/{ICD}"))] == ["cpu", "vulkan:0"]
    return driver


@pytest.fixture
def drive(probe, gpu, tmp_path):
    """The logits that lines of tests/probes/sequence.c give, on the device or with the CPU's exact math."""

    def run(model, lines, quantize="none", driver=gpu, vocabulary=models.VOCABULARY):
        script = "".join(" ".join(map(str, line)) + "\n" for line in lines)
        arguments = [model, FAST if driver else EXACT, 0, 1, tmp_path / "logits", QUANTIZATIONS.index(quantize)]
        if driver:
            driver(probe("sequence"), *arguments, "vulkan", input=script)
        else:
            probe("sequence")(*arguments, input=script)
        return np.fromfile(tmp_path / "logits", np.float32).reshape(-1, vocabulary)

    return run


@pytest.fixture
def spy(build_dir, tmp_path):
    """Variables that put tests/spy/vulkan.c between pippin and the loader."""
    return {
        "LD_LIBRARY_PATH": build_dir / "tests/spy",
        "SPY_LOADER": LOADER,
        "SPY_LOG": tmp_path / "calls",
        "SPY_FAULT": tmp_path / "fault",
    }


def in_chunks(ids=TOKENS, chunks=CHUNKS, sequence=0):
    return [["feed", sequence, *chunk] for chunk in np.split(ids, np.cumsum(chunks)[:-1])]


@pytest.mark.parametrize("name", sorted(family_models.CONFIGS.keys() - LEFT_OUT))
def test_a_family_gives_transformers_logits(drive, cached, name):
    actual = drive(family_models.checkpoint(cached, name), in_chunks(chunks=[99, 1]))
    assert_close(family_models.expected_logits(cached, name), actual, "fast")


def test_a_package_of_mixed_formats_is_near_the_cpu(pippin, drive, cached, tmp_path):
    package, options = tmp_path / "model.mlpackage", ["--bits", 5.5, "--calibration-tokens", 256]
    report = pippin.json("convert", models.checkpoint(cached, "llama"), "--output", package, *options)
    assert {"nl4", "lut6"} <= set(report["weights"]["formats"])
    assert_close(drive(package, in_chunks(), driver=None), drive(package, in_chunks()), "fast")


@pytest.mark.parametrize(("family", "quantize"), [*zip(itertools.cycle(models.CONFIGS), QUANTIZATIONS)])
def test_a_format_is_near_the_cpu_and_has_the_same_bits_in_any_company(drive, cached, family, quantize):
    model, count = models.checkpoint(cached, family), len(TOKENS)
    lines = [["feed", 0, *TOKENS], ["rewind", 0, 0], *in_chunks()]
    lines += [["rewind", 0, 70], ["fork", 1], ["rewind", 1, 61], ["both", 30, *TOKENS[70:], *TOKENS[61:]]]
    lines += [
        ["rewind", 0, 90],
        ["mark", 0],
        ["feed", 0, *TOKENS[90:93], 7, 7],
        ["commit", 0, 3],
        ["feed", 0, TOKENS[93]],
    ]
    lines += [["rewind", 1, 0], ["prompt", 1, *TOKENS[:80]]]
    whole, chunked, late, early, drafted, after, last = np.split(
        drive(model, lines, quantize), np.cumsum([count, count, 30, 39, 5, 1])
    )
    assert_close(drive(model, lines[:1], quantize, driver=None), whole, "fast")
    assert_same_bits(whole, chunked)
    assert_same_bits(whole[70:], late)
    assert_same_bits(whole[61:], early)
    assert_same_bits(whole[90:94], np.concatenate([drafted[:3], after]))
    assert_same_bits(whole[79:80], last)


@pytest.mark.parametrize("name", [*models.EXPORTS, "anemll", *sorted({*published_models.LAYOUTS} - LEFT_OUT)])
def test_other_peoples_packages(drive, cached, name):
    if name in models.EXPORTS:
        model = models.package(cached, name)
    else:
        model = split_models.folder(cached) if name == "anemll" else published_models.folder(cached, name)
    lines = [["prompt", 0, *TOKENS[:19]], *in_chunks(TOKENS[19:24], [1, 4])]
    assert_close(drive(model, lines, driver=None), drive(model, lines), "fast")


def test_coremltools_smollm(drive, pippin, cached, smollm):
    package, _ = models.smollm_int4(cached, smollm)
    ids = np.array(pippin("tokenize", smollm, input=PROSE.read_text()[:1000]).stdout.split()[:44], np.int32)
    lines = in_chunks(ids, [32] + [1] * 12)
    expected, actual = (drive(package, lines, vocabulary=49152, **way) for way in ({"driver": None}, {}))
    assert_close(expected[:32], actual[:32], "fast")
    assert_close(expected[32:], actual[32:], "fast")


def test_packed_decisions(pippin, gpu, cached, tmp_path):
    checkpoint = decision_models.checkpoint(cached)
    request = {"state": "I was charged twice for one order, and nobody answers.", "questions": QUESTIONS}
    alone = [request | {"questions": {name: question}} for name, question in QUESTIONS.items()]
    expected = decision_models.Oracle(checkpoint)(request)
    pippin("convert", checkpoint, "--output", tmp_path / "model.mlpackage")
    for model in (checkpoint, tmp_path):

        def decide(one, model=model):
            reply = gpu(pippin.json, "decide", model, *ON_VULKAN, input=json.dumps(one))
            return decision_models.probabilities(reply)

        packed = decide(request)
        difference = decision_models.largest_difference(expected, packed)
        print(f" {difference:.2g}", end=" ")
        assert difference <= 0.0082
        assert decide(alone[-1]).items() <= packed.items()


@pytest.mark.parametrize("name", encoder_models.TINY)
def test_an_encoder_gives_the_oracles_embeddings_through_python(gpu, tmp_path, name):
    script = """if True:
        import json, sys, numpy, pippin
        model, texts = pippin.Model(sys.argv[1], device="vulkan"), json.load(sys.stdin)
        numpy.save(sys.argv[2], [*model.embed(texts, truncate=True), *model.embed(texts[-1:], truncate=True)])
    """
    command = [sys.executable, "-c", script, encoder_models.tiny(name), tmp_path / "out.npy"]
    environment = Program.environment(gpu.env | {"PYTHONPATH": ROOT / "python"})
    subprocess.run(command, input=json.dumps(encoder_models.TEXTS), text=True, env=environment, check=True)
    gpu.assert_valid()
    actual, wanted = np.load(tmp_path / "out.npy"), encoder_models.expected(name)
    assert (np.linalg.norm(actual[:-1] - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)).max() < 3e-3
    assert_same_bits(actual[-2:-1], actual[-1:])


def test_drafters_change_no_token(pippin, gpu, cached):
    model = models.checkpoint(cached, "llama")
    command = ["run", model, "one two one two one two", *ON_VULKAN, "--max-new-tokens", 12, "--seed", 3]
    plain = gpu(pippin.json, *command, "--draft", "none")
    for draft in ["lookup", drafter_models.checkpoint(cached, model), models.checkpoint(cached, "qwen2")]:
        drafted = gpu(pippin.json, *command, "--draft", draft, "--draft-block", 4)
        assert drafted["tokens"] == plain["tokens"]


def test_an_answer_keeps_to_a_pattern(pippin, gpu, cached):
    command = ["run", models.checkpoint(cached, "llama"), "Hi", *ON_VULKAN, "--regex", r"yes, it is \d{3}", "--seed", 3]
    assert re.fullmatch(r"yes, it is \d{3}", gpu(pippin.json, *command)["text"])


def test_a_decoding_step_is_one_submission_of_six_dispatches_a_layer(pippin, gpu, spy, tmp_path):
    """Dolphin's heads and formats, with fewer layers and narrower."""

    def calls(layers, tokens):
        config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 512, "hidden_size": 128}
        config |= {"num_attention_heads": 24, "num_key_value_heads": 8, "head_dim": 128, "intermediate_size": 256}
        (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": layers}))
        spy["SPY_LOG"].write_text("")
        options = ["--random-weights", "--quantize", "int4", "--phases", "decode", "--warmups", 0, "--repeats", 1]
        gpu(pippin, "bench", tmp_path / "config.json", *ON_VULKAN, *options, "--new-tokens", tokens, env=spy)
        return spy["SPY_LOG"].read_text().split()

    calls(1, 1)  # The trial may be still to come.
    short, long, deeper = calls(2, 2), calls(2, 70), calls(5, 2)
    assert long == short + ["submit"] * 68  # Nothing is allocated or recorded, even for a new page.
    assert deeper.count("dispatch") - short.count("dispatch") == 3 * 6


def test_a_device_whose_kernels_differ_is_refused(pippin, gpu, spy, cached, tmp_path):
    spy["SPY_FAULT"].write_text("idle")
    environment = spy | {"PIPPIN_CACHE_DIR": tmp_path / "cache"}
    message = gpu(pippin.fails, "run", models.checkpoint(cached, "llama"), "Hi", *ON_VULKAN, env=environment)
    assert re.search(r"vulkan:0, llvmpipe.*: is refused: with INT4 weights, variant 0 .* differs from the CPU", message)
    assert not list((tmp_path / "cache/devices").iterdir())


def test_the_server_batches_and_outlives_a_full_and_a_lost_device(pippin, gpu, spy, cached):
    def complete(seed, status=200):
        prompt = models.random_tokens(9, seed).tolist()
        body = {"prompt": prompt, "max_tokens": 6, "temperature": 0, "ignore_eos": True, "logprobs": 1}
        reply = server.json("/v1/completions", body, status)
        return reply["choices"] if status == 200 else reply["error"]["message"]

    with Server(pippin, models.checkpoint(cached, "llama"), *ON_VULKAN, env=gpu.env | spy) as server:
        spy["SPY_FAULT"].write_text("memory")
        assert "out of memory" in complete(0, 500)
        spy["SPY_FAULT"].unlink()
        with ThreadPoolExecutor(4) as clients:
            together = list(clients.map(complete, range(4)))
        assert together == [complete(seed) for seed in range(4)]
        spy["SPY_FAULT"].write_text("lost")
        assert "the Vulkan device was lost" in complete(1, 500)
        assert "the Vulkan device was lost" in complete(2, 500)
        assert server.call("/v1/models").status == 200
    gpu.assert_valid()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("lfm2", [], r"\(delay_line\): Vulkan has no kernel for it"),
        ("llama-int4", ["--no-passes"], r"operation '.*' \(\w+\): Vulkan"),
        ("mistral", ["--kv-cache", "int8"], r"\(cache_write\): Vulkan has no int8 KV cache"),
    ],
)
def test_what_it_cannot_take_is_named_beforehand(pippin, gpu, cached, name, options, cause):
    model = (models.package if name in models.EXPORTS else family_models.checkpoint)(cached, name)
    (function,) = gpu(pippin.json, "inspect", model, *ON_VULKAN, *options)["functions"]
    assert re.search(cause, function["device_refusal"])
    assert function["device_refusal"] in gpu(pippin.fails, "bench", model, *ON_VULKAN, *options)
    assert pippin.json("inspect", model, *options)["functions"][0]["device_refusal"] is None


@pytest.mark.parametrize(
    ("options", "variables", "cause"),
    [
        (["--device", "cuda"], {}, "the device 'cuda' is not cpu, vulkan or vulkan:N"),
        (["--device", "vulkan:-1"], {}, "is not cpu, vulkan or vulkan:N"),
        (["--device", "vulkan:1"], {}, "there is no device vulkan:1; the last is vulkan:0"),
        ([*ON_VULKAN, "--math", "exact"], {}, "vulkan has fast math only"),
        (ON_VULKAN, {"VK_DRIVER_FILES": "none.json", "VK_ICD_FILENAMES": "none.json"}, "no Vulkan driver"),
    ],
)
def test_wrong_devices(pippin, gpu, cached, options, variables, cause):
    environment = gpu.env | {"VK_INSTANCE_LAYERS": None} | variables
    assert cause in pippin.fails("run", models.checkpoint(cached, "llama"), "Hi", *options, env=environment)


def test_cooperative_matrices(pippin, drive, cached, tmp_path):
    """The trial holds each of their variants against the CPU, and against the other variants bit for bit. Debian 12's
    validation layer is too old for them."""
    prefix = subprocess.run([ROOT / "scripts/newer-vulkan.sh"], capture_output=True, text=True).stdout.strip()
    driver = Driver(tmp_path, f"{prefix}/{ICD}")
    if not prefix or not listed(pippin, driver)[1]["cooperative_matrices"]:
        pytest.skip("the cooperative matrices need scripts/newer-vulkan.sh's tools, and a build with them")
    model = models.checkpoint(cached, "qwen3")
    whole, chunked = np.split(drive(model, [["feed", 0, *TOKENS], *in_chunks(sequence=1)], "int4", driver), 2)
    assert_close(drive(model, in_chunks(), "int4", driver=None), whole, "fast")
    assert_same_bits(whole, chunked)
    assert len(list((tmp_path / "devices").iterdir())) == 1
