"""This build beside another commit's: the same logits to the bit, and the same bytes from `convert`.

`make same-bits BASE=COMMIT` runs it. The weights are random, but for SmolLM2's.
"""

import json
import os
from pathlib import Path

import pytest

from support import decision_models, drafter_models, hybrid_models, models, split_models
from support.programs import Program
from support.serving import QUESTIONS

LEVELS = ["scalar", "avx2", "avxvnni", "avx512", "neon", "neondot"]
MATHS = ["fast", "exact", "fp16"]  # In the order of pippin_math.
SOURCES = {family: lambda cached, family=family: models.checkpoint(cached, family) for family in models.CONFIGS} | {
    "qwen3.5": hybrid_models.checkpoint,
    "kai": decision_models.checkpoint,
    "eos": hybrid_models.eos,
    "drafter": lambda cached: drafter_models.checkpoint(cached, models.checkpoint(cached, "llama")),
}
LOSSY = ["--max-kl", 100]
CONVERSIONS = {f"llama-{form}": ["llama", "--quantize", form, *LOSSY] for form in ["fp16", "int8", "int4", "lut4"]} | {
    "llama-calibrated": ["llama", "--quantize", "int4", "--calibrate", "self", "--calibration-tokens", 128, *LOSSY],
    "llama-stateless": ["llama", "--stateless"],
    "qwen2-int8": ["qwen2"],
    "qwen3-int8": ["qwen3"],
    "qwen3.5-int8": ["qwen3.5"],
    "kai-fp16": ["kai"],
    "eos-fp16": ["eos"],
    "drafter-fp16": ["drafter"],
}
DECIDERS = ["kai", "eos", "kai-fp16", "eos-fp16", "llama", "qwen3.5"]
DECODERS = [name for name in [*SOURCES, *CONVERSIONS] if not name.startswith(("kai", "eos", "drafter"))]
DECODERS += [f"traced-{name}" for name in models.EXPORTS] + ["split"]


@pytest.fixture(scope="session")
def builds(build_dir):
    return [Path(os.environ["PIPPIN_BASE_BUILD"]), build_dir]


@pytest.fixture(scope="session", params=LEVELS)
def level(request, pippin, cached):
    env = {"PIPPIN_CPU": request.param}
    report = pippin.json("bench", models.checkpoint(cached, "llama"), "--phases", "block", env=env)
    if report["kernels"] != request.param:  # The variable is only a cap.
        pytest.skip(f"this processor lacks {request.param}")
    return env


def convert(build, cached, name, folder):
    source, *options = CONVERSIONS[name]
    output = folder / ("bundle" if source == "drafter" else "model.mlpackage")
    pippin = Program(build / "pippin")
    # Older commits calibrate on request only, and would take `none` for a file.
    if "--quantize" in options and "--calibrate" not in options and "self|none" in pippin("convert", "--help").stdout:
        options += ["--calibrate", "none"]
    pippin("convert", SOURCES[source](cached), "--output", output, *options)
    return output


@pytest.fixture(scope="session")
def model(builds, cached, tmp_path_factory):
    """Packages are the other commit's, so that a difference in running them is not one in writing them."""
    made = {}

    def find(name):
        if name in CONVERSIONS and name not in made:
            made[name] = convert(builds[0], cached, name, tmp_path_factory.mktemp("release"))
        if name.startswith("traced-"):
            return models.package(cached, name.removeprefix("traced-"))
        return split_models.folder(cached) if name == "split" else made.get(name) or SOURCES[name](cached)

    return find


def logits(build, path, math, env, output, start=61):
    """Prompts, single steps, a batch, a rewind and a fork, on both sides of a page's end where the context has one."""
    ids = [str(token) for token in models.random_tokens(start + 20)]
    first, rest = ids[:start], ids[start:]
    script = [["feed", "0", *first], *(["feed", "0", token] for token in rest[:5]), ["fork", "1"]]
    script += [["both", "1", *rest[5:9]], ["rewind", "0", "30"], ["feed", "0", *rest[9:19]], ["feed", "1", rest[19]]]
    script += [["prompt", "1", *ids[::-1]]]
    text = "".join(" ".join(line) + "\n" for line in script)
    Program(build / "tests/probe_sequence")(path, MATHS.index(math), 0, 2, output, input=text, env=env)
    assert output.stat().st_size
    return output.read_bytes()


@pytest.mark.parametrize("math", MATHS)
@pytest.mark.parametrize("name", DECODERS)
def test_logits(builds, model, level, name, math, tmp_path):
    start = split_models.CONTEXT - 24 if name == "split" else 61
    old, new = (logits(build, model(name), math, level, tmp_path / "logits", start) for build in builds)
    assert bool(old == new)  # A difference of megabytes is not worth printing.


def test_logits_of_real_weights(builds, smollm, tmp_path):
    old, new = (logits(build, smollm, "fast", None, tmp_path / "logits") for build in builds)
    assert bool(old == new)


@pytest.mark.parametrize("math", MATHS)
@pytest.mark.parametrize("name", DECIDERS)
def test_probabilities(builds, model, level, name, math):
    request = json.dumps({"state": "The parcel never came.", "questions": QUESTIONS})
    options = {"input": request, "env": level}
    old, new = (Program(build / "pippin").json("decide", model(name), "--math", math, **options) for build in builds)
    assert old["answers"] == new["answers"]


@pytest.mark.parametrize("name", ["drafter", "drafter-fp16"])
def test_drafts(builds, model, level, name):
    options = ["Grant a licence.", "--draft", model(name), "--draft-block", 4, "--max-new-tokens", 80, "--seed", 1]
    old, new = (Program(build / "pippin").json("run", model("llama"), *options, env=level) for build in builds)
    assert all(old[key] == new[key] for key in ["tokens", "drafted_tokens", "accepted_tokens"])


def contents(folder):
    """But for the export reports, the inventory, the card and the examples, which only describe the model."""
    files = (path for path in folder.rglob("*") if path.is_file())
    others = ("validation", "coreml_artifacts.json", "README.md", "scripts", "examples")
    kept = (path for path in files if path.relative_to(folder).parts[0] not in others)
    return {path.relative_to(folder): path.read_bytes() for path in kept}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_converted_bytes(builds, cached, model, name, tmp_path):
    old, new = contents(model(name).parent), contents(convert(builds[1], cached, name, tmp_path).parent)
    assert old and [path for path in old.keys() | new.keys() if old.get(path) != new.get(path)] == []
