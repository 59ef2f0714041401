"""Other publishers' layouts beside PyTorch. All weights are random."""

import json
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file

import pippin as package
from support import models, published_models, raw_packages
from support.greedy import NEW_TOKENS, expected_from
from support.mock_hub import NAME, MockHub, content_of
from support.published_models import LAYOUTS
from support.serving import COMPLETE, Server
from support.split_models import CONTEXT

MESSAGES = [{"role": "user", "content": "Grant a licence."}]
EXACT = 1


@pytest.fixture(scope="module")
def source(cached):
    return models.checkpoint(cached, "llama")


@pytest.fixture(scope="module")
def oracle(source):
    return models.load_oracle(source)


@pytest.fixture(scope="module")
def expected(source, oracle):
    tokens = expected_from(source, oracle, MESSAGES)["tokens"]
    assert len(set(tokens)) > 5
    return tokens


@pytest.fixture
def folder(cached):
    return lambda layout: published_models.folder(cached, layout)


@pytest.fixture
def copy(folder, tmp_path):
    """A layout without some of its files."""
    return lambda layout, *gone: shutil.copytree(
        folder(layout), tmp_path / layout, ignore=shutil.ignore_patterns(*gone)
    )


@pytest.fixture
def answer(pippin):
    def run(model, *options, **more):
        common = ["--messages", "-", "--math", "exact", "--max-new-tokens", NEW_TOKENS]
        return pippin.json("run", model, *common, *options, input=json.dumps(MESSAGES), **more)["tokens"]

    return run


@pytest.mark.parametrize(
    "name", ["anemll-llama", "coreml-llm-qwen3", "coreml-llm-qwen35", "swift-transformers-mistral"]
)
def test_packages_from_the_publishers_own_exporters(pippin, shared, name):
    path = shared / "data/publishers" / name
    ids = load_file(path / "input.safetensors")["ids"].ravel().tolist()
    likeliest = load_file(path / "expected.safetensors")["logits"].argmax(-1)[31:47].tolist()
    with package.Model(path, math="exact") as model:

        def continued(prompt, count):
            return list(model.generate(prompt, max_new_tokens=count, temperature=0, ignore_eos=True).result().tokens)

        assert [continued(ids[:end], 1)[0] for end in range(32, 48)] == likeliest
        if name != "coreml-llm-qwen35":  # Its last ids are not the likeliest by its own logits.
            assert continued(ids[:32], 16) == ids[32:]
        greedy = model.generate("Grant a licence", max_new_tokens=8, temperature=0).result().tokens
    options = ["--raw", "Grant a licence", "--math", "exact", "--max-new-tokens", 8]
    assert pippin.json("run", path, *options)["tokens"] == list(greedy)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_generates_pytorchs_tokens_from_a_hub(answer, folder, expected, layout, tmp_path):
    with MockHub() as hub:
        hub.publish(content_of(folder(layout)))
        assert answer(NAME, env=hub.environment(tmp_path)) == expected


@pytest.mark.parametrize("no_passes", [0, 1])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_logits_follow_pytorch_to_the_last_slot(probe, folder, oracle, layout, no_passes, tmp_path):
    ids, other = (models.random_tokens(CONTEXT, seed).tolist() for seed in (1, 2))
    branch = ids[:20] + other[:9]
    script = [["feed", 0, *ids[:20]], ["fork", 1], ["feed", 0, *ids[20:]], ["prompt", 1, *branch]]
    script += [["prompt", 0, *ids[:7]]]
    text = "".join(" ".join(map(str, line)) + "\n" for line in script)
    probe("sequence")(folder(layout), EXACT, no_passes, 1, tmp_path / "logits", input=text)
    actual = np.fromfile(tmp_path / "logits", np.float32).reshape(-1, models.VOCABULARY)
    wanted = models.oracle_logits(oracle, ids)
    assert models.mean_kl(wanted, actual[:-2]) < 1e-5
    assert models.mean_kl(np.stack([models.oracle_logits(oracle, branch)[-1], wanted[6]]), actual[-2:]) < 2e-5


