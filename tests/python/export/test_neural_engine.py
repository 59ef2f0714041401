"""`convert --target neural-engine`: the parts as coremltools rebuilds them, driven as ANEMLL's hosts drive them."""

import json

import numpy as np
import pytest
import yaml

from support import drafter_models, family_models, models, small_checkpoints
from support.mil_evaluator import Evaluator, load_model, load_program
from support.validation import validate

TARGET = ["--target", "neural-engine", "--threads", 1]
SMALL = ["--max-context-length", 128, "--max-query-length", 32]
UNFIT = {"gemma4": "reads the token ids", "gemma4-large": "KV caches of two shapes", "lfm2": "recurrent layers"}


def parameters(folder):
    return yaml.safe_load((folder / "meta.yaml").read_text())["model_info"]["parameters"]


def part_names(folder):
    """As the Python host builds them. The Swift host reads them whole, and must get the same."""
    meta = parameters(folder)
    stems = {}
    for key, role, bits in [("embeddings",) * 3, ("ffn", "FFN_PF", "ffn"), ("lm_head", "lm_head", "lmhead")]:
        suffix = "" if meta[f"lut_{bits}"] == "none" else f"_lut{meta[f'lut_{bits}']}"
        stems[key] = f"{meta['model_prefix']}_{role}{suffix}"
        assert meta[key] == f"{stems[key]}.mlmodelc"
    count = meta["num_chunks"]
    chunks = [f"{stems['ffn']}_chunk_{i + 1:02d}of{count:02d}" for i in range(count)]
    return [f"{stem}.mlpackage" for stem in [stems["embeddings"], *chunks, stems["lm_head"]]]


class Host:
    """`ahead` opens slots past the newest token, as the Swift host does."""

    def __init__(self, folder, fp16, ahead=0):
        self.meta, self.ahead = parameters(folder), ahead
        embedding, *chunks, head = (load_program(folder / name) for name in part_names(folder))
        self.embedding, self.head = Evaluator(embedding, fp16=fp16), Evaluator(head, fp16=fp16)
        self.chunks = {name: [Evaluator(chunk, name, fp16) for chunk in chunks] for name in ("infer", "prefill")}
        (self.state,) = self.chunks["prefill"][0].states.values()

    def layers(self, function, ids, start):
        positions = np.arange(start, start + len(ids), dtype=np.int32)
        seen = np.arange(self.meta["context_length"]) <= positions[:, None] + self.ahead
        inputs = {"position_ids": positions, "causal_mask": np.where(seen, 0, -np.inf)[None, None]}
        hidden = self.embedding.predict({"input_ids": np.array([ids], np.int32)})["hidden_states"]
        inputs |= {"update_mask": np.zeros((1, 1, len(seen[0]), 1))} if function == "infer" else {}
        for chunk in self.chunks[function]:
            (state,) = chunk.states
            assert state.name == "model_model_kv_cache_0"
            chunk.states[state] = self.state
            outputs = chunk.predict(inputs | {"hidden_states": hidden, "current_pos": positions[:1]})
            hidden, self.state = outputs["output_hidden_states"], chunk.states[state]
        return hidden

    def logits(self, ids, prompt):
        """From the prompt's last token on, which is fed twice."""
        batch = self.meta["batch_size"]
        for start in range(0, prompt, batch):
            block = list(ids[start : min(start + batch, prompt)])
            self.layers("prefill", block + [0] * (batch - len(block)), start)
        rows = []
        for at in range(prompt - 1, len(ids)):
            outputs = self.head.predict({"hidden_states": self.layers("infer", ids[at : at + 1], at)})
            assert len(outputs) == self.meta["split_lm_head"] and len({v.shape for v in outputs.values()}) == 1
            rows.append(np.concatenate([outputs[f"logits{i + 1}"][0, 0] for i in range(len(outputs))]))
        return np.array(rows)


@pytest.fixture(scope="module")
def llama(cached):
    return models.checkpoint(cached, "llama")


@pytest.mark.parametrize(("name", "fp16", "ahead"), [("gemma3", False, 1), ("gpt2", False, 0), ("phi3", True, 0)])
def test_an_independent_host_gets_pytorchs_logits(pippin, cached, tmp_path, name, fp16, ahead):
    source, limit = family_models.checkpoint(cached, name), 750_000 if name == "gemma3" else 10**9
    options = ["--quantize", "fp16", "--max-part-bytes", limit, *SMALL]
    report = pippin.json("convert", source, "--output", tmp_path, *TARGET, *options)
    assert [part["package"] for part in report["components"]] == part_names(tmp_path)
    assert all(part["package_bytes"] <= limit for part in report["components"])
    assert (parameters(tmp_path)["num_chunks"] > 1) == (name == "gemma3")
    logits = Host(tmp_path, fp16, ahead).logits(family_models.TOKENS[:48], prompt=41)
    expected = family_models.expected_logits(cached, name)[40:48]
    assert models.mean_kl(expected, logits[:, : models.VOCABULARY]) <= (1e-3 if fp16 else 1e-5)
    assert logits.shape[1] > models.VOCABULARY and np.all(logits[:, models.VOCABULARY :] == -40000)


