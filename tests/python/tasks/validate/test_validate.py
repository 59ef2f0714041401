"""`pippin validate` on releases: files, comparisons with the source, Apple's compiler, and the report."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from support import DATA, ROOT, decision_models, models, small_checkpoints
from support.mock_hub import NAME, MockHub, content_of
from support.validation import RUN_CHECKS, WEIGHTS, edited_checkpoint, validate

PROSE = DATA / "prose.txt"
TINY = DATA / "tiny.mlpackage"


@pytest.fixture(scope="module")
def llama(cached):
    return models.checkpoint(cached, "llama")


@pytest.fixture
def release(pippin, llama, tmp_path):
    pippin("convert", llama, "--quantize", "int8", "--output", tmp_path / "release" / "a.mlpackage")
    return tmp_path / "release"


def swap(tensors, first, second):
    for name in [name for name in tensors if first in name]:
        other = name.replace(first, second)
        tensors[name], tensors[other] = tensors[other], tensors[name]


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_sound_release_passes_and_says_what_was_not_checked(pippin, release, llama):
    report = validate(pippin, release, "--against", llama)
    assert not report.failed
    assert report.skipped == {"compile"}
    assert "compiler was not checked" in report.details["compile"]
    assert "devices were not checked" in report.details["compile"]
    assert report["weight_bytes"] == (release / "a.mlpackage" / WEIGHTS).stat().st_size
    assert report["package_bytes"] == sum(f.stat().st_size for f in (release / "a.mlpackage").rglob("*") if f.is_file())
    assert report["state_bytes"] == 2 * (2 * 2 * 2048 * 32) * 2
    assert report["minimum_os"] == {"ios": 18, "macos": 15}
    assert (report["quantized_weights"], report["unquantized_weights"]) == (7 * 2 + 1, [])


def test_the_report_for_a_person(pippin, release):
    flip_bit(release / "tokenizer_config.json")
    result = pippin.run("validate", f"{release}/a.mlpackage/", "--skip", ",".join(RUN_CHECKS))
    lines = result.stdout.splitlines()
    assert result.returncode == 1 and lines[0] == "a.mlpackage" and lines[-1].startswith("FAILED: ")
    assert lines[1].split()[:3] == ["FAILED", "inventory", "tokenizer_config.json"]
    assert "iOS 18 and macOS 15" in result.stdout


def test_a_flipped_bit_is_named(pippin, release):
    flip_bit(release / "a.mlpackage" / WEIGHTS)
    report = validate(pippin, release, "--skip", ",".join(RUN_CHECKS))
    for check in ("inventory", "export-report"):
        assert f"a.mlpackage/{WEIGHTS} has the SHA-256" in report.failed[check]


@pytest.mark.parametrize("name", ["tokenizer.json", f"a.mlpackage/{WEIGHTS}", "a.mlpackage/Manifest.json"])
def test_a_missing_file_is_named(pippin, release, name):
    (release / name).unlink()
    report = validate(pippin, release)
    assert f"{name} is missing" in report.failed["inventory"]
    if name != "tokenizer.json":
        assert Path(name).name in report.failed["package"]
        assert {"graph", "rules", *RUN_CHECKS} <= report.skipped


def test_an_unlisted_file_is_named(pippin, release):
    (release / "a.mlpackage" / "Data" / "notes.txt").write_text("left over")
    assert "notes.txt is not listed" in validate(pippin, release).failed["inventory"]


def test_the_export_report_is_a_second_witness(pippin, release):
    weights = release / "a.mlpackage" / WEIGHTS
    inventory = release / "coreml_artifacts.json"
    before = hashlib.sha256(weights.read_bytes()).hexdigest()
    flip_bit(weights)
    inventory.write_text(inventory.read_text().replace(before, hashlib.sha256(weights.read_bytes()).hexdigest()))
    assert set(validate(pippin, release, "--skip", ",".join(RUN_CHECKS)).failed) == {"export-report"}


def test_the_export_reports_claims_are_compared(pippin, release):
    path = release / "validation" / "a-export.json"
    claims = json.loads(path.read_text())
    claims["specification"] = 8
    claims["weights"]["quantized"] = 197
    claims["functions"][0]["states"][0]["shape"][3] = 4096
    path.write_text(json.dumps(claims))
    failed = validate(pippin, release, "--skip", "inventory").failed
    assert "version 8" in failed["specification"] and "197" in failed["quantization"]
    assert "keyCache has another type, shape or range" in failed["interface"]


def test_several_packages_are_judged_apart(pippin, release, llama):
    pippin("convert", llama, "--quantize", "fp16", "--stateless", "--output", release / "b.mlpackage")
    assert validate(pippin, release, "--against", llama)["ok"]
    shutil.rmtree(release / "b.mlpackage")
    report = validate(pippin, release)
    assert {p["name"]: p["ok"] for p in report["packages"]} == {"a.mlpackage": True, "b.mlpackage": False}
    assert validate(pippin, release / "a.mlpackage")["ok"]


def test_another_publishers_inventory(pippin, cached, tmp_path):
    package = shutil.copytree(models.package(cached, "snake-case"), tmp_path / "M.mlpackage")
    files = [
        {
            "path": str(f.relative_to(package)),
            "bytes": f.stat().st_size,
            "sha256": hashlib.sha256(f.read_bytes()).hexdigest(),
        }
        for f in package.rglob("*")
        if f.is_file()
    ]
    (tmp_path / "coreml_artifacts.json").write_text(
        json.dumps({"artifacts": [{"name": "M.mlpackage", "files": files}]})
    )
    report = validate(pippin, tmp_path)
    assert report["ok"] and report.details["inventory"].startswith("3 files match")
    assert "arbitrary ids" in report.details["logits"]
    (tmp_path / "coreml_artifacts.json").write_text("{")
    assert set(validate(pippin, tmp_path).failed) == {"inventory"}


def test_a_release_on_a_hub_comes_with_its_reports(pippin, release, llama, tmp_path):
    pippin("convert", llama, "--output", release / "b.mlpackage")
    with MockHub() as hub:
        hub.publish(content_of(release))
        report = validate(pippin, NAME, "--package", "a.mlpackage", env=hub.environment(tmp_path / "home"))
    assert report["ok"] and report.statuses["inventory"] == report.statuses["export-report"] == "passed"
    assert not (Path(report["path"]).parent / "b.mlpackage").exists()


def test_the_report_is_kept_and_spoils_nothing(pippin, release):
    report = validate(pippin, release, "--report")
    kept = json.loads((release / "validation" / "a-validation.json").read_text())
    assert kept == {**report, "path": "a.mlpackage"}
    assert validate(pippin, release) == report


def test_skipping_by_name(pippin, release):
    flip_bit(release / "generation_config.json")
    report = validate(pippin, release, "--skip", "inventory,export-report", "--skip", "fp16")
    assert report["ok"] and {"inventory", "export-report", "fp16"} <= report.skipped
    assert "no check named 'hashes'" in pippin.fails("validate", release, "--skip", "hashes", status=2)
    (release / "a.mlpackage" / "Manifest.json").write_text("[")
    assert not validate(pippin, release, "--skip", "inventory,export-report,package")["ok"]


def test_what_cannot_be_validated_is_an_error(pippin, release, llama, tmp_path):
    (tmp_path / "latin1.txt").write_bytes(b"caf\xe9")
    assert "holds no .mlpackage" in pippin.fails("validate", llama)
    assert "nowhere" in pippin.fails("validate", release, "--against", tmp_path / "nowhere")
    assert "latin1.txt: line 1 is not UTF-8" in pippin.fails("validate", release, "--text", tmp_path / "latin1.txt")


def test_a_package_that_is_no_language_model(pippin):
    report = validate(pippin, TINY)
    assert report["ok"] and set(RUN_CHECKS) - report.skipped == {"chat"}  # It is listed for language models only.
    assert not {"package", "specification", "interface", "quantization", "graph", "rules"} & report.skipped


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        ("exit 0", "passed", "macOS 15.0"),
        ("echo 'error: no such op' >&2; exit 3", "failed", "status 3: error: no such op"),
        ("echo 'xcrun: error: unable to find utility \"coremlcompiler\"' >&2; exit 72", "skipped", "Xcode"),
    ],
)
def test_apples_compiler_is_called_where_it_exists(pippin, tmp_path, script, status, said):
    package = shutil.copytree(TINY, tmp_path / "it's $here.mlpackage")
    mock = tmp_path / "xcrun"
    mock.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > "{tmp_path}/arguments"\necho > "$4/compiled"\n{script}\n')
    mock.chmod(0o755)
    report = validate(pippin, package, env={"PATH": f"/nowhere{os.pathsep}{tmp_path}", "TMPDIR": tmp_path})
    assert report.statuses["compile"] == status and said in report.details["compile"]
    tool, verb, given, scratch, *target = (tmp_path / "arguments").read_text().splitlines()
    assert [tool, verb, given] == ["coremlcompiler", "compile", str(package)]
    assert target == ["--platform", "macOS", "--deployment-target", "15.0"]
    assert not Path(scratch).exists()


def test_figures_equal_pytorchs(pippin, cached, llama):
    import torch
    from tokenizers import Tokenizer

    ids = Tokenizer.from_file(str(llama / "tokenizer.json")).encode(PROSE.read_text()).ids[:250]
    assert len(ids) == 250
    windows = [ids[start : start + 100] for start in range(0, 250, 100)]

    def log_probabilities(lm):
        logits = np.concatenate([models.oracle_logits(lm, window) for window in windows])
        return torch.from_numpy(logits).double().log_softmax(-1)

    def perplexity(lm):
        with torch.no_grad():
            losses = [lm(torch.tensor([w]), labels=torch.tensor([w])).loss.item() for w in windows]
        return np.exp(np.average(losses, weights=[len(w) - 1 for w in windows]))

    source, held = models.load_oracle(llama), models.load_oracle(models.reference(cached, "llama-int4"), traced=True)
    p, q = log_probabilities(source), log_probabilities(held)
    kl = torch.nn.functional.kl_div(q, p, log_target=True, reduction="none").sum(-1)
    options = ["--against", llama, "--text", PROSE, "--tokens", 250, "--window", 100]
    report = validate(pippin, models.package(cached, "llama-int4"), *options)
    # What differs is the fp16 cache, which can turn a near-tie.
    assert report["mean_kl"] == pytest.approx(kl.mean().item(), rel=1e-3)
    assert report["top1_agreement"] == pytest.approx(
        (p.argmax(-1) == q.argmax(-1)).double().mean().item(), abs=1.5 / 250
    )
    assert report["perplexity"] == pytest.approx(perplexity(held), rel=1e-3)
    assert report["source_perplexity"] == pytest.approx(perplexity(source), rel=1e-3)
    assert (report["prefill"]["tokens"], report["decode"]["tokens"]) == (242, 8)
    assert report["decode"]["mean_kl"] == pytest.approx(kl[92:100].mean().item(), rel=5e-3)


@pytest.mark.parametrize(
    ("option", "value", "check", "said"),
    [
        ("--max-kl", 1e-6, "parity", "KL divergence is too high"),
        ("--min-top1", 1, "parity", "top-1 agreement is too low"),
        ("--max-perplexity-ratio", 0.5, "parity", "perplexity is too high"),
    ],
)
def test_limits_can_be_changed(pippin, release, llama, option, value, check, said):
    failed = validate(pippin, release, "--against", llama, option, value).failed
    assert set(failed) == {check, *["chat"] * (option == "--max-kl")} and said in failed[check]


@pytest.mark.parametrize(
    ("name", "format"),
    [("llama-int4", "4-bit"), ("llama-lut4", "4-bit"), ("qwen3-int8", "8-bit"), ("qwen3-stateless", "float")],
)
def test_coremltools_weights_are_roundings_until_layers_are_swapped(pippin, cached, tmp_path, name, format):
    package, source = models.package(cached, name), models.checkpoint(cached, models.EXPORTS[name].family)
    report = validate(pippin, package, "--against", source)
    assert set(report.failed) <= {"parity", "chat"}  # In 4 bits, a random model's likeliest token is close to chance.
    assert report.statuses["weights"] == "passed" and report["limits"]["format"] == format

    names = set(safe_open(source / "model.safetensors", "numpy").keys())
    assert report["weights_compared"] == len(names)
    swapped = edited_checkpoint(source, tmp_path / "swapped", lambda t: swap(t, "layers.0.", "layers.1."))
    report = validate(pippin, package, "--against", swapped)
    assert set(report["wrong_weights"]) == {name for name in names if "layers." in name}
    assert {"weights", "parity"} <= set(report.failed)


def zero_row(tensors):
    tensors["model.embed_tokens.weight"][400] = 0


def scale_gain(tensors):
    tensors["model.norm.weight"] *= 1.05


@pytest.mark.parametrize(
    ("edit", "wrong"),
    [
        (zero_row, {"model.embed_tokens.weight"}),
        (scale_gain, {"model.norm.weight"}),
        (lambda t: swap(t, "1.mlp.gate", "1.mlp.up"), {f"model.layers.1.mlp.{m}_proj.weight" for m in ("gate", "up")}),
    ],
)
def test_a_small_wrong_part_is_named(pippin, llama, tmp_path, edit, wrong):
    pippin("convert", edited_checkpoint(llama, tmp_path / "edited", edit), "--output", tmp_path / "out" / "m.mlpackage")
    options = [tmp_path / "out", "--against", llama, "--skip", ",".join(RUN_CHECKS)]
    assert set(validate(pippin, *options)["wrong_weights"]) == wrong
    assert validate(pippin, *options, "--max-weight-error", 5)["ok"]


def test_another_model_is_no_source(pippin, cached, release):
    failed = validate(pippin, release, "--against", models.checkpoint(cached, "qwen3"))
    assert "parity" in failed.failed and failed.statuses["weights"] != "passed"


def test_the_source_does_not_share_the_fp16_cache(pippin, tmp_path):
    """A large bias of the keys, as some layers of Qwen2.5 have, leaves fp16 few bits for what tells them apart."""
    import torch
    from tokenizers import Tokenizer

    source = small_checkpoints.language_model(tmp_path / "source")
    config = {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2", "rope_theta": 1e8}
    small_checkpoints.write_json(source / "config.json", small_checkpoints.CONFIG | config)
    tensors = {k: v for k, v in load_file(source / "model.safetensors").items() if "_norm" not in k}
    for name, heads, size in [("q", 2, 3), ("k", 1, 5000), ("v", 1, 0)]:
        slowest = np.arange(heads * 16) % 8 == 7
        tensors[f"model.layers.0.self_attn.{name}_proj.bias"] = (slowest * size).astype(np.float16)
    save_file(tensors, source / "model.safetensors")
    package = tmp_path / "release/m.mlpackage"
    pippin("convert", source, "--quantize", "fp16", "--output", package)
    report = validate(pippin, package, "--against", source, "--text", PROSE, "--tokens", 40, "--skip", "fp16")

    ids = Tokenizer.from_file(str(source / "tokenizer.json")).encode(PROSE.read_text()).ids[:40]
    with torch.no_grad():
        expected = models.load_oracle(source)(torch.tensor([ids])).logits[0].numpy()
    save_file({"inputIds": np.int32([ids]), "causalMask": np.zeros((1, 1, 1, 40), np.float16)}, tmp_path / "in")
    pippin("predict", package, "--input", tmp_path / "in", "--output", tmp_path / "out", "--math", "exact")
    kl = models.mean_kl(expected, load_file(tmp_path / "out")["logits"][0].astype(np.float32))
    assert kl > 0.01 and report["mean_kl"] == pytest.approx(kl, rel=0.02) and "parity" in report.failed


@pytest.fixture(scope="module")
def small(pippin, tmp_path_factory):
    """A folder with a `source` and its `release`."""
    folder = tmp_path_factory.mktemp("small")
    pippin("convert", small_checkpoints.language_model(folder / "source"), "--output", folder / "release/m.mlpackage")
    return folder


def test_fp16_is_not_compared_with_itself(pippin, small):
    usual, turned = (validate(pippin, small / "release", "--math", math)["fp16_mean_kl"] for math in ("exact", "fp16"))
    assert usual > 0 and turned == pytest.approx(usual, rel=0.1)


def test_a_long_window_is_not_cut_to_the_sources_default_context(pippin, small, tmp_path):
    pippin("convert", small / "source", "--output", tmp_path / "m.mlpackage", "--max-context-length", 8200)
    (tmp_path / "text").write_text("apple " * 1400)
    options = ["--text", tmp_path / "text", "--tokens", 8200, "--window", 8200, "--skip", "fp16"]
    assert (
        "up to position 8199" in validate(pippin, tmp_path, "--against", small / "source", *options).details["logits"]
    )


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value, indent=1))


def configure(folder, **members):
    edit_json(folder / "tokenizer_config.json", lambda config: config.update(members))


def write_templates(folder, **named):
    (folder / "chat_template.jinja").write_text(small_checkpoints.TEMPLATE)
    (folder / "additional_chat_templates").mkdir()
    for name, text in named.items():
        (folder / "additional_chat_templates" / f"{name}.jinja").write_text(text)


def retokenize(folder, change):
    edit_json(folder / "tokenizer.json", change)


def start_with_bos(source, release):
    configure(source, chat_template="{{ bos_token }}Hi", bos_token="<|endoftext|>")
    configure(release, chat_template="{{ bos_token }}Hi")


def save_otherwise(source, release):
    configure(source, chat_template={"default": small_checkpoints.TEMPLATE, "rag": "Read"})
    write_templates(release, rag="Read")
    retokenize(release, lambda t: t["model"].update(merges=list(map(" ".join, t["model"]["merges"]))))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda s, r: (r / "tokenizer.json").unlink(), "tokenizer.json is missing"),
        (lambda s, r: (r / "tokenizer_config.json").unlink(), "tokenizer_config.json is missing"),
        (lambda s, r: configure(r, chat_template=None), "'default' is missing"),
        (lambda s, r: (r / "chat_template.jinja").write_text("Hi"), "'default' is not the source's"),
        (lambda s, r: write_templates(s, tool_use="Tools"), "'tool_use' is missing"),
        (lambda s, r: configure(s, chat_template=[{"name": "rag", "template": "Read"}]), "'rag' is missing"),
        (lambda s, r: write_templates(r, tool_use="Tools"), "the source has no chat template 'tool_use'"),
        (lambda s, r: retokenize(r, lambda t: t["added_tokens"][0].update(content="<s>")), "token 260 is not"),
        (lambda s, r: retokenize(r, lambda t: t["model"]["merges"].pop()), "cuts text into others"),
        (start_with_bos, "another prompt"),
        (save_otherwise, None),
    ],
)
def test_a_release_has_the_tokenizer_and_templates_of_its_source(pippin, small, tmp_path, change, said):
    source, release = (shutil.copytree(small / name, tmp_path / name) for name in ("source", "release"))
    change(source, release)
    skips = ",".join(["inventory", "export-report", *RUN_CHECKS])
    for path in (release, release / "m.mlpackage"):
        report = validate(pippin, path, "--against", source, "--skip", skips)
        assert said in report.failed["tokenizer"] if said else report.statuses["tokenizer"] == "passed"


def test_a_package_alone_borrows_a_tokenizer(pippin, small, tmp_path):
    package = shutil.copytree(small / "release/m.mlpackage", tmp_path / "m.mlpackage")
    options = ["--against", small / "source"]
    assert validate(pippin, package, *options).statuses["tokenizer"] == "skipped"
    assert validate(pippin, package, *options, "--tokenizer", small / "release").statuses["tokenizer"] == "passed"
    assert "tokenizer" in validate(pippin, tmp_path, *options).failed


def test_a_decision_model(pippin, cached, tmp_path):
    source = decision_models.checkpoint(cached)
    pippin("convert", source, "--output", tmp_path / "K.mlpackage", "--functions", "L512_N32")
    report = validate(pippin, tmp_path, "--against", source)
    assert not report.failed and report.skipped == {"cache", "compile"}
    assert report["questions"] > 0 and report["max_probability_difference"] < 0.02
    assert "parity" in validate(pippin, tmp_path, "--against", source, "--max-probability-difference", 0).failed


@pytest.mark.parametrize(("function", "status"), [("L320_N8", "passed"), ("L64_N8", "skipped")])
def test_questions_that_are_too_long_are_no_fault_of_the_package(pippin, tmp_path, function, status):
    source = small_checkpoints.decision_model(tmp_path / "source")
    pippin("convert", source, "--output", tmp_path / "out/K.mlpackage", "--functions", function)
    report = validate(pippin, tmp_path / "out", "--against", source)
    for check in ["logits", "fp16", "parity"]:
        assert report.statuses[check] == status and "too long" in report.details[check]


def test_coremltools_smollm_overflows(pippin, cached, smollm):
    package, _ = models.smollm_int4(cached, smollm)
    report = validate(pippin, package, "--against", smollm, "--tokens", 48, "--skip", "parity,chat,cache")
    assert set(report.failed) == {"fp16"} and report.statuses["weights"] == "passed"
    assert report["fp16_overflow"].startswith("pow ") and report["fp16_overflow"] in report.failed["fp16"]
    assert report["quantized_weights"] == 7 * 30 + 1


def test_our_smollm_passes_and_is_right_in_fp16_at_every_position(pippin, smollm, tmp_path):
    calibration = ["--calibrate", PROSE, "--calibration-tokens", 256]
    pippin("convert", smollm, "--output", tmp_path / "m.mlpackage", *calibration)
    limits = ["--max-kl", 0.7, "--min-top1", 0.5, "--max-perplexity-ratio", 2]  # For so short a calibration.
    report = validate(pippin, tmp_path, "--against", smollm, "--tokens", 170, "--skip", "chat", *limits)
    assert not report.failed and report.skipped == {"compile", "chat"}
    text = ROOT / "LICENSE"
    report = validate(pippin, tmp_path, "--text", text, "--window", 2048, "--skip", "cache")
    assert report["ok"] and "up to position 2047" in report.details["logits"]
    assert report["fp16_mean_kl"] <= 1e-3


def test_two_swapped_layers_of_smollm_are_named(pippin, smollm, tmp_path):
    swapped = edited_checkpoint(smollm, tmp_path / "swapped", lambda t: swap(t, "layers.14.", "layers.15."))
    pippin("convert", swapped, "--output", tmp_path / "release" / "m.mlpackage")
    report = validate(pippin, tmp_path / "release", "--against", smollm, "--skip", ",".join(RUN_CHECKS))
    assert set(report.failed) == {"weights"} and report.statuses["inventory"] == "passed"
    assert len(report["wrong_weights"]) == 18
    for here, there in ((14, 15), (15, 14)):
        said = f"model.layers.{here}.mlp.up_proj.weight has the values of model.layers.{there}.mlp.up_proj.weight"
        assert said in report.failed["weights"]