@pytest.mark.parametrize("layout", LAYOUTS)
def test_serve_bench_and_validate(pippin, folder, source, layout):
    options = ["--raw", "Grant a licence to all", "--max-new-tokens", 12]
    greedy = pippin.json("run", folder(layout), *options)
    assert pippin.json("run", folder(layout), *options, "--temperature", 2, "--seed", 1)["tokens"] != greedy["tokens"]
    with Server(pippin, folder(layout)) as server:
        reply = server.json(COMPLETE, {"prompt": greedy["prompt_tokens"], "max_tokens": 12, "temperature": 0})
    assert reply["choices"][0]["text"] == greedy["text"]
    report = pippin.json("bench", folder(layout), "--prompt-tokens", 32, "--new-tokens", 8, "--repeats", 1)
    assert (report["prompt_tokens"], report["new_tokens"]) == (32, 8)
    report = pippin.json("validate", folder(layout), "--against", source, "--tokens", CONTEXT)
    ran = [(check["name"], check["status"]) for check in report["checks"] if check["name"] in ("logits", "parity")]
    assert ran == [("logits", "passed"), ("parity", "passed")]


def test_a_linked_package_predicts_as_it_is_stored(copy):
    with package.Model(copy("whole")) as model:
        assert (set(model.outputs), model.functions) == ({"token_id", "token_logit"}, ["main", "coreml-llm"])
    with package.Model(copy("fluid", "config.json")) as model:
        inputs = {name: np.ones(feature.shape, np.float32) for name, feature in model.inputs.items()}
        assert model.predict(inputs, state=model.make_state())["logits"].shape == (1, 1, models.VOCABULARY)


@pytest.mark.parametrize(
    ("layout", "gone", "complaint"),
    [
        ("fluid", "config.json", "leaves out the embedding"),
        ("chunks", "config.json", "leaves out the base of the rotation"),
        ("blocks", "tokenizer*", "needs a tokenizer"),
    ],
)
def test_the_source_gives_what_is_left_out(pippin, answer, copy, source, expected, layout, gone, complaint):
    path = copy(layout)
    for file in path.glob(gone):
        file.unlink()
    message = pippin.fails("run", path, "--raw", "Grant")
    assert complaint in message and "--source" in message
    assert answer(path, "--source", source) == expected
    assert pippin.json("validate", path, "--against", path, "--source", source, "--tokens", 8)["mean_kl"] < 1e-4
    with pickle.loads(pickle.dumps(package.Model(path, source=source, math="exact"))) as model:
        assert list(model.chat(MESSAGES, max_new_tokens=NEW_TOKENS, temperature=0).result().tokens) == expected


@pytest.mark.parametrize(
    ("layout", "name", "change", "complaint"),
    [
        ("fluid", "config.json", {"tie_word_embeddings": False}, "does not tie"),
        ("chunks", "config.json", {"rope_parameters": None}, "has no rope_theta"),
        ("chunks", "config.json", {"head_dim": 16}, "rotates 16 elements of a head, but the package takes 32"),
        ("blocks", "manifest.json", {"format_version": 3}, "format_version is not 2"),
        ("blocks", "manifest.json", {"block_names": ["block_00", "block_00"]}, "different names"),
        ("blocks", "manifest.json", {"block_names": ["block_00", 1]}, "different names"),
        ("blocks", "manifest.json", {"block_names": ["../block_00"]}, "outside its folder"),
        ("blocks", "manifest.json", {"block_names": ["block_07"]}, "the part block_07 is there neither"),
    ],
)
def test_a_wrong_setting_is_explained(pippin, copy, layout, name, change, complaint):
    file = copy(layout) / name
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert complaint in pippin.fails("run", file.parent, "--raw", "Grant")


def test_missing_and_cut_files_are_explained(pippin, copy):
    chunks, blocks = copy("chunks"), copy("blocks")
    os.truncate(blocks / "rope_sin.fp16", 100)
    assert "rope_sin.fp16: has 100 bytes, but fp16 [64, 32] takes 4096" in pippin.fails("inspect", blocks)
    (chunks / "chunk_1.mlpackage").rename(chunks / "chunk_2.mlpackage")
    assert "a chunk before chunk_2 is missing" in pippin.fails("inspect", chunks)
    for name in "chunk_2", "chunk_head":
        shutil.rmtree(chunks / f"{name}.mlpackage")
    assert "a later part may be missing" in pippin.fails("inspect", chunks)