@pytest.mark.parametrize("name", family_models.CONFIGS)
def test_a_family_gives_its_checkpoints_tokens_or_is_refused_by_name(pippin, cached, tmp_path, name):
    source, output = family_models.checkpoint(cached, name), tmp_path / "release"
    command = ["convert", source, "--output", output, *TARGET, "--quantize", "fp16", *SMALL]
    if name in UNFIT:
        message = pippin.fails(*command)
        assert UNFIT[name] in message and family_models.CONFIGS[name][0].removesuffix("_text") in message
        assert not output.exists()
        return
    assert pippin.json(*command)["loss"]["mean_kl"] < 1e-4
    prompt = ["a long prompt, which takes a call of prefill and part of another " * 2, "--raw", "--temperature", 0]
    options = ["--max-new-tokens", 6, "--math", "exact", "--threads", 1, "--context", 128]
    expected, actual = (pippin.json("run", model, *prompt, *options) for model in (source, output))
    assert len(expected["prompt_tokens"]) > 32 and actual["tokens"] == expected["tokens"]
    for function in pippin.json("inspect", output)["functions"]:
        assert not {"conv", "matmul", "softmax", "read_state", "transpose"} & set(function["ops_after"])


def test_the_default_release_is_palettes_without_a_finding_of_class_a(pippin, llama, tmp_path):
    report = pippin.json("convert", llama, "--output", tmp_path, *TARGET)
    assert (report["target"], report["max_context_length"], report["max_query_length"]) == ("neural-engine", 1024, 64)
    assert [list(part["weights"]["formats"]) for part in report["components"]] == [["fp16"], ["lut6"], ["lut6"]]
    embedding, chunk, _ = (load_model(tmp_path / name) for name in part_names(tmp_path))
    shapes = embedding.get_spec().description.input[0].type.multiArrayType.enumeratedShapes.shapes
    assert [list(shape.shape) for shape in shapes] == [[1, 1], [1, 64]]
    assert chunk.get_spec().description.defaultFunctionName == "infer"
    assert chunk.user_defined_metadata["com.anemll.context_length"] == "1024"

    checked = validate(pippin, tmp_path, *TARGET, "--against", llama, "--tokens", 80, "--min-top1", 0)
    assert checked["ok"] and checked.statuses["weights"] == "passed"
    found = {finding["rule"] for package in checked["packages"] for finding in package["findings"]}
    assert found == {"cpu-ops", "offset-slice"}
    logits = Host(tmp_path, fp16=True).logits(models.random_tokens(4), prompt=3)
    assert np.all(logits.argmax(-1) < models.VOCABULARY)


def test_coremltools_takes_the_python_hosts_extra_input_or_none(pippin, llama, tmp_path):
    import coremltools as ct

    from pippin import coreml

    pippin("convert", llama, "--output", tmp_path, *TARGET, *SMALL, "--quantize", "fp16")
    inputs = {"hidden_states": np.ones((1, 1, 128), np.float16), "causal_mask": np.zeros((1, 1, 1, 128), np.float16)}
    inputs |= dict.fromkeys(["position_ids", "current_pos"], np.zeros(1, np.int32))
    extra = {"update_mask": np.ones((1, 1, 128, 1), np.float16)}
    coreml.install(threads=1, force=True)
    try:
        path = str(tmp_path / part_names(tmp_path)[1])
        model, compiled = ct.models.MLModel(path), ct.models.CompiledMLModel(path)
        calls = [(model, {}), (model, extra), (compiled, {"undeclared": np.ones(1)})]
        first, *others = (m.predict(inputs | more, m.make_state())["output_hidden_states"] for m, more in calls)
    finally:
        coreml.uninstall()
    assert first.any() and all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("kind", ["TokenizersBackend", "GPT2Tokenizer"])
def test_the_configs_say_what_the_hosts_look_for(pippin, tmp_path, kind):
    source = small_checkpoints.language_model(tmp_path / "source", eos_token_id=3)
    settings = {"eos_token": "<|im_end|>", "tokenizer_class": kind, "model_max_length": 10**30}
    small_checkpoints.write_json(source / "tokenizer_config.json", settings)
    (source / "chat_template.jinja").write_text(small_checkpoints.TEMPLATE)
    pippin("convert", source, "--output", tmp_path / "out", *TARGET, *SMALL, "--quantize", "int8")
    written = json.loads((tmp_path / "out/tokenizer_config.json").read_text())
    changes = {"tokenizer_class": "PreTrainedTokenizerFast"}
    assert written == settings | changes | {"chat_template": small_checkpoints.TEMPLATE}
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert sorted(config.pop("eos_token_id")) == [3, 262] and config == small_checkpoints.CONFIG | changes
    assert validate(pippin, tmp_path / "out", "--against", source, "--tokens", 16, "--min-top1", 0)["ok"]


def test_converting_again_replaces_the_parts_and_nothing_else(pippin, llama, tmp_path):
    def packages():
        return sorted(path.name for path in tmp_path.glob("*.mlpackage"))

    command = ["convert", llama, "--output", tmp_path, *TARGET, *SMALL]
    first = pippin.json(*command, "--quantize", "int8")
    (tmp_path / "notes.txt").write_text("mine")
    assert pippin.json(*command, "--quantize", "int8") == first
    pippin("validate", tmp_path, "--report", "--tokens", 8, "--threads", 1)
    old = packages()
    again = [*command, "--quantize", "fp16", "--max-part-bytes", 600_000]
    assert "--force would replace meta.yaml" in pippin.fails(*again)
    compiled = tmp_path / "model_lm_head.mlmodelc"
    compiled.mkdir()
    assert f"not what pippin wrote for this output: {compiled.name}" in pippin.fails(*again, "--force")
    assert packages() == old
    compiled.rmdir()
    assert "model_FFN_PF_chunk_01of01.mlpackage" in pippin.json(*again, "--force")["removed"]
    assert packages() == sorted(part_names(tmp_path)) and len(packages()) == 4
    assert [path.name for path in (tmp_path / "validation").iterdir()] == ["neural-engine-export.json"]
    assert (tmp_path / "notes.txt").read_text() == "mine" and validate(pippin, tmp_path, "--tokens", 8)["ok"]


def test_parts_do_not_join_another_models_folder(pippin, llama, tmp_path):
    pippin("convert", llama, "--output", tmp_path / "gpu.mlpackage", "--threads", 1)
    assert "gpu.mlpackage shares this folder" in pippin.fails("convert", llama, "--output", tmp_path, *TARGET)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output", "x.mlpackage"], "whose name does not end in .mlpackage"),
        (["--quantize", "int4"], "int4 has a scale per block"),
        (["--quantize", "nl4"], "nl4 has a scale per block"),
        (["--stateless"], "never stateless"),
        (["--max-context-length", 100], "must be a multiple of that, not 100"),
        (["--max-part-bytes", 1000], "past the limit of 1000 for a part"),
        (["--max-part-bytes", 1000, "--target", "gpu"], "is for a language model with --target neural-engine"),
    ],
)
def test_what_the_layout_cannot_honour_is_refused(pippin, llama, tmp_path, options, message):
    assert message in pippin.fails("convert", llama, "--output", "x", *TARGET, *options, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_decision_model_is_refused(pippin, tmp_path):
    source = small_checkpoints.decision_model(tmp_path / "source")
    assert "holds only language models" in pippin.fails("convert", source, "--output", tmp_path / "out", *TARGET)


def test_a_drafter_is_lowered_for_the_engine_that_its_manifest_prefers(pippin, cached, llama, tmp_path):
    drafter, outputs = drafter_models.checkpoint(cached, llama), []
    for name, options, passes in [("default", [], True), ("gpu", ["--target", "gpu"], False)]:
        report = pippin.json("convert", drafter, "--output", tmp_path / name / "bundle", "--threads", 1, *options)
        assert validate(pippin, tmp_path / name / "bundle", *TARGET)["ok"] == passes
        pair = next(part for part in report["components"] if "pair" in part["package"])
        random = np.random.default_rng(0)
        inputs = {port["name"]: random.normal(size=port["shape"]) for port in pair["functions"][0]["inputs"]}
        outputs.append(Evaluator(load_program(tmp_path / name / pair["package"])).predict(inputs))
    for name, expected in outputs[1].items():
        np.testing.assert_allclose(outputs[0][name], expected, atol=2e-3 * np.abs(expected).max())


def test_python_has_the_options(llama, tmp_path):
    import pippin

    report = pippin.convert(llama, tmp_path, target="neural-engine", quantize="fp16", max_part_bytes=700_000, threads=1)
    assert len(report["components"]) == 4
    assert pippin.validate(tmp_path, target="neural-engine", max_tokens=8, threads=1)["findings"] == []