@pytest.mark.parametrize(
    ("layout", "name", "key"),
    [("whole", "model_config.json", "eos_token_id"), ("blocks", "manifest.json", "eos_token_ids")],
)
def test_the_publishers_stop_ids_count(answer, copy, expected, layout, name, key):
    file = copy(layout) / name
    file.write_text(json.dumps(json.loads(file.read_text()) | {key: [expected[3]]}))
    assert answer(file.parent) == expected[: expected.index(expected[3])]


def test_the_publishers_tokenizer_is_found(pippin, answer, copy, source, expected):
    path = copy("whole", "tokenizer*")
    assert "owner/source" in pippin.fails("run", path, "Grant", env={"HF_HUB_OFFLINE": 1, "HF_HOME": path})
    shutil.copytree(source, path / "hf_model")
    assert answer(path) == expected


def test_parts_in_a_subfolder_are_chosen_together(answer, folder, expected, tmp_path):
    parts = {f"ane/models/{name}": data for name, data in content_of(folder("blocks")).items()}
    other = {"stateful.mlpackage/Manifest.json": b"{}"}
    with MockHub() as hub:
        hub.publish(parts | other)
        assert answer(NAME, "--package", "ane", env=hub.environment(tmp_path)) == expected
        (snapshot,) = tmp_path.glob("**/snapshots/*")
        assert content_of(snapshot) == parts
        assert answer(snapshot, "--package", "ane/models/") == expected
        hub.publish(parts)
        assert answer(NAME, env=hub.environment(tmp_path)) == expected


def test_zipped_parts(pippin, answer, copy, expected, tmp_path):
    path, scratch = copy("argmax"), tmp_path / "scratch"
    scratch.mkdir()
    for index, part in enumerate(sorted(path.glob("*.mlpackage"))):
        shutil.make_archive(part, "zip", *((path, part.name) if index else (part,)))
        shutil.rmtree(part)
    with MockHub() as hub:
        hub.publish(content_of(path))
        assert answer(NAME, env=hub.environment(tmp_path / "home") | {"TMPDIR": scratch}) == expected
    with zipfile.ZipFile(path / "llama_lm_head.mlpackage.zip", "a") as archive:
        archive.writestr("../outside", "")
    assert "../outside lies outside" in pippin.fails("inspect", path, env={"TMPDIR": scratch})
    assert not list(scratch.iterdir())


def test_an_unknown_layout_is_described(pippin, folder, source, tmp_path):
    message = pippin.fails("run", folder("blocks") / "block_00.mlpackage", "Grant")
    for part in "ropeCos", "valueCache", "outputHiddenStates", "nearest convention is dolphin-blocks", "pippin predict":
        assert part in message
    assert "nearest convention is stateless" in pippin.fails(
        "run", raw_packages.write(tmp_path), "--tokenizer", source, "Grant"
    )


def test_an_untied_embedding_comes_from_a_source_in_pytorchs_format(answer, folder, source, oracle, expected, tmp_path):
    import torch

    config = json.loads((source / "config.json").read_text()) | {"tie_word_embeddings": False}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save(oracle.state_dict(), tmp_path / "pytorch_model.bin")
    assert answer(folder("fluid"), "--source", tmp_path) == expected


def test_anemlls_single_package_runs_without_its_meta_file(answer, copy, expected):
    assert answer(copy("monolith", "meta.yaml")) == expected


def test_a_compressed_head_stands_in_for_the_embedding(pippin, copy, source):
    import coremltools as ct
    from coremltools.optimize import coreml as optimize

    path = copy("fluid")
    model = ct.models.MLModel(str(path / "decoder.mlpackage"), skip_model_load=True)
    config = optimize.OptimizationConfig(optimize.OpLinearQuantizerConfig(weight_threshold=60000))  # Only the head.
    optimize.linear_quantize_weights(model, config).save(str(path / "int8.mlpackage"))
    report = pippin.json(
        "validate", path / "int8.mlpackage", "--against", path / "decoder.mlpackage", "--skip", "weights"
    )
    assert 0 < report["mean_kl"] < 1e-2


def test_one_row_of_logits_with_padding_is_refused(pippin, copy):
    path = copy("last_row") / "model.mlpackage"

    def from_four_tokens(spec):
        spec.description.input[0].type.multiArrayType.shapeRange.sizeRanges[1].lowerBound = 4

    models.edit_spec(path, from_four_tokens)
    assert "input_ids would need padding" in pippin.fails("run", path, "Grant")
